"""Reading NumPy's .npy files."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from torchdali._data.files.listed import ListedFiles, ListedReader
from torchdali._data.npy.arrays import Arrays, headers_in
from torchdali._data.npy.files import NpyFiles
from torchdali._data.reader import Dataset
from torchdali._graph.arguments import Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.source import Setup
from torchdali._kernels.chain import Chain
from torchdali._ops.image.windows import SliceWindow, Windows
from torchdali._ops.structure.copying.common import bits
from torchdali._ops.structure.copying.fills import Fill
from torchdali._ops.structure.copying.stored import Stored
from torchdali._ops.structure.copying.window import copy_window
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.parts import is_large
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace

_STARTS = ("roi_start", "rel_roi_start")
_ENDS = ("roi_end", "rel_roi_end", "roi_shape", "rel_roi_shape")


class Numpy(ListedReader, path="readers.Numpy", aliases=("NumpyReader",)):
    """Reads an array from each .npy file. Those of a batch need the same type and rank.

    Only the region of interest is read. On the CPU the same holds for the window of a ``crop`` or
    ``slice`` that is the only operator to use the values. Sharding, shuffling, padding and
    ``cache="host"`` are as in ``readers.file``.

    Args:
        file_root: alone, a folder whose files, at any depth, are read if they match
            ``file_filter``. Otherwise what names are relative to; a list's must lie within it.
        file_list: a text file with a name on each line, or a CSV file with a ``path`` column.
        roi_start, roi_end, roi_shape: the region of interest, in elements.
        rel_roi_start, rel_roi_end, rel_roi_shape: the same in fractions of the array.
        roi_axes: the axes that those refer to; by default all.
        out_of_bounds_policy: what to do when the region reaches outside the array.
        fill_value: what "pad" and "constant" write, converted as by ``cast``.
    """

    file_filter: str = "*.npy"
    roi_start: Ints | DataNode | None = None
    rel_roi_start: Floats | DataNode | None = None
    roi_end: Ints | DataNode | None = None
    rel_roi_end: Floats | DataNode | None = None
    roi_shape: Ints | DataNode | None = None
    rel_roi_shape: Floats | DataNode | None = None
    roi_axes: Ints = ()
    out_of_bounds_policy: Literal["error", "pad", "constant", "trim_to_shape"] = "error"
    fill_value: float = 0.0

    ignored_arguments = ("cache_header_information", "register_buffers", "use_o_direct")

    def given(self, names: tuple[str, ...] = _STARTS + _ENDS) -> list[str]:
        return [name for name in names if self.has(name) and as_tuple(getattr(self, name))]

    def check(self) -> None:
        super().check()
        for group in (_STARTS, _ENDS):
            if len(self.given(group)) > 1:
                raise ValueError(f"give at most one of {', '.join(group)}")

    def index(self, setup: Setup) -> Dataset:
        return _NumpyFiles(*self.listing(), self)

    def _regions(self, call: Call, extents: np.ndarray) -> Windows:
        """They follow the rules of ``slice``, whose arguments have the same names without "roi"."""
        window = SliceWindow.create(axes=self.roi_axes)
        vars(window).update({n.replace("roi_", ""): getattr(self, n) for n in self.given()})
        arguments = {name.replace("roi_", ""): value for name, value in call.arguments.items()}
        try:
            as_slice = replace(call, operator=window, arguments=arguments)
            return window.slice_windows(as_slice, extents, "", ())
        except SampleError as error:
            raise SampleError(error.index, f"in the region of interest, {error}") from None

    def cut(self, call: Call, arrays: Stored) -> Deferred:
        if not self.given():
            return arrays
        extents = arrays.shapes
        start, size = self._regions(call, extents)
        fits = (start >= 0) & (start + size <= extents)
        if self.out_of_bounds_policy == "trim_to_shape" or fits.all():
            first = start.clip(0, extents)
            return arrays.window(first, (start + size).clip(0, extents) - first)
        require(
            fits | (self.out_of_bounds_policy != "error"),
            lambda i: (
                f"the region of shape {size[i].tolist()} at {start[i].tolist()} is out of bounds "
                f"for the shape {extents[i].tolist()}; see `out_of_bounds_policy`"
            ),
        )
        value = torch.tensor([[self.fill_value]], dtype=torch.float32, device="cpu")
        fill = Fill(bits(convert(value, arrays.dtype)).numpy())
        return copy_window(Chain.of(arrays, call.workspace), start, size, fill)


class _NumpyFiles(ListedFiles):
    def __init__(self, root: str, names: StringTable, reader: Numpy) -> None:
        super().__init__(root, names)
        # Without a region, one request for a whole remote file is the cheapest.
        self._reads_late = reader.cache is None and (self._files.is_local or bool(reader.given()))

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        if self._reads_late:
            return Dataset.read(self, records, workspace)
        return super().read(records, workspace)

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Any]:
        workspace = call.workspace
        files = NpyFiles(self._files.paths(records), workspace) if self._reads_late else None
        arrays = files.arrays if files else Arrays(headers_in(contents))

        def read(start: np.ndarray, shapes: np.ndarray) -> torch.Tensor:
            # A later operator may be the one that asks for the values, but errors are ours.
            with call.reporting():
                if files:
                    return files.read(start, shapes)
                places = contents.offsets + arrays.places(start)
                return arrays.copy_windows(contents.data, places, shapes, workspace)

        corners = np.zeros_like(arrays.shapes)
        whole = Stored(read, corners, arrays.shapes, arrays.dtype, workspace, call.sources)
        # In dynamic mode, each call may have a region of its own.
        assert isinstance(call.operator, Numpy)
        result = call.operator.cut(call, whole)
        waits = isinstance(result, Stored) or is_large(result.nbytes, call.device)
        return [result if waits and call.device.type == "cpu" else result.compute()]
