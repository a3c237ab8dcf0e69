"""Checks the records of WebDataset, TFRecord, RecordIO and LMDB files."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from torchdali._cli.check.decoding import decode, media_kind
from torchdali._cli.check.kinds import CONTAINERS, Kind, file_name, kind_by_name
from torchdali._cli.check.sources import Listing, Report, Samples
from torchdali._data.containers.container import RecordIndex
from torchdali._data.lmdb.caffe import TensorLists, parse_datums
from torchdali._data.lmdb.lmdb import LmdbIndex
from torchdali._data.recordio.recordio import RecordIoIndex, parse_images
from torchdali._data.tfrecord import tfrecord
from torchdali._data.tfrecord.features import entries_of, names_of
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.webdataset import Component, samples_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import SampleError
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage
from torchdali._storage.contents import ContainerFiles, Contents

# Gives the byte strings of one record, by name.
_Parser = Callable[[Batch], dict[str, Batch]]
_PROBED_RECORDS = 16


def _member_kind(name: str) -> Kind | None:
    return None if (kind := kind_by_name(name)) in CONTAINERS else kind


class _Contained(Samples):
    def __init__(self, files: ContainerFiles) -> None:
        self.files, self.is_remote = files, storage.is_url(files.paths[0]) and not files.copies


class _Members(_Contained):
    def __init__(self, files: ContainerFiles, members: list[Component]) -> None:
        super().__init__(files)
        self._names = StringTable.of(name for *_, name in members)
        self._places = np.array([(0, start, size) for _, start, size, _ in members], np.int64)

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        # Without an offset between them, the name would be masked as a part of the URL's query.
        offset = f":{self._places[index, 1]}" * ("?" in (path := self.files.paths[0]))
        return f"{path}{offset}:{self._names[index]}"

    def read(self, index: int, workspace: Workspace) -> Batch:
        file, start, size = self._places[index, :, None]
        if size < 0:
            raise ValueError("it is a link to a file that is not in the archive")
        return self.files.read(file, start, size, workspace)

    def verify(self, index: int, contents: Batch, workspace: Workspace) -> None:
        if kind := _member_kind(self._names[index]) or media_kind(contents):
            contents.sources = StringTable.of([self._names[index]])
            decode(kind, contents, workspace)


def _example(record: Batch) -> dict[str, Batch]:
    entries = entries_of(record.data.numpy(), *tfrecord.unframe(record))
    values = entries.nested(entries.last(2))
    lists = values.nested(values.last(1))
    return {
        name: Batch(record.data, lists.sizes[[first], None], "", None, lists.starts[[first]])
        for name, first in zip(names_of(entries), lists.first(1), strict=True)
    }


def _recordio(record: Batch) -> dict[str, Batch]:
    return {"encoded": parse_images(record)[0]}


def _datum(record: Batch) -> dict[str, Batch]:
    return {"image": parse_datums(record, has_image=True, has_label=True)[0]}


def _tensor_list(record: Batch) -> dict[str, Batch]:
    return {"image": TensorLists(record).images()}


def _bare(record: Batch) -> dict[str, Batch]:
    return {"image": record}


class _Records(_Contained):
    """Some records are looked at first, to learn their format and which strings are images.

    Otherwise an image that has lost its first bytes would pass for other data.
    """

    def __init__(self, index: RecordIndex, parsers: list[_Parser], workspace: Workspace) -> None:
        super().__init__(index.files)
        self._index = index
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
        path, limits = self.path, workspace.limits
        if self.kind is Kind.TAR:
            self._expand_archive(report, ContainerFiles([path], limits))
        elif self.kind is Kind.TFRECORD:
            report.add(_Records(tfrecord.TFRecordIndex([path], limits), [_example], workspace))
        elif self.kind is Kind.RECORDIO:
            report.add(_Records(RecordIoIndex([path], limits), [_recordio], workspace))
        else:
            is_in_folder = file_name(path) == "data.mdb" and bool(storage.parent(path))
            index = LmdbIndex([storage.parent(path) if is_in_folder else path], limits)
            report.add(_Records(index, [_datum, _tensor_list, _bare], workspace))

    def examine(self, workspace: Workspace) -> Report:
        """No other process can read a decompressed copy, so its samples are checked here."""
        report = super().examine(workspace)
        for samples in [s for s in report.sources if isinstance(s, _Contained) and s.files.copies]:
            report.sources.remove(samples)
            for first in range(0, len(samples), samples.most_at_once):
                part = samples.examine(
                    workspace, range(len(samples))[first:][: samples.most_at_once]
                )
                report.findings += part.findings
                report.good += part.good
                report.checked += part.checked
                report.seconds += part.seconds
        return report

    def _expand_archive(self, report: Report, files: ContainerFiles) -> None:
        members: list[tar.Member] = []
        checked: list[Component] = []

        def scan(contents: Contents, _: int) -> None:
            members.extend(tar.members(contents, contents.reader()))

        try:
            files.index(scan, tar.is_header, holds_gil=True)
        finally:
            for _, sample in (samples := samples_of(members)):
                known = [member for member in sample if _member_kind(member[3])]
                checked += known or [max(sample, key=lambda member: member[2])]
            if checked:
                report.add(_Members(files, checked))
        if not checked:
            raise ValueError("the archive has no samples")
        # Which components are needed depends on the reader's `ext`.
        ((usual, _),) = Counter(len(sample) for _, sample in samples).most_common(1)
        if odd := [s for _, s in samples if len({c[0] for c in s}) < max(usual, len(s))]:
            warnings.warn(
                f"{len(odd)} of its samples lack a file or have one twice, such as {odd[0][0][3]}",
                stacklevel=1,
            )
