"""Checks the records of WebDataset, TFRecord, RecordIO and LMDB files."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from torchdali._cli.check.decoding import decode, media_kind
from torchdali._cli.check.kinds import CONTAINERS, Kind, file_name, kind_by_name
from torchdali._cli.check.sources import Listing, Report, Samples
from torchdali._core.batch import Batch
from torchdali._core.errors import SampleError
from torchdali._core.strings import StringTable
from torchdali._core.workspace import Workspace
from torchdali._formats import storage, tfrecord
from torchdali._formats.caffe import TensorLists, parse_datums
from torchdali._formats.container import RecordIndex
from torchdali._formats.lmdb import LmdbIndex
from torchdali._formats.protobuf import Messages
from torchdali._formats.recordio import RecordIoIndex, parse_images
from torchdali._formats.records import FileRanges
from torchdali._formats.webdataset import Component, scan_archive

# Gives the byte strings of one record, by name.
_Parser = Callable[[Batch], dict[str, Batch]]
_PROBED_RECORDS = 16


def _member_kind(name: str) -> Kind | None:
    return None if (kind := kind_by_name(name)) in CONTAINERS else kind


class _Members(Samples):
    def __init__(self, path: str, members: list[Component]) -> None:
        self._path, self._ranges, self.is_remote = path, FileRanges([path]), storage.is_url(path)
        self._names = StringTable.of(name for *_, name in members)
        self._places = np.array([(0, start, size) for _, start, size, _ in members], np.int64)

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return f"{self._path}:{self._names[index]}"

    def read(self, index: int, workspace: Workspace) -> Batch:
        file, start, size = self._places[index, :, None]
        return self._ranges.read(file, start, size, workspace)

    def verify(self, index: int, contents: Batch, workspace: Workspace) -> None:
        if kind := _member_kind(self._names[index]) or media_kind(contents):
            contents.sources = StringTable.of([self._names[index]])
            decode(kind, contents, workspace)


def _example(record: Batch) -> dict[str, Batch]:
    data = record.data.numpy()
    example = Messages(data, *tfrecord.unframe(record), "tf.train.Example")
    features = example.nested(example.every(1), expected_fields=32)
    entries = features.nested(features.every(1))
    values = entries.nested(entries.last(2))
    lists = values.nested(values.last(1))
    strings = {}
    # As in the reader, a feature is the first string of its list.
    for key, first in zip(entries.last(1), lists.first(1), strict=True):
        name = data[entries.starts[key] :][: entries.sizes[key]].tobytes().decode(errors="replace")
        strings[name] = Batch(
            record.data, lists.sizes[[first], None], "", None, lists.starts[[first]]
        )
    return strings


def _recordio(record: Batch) -> dict[str, Batch]:
    return {"encoded": parse_images(record)[0]}


def _datum(record: Batch) -> dict[str, Batch]:
    return {"image": parse_datums(record, has_image=True, has_label=True)[0]}


def _tensor_list(record: Batch) -> dict[str, Batch]:
    return {"image": TensorLists(record).images()}


def _bare(record: Batch) -> dict[str, Batch]:
    return {"image": record}


class _Records(Samples):
    """Some records are looked at first, to learn their format and which strings are images.

    Otherwise an image that has lost its first bytes would pass for other data.
    """

    def __init__(
        self, path: str, index: RecordIndex, parsers: list[_Parser], workspace: Workspace
    ) -> None:
        self._index, self.is_remote = index, storage.is_url(path)
        probes = np.unique(np.linspace(0, len(index) - 1, _PROBED_RECORDS, dtype=int)).tolist()
        self._parse, filled = parsers[-1], []
        for parse in parsers:
            if filled := [found for n in probes if (found := self._probe(n, parse, workspace))]:
                self._parse = parse
                break
        seen = Counter(pair for kinds in filled for pair in kinds.items())
        self._usual = {
            name: kind for (name, kind), count in seen.items() if kind and 2 * count >= len(filled)
        }

    def _probe(self, index: int, parse: _Parser, workspace: Workspace) -> dict[str, Kind | None]:
        with suppress(SampleError):
            strings = parse(self.read(index, workspace)).items()
            return {n: media_kind(s) if s.ndim == 1 else None for n, s in strings if s.sizes[0]}
        return {}

    def __len__(self) -> int:
        return len(self._index)

    def name(self, index: int) -> str:
        return self._index.describe(index)

    def read(self, index: int, workspace: Workspace) -> Batch:
        return self._index.read(np.array([index]), workspace)

    def verify(self, index: int, contents: Batch, workspace: Workspace) -> None:
        strings = self._parse(contents)
        if missing := sorted(self._usual.keys() - strings.keys()):
            raise ValueError(f"it lacks the feature {missing[0]!r}, which the other records have")
        for name, string in strings.items():
            if string.ndim > 1:  # raw pixels
                continue
            by_name = Kind.IMAGE if name in ("encoded", "image/encoded") else None
            if kind := self._usual.get(name) or media_kind(string) or by_name:
                decode(kind, string, workspace)


@dataclass
class Container(Listing):
    kind: Kind

    def expand(self, report: Report, workspace: Workspace) -> None:
        path = self.path
        if self.kind is Kind.TAR:
            self._expand_archive(report)
        elif self.kind is Kind.TFRECORD:
            report.add(_Records(path, tfrecord.TFRecordIndex([path], []), [_example], workspace))
        elif self.kind is Kind.RECORDIO:
            report.add(_Records(path, RecordIoIndex([path], []), [_recordio], workspace))
        else:
            is_in_folder = file_name(path) == "data.mdb" and bool(storage.parent(path))
            index = LmdbIndex([storage.parent(path) if is_in_folder else path])
            report.add(_Records(path, index, [_datum, _tensor_list, _bare], workspace))

    def _expand_archive(self, report: Report) -> None:
        members: list[Component] = []
        try:
            for sample in scan_archive(self.path):
                known = [member for member in sample if _member_kind(member[3])]
                members += known or [max(sample, key=lambda member: member[2])]
        finally:
            if members:
                report.add(_Members(self.path, members))
        if not members:
            raise ValueError("the archive has no samples")
