"""Compiles the user's function with Numba, and lets it fill the outputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch

from torchdali._graph.arguments import DType, Rule
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.dtypes import to_torch_type, type_name
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.extras import import_extra

numba = import_extra("numba", "numba")

_Ranks = Annotated[Sequence[int], Rule(lambda ranks: min(ranks, default=0) >= 0, "0 or more")]
_Extents = Annotated[Sequence[int], Rule(lambda sizes: min(sizes, default=1) > 0, "positive")]


@functools.cache
def _for_host(function: Callable[..., None]) -> Callable[..., None]:
    return numba.njit(getattr(function, "py_func", function), nogil=True)


@functools.cache
def _for_gpu(function: Callable[..., None]) -> Any:
    return import_extra("numba.cuda", "numba").jit(getattr(function, "py_func", function))


class NumbaFunction(Operator):
    """Calls ``run_fn(*outputs, *inputs)`` for each sample. It fills the outputs, which start as 0.

    Args:
        run_fn: a function that Numba can compile. On a GPU it is a CUDA kernel.
        out_types, in_types, outs_ndim, ins_ndim: the type and rank of each output and input.
        setup_fn: ``setup_fn(outs, ins)`` sets ``outs[output][sample][axis]`` to an extent, and
            finds the inputs' shapes in ``ins``. Without it, the outputs have the inputs' shapes.
        batch_processing: on the CPU, call ``run_fn`` once, with lists of all the samples.
        blocks, threads_per_block: on a GPU, the three extents of the grid and of a block.
    """

    run_fn: Callable[..., None]
    out_types: Sequence[DType]
    in_types: Sequence[DType]
    outs_ndim: _Ranks
    ins_ndim: _Ranks
    setup_fn: Callable[..., None] | None = None
    batch_processing: bool = False
    blocks: _Extents = ()
    threads_per_block: _Extents = ()
    preserve: bool = True

    variadic = True
    known_as = "numba_function"

    def __init__(self, *values: Any, **arguments: Any) -> None:
        """DALI's class takes its arguments by position too."""
        names = ["run_fn", "out_types", "in_types", "outs_ndim", "ins_ndim", "setup_fn", "device"]
        names += ["batch_processing", "blocks", "threads_per_block"]
        arguments = dict(zip(names[: len(values)], values, strict=True), **arguments)
        super().__init__(**arguments)

    def check(self) -> None:
        for types, ranks in ("out_types", "outs_ndim"), ("in_types", "ins_ndim"):
            if len(getattr(self, types)) != len(getattr(self, ranks)):
                raise ValueError(f"`{types}` and `{ranks}` must have the same length")
        if self.setup_fn is None and tuple(self.outs_ndim) != tuple(self.ins_ndim):
            raise ValueError("without `setup_fn`, `outs_ndim` must equal `ins_ndim`")
        has_grid = len(self.blocks) == len(self.threads_per_block) == 3
        if self.device == "gpu" and (self.batch_processing or not has_grid):
            raise ValueError(
                "on a GPU, `blocks` and `threads_per_block` need three numbers each, and there is "
                "no `batch_processing`"
            )

    def output_count(self) -> int:
        return len(self.out_types)

    def _check_inputs(self, inputs: Sequence[Batch]) -> None:
        if len(inputs) != len(self.in_types):
            raise ValueError(f"there are {len(inputs)} inputs for {len(self.in_types)} `in_types`")
        for at, batch in enumerate(inputs):
            dtype, ndim = to_torch_type(self.in_types[at]), self.ins_ndim[at]
            if (batch.dtype, batch.ndim) != (dtype, ndim):
                raise TypeError(
                    f"input {at} is declared as {ndim}-D {type_name(dtype)}, but is "
                    f"{batch.ndim}-D {type_name(batch.dtype)}"
                )

    def _output_shapes(self, inputs: Sequence[Batch]) -> Sequence[np.ndarray]:
        ins = tuple(np.array(batch.shapes, np.int64, order="C") for batch in inputs)
        if self.setup_fn is None:
            return ins
        outs = tuple(np.zeros((len(ins[0]), ndim), np.int64) for ndim in self.outs_ndim)
        _for_host(self.setup_fn)(outs, ins)
        fit = np.hstack(outs).min(axis=1, initial=0) >= 0
        require(fit, lambda i: f"`setup_fn` gave the shapes {[o[i].tolist() for o in outs]}")
        return outs

    def _run_on_host(self, call: Call, batches: list[Batch]) -> None:
        function = _for_host(self.run_fn)
        columns = [[sample.numpy() for sample in batch.samples()] for batch in batches]
        if self.batch_processing:
            function(*map(numba.typed.List, columns))
            return

        def run_sample(index: int) -> None:
            try:
                function(*(column[index] for column in columns))
            except (numba.core.errors.NumbaError, MemoryError):  # The sample is not at fault.
                raise
            except Exception as error:
                raise SampleError(index, f"{type(error).__name__}: {error}") from error

        workers = call.workspace.workers
        workers.run_shared(run_sample, range(len(batches[0])), workers.count)

    def _run_on_gpu(self, call: Call, batches: list[Batch]) -> None:
        kernel, cuda = _for_gpu(self.run_fn), numba.cuda
        with cuda.gpus[call.device.index]:
            stream = cuda.external_stream(torch.cuda.current_stream(call.device).cuda_stream)
            launch = kernel[tuple(self.blocks), tuple(self.threads_per_block), stream]
            for samples in zip(*(batch.samples() for batch in batches), strict=True):
                launch(*(cuda.as_cuda_array(sample, sync=False) for sample in samples))

    def run(self, call: Call, *inputs: Batch) -> tuple[Batch, ...]:
        self._check_inputs(inputs)
        if self.device != "gpu" and call.device.type == "cuda":
            raise ValueError(
                'an input is on the GPU; call .cpu() on it, or give device="gpu" and a CUDA kernel'
            )
        if self.device == "gpu" and call.device.type != "cuda":
            raise RuntimeError("`run_fn` is a CUDA kernel, but there is no CUDA device")
        # Other steps may still need the inputs, whatever the function does to them.
        copies = [b.with_data(b.data.clone()) if b.is_packed else b.packed() for b in inputs]
        outputs = []
        with python_lock.released():
            for shapes, dtype in zip(self._output_shapes(inputs), self.out_types, strict=True):
                size = int(volumes(shapes).sum())
                data = torch.zeros(size, dtype=to_torch_type(dtype), device=call.device)
                outputs.append(Batch(data, shapes))
            run = self._run_on_gpu if self.device == "gpu" else self._run_on_host
            run(call, outputs + copies)
        return tuple(outputs)


def numba_function(*inputs: Any, **arguments: Any) -> Any:
    """``NumbaFunction`` as a function. It takes the inputs, and the class's arguments by name."""
    return NumbaFunction(**arguments)(*inputs)
