"""Functions of JAX arrays as operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchdali._graph.call import Call
from torchdali._ops.control.functions import UserCode
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.interop import as_tensor
from torchdali.plugin.jax._arrays import Importer, jax
from torchdali.plugin.jax._placement import Shards

__all__ = ["jax_function"]


class JaxFunction(UserCode):
    function: Callable[..., Any]
    sharding: Any = None

    inputs = ()
    known_as = "jax_function"

    def _results(self, call: Call, *inputs: Batch) -> Sequence[Batch]:
        importer = Importer()
        arrays = [importer.array(batch.dense()) for batch in inputs]
        if self.sharding is not None:
            shards = Shards.of_sharding(self.sharding)
            arrays = [shards.join([array], self.sharding) for array in arrays]
        results = jax.block_until_ready(self.each_output(self.function(*arrays)))
        importer.release()
        batches = [Batch.from_dense(self._tensor(result, call)) for result in results]
        for output, source in zip(batches, inputs, strict=False):
            output.layout = source.layout if source.ndim == output.ndim else ""
        synchronize(call.device)  # JAX may reuse the results' memory once they are dropped.
        return batches

    def _tensor(self, result: Any, call: Call) -> torch.Tensor:
        if not isinstance(result, jax.Array):
            raise TypeError(f"the function must give JAX arrays, but gave {result!r:.80}")
        if len(result.addressable_shards) == 1:
            result = result.addressable_data(0)
        if result.shape[:1] != (call.batch_size,):
            raise ValueError(
                f"the function gave the shape {result.shape} for {call.batch_size} samples"
            )
        is_shared = result.is_fully_replicated and len(result.devices()) == 1
        return as_tensor(result if is_shared else jax.device_get(result)).to(call.device, copy=True)


def jax_function(
    function: Callable[..., Any] | None = None,
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] | None = None,
    sharding: Any = None,
    device: str | None = None,
    preserve: bool = True,
) -> Any:
    """Turn a function of JAX arrays into one of graph nodes. Each array is a whole dense batch.

    Args:
        output_layouts: by default, an output has the layout of the input in the same place if
            their ranks are equal.
        sharding: give the function the arrays of all processes together. Each process must have
            one device in it.
        device: "cpu" or "gpu"; by default where the inputs are.
        preserve: run the function even if nothing uses its outputs.
    """
    if sharding is not None and (count := len(sharding.addressable_devices)) != 1:
        raise ArgumentError(f"`sharding` must have one device in each process, but has {count}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        operator = JaxFunction.create(
            function=function,
            num_outputs=num_outputs,
            output_layouts=output_layouts,
            sharding=sharding,
            device=device,
            preserve=preserve,
        )
        return functools.wraps(function, updated=())(lambda *inputs: operator(*inputs))

    return decorate if function is None else decorate(function)
