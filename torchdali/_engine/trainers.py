"""Recognises Lightning's loops, which end an epoch or rebuild a loader and never tell it."""

import sys
from types import FrameType
from typing import Any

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
