"""A batch of encoded images and what their headers say."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from torchdali._image.decode.orientation import BACKWARDS
from torchdali._image.decode.resident import ResidentFiles
from torchdali._kernels import native
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.errors import SampleError
from torchdali._runtime.workspace import CPU

# Pillow counts the bits of a row in an int, and reports a longer one as a lack of memory.
_SAFE_WIDTH = 2**31 // 64 - 8


def parse_in_helper(function: str, files: Batch, header: np.dtype) -> np.ndarray:
    """One record for each file of a host batch, from a function of the C helper."""
    headers = np.zeros(len(files), header)
    offsets, sizes = np.ascontiguousarray(files.offsets), files.sizes
    where = files.data.data_ptr(), offsets.ctypes.data, sizes.ctypes.data
    with python_lock.released():
        getattr(native.library(), function)(*where, len(files), headers.ctypes.data)
    return headers


class EncodedImages:
    """Files and their descriptions, which ``router.describe`` fills in.

    Attributes:
        as_pillow: whether rare files are left to Pillow's own rules, in place of DALI's.
        as_indices: whether decoders write palette indices or gray levels, in place of colours.
        formats: the place of each file's format in the router's list.
        headers: by the name of a format, its records for all files, if it reads them at once.
        has_header: which files have such a record.
        needs_pillow: which files only Pillow may read.
        deep: which images have levels that bytes cannot hold exactly.
    """

    def __init__(self, files: Batch, as_pillow: bool) -> None:
        if files.dtype != torch.uint8 or files.ndim != 1:
            raise TypeError(
                "an encoded image is a 1-D array of uint8, but the input is "
                f"{files.ndim}-D {type_name(files.dtype)}"
            )
        self.files = files = files.to(CPU)
        self.as_pillow, self.as_indices = as_pillow, False
        self.file_sizes = files.shapes[:, 0]
        self._host_files: dict[int, np.ndarray] = {}
        self.headers: dict[str, np.ndarray] = {}
        self.stored_size = np.zeros((len(files), 2), np.int64)
        self.formats, self.components, self.orientation = np.zeros((3, len(files)), np.int64)
        self.has_header, self.needs_pillow, self.deep = np.zeros((3, len(files)), bool)

    def add_headers(self, number: int, name: str, headers: np.ndarray) -> None:
        """Records of other files are all zeros, so sums do what masks would do more slowly."""
        self.headers[name], own = headers, headers["components"] > 0
        self.has_header |= own
        self.formats += number * own
        self.components += headers["components"]
        self.orientation += headers["orientation"]
        self.stored_size += headers["size"].astype(np.int64)

    def __len__(self) -> int:
        return len(self.formats)

    @property
    def size(self) -> np.ndarray:
        """Height and width of each image once it is upright."""
        turned = self.orientation > 4
        if not turned.any():
            return self.stored_size
        return np.where(turned[:, None], self.stored_size[:, ::-1], self.stored_size)

    def stored_windows(self, start: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and size in each stored image of a window of the upright one."""
        orientation = self.orientation
        turned = (orientation > 4)[:, None]
        start, size = (np.where(turned, pair[:, ::-1], pair) for pair in (start, size))
        return np.where(BACKWARDS[orientation], self.stored_size - start - size, start), size

    def channels(self, image_type: DALIImageType) -> np.ndarray:
        if self.as_indices:
            return np.ones(len(self), np.int64)
        if image_type == DALIImageType.ANY_DATA:
            return self.components
        return np.full(len(self), 1 if image_type == DALIImageType.GRAY else 3)

    @contextmanager
    def blame(self, index: int) -> Iterator[None]:
        """Report what a library raises as a fault of one file."""
        try:
            yield
        except (ImportError, torch.OutOfMemoryError):
            raise
        except MemoryError:
            if (width := self.stored_size[index, 1]) <= _SAFE_WIDTH:
                raise
            reason = f"cannot decode the image: rows of {width} pixels are too long for Pillow"
            raise SampleError(index, reason, self.files.source(index)) from None
        except Exception as error:
            reason = f"cannot decode the image: {error}"
            raise SampleError(index, reason, self.files.source(index)) from error

    def on_host(self, indices: np.ndarray) -> list[np.ndarray]:
        """The bytes of some files."""
        missing = [index for index in indices.tolist() if index not in self._host_files]
        if missing:
            if isinstance(self.files, ResidentFiles):
                files = self.files.download(np.array(missing))
                offsets = files.offsets
            else:
                files, offsets = self.files, self.files.offsets[missing]
            data = files.data.numpy()
            for index, offset in zip(missing, offsets.tolist(), strict=True):
                self._host_files[index] = data[offset : offset + self.file_sizes[index]]
        return [self._host_files[index] for index in indices.tolist()]
