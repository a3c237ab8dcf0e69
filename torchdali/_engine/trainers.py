"""Recognises Lightning's loops, which end an epoch by counting and never tell the iterator."""

import sys
from types import FrameType

_PACKAGES = ("lightning.", "pytorch_lightning.")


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
