"""Copies samples from the blocks of their rounds into batches."""

import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from torchdali._data.stream.blocks import Block, Kind
from torchdali._data.stream.in_files import InFiles
from torchdali._kernels import native
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.strings import LazyNames, StringTable, redacted
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.files import NothingRead, gather

# Outputs such as labels are packed, as most operators want them.
_SMALL_BYTES = 256


class Window:
    """The blocks of a round, once they have been loaded. A damaged one is the reason for that.

    Args:
        name_of: names a row of a damaged one, given its number here.
    """

    def __init__(self, blocks: list[Block | str], name_of: Callable[[int, int], str]) -> None:
        self.blocks, self.name_of = blocks, name_of
        self.sound = next((block for block in blocks if isinstance(block, Block) and block), None)
        self.names = [() if isinstance(block, str) else block.names for block in blocks]
        self.tables = np.array([0 if isinstance(b, str) else b.address for b in blocks], np.int64)


class Run(NamedTuple):
    """Consecutive samples of a round. Each is the number of a block in the window, and its row."""

    window: Window
    samples: np.ndarray


class Picked:
    """The samples of some runs."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs = runs
        self._firsts = [*accumulate((len(run.samples) for run in runs), initial=0)]
        if (sound := next((run.window.sound for run in runs if run.window.sound), None)) is None:
            raise self._fault(0)
        self.kinds = sound.kinds
        self.names = [*map(self._names, range(len(sound.names)))]
        self.table = np.empty((self._firsts[-1], sound.table.shape[1]), np.int64)
        where = np.array([(s.ctypes.data, len(s), w.tables.ctypes.data) for w, s in runs], np.int64)
        rows = self.table.shape[1], self.table.ctypes.data
        native.library().pick_rows(where.ctypes.data, len(where), *rows)

    def require_good(self) -> None:
        if (is_bad := self.table[:, 0]).any():
            raise self._fault(int(is_bad.argmax()))

    def _fault(self, place: int) -> NothingRead:
        at = bisect.bisect(self._firsts, place) - 1
        window, samples = self._runs[at]
        piece, row = samples[place - self._firsts[at]].tolist()
        if isinstance(block := window.blocks[piece], str):
            return NothingRead(place, block, window.name_of(piece, row))
        return NothingRead(
            place, next(own[row] for own in block.faults if row in own), self.names[0][place]
        )

    def _names(self, output: int) -> StringTable:
        """They outlive the batch, so they must not hold on to its blocks."""
        firsts, runs = self._firsts, [(w.names, w.name_of, own) for w, own in self._runs]

        def name(place: int) -> str:
            names, name_of, samples = runs[at := bisect.bisect(firsts, place) - 1]
            piece, row = samples[place - firsts[at]].tolist()
            return names[piece][output][row] if names[piece] else name_of(piece, row)

        return redacted(LazyNames(name, np.arange(firsts[-1])))


def gathered(
    table: np.ndarray, kinds: Sequence[Kind], workspace: Workspace, in_files: InFiles | None = None
) -> list[Batch]:
    """Copies of the samples that have these rows in the tables of their blocks."""
    outputs, column, nbytes = [], 1, 0
    for dtype, ndim, layout in kinds:
        addresses, shapes = table[:, column], table[:, column + 1 : column + 1 + ndim].copy()
        sizes = volumes(shapes) * dtype.itemsize
        nbytes += (total := int(sizes.sum()))
        copy = in_files.gather if in_files and ndim and addresses.min() < 0 else gather
        if copy is gather and total <= _SMALL_BYTES * len(sizes):
            data = torch.empty(total // dtype.itemsize, dtype=dtype, device=CPU)
            where = addresses.ctypes.data, addresses.strides[0] // addresses.itemsize
            native.library().join_addresses(*where, sizes.ctypes.data, len(sizes), data.data_ptr())
            outputs.append(Batch(data, shapes, layout))
        else:
            # Only kernels gain from gaps, and an output would be copied again to close them.
            packs = workspace.device.type == "cpu"
            data, offsets = copy(addresses, sizes, workspace, packs)
            own = None if packs else offsets // dtype.itemsize
            outputs.append(Batch(data.view(dtype), shapes, layout, None, own))
        column += 1 + ndim
    # The engine sizes its groups by the first output, which may be just a label.
    workspace.memory.observe(CPU, nbytes // len(table))
    return outputs
