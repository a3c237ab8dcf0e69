"""The random changes of size that detection and segmentation recipes use."""

from typing import Any

import numpy as np

from torchdali._torch.transforms.catalogue import draws
from torchdali._torch.transforms.geometry import Pad, Resize
from torchdali._torch.transforms.spec import interpolation_of
from torchdali._torch.transforms.trace import Trace


def scaled(size: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Cut down to whole pixels. As in torchvision, the product is a float32, which can show."""
    return (size.astype(np.float32) * factor.astype(np.float32)).astype(np.int64)


def _resize(size: np.ndarray, transform: Any, trace: Trace) -> None:
    trace.add(Resize(size, interpolation_of(transform), bool(transform.antialias)), size)


@draws("RandomZoomOut")
def _zoom_out(transform: Any, trace: Trace) -> None:
    size = scaled(trace.size, trace.between(transform.side_range)[:, None])
    margin = size - trace.size
    before = trace.below(margin)
    with trace.with_chance(transform.p):
        trace.add(Pad(before, margin - before, transform.fill, "constant"), size)


@draws("ScaleJitter")
def _scale_jitter(transform: Any, trace: Trace) -> None:
    width, height = transform.target_size  # torchvision reads it in this order.
    fit = np.min([height, width] / np.maximum(trace.size, 1), axis=1).astype(np.float32)
    factor = fit * trace.between(transform.scale_range)
    _resize(scaled(trace.size, factor[:, None]), transform, trace)


@draws("RandomShortestSize")
def _random_shortest_size(transform: Any, trace: Trace) -> None:
    choices = np.ravel(transform.min_size)
    short, long = np.sort(np.maximum(trace.size, 1), axis=1).T
    factor = choices[trace.below(trace.rows([len(choices)]))[:, 0]] / short
    if transform.max_size is not None:
        factor = np.minimum(factor, transform.max_size / long)
    _resize((trace.size * factor[:, None]).astype(np.int64), transform, trace)


@draws("RandomResize")
def _random_resize(transform: Any, trace: Trace) -> None:
    least, end = transform.min_size, transform.max_size
    if least >= end:
        raise ValueError(f"min_size={least} must be less than max_size={end}")
    wanted = least + trace.below(trace.rows([end - least]))
    short = np.maximum(trace.size.min(axis=1, keepdims=True), 1)
    _resize(wanted * trace.size // short, transform, trace)
