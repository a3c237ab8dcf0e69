"""Gives the many kinds of Python source one way to be asked for data."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SampleInfo:
    """Which sample a per-sample source is asked for."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class BatchInfo:
    """Which batch a source with ``batch_info=True`` is asked for."""

    iteration: int
    epoch_idx: int


Index = SampleInfo | BatchInfo | int


def is_iterated(source: Any) -> bool:
    return (
        inspect.isgeneratorfunction(source)
        or isinstance(source, Iterable)
        or (not callable(source) and hasattr(source, "__getitem__"))
    )


def takes_index(source: Any) -> bool:
    """Whether a source is a callable that wants to be told what it is asked for."""
    if is_iterated(source):
        return False
    try:
        signature = inspect.signature(source)
    except ValueError:  # Some built-in functions have none.
        return False
    by_position = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    wants_index = any(p.kind in by_position for p in signature.parameters.values())
    try:
        signature.bind(*[0] * wants_index)
    except TypeError:
        raise ValueError(f"`source` must take no argument or one, but takes {signature}") from None
    return wants_index


class Callback:
    """Calls or iterates a source.

    Args:
        cycle: at the end of an iterable: "no" stays there, "quiet" starts again, and "raise"
            starts again after one ``StopIteration``.
        samples: how many calls make a batch, if it is asked for one sample at a time.
    """

    def __init__(self, source: Any, cycle: str, samples: int | None, batch_info: bool) -> None:
        self._source, self._cycle = source, cycle
        self._samples, self._batch_info = samples, batch_info
        self.is_iterated, self.takes_index = is_iterated(source), takes_index(source)
        self._iterator: Iterator[Any] | None = None

    @property
    def can_start_over(self) -> bool:
        return self.takes_index or (self.is_iterated and not isinstance(self._source, Iterator))

    def indices(self, epoch: int, iteration: int) -> list[Index]:
        """What the source is told in each of its calls for one batch."""
        if self._samples is None:
            return [BatchInfo(iteration, epoch) if self._batch_info else iteration]
        first = iteration * self._samples
        return [SampleInfo(first + i, i, iteration, epoch) for i in range(self._samples)]

    def __call__(self, index: Index) -> Any:
        if not self.is_iterated:
            return self._source(index) if self.takes_index else self._source()
        is_fresh = self._iterator is None
        if self._iterator is None:
            is_function = inspect.isgeneratorfunction(self._source)
            self._iterator = iter(self._source() if is_function else self._source)
        try:
            return next(self._iterator)
        except StopIteration:
            if self._cycle != "no":
                self._iterator = None
            if self._cycle != "quiet" or is_fresh:
                raise
        return self(index)
