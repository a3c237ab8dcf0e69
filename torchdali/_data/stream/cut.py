"""Streams large container files in small blocks, which their index files make possible.

Few whole files fit in the buffer, and each may hold a single class.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from torchdali._data.stream.blocks import Block
from torchdali._data.stream.containers import HEAD_BYTES, Containers, Located
from torchdali._data.stream.held import Held
from torchdali._data.stream.shards import Recent, Shards, miscounted
from torchdali._runtime.batch import Batch, starts_of
from torchdali._storage.contents import Contents

# The order of the samples depends on this.
_BLOCK_BYTES = 4 << 20


class _Cuts(NamedTuple):
    """
    Attributes:
        edges: the first sample of each block, and then the number of samples.
        samples: None if the file can only be read whole, as a compressed one can.
    """

    edges: np.ndarray
    samples: Located | None


class CutContainers(Shards):
    files_at_once = 128
    # These files could be shuffled exactly in release 0.1.0, so they get a wide buffer.
    buffer_factor = 4

    def __init__(self, files: Containers) -> None:
        super().__init__(files.paths, files.fetcher, files.limits)
        self._files, self._recent = files, Recent[_Cuts](2 * self.files_at_once + 3)

    def _cuts(self, file: int) -> _Cuts:
        return self._recent.get(file, self._find_cuts)

    def _find_cuts(self, file: int) -> _Cuts:
        path, files = self.paths[file], self._files
        if files.compression_of(bytes(self.fetcher.edge(path, HEAD_BYTES))):
            return _Cuts(np.array([0, files.count_listed(file)]), None)
        with Contents(path, self.limits, size=self.fetcher.size(path)) as contents:
            samples = files.locate(contents, file)
        if contents.copy is not None:  # A sparse member had to be expanded.
            return _Cuts(np.array([0, len(samples.sizes)]), None)
        firsts = starts_of((samples.sizes + files.header_bytes).sum(axis=1))
        edges = np.flatnonzero(np.diff(firsts // _BLOCK_BYTES, prepend=-1))
        return _Cuts(np.append(edges, len(firsts)), samples)

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return self.each(lambda file: np.diff(self._cuts(file).edges), files)

    def counted_layouts(self, known: Mapping[int, int]) -> list[np.ndarray]:
        # With several shards, the next block may be of any file.
        self._recent.count = len(self.paths)
        return super().counted_layouts(known)

    def block_bytes(self, file: int) -> int:
        if (samples := self._cuts(file).samples) is None:
            return self._files.block_bytes(file)
        return _BLOCK_BYTES + int(samples.sizes.sum(axis=1).max(initial=0))

    def _read(self, file: int, block: int) -> Block:
        (edges, samples), path, files = self._cuts(file), self.paths[file], self._files
        if samples is None:
            if len(whole := files.whole(file)) != edges[-1]:
                raise miscounted(path, len(whole), edges[-1])
            return whole
        samples = samples.take(slice(*edges[block : block + 2]))
        headers = np.minimum(samples.starts, files.header_bytes)
        starts, sizes = samples.starts - headers, samples.sizes + headers
        ranges = zip(starts.ravel().tolist(), sizes.ravel().tolist(), strict=True)
        data, starts = Held(ranges, lambda *span: self.fetcher.read(path, *span)).joined(starts)
        samples = samples._replace(starts=(starts + headers) * (sizes > 0))
        return files.block_of(file, samples, data, False)

    def parse(self, columns: list[Batch]) -> list[Batch]:
        return self._files.parse(columns)

    def load(self, file: int, block: int) -> Block:
        others = (self._read(other, 0) for other in self.sampled_files())
        self._files.vet(file, found := self._read(file, block), others)
        return found
