"""Keeps samples that can take the place of a batch in which all are bad."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_FIRST_BATCHES, _FIRST_INDICES = 8, 64


class Reserve:
    """An epoch's first indices, or else whole batches, for batches with no good sample."""

    def __init__(self, split: Callable[[Any], list[Any]], indexed: bool) -> None:
        self._split, self._indexed = split, indexed
        self._items: list[Any] = []
        self._batches = 0

    @property
    def is_full(self) -> bool:
        has_items = len(self._items) >= _FIRST_INDICES or not self._indexed
        return has_items and self._batches >= _FIRST_BATCHES

    def note(self, batch: Any) -> None:
        if not self.is_full:
            items = self._split(batch)
            self._items += items if self._indexed else copy.deepcopy(items)
            self._batches += 1

    def groups(self, number: int, size: int, later: Iterable[Any]) -> Iterator[list[Any]]:
        first = number * size % (len(self._items) or 1)
        following = itertools.chain.from_iterable(map(self._split, later))
        items = itertools.chain(self._items[first:], self._items[:first], following)
        while group := [*itertools.islice(items, size)]:
            yield [*itertools.islice(itertools.cycle(group), size)]
