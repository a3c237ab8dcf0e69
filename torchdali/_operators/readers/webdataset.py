"""The reader of WebDataset archives."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch
from torchdali._core.dtypes import to_torch_type, type_name
from torchdali._core.errors import SampleError
from torchdali._core.strings import StringTable
from torchdali._core.workspace import CPU, Workspace
from torchdali._formats import storage
from torchdali._formats.names import joined
from torchdali._formats.records import FileRanges
from torchdali._formats.webdataset import Component, read_index, scan_archive
from torchdali._graph.arguments import DType, Path, Strings, as_tuple
from torchdali._graph.call import Call
from torchdali._kernels.files import padded
from torchdali._operators.sources.reader import Dataset, Reader

# For each sample of an archive and each output: a `source_info`, and an offset and a size.
_Shard = tuple[StringTable, np.ndarray]
_MISSING: Component = ("", 0, 0, "")
# Outputs such as labels are copied out, so that they do not hold on to the images' memory.
_SMALL_BYTES = 256
_GAP_BYTES = 2048


def _plan_reads(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts and lengths of each sample's reads, and where in them its components land."""
    ends = (starts + sizes).max(axis=1, keepdims=True)
    first = np.where(sizes > 0, starts, ends).min(axis=1, keepdims=True)
    # If little but headers lies between the components, one read does. Tar has aligned them.
    if (ends - first).sum() - sizes.sum() <= _GAP_BYTES * sizes.size:
        return first, ends - first, np.maximum(starts - first, 0)
    room = padded(sizes)
    return starts, sizes, room.cumsum(axis=1) - room


class _Samples(Dataset):
    """A record is the wanted components of a sample, each aligned like a whole file."""

    holds_images = True

    def __init__(self, paths: list[str], shards: list[_Shard], dtypes: list[torch.dtype]) -> None:
        self._ranges, self._dtypes = FileRanges(paths), dtypes
        sources, places = zip(*shards, strict=True)
        self._archives = np.arange(len(paths), dtype=np.int32).repeat([*map(len, places)])
        starts, self._sizes = (np.concatenate([p[..., i] for p in places]) for i in (0, 1))
        self._starts, self._lengths, self._within = _plan_reads(starts, self._sizes)
        table, count = joined(sources), len(dtypes)
        self._sources = [table.take(slice(output, None, count)) for output in range(count)]
        self.names = table.take(np.arange(0, len(table), count) + self._sizes.argmax(axis=1))

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        starts, lengths = self._starts.take(records, axis=0), self._lengths.take(records, axis=0)
        count = starts.shape[1]
        archives = self._archives[records].repeat(count)
        try:
            parts = self._ranges.read(archives, starts.ravel(), lengths.ravel(), workspace)
        except SampleError as error:
            error.index //= count
            raise
        # The engine sizes its groups by the first output, which may be just a label.
        workspace.observe(CPU, parts.nbytes // len(records))
        totals = padded(lengths).sum(axis=1, keepdims=True)
        return Batch(parts.data, totals, "", None, parts.offsets[::count].copy())

    def glimpse(self, record: int, workspace: Workspace) -> bytes:
        """Without the padding between the components, which is never written."""
        padded_bytes = super().glimpse(record, workspace)
        parts = zip(self._within[record].tolist(), self._sizes[record].tolist(), strict=True)
        return b"".join(padded_bytes[start : start + size] for start, size in parts)

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        outputs = []
        for output, dtype in enumerate(self._dtypes):
            sizes, sources = self._sizes[records, output], self._sources[output].take(records)
            offsets = (contents.offsets + self._within[records, output]) // dtype.itemsize
            shapes = sizes[:, None] // dtype.itemsize
            batch = Batch(contents.data.view(dtype), shapes, "", sources, offsets)
            outputs.append(batch.packed() if sizes.max() <= _SMALL_BYTES else batch)
        return outputs


class Webdataset(Reader, path="readers.Webdataset"):
    """Reads tar archives in which the files of a sample differ only in their extensions.

    Returns a 1-D output for each entry of ``ext``. Hidden files, litter, links and files without
    an extension belong to no sample. Sharding, shuffling and the cache are as in ``readers.file``.

    Args:
        paths: the archives, which are not compressed.
        ext: for each output, its extensions, separated by ";". An extension is all that follows
            the first dot of a file's name. If a sample has several that match, the first is read.
        index_paths: a file from DALI's ``wds2idx`` for each archive. Without them, the archives'
            headers are read when the pipeline is built.
        dtypes: the type that each output's bytes are taken as; by default uint8.
        missing_component_behavior: for a sample that lacks an output, "empty" (the default) gives
            an empty tensor, "skip" leaves the sample out, and "error" refuses the data set.
    """

    paths: Path | Sequence[Path]
    ext: Strings
    index_paths: Path | Sequence[Path] | None = None
    dtypes: DType | Sequence[DType] | None = None
    case_sensitive_extensions: bool = True
    missing_component_behavior: str = ""

    combines_shuffles: ClassVar[bool] = True

    def output_count(self) -> int:
        return len(as_tuple(self.ext))

    def _types(self) -> list[torch.dtype]:
        if self.dtypes is None:
            return [torch.uint8] * self.output_count()
        return [*map(to_torch_type, as_tuple(self.dtypes))]

    def check(self) -> None:
        super().check()
        archives, indexes = len(as_tuple(self.paths)), len(as_tuple(self.index_paths or ()))
        if not archives or not self.output_count():
            raise ValueError("`paths` and `ext` must not be empty")
        if indexes not in (0, archives):
            raise ValueError(f"there are {indexes} `index_paths` for {archives} `paths`")
        if len(types := self._types()) != self.output_count():
            raise ValueError(f"there are {len(types)} `dtypes` for {self.output_count()} `ext`")
        if torch.bool in types:
            raise ValueError("`dtypes` must be types of numbers, not bool")
        if self.missing_component_behavior.lower() not in ("", "empty", "skip", "error"):
            raise ValueError(
                '`missing_component_behavior` must be "empty", "skip" or "error", but is '
                f"{self.missing_component_behavior!r}"
            )

    def _select(self, path: str, samples: Iterable[list[Component]]) -> tuple[_Shard, str]:
        """Also returns the first component that lost its output to an earlier one, if any."""
        fold = str if self.case_sensitive_extensions else str.lower
        behavior, wanted = self.missing_component_behavior.lower(), as_tuple(self.ext)
        outputs_of: dict[str, list[int]] = {}
        for output, extensions in enumerate(wanted):
            for extension in set(fold(extensions).split(";")):
                outputs_of.setdefault(extension, []).append(output)
        chosen: list[Component] = []
        unread = ""
        for sample in samples:
            row = [_MISSING] * len(wanted)
            for component in sample:
                for output in outputs_of.get(fold(component[0]), ()):
                    if row[output] is _MISSING:
                        row[output] = component
                    else:
                        unread = unread or f"{path}:{component[1]}:{component[3]}"
            if behavior in ("", "empty") or _MISSING not in row:
                chosen += row
            elif behavior == "error":
                raise ValueError(
                    f"the sample at {path}:{sample[0][1]}:{sample[0][3]} has no component with "
                    f"the extension {wanted[row.index(_MISSING)]!r}"
                )
        sources = StringTable.of([f"{path}:{c[1]}:{c[3]}" if c[1] else "" for c in chosen])
        places = np.array([[c[1] for c in chosen], [c[2] for c in chosen]], np.int64).T
        types, places = self._types(), places.reshape(-1, len(wanted), 2)
        if (rest := places[..., 1] % [dtype.itemsize for dtype in types]).any():
            index = int(np.flatnonzero(rest)[0])
            raise ValueError(
                f"{sources[index]} has {chosen[index][2]} bytes, which is not a whole number of "
                f"{type_name(types[index % len(types)])} values"
            )
        return (sources, places), unread

    def index(self) -> Dataset:
        paths, indexes = (
            [*map(os.fspath, as_tuple(p))] for p in (self.paths, self.index_paths or ())
        )

        def select(number: int) -> tuple[_Shard, str]:
            path = paths[number]
            samples = read_index(indexes[number], path) if indexes else scan_archive(path)
            return self._select(path, samples)

        shards, unread = zip(
            *storage.map_over(paths + indexes, select, range(len(paths))), strict=True
        )
        if example := next(filter(None, unread), ""):
            warnings.warn(
                f"{example} is not read: an earlier file of its sample matches the same `ext`",
                stacklevel=1,
            )
        if not any(len(places) for _, places in shards):
            others = " or the other archives" if len(paths) > 1 else ""
            raise ValueError(f"no samples with `ext` {self.ext!r} were found in {paths[0]}{others}")
        return _Samples(paths, [*shards], self._types())
