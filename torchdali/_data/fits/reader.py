"""Reading FITS files."""

from collections.abc import Sequence

import numpy as np
import torch

from torchdali._data.files.listed import ListedFiles, ListedReader
from torchdali._data.fits.images import library, read_images
from torchdali._data.reader import Dataset
from torchdali._graph.arguments import DType, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import convert, to_torch_type, type_name
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import SampleError, require_alike
from torchdali._runtime.strings import StringTable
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

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        files, limits = contents.samples(), call.workspace.limits

        def decode(index: int) -> list[torch.Tensor]:
            try:
                arrays = read_images(files[index].numpy().tobytes(), self._numbers, limits)
                tensors = [torch.from_numpy(a.astype(a.dtype.newbyteorder("="))) for a in arrays]
            except ImportError:
                raise
            except MemoryError:
                raise too_large_for_memory(index) from None
            except Exception as error:
                raise SampleError(index, f"cannot read the FITS file: {error}") from error
            return [*map(convert, tensors, self._types)] or tensors

        images = call.workspace.workers.map(decode, range(len(files)))
        return [*map(_batch, self._numbers, zip(*images, strict=True))]


def _batch(number: int, images: Sequence[torch.Tensor]) -> Batch:
    require_alike(
        [f"{image.ndim}-D {type_name(image.dtype)}" for image in images],
        lambda odd, usual: f"HDU {number} is {odd}, but {usual} in other files of the batch",
    )
    return Batch.from_samples(images)
