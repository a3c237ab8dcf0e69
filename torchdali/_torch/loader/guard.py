"""Names or replaces the samples that a map-style dataset fails on."""

import bisect
import errno
import itertools
import operator
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import PIL.Image
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset
from torchvision.datasets import DatasetFolder

from torchdali._engine.skipping import rows_from
from torchdali._runtime.errors import BadSample, add_note
from torchdali._runtime.limits import MAX_PIXELS
from torchdali._runtime.redaction import safe_line
from torchdali._torch.loader.datasets import ARRAYS, reads_as
from torchdali._torch.loader.state.randomness import global_snapshot, restore_globals

_PILLOWS_MESSAGE = re.compile(r"cannot identify image file [^']*'(.+)'")


@dataclass
class Report:
    """What comes with a batch.

    Attributes:
        indices: of its samples; empty if all were bad.
        worker: the process that made it, if any.
        draws: those of that worker's generators that have moved since its last report.
    """

    indices: list[Any] = field(default_factory=list)
    failures: list[BadSample] = field(default_factory=list)
    size: int = 0
    worker: int | None = None
    draws: dict[str, Any] = field(default_factory=dict)

    @property
    def is_all_bad(self) -> bool:
        return bool(self.failures) and not self.indices


class Fetched(NamedTuple):
    batch: Any
    report: Report


def _file_of(dataset: Any, index: Any) -> str:
    if reads_as(dataset, Subset):
        return _file_of(dataset.dataset, dataset.indices[index])
    if reads_as(dataset, ConcatDataset):
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return _file_of(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return os.fsdecode(dataset.samples[index][0]) if isinstance(dataset, DatasetFolder) else ""


def can_limit_pixels(dataset: Any) -> bool:
    """Whether the file of each sample is known, or else there are no files."""
    if reads_as(dataset, Subset):
        return can_limit_pixels(dataset.dataset)
    if reads_as(dataset, ConcatDataset):
        return all(map(can_limit_pixels, dataset.datasets))
    return any(reads_as(dataset, base) for base in (DatasetFolder, TensorDataset, *ARRAYS))


def _require_few_pixels(path: str, limit: int) -> None:
    width = height = 0
    with suppress(OSError), PIL.Image.open(path) as image:  # The dataset reports a bad file.
        width, height = image.size
    if width * height > limit:
        raise ValueError(f"the image has {width} x {height} pixels, but `max_pixels` is {limit}")


def source_of(dataset: Any, index: Any, error: Exception | None = None) -> str:
    if isinstance(error, OSError):
        if isinstance(error.filename, str | bytes | os.PathLike):
            return os.fsdecode(error.filename)
        if named := _PILLOWS_MESSAGE.match(str(error)):
            return named[1]
    with suppress(LookupError, TypeError, AttributeError):
        if path := _file_of(dataset, index):
            return path
    return f"index {index}"


def name_source(error: Exception, source: str) -> None:
    """The error keeps its class, for those who catch it."""
    if (source := safe_line(source)) in str(error):
        return
    if error.args == (str(error),):
        error.args = (f"{error} (in {source})",)
    else:
        add_note(error, f"The sample is {source}.")


def is_the_machines(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE)
    lacking = MemoryError, torch.OutOfMemoryError, ImportError
    return isinstance(error, lacking) or "allocate memory" in str(error)


def fetch_each(
    dataset: Any, indices: list[Any], fetch: Callable[[Any], Any], skips: bool
) -> Fetched:
    """Fill each place with the first good sample from there on."""
    samples, report = [], Report(size=len(indices))
    bad: set[int] = set()
    for place in range(len(indices)):
        for row in itertools.filterfalse(bad.__contains__, rows_from(place, len(indices))):
            try:
                samples.append(fetch(indices[row]))
            except Exception as error:
                if is_the_machines(error):
                    raise
                source = source_of(dataset, indices[row], error)
                if not skips:
                    name_source(error, source)
                    raise
                bad.add(row)
                reason = f"{type(error).__name__}: {error}"
                report.failures.append(BadSample(row, source, reason, str(indices[row])))
            else:
                report.indices.append(indices[row])
                break
        else:
            return Fetched([], Report([], report.failures, len(indices)))
    return Fetched(samples, report)


def _takes_batches(dataset: Any) -> bool:
    if reads_as(dataset, Subset):
        return _takes_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


class Padding:
    """In place of an index or a batch of them, it only uses up a worker's turn."""


class Guard(Dataset[Fetched]):
    def __init__(self, dataset: Any, skips: bool, max_pixels: int) -> None:
        self.dataset, self._skips = dataset, skips
        is_limited = max_pixels < MAX_PIXELS and can_limit_pixels(dataset)
        self._max_pixels = max_pixels if is_limited else 0

    def __getitem__(self, index: Any) -> Any:
        if index is Padding:
            return Padding
        samples, report = self.each([index], partial(operator.getitem, self.dataset))
        return Fetched(samples[0] if samples else None, report)

    def __getitems__(self, indices: Any) -> Any:
        if indices is Padding:
            return Padding
        dataset = self.dataset
        if not _takes_batches(dataset):
            return self.each([*indices], partial(operator.getitem, dataset))
        try:
            return Fetched(dataset.__getitems__(indices), Report([*indices], [], len(indices)))
        except Exception as error:
            if is_the_machines(error):
                raise
            # The search for the bad sample must not use up the draws of later batches.
            draws = global_snapshot()
            try:
                _, report = self.each([*indices], lambda index: dataset.__getitems__([index]))
            finally:
                if not self._skips:
                    restore_globals(draws)
            if not report.failures:
                raise
        return Fetched(report.indices and dataset.__getitems__(report.indices), report)

    def _limited(self, fetch: Callable[[Any], Any], index: Any) -> Any:
        if path := _file_of(self.dataset, index):
            _require_few_pixels(path, self._max_pixels)
        return fetch(index)

    def each(self, indices: list[Any], fetch: Callable[[Any], Any]) -> Fetched:
        fetch = partial(self._limited, fetch) if self._max_pixels else fetch
        return fetch_each(self.dataset, indices, fetch, self._skips)
