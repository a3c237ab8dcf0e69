"""Sending each sample through one of several operations."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from torchdali import fn, types
from torchdali._graph.conditionals.conversion import convert
from torchdali._graph.conditionals.tracing import choose
from torchdali._graph.node import DataNode
from torchdali._runtime.errors import ArgumentError
from torchdali.auto_aug.core._augmentation import Augmentation, signed_bin


def select(
    ops: Sequence[Callable[..., Any]], selected_op_idx: DataNode | int, *args: Any, **kwargs: Any
) -> Any:
    """``ops[selected_op_idx](*args, **kwargs)``, decided for each sample."""
    if not ops:
        raise ArgumentError("there must be at least one operation to select from")
    calls = [functools.partial(convert(op), *args, **kwargs) for op in ops]
    return choose(selected_op_idx, *calls, ways=len(ops))


def seeds_from(seed: int | None) -> Iterator[int | None]:
    """Operators with one seed would all draw the same numbers."""
    generator = None if seed is None or seed < 0 else np.random.default_rng(seed)
    while True:
        yield None if generator is None else int(generator.integers(2**63))


def draw_below(count: int, seed: int | None) -> DataNode:
    return fn.random.uniform(values=[*range(count)], dtype=types.INT32, seed=seed)


def with_sign(ops: Sequence[Augmentation], index: int | DataNode, seed: int | None) -> Any:
    """The bin, with a sign if one of the operations uses it."""
    return signed_bin(index, seed=seed) if any(op.randomly_negate for op in ops) else index


def check_scheme(augmentations: Sequence[Augmentation], bins: int, options: dict[str, Any]) -> None:
    if not isinstance(bins, int) or bins < 1:
        raise ArgumentError(f"`num_magnitude_bins` must be a positive integer, but is {bins!r}")
    if not augmentations:
        raise ArgumentError("there must be at least one augmentation")
    for name in options:
        if not any(augmentation._takes(name) for augmentation in augmentations):
            raise ArgumentError(f"none of the augmentations takes the argument `{name}`")
