"""Decodes the scans of progressive JPEGs on the worker threads, for the GPU to finish."""

import numpy as np
import torch

from torchdali._codecs.encoded import EncodedImages
from torchdali._core.batch import starts_of
from torchdali._core.workspace import Workspace, staging
from torchdali._kernels import native

BLOCK_BYTES = 128


class Coefficients:
    """Starts at once to decode some images' coefficients into one staging buffer, end to end.

    Args:
        windows: for each of them, the first MCU's row and column, and how many of each.
        blocks: how many 8x8 blocks each window has.
    """

    def __init__(
        self,
        images: EncodedImages,
        indices: np.ndarray,
        windows: np.ndarray,
        blocks: np.ndarray,
        workspace: Workspace,
    ) -> None:
        helper = native.library()
        assert helper is not None
        self._workspace, self.count = workspace, len(indices)
        self._buffer = buffer = staging(BLOCK_BYTES * int(blocks.sum()), workspace.device)
        self.failed: list[int] = []
        windows, files = np.ascontiguousarray(windows, np.int32), images.on_host(indices)
        headers, targets = images.headers.take(indices), (BLOCK_BYTES * starts_of(blocks)).tolist()
        header_at, window_at = headers.ctypes.data, windows.ctypes.data

        def decode(number: int) -> None:
            if not helper.decode_progressive(
                files[number].ctypes.data,
                header_at + number * headers.itemsize,
                window_at + number * windows.strides[0],
                buffer.data_ptr() + targets[number],
                len(files[number]),
            ):
                self.failed.append(int(indices[number]))

        self._tasks = workspace.start(decode, range(len(indices)))

    def result(self) -> torch.Tensor:
        self._workspace.finish(self._tasks)
        self._workspace.count("decode.host_scans", self.count - len(self.failed))
        return self._buffer
