"""A batch of encoded images and what their headers say."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from torchdali._image.decode import router
from torchdali._image.decode.jpeg import ending as jpeg_ending
from torchdali._image.decode.jpeg import header as jpeg_header
from torchdali._image.decode.orientation import BACKWARDS
from torchdali._image.decode.resident import ResidentFiles
from torchdali._runtime.batch import Batch
from torchdali._runtime.claims import require_pixels
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.errors import SampleError
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import CPU

# Pillow counts the bits of a row in an int, and reports a longer one as a lack of memory.
_SAFE_WIDTH = 2**31 // 64 - 8


class EncodedImages:
    """Files and their descriptions.

    Attributes:
        headers: ``jpeg_header.HEADER`` records. Size, components and orientation are also set
            for files that are not JPEGs.
        deep: which images have levels that bytes cannot hold exactly.
        as_pillow: whether rare files are left to Pillow's own rules, in place of DALI's.
    """

    def __init__(
        self, files: Batch, limits: Limits, adjust_orientation: bool, as_pillow: bool = False
    ) -> None:
        if files.dtype != torch.uint8 or files.ndim != 1:
            raise TypeError(
                "an encoded image is a 1-D array of uint8, but the input is "
                f"{files.ndim}-D {type_name(files.dtype)}"
            )
        self.files = files = files.to(CPU)
        self.as_pillow = as_pillow
        self.file_sizes = files.shapes[:, 0]
        self._host_files: dict[int, np.ndarray] = {}
        if isinstance(files, ResidentFiles):
            self.headers = files.headers.take(np.arange(len(files)))  # a copy, but faster
        else:
            self.headers = jpeg_header.parse_headers(files)
        self.deep = np.zeros(len(files), bool)
        others = np.flatnonzero(self.headers["kind"] == jpeg_header.UNKNOWN)
        describe = router.describe_as_pillow if as_pillow else router.describe
        for index, file in zip(others.tolist(), self.on_host(others), strict=True):
            with self.blame(index):
                extent, channels, orientation, self.deep[index] = describe(file, limits)
                header = self.headers[index]
                header["size"], header["components"] = extent, channels
                header["orientation"] = orientation
        if not adjust_orientation:
            self.headers["orientation"] = 1
        self.stored_size = self.headers["size"].astype(np.int64)
        require_pixels("the image", self.stored_size, limits.max_pixels)

    def __len__(self) -> int:
        return len(self.headers)

    @property
    def size(self) -> np.ndarray:
        """Height and width of each image once it is upright."""
        turned = self.headers["orientation"] > 4
        if not turned.any():
            return self.stored_size
        return np.where(turned[:, None], self.stored_size[:, ::-1], self.stored_size)

    def stored_windows(self, start: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and size in each stored image of a window of the upright one."""
        orientation = self.headers["orientation"]
        turned = (orientation > 4)[:, None]
        start, size = (np.where(turned, pair[:, ::-1], pair) for pair in (start, size))
        return np.where(BACKWARDS[orientation], self.stored_size - start - size, start), size

    def channels(self, image_type: DALIImageType) -> np.ndarray:
        if image_type == DALIImageType.ANY_DATA:
            return self.headers["components"].astype(np.int64)
        return np.full(len(self), 1 if image_type == DALIImageType.GRAY else 3)

    @contextmanager
    def blame(self, index: int) -> Iterator[None]:
        """Report what a library raises as a fault of one file."""
        try:
            yield
        except (ImportError, torch.OutOfMemoryError):
            raise
        except MemoryError:
            if (width := self.headers["size"][index, 1]) <= _SAFE_WIDTH:
                raise
            reason = f"cannot decode the image: rows of {width} pixels are too long for Pillow"
            raise SampleError(index, reason, self.files.source(index)) from None
        except Exception as error:
            reason = f"cannot decode the image: {error}"
            raise SampleError(index, reason, self.files.source(index)) from error

    def decoded(
        self, index: int, file: np.ndarray, decode: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """``decode(file)``, with a second try for a JPEG that lacks only its end marker."""
        with self.blame(index):
            try:
                return decode(file)
            except (OSError, ValueError):
                if (whole := jpeg_ending.with_end_marker(file)) is None:
                    raise
            return decode(whole)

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
