"""Iterators that give a pipeline's outputs as JAX arrays."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torchdali._engine.definition import pipeline_def
from torchdali._engine.epochs import LastBatchPolicy
from torchdali._engine.pipeline import Pipeline
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.threads import available_cores
from torchdali._runtime.errors import ArgumentError
from torchdali.plugin.base_iterator import _DaliBaseIterator
from torchdali.plugin.jax._arrays import Importer, jax
from torchdali.plugin.jax._placement import Shards, stack

__all__ = ["DALIGenericIterator", "data_iterator"]


class DALIGenericIterator(_DaliBaseIterator):
    """Gives each step as one dict of JAX arrays.

    Args:
        sharding: join the pipelines' batches into one array with this ``jax.sharding.Sharding``.
            Give one pipeline for each shard of the batch that this process holds.
        pmap_compatible: give even one pipeline's batch a leading axis, for ``jax.pmap``. Several
            pipelines without ``sharding`` always get that axis.

    The other arguments are those of the iterator for torch, without ``LastBatchPolicy.PARTIAL``.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        sharding: Any = None,
        pmap_compatible: bool | None = None,
    ) -> None:
        if last_batch_policy == LastBatchPolicy.PARTIAL:
            raise ArgumentError("JAX's iterator has no LastBatchPolicy.PARTIAL; use FILL or DROP")
        ending = auto_reset, None, last_batch_padded, last_batch_policy
        super().__init__(pipelines, size, reader_name, *ending, prepare_first_batch)
        self._name_outputs(output_map)
        self._sharding, self._importer = sharding, Importer()
        self._has_device_axis = pmap_compatible or len(self._pipes) > 1
        self._shards = None if sharding is None else Shards.of_sharding(sharding)
        if self._shards and len(self._shards.local) != len(self._pipes):
            raise ArgumentError(
                f"`sharding` gives this process {len(self._shards.local)} shard(s) of a batch, "
                f"but there are {len(self._pipes)} pipeline(s)"
            )

    def __next__(self) -> dict[str, Any]:
        # The last step's copies were queued before the model's work on it, so the GPU stays busy.
        self._importer.release()
        columns = zip(*(batches for batches, _ in self._next_step()), strict=True)
        with jax.set_mesh(None):  # Under the program's mesh, JAX refuses work on a single device.
            return {n: self._array(n, c) for n, c in zip(self.output_map, columns, strict=True)}

    def _array(self, name: str, batches: Sequence[Batch]) -> Any:
        try:
            tensors = [batch.dense() for batch in batches]
        except RuntimeError as error:
            raise RuntimeError(
                f"output {name!r} cannot be one array, because {error}. Resize, crop or pad it"
            ) from None
        if len(shapes := {tuple(tensor.shape) for tensor in tensors}) > 1:
            raise RuntimeError(f"output {name!r} differs in shape between pipelines: {shapes}")
        places = self._shards.local.values() if self._shards else [[None]] * len(tensors)
        arrays = [self._importer.array(t, held[0]) for t, held in zip(tensors, places, strict=True)]
        if self._shards and self._sharding is not None:
            return self._shards.join(arrays, self._sharding)
        return stack(arrays) if self._has_device_axis else arrays[0]


def data_iterator(
    pipeline_fn: Callable[..., Any] | None = None,
    output_map: Sequence[str] = (),
    size: int = -1,
    reader_name: str | None = None,
    auto_reset: str | bool | None = False,
    last_batch_padded: bool = False,
    last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    prepare_first_batch: bool = True,
    sharding: Any = None,
    devices: Sequence[Any] | None = None,
    pmap_compatible: bool | None = None,
    *,
    iterator_type: type[DALIGenericIterator] = DALIGenericIterator,
) -> Any:
    """Turn a function that returns graph nodes into one that returns a ``DALIGenericIterator``.

    The result takes the arguments of ``pipeline_def``'s, and ``checkpoints`` from an iterator.
    With ``sharding``, or ``devices`` for ``jax.pmap``, it makes a pipeline for each local shard.
    The function must then take ``shard_id`` and ``num_shards``, and ``batch_size`` is that of all
    shards together.
    """
    if sharding is not None and devices is not None:
        raise ArgumentError("give either `sharding` or `devices`, not both")
    has_axis = devices is not None if pmap_compatible is None else pmap_compatible
    ending = auto_reset, last_batch_padded, last_batch_policy, prepare_first_batch

    def decorate(function: Callable[..., Any]) -> Callable[..., DALIGenericIterator]:
        @functools.wraps(function)
        def create_iterator(
            *args: Any, checkpoints: Sequence[Any] | None = None, **kwargs: Any
        ) -> DALIGenericIterator:
            shards = None if devices is None else Shards.of_devices(devices)
            shards = shards if sharding is None else Shards.of_sharding(sharding)
            each = [kwargs] if shards is None else _split(kwargs, shards)
            if checkpoints is not None:
                if len(checkpoints) != len(each) and not reader_name:
                    raise ArgumentError(f"{len(checkpoints)} checkpoints, {len(each)} pipelines")
                if len(checkpoints) != len(each):  # Its readers deal out what is left.
                    checkpoints = [[*checkpoints]] * len(each)
                each = [own | {"checkpoint": c} for own, c in zip(each, checkpoints, strict=True)]
            pipes = [_pipeline(function, args, own) for own in each]
            iterator = iterator_type(
                pipes, output_map, size, reader_name, *ending, sharding, has_axis
            )
            iterator._shards = shards
            return iterator

        return create_iterator

    return decorate if pipeline_fn is None else decorate(pipeline_fn)


def _split(arguments: dict[str, Any], shards: Shards) -> list[dict[str, Any]]:
    """Those of each local shard's pipeline."""
    if given := arguments.keys() & {"device_id", "shard_id", "num_shards"}:
        raise ArgumentError(f"`sharding` or `devices` sets `{min(given)}`, so leave it out")
    if not (total := arguments.get("batch_size")) or total % shards.count:
        raise ArgumentError(
            f"`batch_size` must be a multiple of the {shards.count} shards, but is {total}"
        )
    threads = {"num_threads": max(available_cores() // len(shards.local), 1)}
    shared = threads | arguments | {"batch_size": total // shards.count, "num_shards": shards.count}
    return [
        shared | {"shard_id": shard, "device_id": _gpu_of(devices[0])}
        for shard, devices in shards.local.items()
    ]


def _gpu_of(device: Any) -> int:
    return device.local_hardware_id if device.platform == "gpu" else 0


def _pipeline(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Pipeline:
    """If the function takes ``device_id``, the pipeline gets it too."""
    settings = {"device_id": kwargs.get("device_id", 0)}
    if "device_id" in (signature := inspect.signature(function)).parameters:
        by_position = signature.bind_partial(*args).arguments
        settings["device_id"] = by_position.get("device_id", settings["device_id"])
        kwargs = kwargs if "device_id" in by_position else settings | kwargs
    return pipeline_def(function, **settings)(*args, **kwargs)
