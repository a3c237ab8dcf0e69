"""Where data is, and where operators run."""

from __future__ import annotations

import threading
from typing import Any, ClassVar, TypeAlias

import torch
from typing_extensions import Self

from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.workspace import CPU, accelerator

_DLPACK_TYPES = {1: "cpu", 2: "gpu", 3: "cpu", 13: "gpu"}


class _Entered(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[Device, torch.cuda.device]] = []


_entered = _Entered()


class Device:
    """The CPU or one GPU. In a ``with`` block, that GPU is the current one.

    Args:
        name: "cpu", "gpu" or "cuda". The last two may end in a number, as in "gpu:1".
        device_id: the GPU's number; by default the current one.
    """

    CPU: ClassVar[Device]

    def __init__(self, name: str, device_id: int | None = None) -> None:
        kind, colon, number = name.partition(":")
        if kind not in ("cpu", "gpu", "cuda") or (colon and not number.isdecimal()):
            raise ArgumentError(f'a device is "cpu", "gpu" or "gpu:N", but this is {name!r}')
        if colon and device_id is not None:
            raise ArgumentError(f"{name!r} has a number, so `device_id` must not be given")
        device_id = int(number) if colon else device_id
        self.device_type = "cpu" if kind == "cpu" else "gpu"
        if kind == "cpu" and device_id is not None:
            raise ArgumentError(f"the CPU has no number, but was given {device_id}")
        if device_id is not None and not 0 <= device_id < max(torch.cuda.device_count(), 1):
            raise ArgumentError(
                f"there is no GPU {device_id}: {torch.cuda.device_count()} GPUs are visible"
            )
        self.device_id = self.default_device_id(kind) if device_id is None else device_id

    @staticmethod
    def default_device_id(device_type: str) -> int | None:
        if device_type == "cpu":
            return None
        return torch.cuda.current_device() if torch.cuda.is_available() else 0

    @staticmethod
    def type_from_dlpack(dev_type: int) -> str:
        if int(dev_type) not in _DLPACK_TYPES:
            raise ArgumentError(f"DLPack's device type {dev_type} is not supported")
        return _DLPACK_TYPES[int(dev_type)]

    @staticmethod
    def from_dlpack(dlpack_device: tuple[int, int]) -> Device:
        kind = Device.type_from_dlpack(dlpack_device[0])
        return Device(kind, dlpack_device[1] if kind == "gpu" else None)

    @staticmethod
    def current() -> Device:
        """That of the innermost ``with`` block, or else the current GPU if there is one."""
        if _entered.stack:
            return _entered.stack[-1][0]
        return Device("gpu") if torch.cuda.is_available() else Device.CPU

    def __enter__(self) -> Self:
        is_cuda = self.device_id is not None and torch.cuda.is_available()
        selection = torch.cuda.device(self.device_id if is_cuda else -1)
        selection.__enter__()
        _entered.stack.append((self, selection))
        return self

    def __exit__(self, *exception: Any) -> None:
        _entered.stack.pop()[1].__exit__(*exception)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.device_id == other.device_id

    def __hash__(self) -> int:
        return hash(self.device_id)

    def __str__(self) -> str:
        return "cpu" if self.device_id is None else f"gpu:{self.device_id}"

    def __repr__(self) -> str:
        number = "" if self.device_id is None else f", device_id={self.device_id}"
        return f"Device(device_type={self.device_type!r}{number})"


Device.CPU = Device("cpu")
DeviceLike: TypeAlias = Device | str | torch.device


def as_device(value: DeviceLike) -> Device:
    if isinstance(value, Device):
        return value
    if isinstance(value, torch.device):
        return Device.CPU if value.type == "cpu" else Device(value.type, value.index)
    if isinstance(value, str):
        return Device(value)
    raise TypeError(f"a device is a Device, a string or a torch.device, but this is {value!r:.80}")


def device(obj: DeviceLike | None, id: int | None = None) -> Device | None:
    """The ``Device`` for a name or for torch's device. ``None`` stays ``None``."""
    if id is not None and not isinstance(obj, str):
        raise ArgumentError(f"`id` only goes with a name, but the device is {obj!r}")
    return None if obj is None else Device(obj, id) if isinstance(obj, str) else as_device(obj)


def torch_device(where: Device) -> torch.device:
    return CPU if where.device_id is None else accelerator(where.device_id)
