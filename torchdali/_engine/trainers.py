"""Recognises trainers' loops, which end an epoch, rebuild a loader or move its batches unasked."""

import math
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


def _lightning_loop_in(method: str) -> Any:
    """The training loop whose method of that name has led here, also through the user's code."""
    frame = _outside_caller()
    while frame is not None:
        if frame.f_code.co_name == method and _is_lightnings(frame):
            return loop if hasattr(loop := frame.f_locals.get("self"), "epoch_loop") else None
        frame = frame.f_back
    return None


def lightning_sets_up_data() -> bool:
    """Whether the trainer is asking for its training loader, which it does on all ranks at once."""
    return _lightning_loop_in("setup_data") is not None


def recount_lightnings_epoch(loader: Any, steps_left: int | None) -> None:
    """If Lightning is restoring the loader, fit its count of steps to the epoch's new length.

    It would end the epoch too early, or else miss the validation and the schedulers at its end.

    Args:
        steps_left: if the rest of the epoch has been dealt out anew.
    """
    if (loop := _lightning_loop_in("_load_combined_loader_states")) is None:
        return
    progress, length = loop.epoch_loop.batch_progress, max(loop._combined_loader.limits)
    if progress.is_last_batch and length < math.inf:
        done = length
    elif steps_left is not None and len(loader) >= length:  # The longest loader ends the epoch.
        is_cut = isinstance(loop.trainer.limit_train_batches, int) and len(loader) > length
        done = progress.current.ready if is_cut else len(loader) - steps_left
        # It must ask for a batch even if none is left, or the loader would not see the epoch end.
        done = min(max(done, length - steps_left), length - 1)
    else:
        return
    progress.current.increment_by(done - progress.current.ready)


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
