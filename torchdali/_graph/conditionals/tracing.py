"""What rewritten code calls. On anything but a node, each does what Python would."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch

from torchdali._graph import branches, scope
from torchdali._graph.conditionals.rewriting import RESULT
from torchdali._graph.conditionals.stores import Part, Variables, existing, read, stores_of, write
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import Branch, DataNode, Unusable, as_node
from torchdali._graph.registry import OPERATORS
from torchdali._runtime.errors import ArgumentError, OperatorError

_ABSENT: Any = object()
_NUMBERS = int | float | np.generic | np.ndarray | torch.Tensor | ScalarConstant


def merge_values(ways: Sequence[Branch], values: Sequence[Any], name: str) -> Any:
    """One value for what the branches made, which may be nodes, numbers or containers of them."""
    first = values[0]
    if all(value is first for value in values):
        return first
    for value in values:
        if value is _ABSENT:
            raise ArgumentError(f"{name} must be set before the `if`, or in all of its branches")
        if isinstance(value, Unusable):
            value.fail()
    if all(type(value) is type(first) for value in values):
        if isinstance(first, int | float | str | bytes) and len(set(values)) == 1:
            return first
        if isinstance(first, dict) and all(value.keys() == first.keys() for value in values):
            merged = first.copy()
            for key in first:
                merged[key] = merge_values(ways, [value[key] for value in values], name)
            return merged
        if isinstance(first, list | tuple) and len({*map(len, values)}) == 1:
            items = [merge_values(ways, column, name) for column in zip(*values, strict=True)]
            return getattr(type(first), "_make", type(first))(items)
    if not all(isinstance(value, DataNode | _NUMBERS) for value in values):
        found = " and ".join(f"{value!r:.60}" for value in values)
        raise ArgumentError(f"the branches must give {name} the same structure, but give {found}")
    return branches.merge(ways, [as_node(value) for value in values])


def _bytes(array: np.ndarray | torch.Tensor) -> bytes:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    return array.tobytes()


def _adds_text(before: dict[int, Any], after: dict[int, Any]) -> bool:
    """Whether a list has only grown, and only by strings."""
    is_kept = all(after.get(index, _ABSENT) is item for index, item in before.items())
    return is_kept and all(isinstance(after[index], str) for index in after.keys() - before)


def _lone_item(index: int) -> Unusable:
    reason = (
        f"item {index} of a list was removed or made in a branch of a conditional and is used "
        "outside it; all branches must leave the list equally long"
    )
    return Unusable(ArgumentError(reason))


class If:
    """One run of an ``if`` statement. For a node, both branches run from the same state.

    Args:
        variables: mentions those that the statement assigns.
        parts: the items and attributes that it assigns.
        changed: give the objects that it may change in place.
    """

    def __init__(
        self, test: Any, variables: FunctionType, *parts: Part, changed: Sequence[Callable[[], Any]]
    ) -> None:
        self._ways = branches.split(test) if isinstance(test, DataNode) else []
        self._holds = bool(self._ways or test)
        if not self._ways:
            return
        objects = [*map(existing, changed)]
        self._stores = [Variables(variables), *stores_of(parts, objects)]
        self._arrays = [(a, _bytes(a)) for a in objects if isinstance(a, np.ndarray | torch.Tensor)]
        self._before = [*map(read, self._stores)]

    def then(self) -> bool:
        if self._ways:
            scope.enter_branch(self._ways[0])
        return self._holds

    def otherwise(self) -> bool:
        if not self._ways:
            return not self._holds
        self._leave(self._ways[0])
        self._after_first = [*map(read, self._stores)]
        for store, contents in zip(self._stores, self._before, strict=True):
            write(store, contents)
        scope.enter_branch(self._ways[1])
        return True

    def merge(self) -> None:
        if not self._ways:
            return
        self._leave(self._ways[1])
        scope.enter_branch(self._ways[1].parent)
        for store, before, first in zip(self._stores, self._before, self._after_first, strict=True):
            second = read(store)
            if isinstance(store, list) and _adds_text(before, first) and _adds_text(before, second):
                # Text cannot differ between samples. It is a log, which keeps all its lines.
                store[: len(before)] = first.values()
                continue
            merged = {key: self._merge_one(key, first, second) for key in first | second}
            if isinstance(store, list):
                merged |= {index: _lone_item(index) for index in first.keys() ^ second.keys()}
            write(store, merged)

    def _leave(self, branch: Branch) -> None:
        scope.require_branch(branch)
        for array, contents in self._arrays:
            if _bytes(array) != contents:
                raise ArgumentError(
                    "a branch on a node changes an array in place, which all "
                    "samples would see; assign a new one, as in `x = x * 2`\n  "
                    + branch.rows._source.location()
                )

    def _merge_one(self, key: Any, *outcomes: dict[Any, Any]) -> Any:
        name = "the result" if key == RESULT else f"`{key}`"
        try:
            return merge_values(self._ways, [found.get(key, _ABSENT) for found in outcomes], name)
        except (ArgumentError, OperatorError, TypeError) as error:
            return Unusable(error)  # It may be a temporary that nobody looks at again.


def choose(test: Any, *alternatives: Callable[[], Any], ways: int | None = None) -> Any:
    """The first alternative if ``test`` holds, else the second; or the one that it numbers."""
    if not isinstance(test, DataNode):
        return alternatives[test if ways else not test]()
    values, split = [], branches.split(test, ways)
    for branch, alternative in zip(split, alternatives, strict=True):
        with branches.inside(branch):
            values.append(alternative())
            scope.require_branch(branch)
    return merge_values(split, values, "the result")


def truth(value: Any, negate: bool = False) -> Any:
    if isinstance(value, DataNode):
        return OPERATORS["_Truth"].create(negate=negate).record(value)
    return bool(value) != negate


def both(left: Any, right: Callable[[], Any]) -> Any:
    if isinstance(left, DataNode):
        return choose(left, lambda: truth(right()), lambda: False)
    return left and right()


def either(left: Any, right: Callable[[], Any]) -> Any:
    if isinstance(left, DataNode):
        return choose(left, lambda: True, lambda: truth(right()))
    return left or right()


def compare(left: Any, *links: tuple[Callable[[Any, Any], Any], Callable[[], Any]]) -> Any:
    """A chain such as ``a < b < c``, given each comparison and its right side."""
    (test, get), *rest = links
    result = test(left, right := get())
    return both(result, lambda: compare(right, *rest)) if rest else result


def own_variables(variables: dict[str, Any]) -> dict[str, Any]:
    """``locals()`` without what the rewriting has added."""
    return {name: value for name, value in variables.items() if not name.startswith("__torchdali")}
