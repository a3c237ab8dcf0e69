"""Reading FITS files."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchdali._data.files.listed import ListedFiles, ListedReader
from torchdali._data.fits.images import library, read_images
from torchdali._data.reader import Dataset
from torchdali._graph.arguments import DType, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._runtime import profile
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import by_rows
from torchdali._runtime.dtypes import convert, to_torch_type, type_name
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import SampleError, blaming_rows_of, require_alike
from torchdali._runtime.memory import budget
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.compression import too_large_for_memory


class Fits(ListedReader, path="readers.Fits", aliases=("experimental.readers.Fits",)):
    """Reads images from FITS files, also compressed ones. It needs the extra "fits".

    BSCALE and BZERO are applied. The files are found as in ``readers.numpy``.

    Args:
        hdu_indices: the HDU of each output. They count from 1, which is the primary HDU.
        dtypes: the type to ``cast`` each output to; by default the file's own.
    """

    file_filter: str = "*.fits"
    hdu_indices: Ints = (2,)
    dtypes: DType | Sequence[DALIDataType | torch.dtype] | None = None

    other_filters = ("*.fit", "*.fts", "*.fits.gz", "*.fits.fz")

    def output_count(self) -> int:
        return len(as_tuple(self.hdu_indices))

    def check(self) -> None:
        super().check()
        if min(numbers := as_tuple(self.hdu_indices), default=0) < 1:
            raise ValueError(f"`hdu_indices` count from 1, but are {list(numbers)}")
        if self.dtypes is not None and (count := len(as_tuple(self.dtypes))) != len(numbers):
            raise ValueError(f"there are {count} `dtypes` for {len(numbers)} `hdu_indices`")

    def index(self, setup: Setup) -> Dataset:
        library()
        return _FitsFiles(*self.listing(), self)


class _FitsFiles(ListedFiles):
    def __init__(self, root: str, names: StringTable, reader: Fits) -> None:
        super().__init__(root, names)
        self._numbers = as_tuple(reader.hdu_indices)
        dtypes = () if reader.dtypes is None else as_tuple(reader.dtypes)
        self._types = [*map(to_torch_type, dtypes)]
        self._reads_late = reader.cache is None and self._files.is_local
        self._held_bytes = 0  # Those of the last file's images that could not wait.

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        return (Dataset if self._reads_late else ListedFiles).read(self, records, workspace)

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Any]:
        workspace, files = call.workspace, contents.samples()

        def decode(index: int, most_bytes: float = math.inf) -> list[torch.Tensor]:
            file, own = files[index], np.array([index])
            if self._reads_late:
                with blaming_rows_of(np.arange(len(records)), own):
                    (file,) = self._files.read(records[own], workspace).samples()
            try:
                data = file.numpy().tobytes()
                tensors = read_images(data, self._numbers, workspace.limits, most_bytes)
            except ImportError:
                raise
            except MemoryError:
                raise too_large_for_memory(index) from None
            except Exception as error:
                raise SampleError(index, f"cannot read the FITS file: {error}") from error
            return [*map(convert, tensors, self._types)] or tensors

        # Large images wait, because a later step may shrink them. Only a first output can wait.
        may_wait = call.device.type == "cpu" and len(self._numbers) == 1
        most_bytes = profile.of(CPU).undivided_bytes / len(records) if may_wait else math.inf
        limit = budget.current()

        def begin(index: int) -> list[torch.Tensor]:
            with budget.limited(limit):  # A file's size is only known once it is decoded.
                budget.require(self._held_bytes * len(records))
            found = decode(index, most_bytes)
            self._held_bytes = sum(image.nbytes for image in found if not image.is_meta)
            return found

        images = workspace.workers.map(begin, range(len(records)))
        columns = [*zip(*images, strict=True)]
        for number, column in zip(self._numbers, columns, strict=True):
            _require_one_kind(number, column)
        if not any(image.is_meta for image in columns[0]):
            return [*map(Batch.from_samples, columns)]

        def finished(index: int) -> torch.Tensor:
            with call.reporting():
                seen = columns[0][index]
                image = decode(index)[0] if seen.is_meta else seen
                if (image.shape, image.dtype) != (seen.shape, seen.dtype):
                    raise SampleError(index, "the file has changed while it was read")
                return image

        def make(rows: np.ndarray) -> Batch:
            return Batch.from_samples(workspace.workers.map(finished, rows.tolist()))

        shapes = np.array([image.shape for image in columns[0]], np.int64)
        return [by_rows(make, shapes, "", columns[0][0].dtype, workspace, call.reporting)]


def _require_one_kind(number: int, images: Sequence[torch.Tensor]) -> None:
    require_alike(
        [f"{image.ndim}-D {type_name(image.dtype)}" for image in images],
        lambda odd, usual: f"HDU {number} is {odd}, but {usual} in other files of the batch",
    )
