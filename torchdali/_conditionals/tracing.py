"""What rewritten code calls. On anything but a node, each does what Python would."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch

from torchdali._conditionals.conversion import convert as convert
from torchdali._core.errors import ArgumentError, OperatorError
from torchdali._graph import branches, scope
from torchdali._graph.branches import Branch
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import DataNode, Unusable, as_node
from torchdali._graph.registry import OPERATORS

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


class _Variables(MutableMapping[str, Any]):
    """The variables that a lambda mentions, which it shares with the function around it."""

    def __init__(self, mention: FunctionType) -> None:
        code = mention.__code__
        self._cells: dict[str, CellType] = dict(
            zip(code.co_freevars, mention.__closure__ or (), strict=True)
        )
        self._globals, self._names = mention.__globals__, (*code.co_freevars, *code.co_names)

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents if name in self._cells else self._globals[name]
        except ValueError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._cells:
            self._cells[name].cell_contents = value
        else:
            self._globals[name] = value

    def __delitem__(self, name: str) -> None:
        if name in self._cells:
            del self._cells[name].cell_contents
        else:
            del self._globals[name]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in self._names if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _read(store: Any) -> dict[Any, Any]:
    return dict(enumerate(store) if isinstance(store, list) else store.items())


def _write(store: Any, contents: dict[Any, Any]) -> None:
    if isinstance(store, list):
        store[:] = contents.values()
        return
    for key in [key for key in store if key not in contents]:
        del store[key]
    store.update(contents)


class If:
    """One run of an ``if`` statement. For a node, both branches run from the same state.

    Args:
        variables: mentions those that the statement assigns.
        owners: give the objects that it assigns items or attributes of.
    """

    def __init__(self, test: Any, variables: FunctionType, *owners: Callable[[], Any]) -> None:
        self._ways = branches.split(test) if isinstance(test, DataNode) else []
        self._holds = bool(self._ways or test)
        if not self._ways:
            return
        stores: dict[int, Any] = {0: _Variables(variables)}
        for get in owners:
            with suppress(NameError, AttributeError, LookupError, TypeError):  # Made in a branch.
                store = owner if isinstance(owner := get(), list | MutableMapping) else vars(owner)
                stores[id(store)] = store
        self._stores = [*stores.values()]
        self._before = [*map(_read, self._stores)]

    def then(self) -> bool:
        if self._ways:
            scope.enter_branch(self._ways[0])
        return self._holds

    def otherwise(self) -> bool:
        if not self._ways:
            return not self._holds
        scope.require_branch(self._ways[0])
        self._after_first = [*map(_read, self._stores)]
        for store, contents in zip(self._stores, self._before, strict=True):
            _write(store, contents)
        scope.enter_branch(self._ways[1])
        return True

    def merge(self) -> None:
        if not self._ways:
            return
        scope.require_branch(self._ways[1])
        scope.enter_branch(self._ways[1].parent)
        for store, first in zip(self._stores, self._after_first, strict=True):
            second = _read(store)
            _write(store, {key: self._merge_one(key, first, second) for key in first | second})

    def _merge_one(self, key: Any, *outcomes: dict[Any, Any]) -> Any:
        name = "the result" if key == "__result__" else f"`{key}`"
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


def _truth(value: Any, negate: bool = False) -> Any:
    if isinstance(value, DataNode):
        return OPERATORS["_Truth"].create(negate=negate).record(value)
    return bool(value) != negate


def negate(value: Any) -> Any:
    return _truth(value, negate=True)


def both(left: Any, right: Callable[[], Any]) -> Any:
    if isinstance(left, DataNode):
        return choose(left, lambda: _truth(right()), lambda: False)
    return left and right()


def either(left: Any, right: Callable[[], Any]) -> Any:
    if isinstance(left, DataNode):
        return choose(left, lambda: True, lambda: _truth(right()))
    return left or right()
