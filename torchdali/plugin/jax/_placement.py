"""Says which of JAX's devices get which shard of a batch, and joins the shards into one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali._runtime.errors import ArgumentError
from torchdali.plugin.jax._arrays import jax


def of_rows(sharding: Any) -> Any:
    """How it splits the first axis alone."""
    if not isinstance(sharding, jax.sharding.NamedSharding):
        return sharding
    return jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*sharding.spec[:1]))


@dataclass
class Shards:
    """How a batch is split.

    Attributes:
        count: over all processes.
        local: by the number of each shard of this process, in order, the devices that hold it.
    """

    count: int
    local: dict[int, list[Any]]

    @classmethod
    def of_sharding(cls, sharding: Any) -> "Shards":
        sharding = of_rows(sharding)
        rows = len(sharding.device_set)
        (size,) = sharding.shard_shape((rows,))
        local: dict[int, list[Any]] = {}
        for device, (index,) in sharding.addressable_devices_indices_map((rows,)).items():
            local.setdefault((index.start or 0) // size, []).append(device)
        return cls(rows // size, dict(sorted(local.items())))

    @classmethod
    def of_devices(cls, devices: Sequence[Any]) -> "Shards":
        """They are those of all processes, or each process names as many of its own."""
        process = jax.process_index()
        own = {at: [device] for at, device in enumerate(devices) if device.process_index == process}
        if not own:
            raise ArgumentError(f"`devices` has no device of this process: {devices}")
        if len(own) < len(devices):
            return cls(len(devices), own)
        local = {process * len(own) + at: held for at, held in own.items()}
        return cls(len(own) * jax.process_count(), local)

    def join(self, arrays: Sequence[Any], sharding: Any) -> Any:
        """The whole batch, from the local shards."""
        shape = (len(arrays[0]) * self.count, *arrays[0].shape[1:])
        indices = sharding.addressable_devices_indices_map(shape)
        pieces = []
        for array, devices in zip(arrays, self.local.values(), strict=True):
            for device in devices:
                piece = slice(None), *indices[device][1:]
                is_whole = all(index == slice(None) for index in piece)
                pieces.append(jax.device_put(array if is_whole else array[piece], device))
        return jax.make_array_from_single_device_arrays(shape, sharding, pieces)


def stack(arrays: Sequence[Any]) -> Any:
    """With a leading axis for ``jax.pmap``. Arrays on different devices stay where they are."""
    devices = [array.device for array in arrays]
    if len(set(devices)) < len(devices):
        return jax.numpy.stack([jax.device_put(array, devices[0]) for array in arrays])
    mesh = jax.sharding.Mesh(np.array(devices), ("device",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("device"))
    shape, pieces = (len(arrays), *arrays[0].shape), [array[None] for array in arrays]
    return jax.make_array_from_single_device_arrays(shape, sharding, pieces)
