"""Chooses the samples that take the places of bad ones."""

import copy
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

_FIRST_BATCHES, _FIRST_INDICES = 8, 64


def next_good(rows: np.ndarray, size: int, bad: Container[int]) -> np.ndarray:
    """For each row, the first from there on that is not bad, within its batch of that size."""
    chosen = rows.copy()
    for at, row in enumerate(rows.tolist()):
        if row in bad:
            others = (row - row % size + (row + step) % size for step in range(size))
            chosen[at] = next((other for other in others if other not in bad), row)
    return chosen


def after_failures(rows: np.ndarray, size: int, attempts: Mapping[int, int]) -> np.ndarray:
    """The same from the engine's counts: k failures in a place mean k bad rows from there on."""
    failed = ((int(rows[at]), count) for at, count in attempts.items())
    bad = {row - row % size + (row + k) % size for row, count in failed for k in range(count)}
    return next_good(rows, size, bad)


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
