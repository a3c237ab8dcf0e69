"""Operators that call a Python function for each sample or batch."""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torchdali._graph import scope
from torchdali._graph.arguments import Amount, Strings, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.errors import SampleError
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.tensors import as_batch


class UserCode(Operator):
    """Runs the user's code on a background thread, for one batch at a time and in order."""

    num_outputs: Amount = 1
    output_layouts: Strings = ()

    variadic = True
    is_ordered = True

    def check(self) -> None:
        if len(as_tuple(self.output_layouts)) > self.num_outputs:
            raise ValueError("there are more `output_layouts` than outputs")

    def output_count(self) -> int:
        return self.num_outputs

    def each_output(self, returned: Any) -> Sequence[Any]:
        if self.num_outputs == 1 and not isinstance(returned, tuple):
            returned = () if returned is None else (returned,)
        values = () if returned is None else returned
        if not isinstance(values, tuple | list) or len(values) != self.num_outputs:
            raise ValueError(
                f"`num_outputs` is {self.num_outputs}, but the function gave {returned!r:.80}"
            )
        return values

    def _results(self, call: Call, *inputs: Batch) -> Sequence[Batch]:
        raise NotImplementedError

    def run(self, call: Call, *inputs: Batch) -> tuple[Batch, ...]:
        # Other steps may still need the inputs, whatever the user's code does to them.
        copies = [b.with_data(b.data.clone()) if b.is_packed else b.packed() for b in inputs]
        with python_lock.released(), torch.no_grad(), scope.suspended():
            batches = [*self._results(call, *copies)]
        layouts = self.output_layouts
        for index, layout in enumerate(
            [layouts] * len(batches) if isinstance(layouts, str) else layouts
        ):
            batches[index] = batches[index].with_layout(layout)
        return tuple(batch.to(call.device) for batch in batches)


class _Function(UserCode):
    function: Callable[..., Any]
    batch_processing: bool = False
    preserve: bool = True

    inputs = ()

    def __init__(self, *values: Any, **arguments: Any) -> None:
        """DALI's classes take these four by position too, though its functions do not."""
        names = "function", "num_outputs", "device", "batch_processing"
        arguments = dict(zip(names[: len(values)], values, strict=True), **arguments)
        super().__init__(**arguments)

    def can_divide(self, input_count: int) -> bool:
        return not self.batch_processing

    @contextlib.contextmanager
    def converter(self, call: Call) -> Iterator[Callable[[torch.Tensor], Any]]:
        """Gives what turns a tensor into the function's kind of array."""
        yield lambda tensor: tensor

    def _results(self, call: Call, *inputs: Batch) -> Sequence[Batch]:
        with self.converter(call) as convert:
            lists = [[*map(convert, batch.samples())] for batch in inputs]
            if self.batch_processing:
                columns = self.each_output(self.function(*lists))
            else:
                rows = [self._sample(call, index, lists) for index in range(call.batch_size)]
                columns = [*zip(*rows, strict=True)]
        batches = [as_batch(column) for column in columns]
        for batch in batches:
            if len(batch) != call.batch_size:
                raise ValueError(f"the function gave {len(batch)} samples, not {call.batch_size}")
        # A function may reuse its buffers; lists of samples have been copied already.
        pairs = zip(batches, columns, strict=True)
        return [b if isinstance(c, list | tuple) else b.with_data(b.data.clone()) for b, c in pairs]

    def _sample(self, call: Call, index: int, lists: list[list[Any]]) -> list[torch.Tensor]:
        call.workspace.workers.stop_if_abandoned()
        try:
            values = self.each_output(self.function(*(samples[index] for samples in lists)))
            return [as_tensor(value).clone() for value in values]
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            raise SampleError(index, f"{type(error).__name__}: {error}") from error


class PythonFunction(_Function, path="PythonFunction"):
    """Calls ``function`` with NumPy arrays; on a GPU with CuPy's, or tensors if it is missing.

    The function runs on a background thread, in order, and even if nothing uses its outputs.

    Args:
        function: takes a sample of each input, and returns one of each output as a tuple.
        batch_processing: give it lists of all the samples instead, and expect lists.
        output_layouts: one for all outputs, or a list for the first ones; by default none.
    """

    @staticmethod
    def current_stream() -> torch.cuda.Stream:
        """Within a function on the GPU, the stream that its work must be on."""
        return torch.cuda.current_stream()

    @contextlib.contextmanager
    def converter(self, call: Call) -> Iterator[Callable[[torch.Tensor], Any]]:
        if call.device.type == "cpu":
            yield torch.Tensor.numpy
        elif importlib.util.find_spec("cupy") is None:
            yield lambda tensor: tensor
        else:
            cupy = importlib.import_module("cupy")
            with cupy.cuda.ExternalStream(self.current_stream().cuda_stream):
                yield cupy.from_dlpack


class TorchPythonFunction(_Function, path="TorchPythonFunction"):
    """``python_function`` with torch tensors."""


class DLTensorPythonFunction(_Function, path="DLTensorPythonFunction"):
    """``python_function`` with DLPack capsules.

    Args:
        synchronize_stream: finish the inputs first, for a function that uses a stream of its own.
    """

    batch_processing: bool = True
    synchronize_stream: bool = True

    @contextlib.contextmanager
    def converter(self, call: Call) -> Iterator[Callable[[torch.Tensor], Any]]:
        if self.synchronize_stream:
            synchronize(call.device)
        yield torch.to_dlpack
