"""Dynamic mode as nodes of ``torchdata.nodes``."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from torchdali._dynamic import readers, streams
from torchdali._dynamic.devices import Device
from torchdali._dynamic.tensors import as_operand
from torchdali._runtime.extras import import_extra

_BaseNode: Any = import_extra("torchdata.nodes", "torchdata").BaseNode


class _Node(_BaseNode):
    """torchdata calls nodes from threads of its own, so each notes the GPU that it was made on."""

    def __init__(self) -> None:
        super().__init__()
        self._device = Device.current()


class Reader(_Node):
    """Gives the outputs of a reader as a dict, for one epoch after each ``reset``.

    Args:
        reader_type: such as ``readers.File``. It gets the other keyword arguments.
        batch_size: ``None`` gives single tensors.
        output_names: the dict's keys. For two outputs they are "data" and "label" by default.
    """

    def __init__(
        self,
        reader_type: type[readers.Reader],
        *,
        batch_size: int | None,
        output_names: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._reader, self._batch_size = reader_type(**kwargs), batch_size
        form, count = self._reader._template.form, len(self._reader._template.outputs)
        default = form if isinstance(form, dict) else ("data", "label")
        self._names = [*(default if output_names is None else output_names)]
        if len(self._names) != count:
            raise ValueError(f"the reader has {count} outputs, but their names are {self._names}")
        self._steps_left = 0

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if initial_state is not None:
            self._reader.set_state(initial_state["reader"])
        with self._device:
            self._reader._begin(self._batch_size)
        if initial_state is None:
            self._steps_left = self._reader._steps_in_epoch()
        else:
            self._steps_left = self._reader._steps_left(initial_state["steps_left"])

    def next(self) -> dict[str, Any]:
        if not self._steps_left:
            raise StopIteration
        with self._device:
            outputs = self._reader._step(self._batch_size, is_last=self._steps_left == 1)
        self._steps_left -= 1
        values = outputs.values() if isinstance(outputs, dict) else outputs
        return dict(zip(self._names, values, strict=True))

    def get_state(self) -> dict[str, Any]:
        return {"reader": self._reader.get_state(), "steps_left": self._steps_left}

    def get_metadata(self) -> dict[str, Any]:
        with self._device:
            return self._reader.get_metadata(self._batch_size)


class _Mapper(_Node):
    def __init__(self, source: Any) -> None:
        super().__init__()
        self._source = source

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self._source.reset(None if initial_state is None else initial_state["source"])

    def get_state(self) -> dict[str, Any]:
        return {"source": self._source.state_dict()}


class DictMapper(_Mapper):
    """Replaces the entry ``key`` of each dict with what ``map_fn`` makes of it."""

    def __init__(self, source: Any, map_fn: Callable[[Any], Any], key: str = "data") -> None:
        super().__init__(source)
        self._map, self._key = map_fn, key

    def next(self) -> dict[str, Any]:
        item = next(self._source)
        with self._device:
            return {**item, self._key: self._map(item[self._key])}


class ToTorch(_Mapper):
    """Turns each dict into a tuple of torch tensors. If one is on a GPU, all go there.

    Args:
        output_stream: where they will be used; by default the current stream when this is made.
    """

    def __init__(self, source: Any, output_stream: Any = None) -> None:
        super().__init__(source)
        if output_stream is None and torch.cuda.is_available():
            output_stream = torch.cuda.current_stream()
        self._stream = streams.stream(stream=output_stream)

    def next(self) -> tuple[torch.Tensor, ...]:
        values: list[Any] = [*map(as_operand, next(self._source).values())]
        gpu = next((value.device for value in values if value.device != Device.CPU), Device.CPU)
        values = [value.to_device(gpu) for value in values]
        # Any copy is then made on that stream, and the memory is kept for it.
        with torch.cuda.stream(self._stream._stream if self._stream else None):
            return tuple(value.torch() for value in values)
