"""Checks the rows of Parquet and Arrow files, and of MDS shards."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from torchdali._cli.check.decoding import decode, media_kind
from torchdali._cli.check.kinds import Kind
from torchdali._cli.check.sources import Listing, Report, Samples
from torchdali._data.arrow import ipc
from torchdali._data.arrow.columns import is_bytes, is_text
from torchdali._data.arrow.parquet import reader as parquet
from torchdali._data.arrow.parquet.footer import MAGIC
from torchdali._data.arrow.tables import Tables
from torchdali._data.mds.encodings import decoder_of
from torchdali._data.mds.index import INDEX, Shard, read_index
from torchdali._data.mds.reader import MdsShards
from torchdali._data.stream.blocks import Block, Lost
from torchdali._data.stream.picking import gathered
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.urls import file_name

_PROBED_ROWS = 16
_IMAGE_NAMES = "image", "img", "jpg", "jpeg", "png"
_MDS_SHARD = re.compile(r"\.mds(\.\w+)?\Z")
_FORMATS: dict[type[Tables], tuple[tuple[str, ...], bytes]] = {
    parquet.ParquetFiles: (parquet.EXTENSIONS, MAGIC),
    ipc.ArrowFiles: (ipc.EXTENSIONS, b"ARROW1"),
}


class _Rows(Samples):
    """Those of a block. Some are looked at first, to learn which columns hold images or sounds.

    Args:
        columns: the name of each, and whether it holds bytes that are no text.
    """

    is_remote, is_private = False, True

    def __init__(self, block: Block, columns: list[tuple[str, bool]], workspace: Workspace) -> None:
        self._block = block
        self._binary = [
            at
            for at, (kind, (_, is_binary)) in enumerate(zip(block.kinds, columns, strict=True))
            if is_binary and kind[:2] == (torch.uint8, 1)
        ]
        rows = np.unique(np.linspace(0, len(block) - 1, _PROBED_ROWS, dtype=int)).tolist()
        self._usual: dict[int, Kind] = {}
        for at in self._binary:
            cells = [self._cell(row, at, workspace) for row in rows]
            kinds = [media_kind(cell) for cell in cells if cell.sizes[0]]
            for kind, count in Counter(filter(None, kinds)).most_common(1):
                self._usual |= {at: kind} if 2 * count >= len(kinds) else {}
            if columns[at][0].lower() in _IMAGE_NAMES:
                self._usual.setdefault(at, Kind.IMAGE)
        # Whether the other columns matter depends on the reader's `columns`.
        for at, faults in enumerate(block.faults):
            reason = next((why for why in faults.values() if not isinstance(why, Lost)), None)
            if reason and at not in self._usual:
                message = f"some rows are bad samples if {columns[at][0]!r} is read: {reason}"
                warnings.warn(message, stacklevel=1)

    def _cell(self, row: int, column: int, workspace: Workspace) -> Batch:
        kinds = self._block.kinds
        first = sum(1 + kind.ndim for kind in kinds[:column])
        return gathered(self._block.table[row, None, first:], [kinds[column]], workspace)[0]

    def __len__(self) -> int:
        return len(self._block)

    def name(self, index: int) -> str:
        return self._block.names[0][index]

    def read(self, index: int, workspace: Workspace) -> Batch:
        """The row is in memory already."""
        for at, faults in enumerate(self._block.faults):
            if (reason := faults.get(index)) and (at in self._usual or isinstance(reason, Lost)):
                raise ValueError(reason)
        return Batch.from_dense(torch.empty((1, 0), dtype=torch.uint8, device="cpu"))

    def verify(self, index: int, contents: Batch, workspace: Workspace) -> None:
        for at in self._binary:
            cell = self._cell(index, at, workspace)
            if kind := self._usual.get(at) or media_kind(cell):
                decode(kind, cell, workspace)


@dataclass
class Table(Listing):
    """Each of its blocks is a job, which finds the ``block`` again by its number."""

    format: type[Tables]
    block: int | None = None

    def expand(self, report: Report, workspace: Workspace) -> None:
        files = self.format([self.path], None, False, Fetcher(workspace, None), workspace.limits)
        if self.block is None:
            (counts,) = files.layouts([0])
            for block in np.flatnonzero(counts).tolist():
                report.add(Table(self.path, self.format, block))
        else:
            head = files.head(0)
            columns = [(c.name, is_bytes(c.kind) and not is_text(c.kind)) for c in head.columns]
            report.add(_Rows(files.load(0, self.block), columns, workspace))


@dataclass
class _MdsShard(Listing):
    shard: Shard

    def expand(self, report: Report, workspace: Workspace) -> None:
        pairs = zip(self.shard.columns.names, self.shard.columns.encodings, strict=True)
        columns = [
            (name, kind in ("bytes", "jpeg", "png")) for name, kind in pairs if decoder_of(kind)
        ]
        if not columns:
            raise ValueError("none of its columns has an encoding that can be read")
        names, fetcher = [name for name, _ in columns], Fetcher(workspace, None)
        block = MdsShards([self.shard], names, fetcher, workspace.limits).load(0, 0)
        report.add(_Rows(block, columns, workspace))


class Mds(Listing):
    """An index, or one of the shards beside it."""

    def expand(self, report: Report, workspace: Workspace) -> None:
        shards = read_index(storage.join(storage.parent(self.path), INDEX))
        if is_mds_shard(self.path):
            stem = _MDS_SHARD.sub("", file_name(self.path))
            if not (shards := [s for s in shards if _MDS_SHARD.sub("", file_name(s.path)) == stem]):
                raise ValueError(f"the {INDEX} beside it does not list it")
        for shard in shards:
            if shard.samples:
                report.add(_MdsShard(shard.path, shard))


def is_mds_shard(path: str) -> bool:
    return bool(_MDS_SHARD.search(file_name(path)))


def table_by_name(path: str) -> Listing | None:
    name = file_name(path).lower()
    found = (Table(path, kind) for kind, (ends, _) in _FORMATS.items() if name.endswith(ends))
    return Mds(path) if is_mds_shard(path) else next(found, None)


def table_by_contents(path: str, head: bytes) -> Listing | None:
    if file_name(path) == INDEX:
        return Mds(path)
    return next(
        (Table(path, kind) for kind, (_, s) in _FORMATS.items() if head.startswith(s)), None
    )
