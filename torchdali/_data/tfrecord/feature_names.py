"""Finds the features that would be their default in every record, because of a wrong name."""

import difflib
from collections.abc import Iterator, Sequence

import numpy as np

from torchdali._data.tfrecord.features import entries_of, names_of
from torchdali._data.tfrecord.index import TFRecordIndex, unframe
from torchdali._runtime.errors import SampleError
from torchdali._runtime.workspace import CPU, Workspace

_PROBED_RECORDS, _ALIKE = 256, 0.8


def _probes(index: TFRecordIndex) -> Iterator[tuple[set[str], set[str]]]:
    """The names of the features and of the feature lists in some records. A bad one has none."""
    workspace = Workspace(CPU, 1)
    for record in np.unique(np.linspace(0, len(index) - 1, _PROBED_RECORDS, dtype=int))[:, None]:
        try:
            contents = index.read(record, workspace)
            where = contents.data.numpy(), *unframe(contents)
            yield {*names_of(entries_of(*where))}, {*names_of(entries_of(*where, field=2))}
        except SampleError:
            yield set(), set()


def check_names(index: TFRecordIndex, wanted: Sequence[str]) -> None:
    """A feature may well be absent. It is a mistake if the records have a similar name instead."""
    path, probes = index.files.paths[0], _probes(index)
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
