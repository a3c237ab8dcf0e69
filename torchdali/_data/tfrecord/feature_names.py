"""Finds the features that would be their default in every record, because of a wrong name."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np

from torchdali._data.tfrecord.features import entries_of, names_of
from torchdali._data.tfrecord.index import TFRecordIndex, unframe
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import SampleError
from torchdali._runtime.workspace import CPU, Workspace

_PROBED_RECORDS, _ALIKE = 256, 0.8


def spread(count: int) -> np.ndarray:
    """Some of so many records, each in a row of its own."""
    return np.unique(np.linspace(0, count - 1, _PROBED_RECORDS, dtype=int))[:count, None]


def probes_of(index: TFRecordIndex) -> Iterator[Batch | None]:
    """None for a record that is bad."""
    workspace = Workspace(CPU, 1)
    for record in spread(len(index)):
        try:
            yield index.read(record, workspace)
        except SampleError:
            yield None


def _names_in(record: Batch | None) -> tuple[set[str], set[str]]:
    """Those of its features and of its feature lists. A bad one has none."""
    if record is not None and (unframe(record)[1] >= 0).all():
        with suppress(SampleError):
            where = record.data.numpy(), *unframe(record)
            return {*names_of(entries_of(*where))}, {*names_of(entries_of(*where, field=2))}
    return set(), set()


def check_names(path: str, records: Iterable[Batch | None], wanted: Collection[str]) -> None:
    """A feature may well be absent. It is a mistake if the records have a similar name instead."""
    probes = map(_names_in, records)
    stored, lists = next(probes)
    absent, unread = [name for name in wanted if name not in stored], sorted(stored - {*wanted})
    if listed := lists.intersection(absent):
        raise ValueError(
            f"the feature {min(listed)!r} of {path} is a list of a SequenceExample, which is not "
            "supported"
        )
    mistakes = [(name, other) for name in absent for other in unread if _resembles(name, other)]
    while mistakes and (probe := next(probes, None)):
        mistakes = [(name, other) for name, other in mistakes if name not in probe[0]]
    if mistakes:
        raise ValueError(
            f"the records of {path} have no feature {mistakes[0][0]!r}; did you mean "
            f"{mistakes[0][1]!r}? They have {', '.join(map(repr, sorted(stored))):.1000}"
        )


def _resembles(name: str, other: str) -> bool:
    """As "label" does "Label", "lable" and "image/class/label"."""
    short, long = sorted([name.lower().split("/"), other.lower().split("/")], key=len)
    if len(short) < len(long):
        return short in (long[: len(short)], long[-len(short) :])
    return all(
        difflib.SequenceMatcher(None, a, b).ratio() >= _ALIKE
        for a, b in zip(short, long, strict=True)
    )
