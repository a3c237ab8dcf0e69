"""Gives memory back that allocators would keep for a need that has passed."""

import ctypes
import os

import torch

from torchdali._core import threads

_WORTH_RELEASING = 64 << 20
_FIRST_PATIENCE = 4


def _release_host_memory() -> None:
    if os.name == "posix" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _release_cuda_memory() -> None:
    torch.cuda.empty_cache()
    if release_pinned := getattr(torch._C, "_host_emptyCache", None):
        release_pinned()


class Reclaimer:
    """Releases cached memory once a huge sample is past, and when its pipeline is gone.

    Releasing stalls the GPU and costs the model its own cache. So it waits twice as long each
    time, and data with many huge samples soon keeps their memory.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_cuda, self._process = device, device.type == "cuda", os.getpid()
        self._record = self._recent = self._rounds = 0
        self._patience = _FIRST_PATIENCE
        self._block = self._expected = 0
        self._blocks_of_streams: dict[torch.cuda.Stream, int] = {}

    def note(self, size: int) -> None:
        self._recent = max(self._recent, size)

    def expect(self, block: int) -> None:
        """Give all needs up to ``block`` the whole of it.

        What outlives a smaller one would be cut from the rest, and the next would not fit.
        """
        self._block, self._expected = max(self._block, block), block

    def usual_block(self, size: int) -> int:
        """The size of the one large block that each stream keeps, or 0 if ``size`` is far less.

        A smaller need leaves it as it is, or every stream would collect blocks of many sizes.
        """
        self.note(size)
        if size > (block := self._block):
            self._block = block = size + size // 4
        if 3 * size < block and size > self._expected:
            return 0
        if self._is_cuda:
            stream = torch.cuda.current_stream(self._device)
            earlier, self._blocks_of_streams[stream] = self._blocks_of_streams.get(stream, 0), block
            if _WORTH_RELEASING < earlier < block:
                torch.cuda.empty_cache()  # The stream has no use for its outgrown block.
        return block

    def end_round(self) -> None:
        self._rounds += 1
        if self._rounds < self._patience:
            return
        recent, self._recent, self._rounds = self._recent, 0, 0
        if self._record > 3 * recent + _WORTH_RELEASING:
            self._record = self._block = self._expected = 0
            self._patience *= 2
            self._release()
        self._record = max(self._record, recent)

    def _release(self) -> None:
        if self._is_cuda:
            _release_cuda_memory()
        _release_host_memory()

    def __del__(self) -> None:
        if not threads.exiting.is_set() and self._process == os.getpid():
            self._release()
