"""The reader of WebDataset archives."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch

from torchdali._data.containers.reader import as_paths
from torchdali._data.reader import Dataset
from torchdali._data.stream.containers import Containers
from torchdali._data.stream.optional import MayStream
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.archives import Archives, Shard, header_misfit, names_of
from torchdali._data.webdataset.samples import Selection
from torchdali._data.webdataset.stream import TarShards
from torchdali._graph.arguments import DType, Path, Strings, as_tuple, in_any_case
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.batches import Watch
from torchdali._storage.contents import ContainerFiles
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.files import padded

# Outputs such as labels are copied out, so that they do not hold on to the images' memory.
_SMALL_BYTES = 256
_USUAL_GAP_BYTES, _MOST_GAP_BYTES = 2048, 1 << 22


def _plan_reads(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts and lengths of each sample's reads, and where in them its components land."""
    ends = (starts + sizes).max(axis=1, keepdims=True)
    first = np.where(sizes > 0, starts, ends).min(axis=1, keepdims=True)
    # If little but headers lies between the components, one read does. Tar has aligned them.
    gaps = (ends - first)[:, 0] - sizes.sum(axis=1)
    if gaps.sum() <= _USUAL_GAP_BYTES * sizes.size and gaps.max() <= _MOST_GAP_BYTES:
        return first, ends - first, np.maximum(starts - first, 0)
    room = padded(sizes)
    return starts, sizes, room.cumsum(axis=1) - room


class _Samples(Dataset):
    """A record is the wanted components of a sample, each aligned like a whole file."""

    holds_images = True

    def __init__(
        self, files: ContainerFiles, shards: list[Shard], dtypes: list[torch.dtype]
    ) -> None:
        self._files, self._dtypes = files, dtypes
        sources, places, self._index_paths = zip(*shards, strict=True)
        self._archives = np.arange(len(shards), dtype=np.int32).repeat([*map(len, places)])
        starts, self._sizes = (np.concatenate([p[..., i] for p in places]) for i in (0, 1))
        # An index that is out of date would give wrong bytes, so the headers are read too.
        is_listed = np.array([*map(bool, self._index_paths)])[self._archives, None]
        self._has_header = is_listed & (starts > 0)
        headers = self._has_header * tar.BLOCK
        self._starts, self._lengths, within = _plan_reads(starts - headers, self._sizes + headers)
        self._within = within + headers
        self.names, *self._sources = names_of(StringTable.joined(sources), self._sizes)

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        starts, lengths = self._starts.take(records, axis=0), self._lengths.take(records, axis=0)
        count = starts.shape[1]
        archives = self._archives[records].repeat(count)
        try:
            parts = self._files.read(archives, starts.ravel(), lengths.ravel(), workspace)
        except SampleError as error:
            error.index //= count
            raise
        # The engine sizes its groups by the first output, which may be just a label.
        workspace.memory.observe(CPU, parts.nbytes // len(records))
        totals = padded(lengths).sum(axis=1, keepdims=True)
        contents = Batch(parts.data, totals, "", None, parts.offsets[::count].copy())
        self._compare_headers(records, contents)
        return contents

    def _compare_headers(self, records: np.ndarray, contents: Batch) -> None:
        if not (has_header := self._has_header[records]).any():
            return
        starts = (contents.offsets[:, None] + self._within[records] - tar.BLOCK)[has_header]
        fits, sizes = ~has_header, self._sizes[records][has_header]
        fits[has_header] = tar.describe_sizes(contents.data.numpy(), starts, sizes)
        require(fits, lambda i: header_misfit(self._index_paths[self._archives[records[i]]]))

    def watch(self) -> Watch:
        return self._files.watch(self._archives)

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


class Webdataset(MayStream, path="readers.Webdataset"):
    """Reads tar archives in which the files of a sample differ only in their extensions.

    Returns a 1-D output for each entry of ``ext``. The files may be in any order. Hidden files,
    litter and files without an extension belong to no sample. Sharding, shuffling and the cache
    are as in ``readers.file``.

    Args:
        paths: the archives, which may be compressed.
        ext: for each output, its extensions, separated by ";". An extension is all that follows
            the first dot of a file's name. Only one file of a sample may match.
        index_paths: a file from DALI's ``wds2idx`` for each archive. Without them, the archives'
            headers are read.
        dtypes: the type that each output's bytes are taken as; by default uint8.
        case_sensitive_extensions: unless this or ``missing_component_behavior`` is given, another
            letter case does for a component that would be missing.
        missing_component_behavior: for a sample that lacks an output, "empty" gives an empty
            tensor, "skip" leaves the sample out, and "error" refuses the data set. The default is
            "error", except that a document such as README.md is left out.
        partial_index: whether an index may leave out one run of samples, as an outdated one does.
        stream: read large parts of the archives and shuffle them in a buffer, in place of single
            samples. By default it does so for two or more remote archives, unless there is a
            ``cache``, or they are too large to be mixed well without ``index_paths``.
        shard_by, shuffle_blocks, disk_cache, disk_cache_bytes: as in ``readers.parquet``, with
            archives or their parts in place of row groups. They make the reader stream.
    """

    paths: Path | Sequence[Path]
    ext: Strings
    index_paths: Path | Sequence[Path] | None = None
    dtypes: DType | Sequence[DType] | None = None
    case_sensitive_extensions: bool = True
    missing_component_behavior: Annotated[str, in_any_case("", "empty", "skip", "error")] = ""
    partial_index: bool = False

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

    def _archives(self) -> Archives:
        paths, indexes = as_paths(self.paths), as_paths(self.index_paths or None)
        behavior = self.missing_component_behavior.lower()
        is_chosen = behavior or self.has("case_sensitive_extensions")
        matches_case = self.case_sensitive_extensions if is_chosen else None
        selection = Selection(as_tuple(self.ext), behavior, matches_case)
        return Archives(paths, indexes, selection, self._types(), self.partial_index)

    def containers(self, setup: Setup, fetcher: Fetcher) -> Containers:
        return TarShards(self._archives(), fetcher, setup.workspace.limits)

    def files(self) -> list[str]:
        return as_paths(self.paths)

    def index(self, setup: Setup) -> Dataset:
        archives = self._archives()
        files = ContainerFiles(paths := archives.paths, setup.workspace.limits)
        shards = files.index(archives.index, tar.is_header, holds_gil=True)
        if not any(len(shard.places) for shard in shards):
            others = " or the other archives" if len(paths) > 1 else ""
            raise ValueError(f"no samples with `ext` {self.ext!r} were found in {paths[0]}{others}")
        return _Samples(files, shards, archives.dtypes)
