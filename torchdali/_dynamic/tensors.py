"""Tensors and batches, whose data may not exist yet."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, SupportsIndex

import numpy as np
import torch as pytorch
from typing_extensions import Self

from torchdali._dynamic import conversion, dtypes, streams, syntax
from torchdali._dynamic.devices import Device, DeviceLike, as_device, torch_device
from torchdali._dynamic.lazy import evaluation
from torchdali._dynamic.lazy.expression import Data, Recording, Value
from torchdali._dynamic.syntax import Arithmetic
from torchdali._engine.executor import hand_over
from torchdali._graph.node import DataNode
from torchdali._runtime import batch as stored
from torchdali._runtime.dtypes import convert
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.tensors import TensorList, as_batch


class Operand(Arithmetic):
    """What tensors and batches have in common. Only ``device`` is known without their data."""

    _value: Value

    @classmethod
    def _of(cls, value: Value) -> Self:
        made = cls.__new__(cls)
        made._value = value
        return made

    def _read(self) -> stored.Batch:
        return evaluation.read(self._value)

    def _share(self) -> stored.Batch:
        """The data, for the user to keep and to write to."""
        self._value = evaluation.shared(self._value)
        batch = self._read()
        if (other := streams.chosen(batch.device)) is not None:
            hand_over([batch], other)
        return batch

    def _hold(self, batch: stored.Batch, size: int | None, origin: Any, *options: Any) -> None:
        """Take ``batch``, which may be a view of ``origin``."""
        dtype, device, layout, copy = options
        if device is None:
            device = origin.device if isinstance(origin, Operand) else batch.device
        device, given = as_device(device), batch.data
        with streams.in_order(given.device):
            batch = conversion.moved(batch, torch_device(device))
            data = convert(batch.data, conversion.element_type(dtype) or batch.dtype)
            data = data.clone() if copy and data is given else data
        batch = batch.with_data(data).with_layout(layout or batch.layout)
        self._value = Value(Data(batch), size, device, is_shared=data is given)

    @property
    def device(self) -> Device:
        return self._value.device

    @property
    def dtype(self) -> dtypes.DType:
        return dtypes.dtype(self._read().dtype)

    @property
    def layout(self) -> str | None:
        """A letter for each axis of a sample, such as "HWC"."""
        return self._read().layout or None

    @property
    def ndim(self) -> int:
        """The number of axes of a sample."""
        return self._read().ndim

    def evaluate(self) -> Self:
        """Compute the data now."""
        evaluation.evaluate([self._value])
        return self

    def to_device(self, device: DeviceLike, force_copy: bool = False) -> Self:
        """The data on that device. If it is there already, this gives the object itself."""
        if (device := as_device(device)) == self.device and not force_copy:
            return self
        if device.device_type == self.device.device_type:
            moved = self._of(self._value)
            moved._hold(self._read(), self._value.size, self, None, device, None, True)
            return moved
        side = device.device_type
        return apply(Recording(side, getattr(DataNode, side)), [self], gpu=device.device_id)

    def cpu(self) -> Self:
        return self.to_device(Device.CPU)

    def gpu(self, index: int | None = None) -> Self:
        return self.to_device(Device("gpu", index))

    def _describe(self, shown: str, *facts: str) -> str:
        layout = [f'layout="{self.layout}"'] if self.layout else []
        lines = [shown, f"dtype={self.dtype}", *layout, f'device="{self.device}"', *facts]
        return f"{type(self).__name__}(\n    " + ",\n".join(lines).replace("\n", "\n    ") + ")"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._read().packed(), self._value.size, self.device)

    def _arithmetic(self, symbol: str, *terms: Any) -> Any:
        return arithmetic(symbol, *terms)


def _restored(batch: stored.Batch, size: int | None, device: Device) -> Operand:
    made = wrap(Value(Data(batch), size, device))
    made._hold(batch, size, None, None, device, None, True)
    return made


def _shown(sample: pytorch.Tensor) -> str:
    return np.array2string(sample.cpu().numpy(), threshold=64, edgeitems=2)


class Tensor(Operand):
    """One array. ``tensor`` and ``as_tensor`` make one, and so do operators that get no batch."""

    def __init__(
        self,
        data: Any,
        dtype: Any = None,
        device: DeviceLike | None = None,
        layout: str | None = None,
        *,
        copy: bool = False,
        pad: bool = False,
    ) -> None:
        if isinstance(data, TensorList):
            data = Batch(data)
        if isinstance(data, Batch):
            batch = data._read() if copy else data._share()
            whole = conversion.stacked(batch, pad)
            sample = stored.Batch.from_dense(whole[None], batch.layout and "N" + batch.layout)
        elif isinstance(data, Tensor):
            sample = data._read() if copy else data._share()
        else:
            sample = conversion.sample_of(data, conversion.element_type(dtype))
        self._hold(sample, None, data, dtype, device, layout, copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._read().shapes[0].tolist())

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.bytes

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"the tensor must have one element, but its shape is {self.shape}")
        return self._read().elements().item()

    def torch(self, copy: bool = False) -> pytorch.Tensor:
        """A torch tensor that shares the memory, or a copy."""
        return (Tensor(self, copy=True) if copy else self)._share().dense()[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._read().data.is_cuda:
            raise TypeError("the tensor is on the GPU; call .cpu() on it first")
        array = self.torch(bool(copy)).numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.torch().__cuda_array_interface__

    def __dlpack__(self, **options: Any) -> Any:
        return self.torch().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        data = self._read().data
        return data.__dlpack_device__() if data.is_cuda else (1, 0)

    def __getitem__(self, index: Any) -> Tensor:
        entries = index if isinstance(index, tuple) else (index,)
        # Without data, checking the index here would keep the subscript from fusing.
        extents = self.shape if isinstance(self._value.source, Data) else ()
        for axis, (entry, extent) in enumerate(zip(entries, extents, strict=False)):
            if not isinstance(entry, int | slice):
                break
            if isinstance(entry, int) and not -extent <= entry < extent:
                raise IndexError(f"there is no index {entry} on axis {axis} of length {extent}")
        return _subscript(self, entries)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("a tensor without axes cannot be iterated over")
        return iter(Batch(self))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        return self._describe(_shown(self._read().dense()[0]), f"shape={self.shape}")


class Batch(Operand):
    """Samples of one type and rank, of any shapes. ``batch`` and ``as_batch`` make one."""

    # Makes `array * batch` come to __rmul__.
    __array_ufunc__ = None

    def __init__(
        self,
        tensors: Any,
        dtype: Any = None,
        device: DeviceLike | None = None,
        layout: str | None = None,
        *,
        copy: bool = False,
    ) -> None:
        wanted, origin = conversion.element_type(dtype), tensors
        if isinstance(tensors, Samples):
            origin = tensors = tensors.as_batch()
        if isinstance(tensors, Operand):
            batch = tensors._read() if copy else tensors._share()
            batch = conversion.unstacked(batch) if isinstance(tensors, Tensor) else batch
        elif isinstance(tensors, TensorList):
            batch = as_batch(tensors)
        elif isinstance(tensors, Sequence | Iterator):
            items = [*tensors]
            samples = [
                item._read() if isinstance(item, Tensor) else conversion.sample_of(item, wanted)
                for item in items
            ]
            if device is not None:
                samples = [
                    conversion.moved(one, torch_device(as_device(device))) for one in samples
                ]
            with streams.in_order(samples[0].device if samples else torch_device(Device.CPU)):
                batch = conversion.joined(samples, wanted)
            self._hold(batch, len(batch), items and items[0], None, device, layout, False)
            self._value.is_shared = False
            return
        else:
            batch = conversion.unstacked(conversion.sample_of(tensors))
        self._hold(batch, len(batch), origin, dtype, device, layout, copy)

    @staticmethod
    def broadcast(
        sample: Any, batch_size: int, device: DeviceLike | None = None, dtype: Any = None
    ) -> Batch:
        """A batch in which every sample is ``sample``."""
        if isinstance(sample, Batch):
            raise TypeError("only a tensor can be broadcast, but this is a batch")
        one = Tensor(sample, dtype, device, copy=True)
        batch = one._read().take(np.zeros(batch_size, np.int64))
        return Batch._of(Value(Data(batch), batch_size, one.device))

    @property
    def batch_size(self) -> int:
        return self._value.size or 0

    @property
    def shape(self) -> list[tuple[int, ...]]:
        """That of each sample."""
        return [*map(tuple, self._read().shapes.tolist())]

    @property
    def tensors(self) -> Samples:
        return Samples(self, range(self.batch_size))

    @property
    def slice(self) -> _Slicer:
        """``batch.slice[...]`` indexes each sample. An index may be a batch of numbers."""
        return _Slicer(self)

    def select(self, sample_range: Any) -> Any:
        """The tensor with that number, or the batch of a slice or a list of numbers."""
        selected = self.tensors[sample_range]
        return selected.as_batch() if isinstance(selected, Samples) else selected

    def torch(self, copy: bool | None = None, pad: bool = False) -> pytorch.Tensor:
        """The samples as one torch tensor.

        Args:
            copy: by default it only copies if it has to.
            pad: add zeros to the smaller samples. Otherwise all must have the same shape.
        """
        if copy is False and not self._read().is_uniform:
            raise ValueError("the samples differ in shape, so they only form one tensor as a copy")
        return conversion.stacked((Batch(self, copy=True) if copy else self)._share(), pad)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return self.batch_size

    def __bool__(self) -> NoReturn:
        raise TypeError("a batch has a value for each sample, so it is neither true nor false")

    def __repr__(self) -> str:
        shown = [*map(_shown, self._read().take(np.arange(min(len(self), 4))).samples())]
        listed = ",\n".join(shown + ["..."] * (len(self) > len(shown)))
        return self._describe(f"[{listed}]", f"num_samples={len(self)}", f"shape={self.shape}")


class Samples:
    """Some of the samples of a batch, as a list of tensors that share its memory."""

    def __init__(self, batch: Batch, rows: Sequence[int]) -> None:
        self._batch, self._rows = batch, rows

    def __len__(self) -> int:
        return len(self._rows)

    def _row(self, index: SupportsIndex) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index} among {len(self)}")
        return self._rows[operator.index(index)]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Samples(self._batch, self._rows[index])
        if np.ndim(index):
            return Samples(self._batch, [*map(self._row, index)])
        one = self._batch._share().take(np.array([self._row(index)]))
        data = one.data[one.offsets[0] : one.offsets[0] + one.sizes[0]]
        view = stored.Batch(data, one.shapes, one.layout, one.sources)
        return Tensor._of(Value(Data(view), None, self._batch.device, is_shared=True))

    select = __getitem__

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def tolist(self) -> list[Tensor]:
        return [*self]

    def as_batch(self) -> Batch:
        """A batch that holds copies of them."""
        whole = self._batch._read()
        with streams.in_order(whole.device):
            some = whole.take(np.array(self._rows, np.int64)).packed()
        return Batch._of(Value(Data(some), len(some), self._batch.device))


class _Slicer:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __getitem__(self, index: Any) -> Batch:
        return _subscript(self._batch, index if isinstance(index, tuple) else (index,))


def wrap(value: Value) -> Any:
    return (Tensor if value.size is None else Batch)._of(value)


def as_operand(data: Any) -> Operand:
    """Anything that is not a batch is one tensor."""
    if isinstance(data, Operand):
        return data
    if isinstance(data, DataNode):
        raise TypeError("dynamic mode takes data, but this is a node of a pipeline; use `fn`")
    return Batch(data) if isinstance(data, TensorList) else Tensor(data)


def apply(
    recording: Recording,
    operands: Sequence[Operand],
    batch_size: int | None = None,
    gpu: int | None = None,
    draw: Callable[[], int] | None = None,
) -> Any:
    """Call a function on nodes. ``batch_size`` counts only if no operand is a batch."""
    values = [operand._value for operand in operands]
    template = recording.template(tuple(value.device.device_type for value in values))
    sizes = {value.size for value in values if value.size is not None}
    if len(sizes) > 1 or 0 in sizes:
        title = template.node.operator.title()
        raise ArgumentError(f"{title}: the batches need one size above 0, but have {sorted(sizes)}")
    size = sizes.pop() if sizes else batch_size
    results = evaluation.invoke(template, values, size, gpu, draw and draw())
    return template.packaged([*map(wrap, results)])


def arithmetic(symbol: str, *given: Any) -> Any:
    """One of Python's operators, or a function of ``math``."""
    recording, data = syntax.arithmetic(symbol, given)
    return apply(recording, [*map(as_operand, data)])


def _subscript(data: Operand, entries: tuple[Any, ...]) -> Any:
    recording, indices = syntax.subscript(entries)
    return apply(recording, [data, *map(as_operand, indices)])
