"""Checks operator arguments against their annotations, and brings them into one form."""

import difflib
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch

from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import DataNode, ShapeList, Unusable, as_node
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.redaction import redact
from torchdali._runtime.tensors import TensorList, as_batch

Floats = float | Sequence[float]
Ints = int | Sequence[int]
Strings = str | Sequence[str]
Path = str | os.PathLike[str]
DType = DALIDataType | torch.dtype


class Rule(NamedTuple):
    """In ``Annotated``, a test that an argument must pass, and what it must be, in words."""

    holds: Callable[[Any], bool]
    words: str


def between(least: int, most: int) -> Rule:
    return Rule(lambda value: least <= value <= most, f"from {least} to {most}")


def one_of(*choices: Any) -> Rule:
    names = (str(getattr(choice, "name", choice)) for choice in choices)
    return Rule(lambda value: value in choices, " or ".join(names))


def in_any_case(*choices: str) -> Rule:
    return Rule(lambda text: text.lower() in map(str.lower, choices), f"one of {list(choices)}")


POSITIVE = Rule(lambda value: value > 0, "positive")
Count = Annotated[int, Rule(lambda value: 0 < value < 2**31, "positive and below 2**31")]
Amount = Annotated[int, Rule(lambda value: 0 <= value < 2**31, "from 0 to 2**31 - 1")]
Fraction = Annotated[float, between(0, 1)]
Number = Annotated[float, Rule(lambda value: not np.isnan(value), "a number")]
Letter = Annotated[str, Rule(lambda value: len(value) == 1, "one character")]
Paths = Annotated[Path | Sequence[Path], Rule(lambda value: value != (), "at least one path")]

REQUIRED = inspect.Parameter.empty
_MISMATCH = object()
# DALI's other names for some choices. They hold for every argument that has the choice.
_SYNONYMS = {
    **dict.fromkeys(("const", "fill"), "constant"),
    **dict.fromkeys(("reflect1001", "1001"), "reflect_1001"),
    **dict.fromkeys(("reflect101", "101"), "reflect_101"),
    "edge": "clamp",
    "": "none",
    "bilinear_npp": "default_npp",
}


def as_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(value)
    return (value,)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = difflib.get_close_matches(wrong, choices, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Valid ones: {', '.join(choices)}."


def _members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def describe(annotation: Any) -> str:
    """An annotation as it would be written, with unqualified class names."""
    if len(members := _members(annotation)) > 1:
        return " | ".join(map(describe, members))
    origin, parameters = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return "Literal[{}]".format(", ".join(f'"{choice}"' for choice in parameters))
    if origin is Callable:
        return "Callable[..., Any]"
    if annotation is Ellipsis:
        return "..."
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(describe, parameters))}]"
    return {type(None): "None", torch.dtype: "torch.dtype"}.get(annotation, annotation.__name__)


def _choice(text: str, choices: tuple[str, ...]) -> Any:
    spellings = text, text.lower(), _SYNONYMS.get(text.lower())
    return next((spelling for spelling in spellings if spelling in choices), _MISMATCH)


def _fit(value: Any, kind: Any) -> Any:
    """``value`` as a ``kind``, or ``_MISMATCH``."""
    origin = typing.get_origin(kind)
    if kind is Any:
        return value
    if origin is Literal:
        return _choice(value, typing.get_args(kind)) if isinstance(value, str) else _MISMATCH
    if origin is Sequence:
        if isinstance(value, str | bytes | DataNode) or not isinstance(value, Iterable):
            return _MISMATCH
        members = _members(typing.get_args(kind)[0])
        # The first test spares a list of a million file names the general route.
        items = tuple(v if type(v) in members else _fit_any(v, members) for v in value)
        return _MISMATCH if any(item is _MISMATCH for item in items) else items
    if origin is not None and origin is not os.PathLike:
        return value if isinstance(value, origin) else _MISMATCH
    if origin is os.PathLike:
        return os.fspath(value) if isinstance(value, os.PathLike) else _MISMATCH
    if kind is torch.dtype:
        return to_dali_type(value) if isinstance(value, torch.dtype) else _MISMATCH
    if issubclass(kind, IntEnum):
        is_member = isinstance(value, kind) or (type(value) is int and value in list(kind))
        return kind(value) if is_member else _MISMATCH
    if kind in (bool, int, float):
        if not isinstance(value, numbers.Real | np.bool_):
            return _MISMATCH
        return kind(value) if kind is float or float(value).is_integer() else _MISMATCH
    return value if isinstance(value, kind) else _MISMATCH


def _fit_any(value: Any, kinds: tuple[Any, ...]) -> Any:
    for kind in kinds:
        if (fitted := _fit(value, kind)) is not _MISMATCH:
            return fitted
    return _MISMATCH


class ArrayArgument(Batch):
    """An array that has a row for each sample in an eager call, and is a constant in a graph."""


@dataclass(frozen=True)
class Field:
    """One declared argument. It may differ between samples if its type includes ``DataNode``."""

    name: str
    annotation: Any
    default: Any
    rule: Rule | None = None

    @property
    def varies(self) -> bool:
        return DataNode in _members(self.annotation)

    def accept(self, value: Any, owner: str) -> Any:
        kinds = _members(self.annotation)
        if isinstance(value, Unusable | ShapeList):
            value = as_node(value)
        if Any in kinds or (type(value) in kinds and isinstance(value, np.ndarray | torch.Tensor)):
            return value
        takes_many = any(typing.get_origin(kind) is Sequence for kind in kinds)
        if DataNode in kinds and isinstance(value, TensorList | Batch):
            return as_batch(value)
        if isinstance(value, ScalarConstant):
            value = value.value
        elif isinstance(value, np.ndarray | torch.Tensor):
            if DataNode in kinds and value.ndim > takes_many and len(value) > 1:
                return ArrayArgument.from_dense(as_tensor(value))
            value = value.reshape(-1).tolist()
        if isinstance(value, list | tuple) and len(value) == 1 and not takes_many:
            value = value[0]
        if (fitted := _fit_any(value, kinds)) is not _MISMATCH:
            if self.rule and fitted is not None and not self.rule.holds(fitted):
                shown = repr(fitted) if isinstance(fitted, str) else str(fitted)
                raise ArgumentError(
                    f"{owner}: `{self.name}` must be {self.rule.words}, but is {shown}"
                )
            return fitted
        if isinstance(value, DataNode):
            raise TypeError(f"{owner}: `{self.name}` must be a constant, not a DataNode")
        choices = [c for k in kinds if typing.get_origin(k) is Literal for c in typing.get_args(k)]
        if choices and isinstance(value, str):
            raise ArgumentError(
                f"{owner}: `{self.name}` must be one of {choices}, but is {value!r}"
            )
        expected, shown = describe(self.annotation), redact(f"{value!r:.2000}")
        raise TypeError(f"{owner}: `{self.name}` must be {expected}, but is {shown:.200}")


def collect_fields(cls: type) -> dict[str, Field]:
    """The annotated attributes of an operator class: its own first, then the inherited ones."""
    fields: dict[str, Field] = {}
    for base in cls.__mro__:
        if base in torch.nn.Module.__mro__:
            continue
        for name, annotation in inspect.get_annotations(base, eval_str=True).items():
            if name not in fields and typing.get_origin(annotation) is not ClassVar:
                first, *others = _members(annotation)
                if rules := getattr(first, "__metadata__", ()):
                    annotation = first.__origin__ | None if others else first.__origin__
                fields[name] = Field(name, annotation, getattr(cls, name, REQUIRED), *rules)
    return fields
