"""Checks the members of tar archives, and the records of each format with a ``RecordIndex``."""

import io
import re
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from torchdali._cli.check.decoding import decode, media_kind
from torchdali._cli.check.kinds import Kind, extension_of, kind_by_name, uncompressed_name
from torchdali._cli.check.sources import Listing, Report, Samples
from torchdali._cli.check.tables import table_by_contents, table_by_name
from torchdali._data.containers.records import Parser, RecordIndex
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.samples import Component, samples_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import SampleError
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import compression, storage
from torchdali._storage.contents import ContainerFiles, Contents

_PROBED_RECORDS = 16
_TAR_EXTENSIONS, _TAR_SIGNATURE = ("tar", "tgz", "tbz2", "txz"), rb".{257}ustar"


class _Contained(Samples):
    def __init__(self, files: ContainerFiles) -> None:
        self.files, self.is_private = files, bool(files.copies)
        self.is_remote = storage.is_url(files.paths[0]) and not files.copies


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
        if kind := kind_by_name(self._names[index]) or media_kind(contents):
            contents.sources = StringTable.of([self._names[index]])
            decode(kind, contents, workspace)


class _Records(_Contained):
    """Some records are looked at first, to learn their format and which strings are images.

    Otherwise an image that has lost its first bytes would pass for other data.
    """

    def __init__(self, index: RecordIndex, workspace: Workspace) -> None:
        super().__init__(index.files)
        self._index = index
        probes = np.unique(np.linspace(0, len(index) - 1, _PROBED_RECORDS, dtype=int)).tolist()
        # Its number is kept, because a function may not go through a pipe. The last is the default.
        for number, parse in enumerate(index.parsers):
            self._parser = number
            if filled := [found for n in probes if (found := self._probe(n, parse, workspace))]:
                break
        seen = Counter(pair for kinds in filled for pair in kinds.items())
        self._usual = {
            name: kind for (name, kind), count in seen.items() if kind and 2 * count >= len(filled)
        }

    def _probe(self, index: int, parse: Parser, workspace: Workspace) -> dict[str, Kind | None]:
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
        strings = self._index.parsers[self._parser](contents)
        if missing := sorted(self._usual.keys() - strings.keys()):
            raise ValueError(f"it lacks the feature {missing[0]!r}, which the other records have")
        for name, string in strings.items():
            if string.ndim > 1:  # raw pixels
                continue
            by_name = Kind.IMAGE if name in ("encoded", "image/encoded") else None
            if kind := self._usual.get(name) or media_kind(string) or by_name:
                decode(kind, string, workspace)


@dataclass
class RecordFile(Listing):
    format: type[RecordIndex]

    def expand(self, report: Report, workspace: Workspace) -> None:
        report.add(_Records(self.format.of_file(self.path, workspace.limits), workspace))


class Archive(Listing):
    def expand(self, report: Report, workspace: Workspace) -> None:
        files = ContainerFiles([self.path], workspace.limits)
        members: list[tar.Member] = []
        checked: list[Component] = []

        def scan(contents: Contents, _: int) -> None:
            members.extend(tar.members(contents, contents.reader()))

        try:
            files.index(scan, tar.is_header, holds_gil=True)
        finally:
            for _, sample in (samples := samples_of(members)):
                known = [member for member in sample if kind_by_name(member[3])]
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


def container_by_name(path: str) -> Listing | None:
    if (extension := extension_of(uncompressed_name(path))) in _TAR_EXTENSIONS:
        return Archive(path)
    formats = RecordIndex.__subclasses__()
    found = (RecordFile(path, f) for f in formats if extension in f.extensions)
    return next(found, None) or table_by_name(path)


def container_by_contents(path: str, head: bytes) -> Listing | None:
    heads = [head]
    if method := compression.method_of(head):
        with suppress(ValueError):  # The head ends within the stream.
            heads.append(next(compression.pieces(io.BytesIO(head), method, ""), b""))
    for start in heads:
        if re.match(_TAR_SIGNATURE, start, re.DOTALL):
            return Archive(path)
        for index in RecordIndex.__subclasses__():
            if re.match(index.signature, start, re.DOTALL):
                return RecordFile(path, index)
    return table_by_contents(path, head)
