"""DALI's hints for its capture mode."""

from typing import TypeVar

_Value = TypeVar("_Value")


def invariant(value: _Value) -> _Value:
    """Returns ``value``. Arguments are compared in every step, so they need no promise."""
    return value
