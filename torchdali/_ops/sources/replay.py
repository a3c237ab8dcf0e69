"""Checks that a source which is asked again for its batches, in order to resume, repeats them."""

import zlib
from collections.abc import Sequence

import torch

from torchdali._graph.source import Progress
from torchdali._runtime.batch import Batch

NOT_REPEATED = (
    "the epoch cannot be resumed, because an external source does not repeat the batches that it "
    "gave before; make it a callable that takes a SampleInfo or a BatchInfo"
)
_VALUES_KEPT, _EPOCHS_KEPT = 4096, 8


def checksum(tensors: Sequence[torch.Tensor]) -> int:
    joined = b"".join(t.cpu().contiguous().view(torch.uint8).numpy().tobytes() for t in tensors)
    return zlib.crc32(joined)


def excerpt(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of some evenly spaced values."""
    values = tensor.detach().flatten()[:: tensor.numel() // _VALUES_KEPT + 1]
    return values.clone(memory_format=torch.contiguous_format)


class Trail:
    """Excerpts of an epoch's first, second, fourth, eighth batch and so on.

    They stay on their device until a checkpoint is taken, so that a run never waits for them.
    """

    def __init__(self) -> None:
        self._epochs: dict[int, dict[int, list[torch.Tensor]]] = {}

    def note(self, at: Progress, batches: Sequence[Batch]) -> None:
        if at.iteration & (at.iteration + 1) == 0:
            excerpts = [excerpt(batch.packed().data) for batch in batches]
            self._epochs.setdefault(at.epoch, {})[at.iteration] = excerpts
            self._epochs.pop(at.epoch - _EPOCHS_KEPT, None)

    def before(self, at: Progress) -> list[list[int]]:
        """The numbers and checksums of the batches of that epoch."""
        noted = self._epochs.get(at.epoch, {}).items()
        return [[number, checksum(parts)] for number, parts in noted if number < at.iteration]
