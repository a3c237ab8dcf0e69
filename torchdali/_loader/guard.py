"""Names or replaces the samples that a map-style dataset fails on."""

import bisect
import errno
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import DatasetFolder

from torchdali._loader.datasets import reads_as

_PILLOWS_MESSAGE = re.compile(r"cannot identify image file [^']*'(.+)'")


@dataclass
class Report:
    """What comes with a batch.

    Attributes:
        indices: of its samples; empty if all were bad.
        failures: the source, the reason and the index of each bad sample.
        worker: the process that made it, if any.
        draws: those of that worker's generators that have moved since its last report.
    """

    indices: list[Any] = field(default_factory=list)
    failures: list[tuple[str, str, str | None]] = field(default_factory=list)
    size: int = 0
    worker: int | None = None
    draws: dict[str, Any] = field(default_factory=dict)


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
    if source in str(error):
        return
    if error.args == (str(error),):
        error.args = (f"{error} (in {source})",)
    else:
        error.add_note(f"The sample is {source}.")


def _is_the_machines(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE)
    lacking = MemoryError, torch.OutOfMemoryError, ImportError
    return isinstance(error, lacking) or "allocate memory" in str(error)


def _takes_batches(dataset: Any) -> bool:
    if reads_as(dataset, Subset):
        return _takes_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


class Padding:
    """In place of an index or a batch of them, it only uses up a worker's turn."""


class Guard(Dataset[Fetched]):
    def __init__(self, dataset: Any, skips: bool) -> None:
        self.dataset, self._skips = dataset, skips

    def __getitem__(self, index: Any) -> Any:
        if index is Padding:
            return Padding
        samples, report = self.each([index], self.dataset.__getitem__)
        return Fetched(samples[0] if samples else None, report)

    def __getitems__(self, indices: Any) -> Any:
        if indices is Padding:
            return Padding
        dataset = self.dataset
        if not _takes_batches(dataset):
            return self.each([*indices], dataset.__getitem__)
        try:
            return Fetched(dataset.__getitems__(indices), Report([*indices], [], len(indices)))
        except Exception as error:
            if _is_the_machines(error):
                raise
            _, report = self.each([*indices], lambda index: dataset.__getitems__([index]))
            if not report.failures:
                raise
        return Fetched(report.indices and dataset.__getitems__(report.indices), report)

    def each(self, indices: list[Any], fetch: Callable[[Any], Any]) -> Fetched:
        """Fill each place with the first good sample from there on."""
        size, samples, bad = len(indices), [], set()
        report = Report(size=size)
        for place in range(size):
            for step in range(size):
                if (row := (place + step) % size) in bad:
                    continue
                try:
                    samples.append(fetch(indices[row]))
                except Exception as error:
                    if _is_the_machines(error):
                        raise
                    source = source_of(self.dataset, indices[row], error)
                    if not self._skips:
                        name_source(error, source)
                        raise
                    bad.add(row)
                    reason = f"{type(error).__name__}: {error}"
                    report.failures.append((source, reason, str(indices[row])))
                else:
                    report.indices.append(indices[row])
                    break
            else:
                return Fetched([], Report([], report.failures, size))
        return Fetched(samples, report)
