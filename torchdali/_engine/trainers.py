"""Recognises trainers' loops, which end an epoch, rebuild a loader or move its batches unasked."""

import sys
from types import FrameType
from typing import Any

import torch

_PACKAGES = ("lightning.", "pytorch_lightning.", "lightning_fabric.")


def _outside_caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("torchdali."):
        frame = frame.f_back
    return frame


def _is_lightnings(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(_PACKAGES)


def called_by_lightning() -> bool:
    frame = _outside_caller()
    return frame is not None and _is_lightnings(frame)


def lightning_has_ended_the_epoch() -> bool:
    """Whether a loop of Lightning's is calling that has taken all the batches that it wants."""
    frame = _outside_caller()
    while frame is not None and _is_lightnings(frame):
        if (fetcher := getattr(frame.f_locals.get("self"), "_data_fetcher", None)) is not None:
            return bool(getattr(fetcher, "done", False))
        frame = frame.f_back
    return False


def loader_that_lightning_rebuilds() -> Any:
    """Within a loader's constructors, the loader that Lightning is making a copy of, if any."""
    frame = _outside_caller()
    while frame is not None and (frame.f_code.co_name == "__init__" or _is_lightnings(frame)):
        if frame.f_code.co_name == "_reinstantiate_wrapped_cls":
            return frame.f_locals.get("orig_object")
        frame = frame.f_back
    return None


def device_of_accelerates_loop() -> torch.device | None:
    """If a loader of accelerate's is calling, the GPU that it will move each batch to, if any."""
    frame = _outside_caller()
    if frame is None or frame.f_globals.get("__name__") != "accelerate.data_loader":
        return None
    own = getattr(frame.f_locals.get("self"), "__dict__", {})
    device = own["state"].device if "state" in own else own.get("device")
    if device is None or (device := torch.device(device)).type != "cuda":
        return None
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
