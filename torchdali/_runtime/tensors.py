"""DALI's tensor and tensor list classes, as views of torch tensors and batches."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from typing_extensions import Self

from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import to_dali_type, to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.interop import Wrapper, as_tensor, copy_to_address
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU


class _Elements:
    """What a tensor and a list of them have in common: elements that lie end to end."""

    _data: torch.Tensor

    @property
    def dtype(self) -> DALIDataType:
        return to_dali_type(self._data.dtype)

    def data_ptr(self) -> int:
        return self._data.data_ptr()

    def copy_to_external(
        self,
        ptr: Any,
        cuda_stream: Any = None,
        non_blocking: bool = False,
        use_copy_kernel: bool = False,
    ) -> None:
        """Copy the elements, end to end, to the address ``ptr``, which is on their own device."""
        copy_to_address(self._data, ptr, cuda_stream, non_blocking)

    def _viewed_as(self, dtype: DALIDataType) -> torch.Tensor:
        if (wanted := to_torch_type(dtype)).itemsize != self._data.itemsize:
            raise RuntimeError(f"cannot read {self.dtype} as {dtype}, whose size is different")
        return self._data.view(wanted)

    def _hold(self, data: torch.Tensor) -> None:
        if isinstance(self, TensorGPU | TensorListGPU) == data.is_cpu:
            raise ValueError(f"a {type(self).__name__} cannot hold data that is on {data.device}")
        self._data = data


class Tensor(_Elements, Wrapper):
    """One array with a layout. ``torch.from_dlpack(tensor)`` views it without a copy."""

    def __init__(
        self,
        data: Any,
        layout: str | None = None,
        is_pinned: bool = False,
        *,
        source_info: str = "",
    ) -> None:
        self._hold(as_tensor(data).contiguous())
        self._source_info = source_info
        self.set_layout(layout)

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def ndim(self) -> int:
        return self._data.ndim

    def layout(self) -> str:
        return self._layout

    def set_layout(self, layout: str | None) -> None:
        if layout and len(layout) != self.ndim():
            raise ValueError(f"the layout {layout!r} does not fit the shape {self.shape()}")
        self._layout = layout or ""

    def source_info(self) -> str:
        """The file that this sample came from, or an empty string."""
        return self._source_info

    def get_property(self, name: str) -> str | None:
        return {"layout": self._layout, "source_info": self._source_info}.get(name) or None

    def squeeze(self, dim: int | None = None) -> bool:
        """Drop the axis ``dim``, or every axis, of extent 1. Returns whether one was dropped."""
        axes = range(self.ndim()) if dim is None else [range(self.ndim())[dim]]
        dropped = [axis for axis in axes if self._data.shape[axis] == 1]
        self._layout = "".join(c for axis, c in enumerate(self._layout) if axis not in dropped)
        self._data = self._data.squeeze(dropped) if dropped else self._data
        return bool(dropped)

    def reinterpret(self, new_type: DALIDataType) -> None:
        """From now on, read the same bits as another type of the same size."""
        self._data = self._viewed_as(new_type)

    def as_cpu(self) -> TensorCPU:
        return TensorCPU(self._data.cpu(), self._layout, source_info=self._source_info)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0) if self._data.is_cpu else self._data.__dlpack_device__()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._data!r}, layout={self._layout!r})"


class TensorCPU(Tensor):
    """A tensor in host memory. ``np.asarray(tensor)`` views it."""

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self._data.numpy().__array_interface__

    def __buffer__(self, flags: int) -> memoryview:
        """Python uses it from version 3.12 on."""
        return self._data.numpy().data


class TensorGPU(Tensor):
    """A tensor in GPU memory."""

    stream = None  # Its data is finished, so there is none to wait for.

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._data.__cuda_array_interface__

    def device_id(self) -> int:
        return self._data.device.index


class TensorList(_Elements):
    """A batch, made from an array whose first axis is the sample or from a list of samples.

    ``is_pinned`` and ``contiguous`` are hints for DALI's copies and have no effect.
    """

    def __init__(
        self, data: Any, layout: str | None = None, is_pinned: bool = False, contiguous: bool = True
    ) -> None:
        self._batch = as_batch(data, layout).packed()
        self._hold(self._batch.data)

    @classmethod
    def broadcast(cls, tensor: Tensor, num_samples: int) -> Self:
        """A batch of that many copies of ``tensor``."""
        return cls([tensor] * num_samples)

    @classmethod
    def from_dlpack_list(
        cls, list_of_objects: Sequence[Any], layout: str | None = None, *hints: Any, **named: Any
    ) -> Self:
        """A batch of copies. DALI's ``stream`` and ``contiguous`` have no effect."""
        return cls([*list_of_objects], layout)

    def _replace(self, batch: Batch) -> None:
        self._batch, self._data = batch, batch.data
        vars(self).pop("_samples", None)

    def reinterpret(self, new_type: DALIDataType) -> None:
        """From now on, read the same bits as another type of the same size."""
        self._replace(self._batch.with_data(self._viewed_as(new_type)))

    def reset(self) -> None:
        """Let go of all the samples."""
        self._replace(Batch(self._data.new_empty(0), np.zeros((0, 0), np.int64)))

    @cached_property
    def _samples(self) -> list[torch.Tensor]:
        return self._batch.samples()

    def _sample(self, index: int) -> torch.Tensor:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index} in a batch of {len(self)}")
        return self._samples[index]

    def shape(self) -> list[tuple[int, ...]]:
        return [tuple(shape) for shape in self._batch.shapes.tolist()]

    def ndim(self) -> int:
        return self._batch.ndim

    def layout(self) -> str:
        return self._batch.layout

    def set_layout(self, layout: str | None) -> None:
        self._batch = self._batch.with_layout(layout or "")

    def is_dense_tensor(self) -> bool:
        """Whether all samples have one shape."""
        return self._batch.is_uniform

    def as_tensor(self) -> Any:
        """A dense batch as one tensor with the sample as its first axis, without a copy."""
        return _wrap_tensor(self._batch.dense(), self.layout() and "N" + self.layout())

    def as_reshaped_tensor(self, shape: Sequence[int]) -> Any:
        return _wrap_tensor(self._batch.data.view(*shape))

    def as_cpu(self) -> TensorListCPU:
        return TensorListCPU(self._batch.to(CPU))

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, index: int) -> Any:
        return _wrap_tensor(self._sample(index), self.layout(), self._batch.source(index))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.as_tensor().__dlpack_device__()

    def __repr__(self) -> str:
        samples = self._batch.take(slice(4)).samples()
        shown = [np.array2string(s.cpu().numpy(), threshold=64, edgeitems=2) for s in samples]
        shown += ["..."] * (len(self) > len(shown))
        return (
            f"{type(self).__name__}(dtype={self.dtype}, layout={self.layout()!r}, "
            f"num_samples={len(self)}, shape={self.shape()}, samples=\n" + "\n".join(shown) + ")"
        )


class TensorListCPU(TensorList):
    """A batch in host memory."""

    def at(self, index: int) -> np.ndarray:
        return self._sample(index).numpy()

    def as_array(self) -> np.ndarray:
        """A dense batch as one NumPy array, without a copy."""
        return self._batch.dense().numpy()


class TensorListGPU(TensorList):
    """A batch in GPU memory."""

    stream = None  # Its data is finished, so there is none to wait for.

    def at(self, index: int) -> TensorGPU:
        return self[index]

    def device_id(self) -> int:
        return self._batch.device.index


def _wrap_tensor(data: torch.Tensor, layout: str = "", source: str = "") -> Tensor:
    return (TensorCPU if data.is_cpu else TensorGPU)(data, layout, source_info=source)


def wrap_batch(batch: Batch) -> TensorListCPU | TensorListGPU:
    return TensorListCPU(batch) if batch.device.type == "cpu" else TensorListGPU(batch)


def as_batch(data: Any, layout: str | None = None) -> Batch:
    """A batch for a tensor list, a list of samples, or an array with the sample as first axis.

    It may share memory with ``data``. Without ``layout``, the one that ``data`` has is kept.
    """
    if isinstance(data, TensorList | Batch):
        batch = data._batch if isinstance(data, TensorList) else data
    elif isinstance(data, list | tuple):
        described = [sample for sample in data if isinstance(sample, Tensor)]
        batch = Batch.from_samples([as_tensor(sample) for sample in data])
        if len(described) == len(data):
            layouts = {sample.layout() for sample in described} - {""}
            if len(layouts) > 1 and not layout:
                raise ValueError(f"the samples of a batch need one layout, not {sorted(layouts)}")
            batch.layout = min(layouts, default="")
            batch.sources = StringTable.of(sample.source_info() for sample in described)
    else:
        batch = Batch.from_dense(as_tensor(data))
    return batch.with_layout(layout) if layout else batch
