"""Data from Python, as tensors and batches."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torchdali._dynamic.context import EvalContext
from torchdali._dynamic.devices import DeviceLike, as_device
from torchdali._dynamic.tensors import Batch, Tensor
from torchdali._engine.settings import require_count
from torchdali._ops.sources.callbacks import Callback, is_iterated, takes_index
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.tensors import TensorList

_CYCLES = {None: "no", False: "no", True: "quiet", "no": "no", "quiet": "quiet", "raise": "raise"}


class ExternalSource:
    """Each call takes the next item of ``source``, and gives a copy of it.

    A ``Batch`` or a tensor list gives a batch. Anything else gives one tensor.

    Args:
        source: an iterable, a generator function, or a callable without parameters.
        num_outputs: with more than one, the source gives that many items at a time.
        cycle: what an iterable does at its end: "quiet" or True starts again, and "raise" does so
            after one ``StopIteration``.
        layout, dtype: for all outputs or for each. The data is converted.
    """

    def __init__(
        self,
        source: Any,
        num_outputs: int = 1,
        *,
        cycle: bool | str | None = None,
        device: DeviceLike = "cpu",
        layout: Any = None,
        dtype: Any = None,
    ) -> None:
        require_count("num_outputs", num_outputs)
        if cycle not in _CYCLES:
            raise ArgumentError(f'`cycle` must be "no", "quiet" or "raise", but is {cycle!r}')
        if not is_iterated(source) and (not callable(source) or takes_index(source)):
            raise ArgumentError(
                f"`source` must be iterable, or callable without arguments, but is {source!r:.80}"
            )
        if _CYCLES[cycle] != "no" and (not is_iterated(source) or inspect.isgenerator(source)):
            raise ArgumentError("`cycle` needs a collection or a generator function as `source`")
        self._next: Callable[[Any], Any] = Callback(source, _CYCLES[cycle], None, False)
        self._device, self._count = as_device(device), num_outputs
        self._forms = [*zip(self._each("dtype", dtype), self._each("layout", layout), strict=True)]

    def _each(self, name: str, value: Any) -> Any:
        values = value if isinstance(value, list | tuple) else [value] * self._count
        if len(values) != self._count:
            raise ArgumentError(f"`{name}` has {len(values)} values for {self._count} outputs")
        return values

    def __call__(self, *, batch_size: int | None = None) -> Any:
        """With ``batch_size``, a tensor is repeated that often, and a batch must have that size."""
        items = self._next(None)
        if self._count == 1:
            items = [items]
        elif not isinstance(items, list | tuple) or len(items) != self._count:
            raise ValueError(f"`num_outputs` is {self._count}, but the source gave {items!r:.80}")
        outputs = [
            (Batch if isinstance(item, Batch | TensorList) else Tensor)(
                item, dtype, self._device, layout, copy=True
            )
            for item, (dtype, layout) in zip(items, self._forms, strict=True)
        ]
        sizes = {batch_size, *(len(o) for o in outputs if isinstance(o, Batch))} - {None}
        if len(sizes) > 1:
            raise ValueError(f"the outputs and `batch_size` must agree, but have the sizes {sizes}")
        if size := sizes and sizes.pop():
            outputs = [o if isinstance(o, Batch) else Batch.broadcast(o, size) for o in outputs]
        return outputs[0] if self._count == 1 else tuple(outputs)

    def captured(self, batch_size: int, ctx: EvalContext | None = None) -> Iterator[Any]:
        """The batches up to the source's end. ``ctx`` holds in the body of the loop."""
        if ctx is not None:
            ctx._push()
        try:
            with contextlib.suppress(StopIteration):
                while True:
                    yield self(batch_size=batch_size)
        finally:
            if ctx is not None:
                ctx._pop()
