"""Where the samples of a frame's smaller colour planes lie, and how to interpolate between them."""

import re
from typing import Any

import numpy as np
import torch

from torchdali._runtime.extras import import_extra

# How far the samples lie above, and left of, the middles of the pixels that they stand for. The
# unit is the distance between two samples.
Shift = tuple[float, float]
CENTRED: Shift = 0, 0
# By FFmpeg's numbers: left, centre, top left, top, bottom left and bottom.
_SHIFTS = dict(
    enumerate([(0, 0.25), CENTRED, (0.25, 0.25), (0.25, 0), (-0.25, 0.25), (-0.25, 0)], 1)
)
_SUBSAMPLED = re.compile("(yuv[aj]?)(?:420|422|440)(p(?:[0-9]+le)?)")
_PROBE_SIDE, _PROBE_STEP = 8, 32


def stated_shift(frame: Any, default: Shift) -> Shift:
    return _SHIFTS.get(getattr(frame, "chroma_location", 0), default)


def measured_shift(frame: Any) -> Shift:
    """For PyAV 18, which hides a frame's chroma location but heeds it in ``reformat``."""
    parts = _SUBSAMPLED.fullmatch(frame.format.name)
    if hasattr(frame, "chroma_location") or not parts:
        return CENTRED
    if min(frame.height, frame.width) < _PROBE_SIDE:
        return CENTRED
    graph = import_extra("av", "video").filter.Graph()
    graph.threads = 1
    # Filters keep the location. The other notes could make the scaler refuse the frame.
    plain = "field_mode=prog:colorspace=unknown:color_primaries=unknown:color_trc=unknown"
    form = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
    steps = ("buffer", form), ("crop", f"{_PROBE_SIDE}:{_PROBE_SIDE}"), ("setparams", plain)
    graph.link_nodes(*(graph.add(*step) for step in (*steps, ("buffersink",)))).configure()
    graph.push(frame)
    (probe := graph.pull()).make_writable()
    down, across = _colour_planes(probe)
    down[:], across[:] = _PROBE_STEP * np.indices(down.shape)
    whole = probe.reformat(format="444".join(parts.groups()), interpolation="BILINEAR", threads=1)
    # Without a shift, the middle of pixel 3 is at sample 1.25.
    rows, columns = (
        round(4 * int(p[3, 3]) / _PROBE_STEP) / 4 - 1.25 for p in _colour_planes(whole)
    )
    return rows * (len(down) < _PROBE_SIDE), columns * (len(down.T) < _PROBE_SIDE)


def _colour_planes(frame: Any) -> list[np.ndarray]:
    dtype = "<u2" if frame.format.name.endswith("le") else "u1"
    return [np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] for p in frame.planes[1:3]]


def upsampled(planes: torch.Tensor, axis: int, size: int, shift: float) -> torch.Tensor:
    """Floats, interpolated linearly along one axis, as ``video_colour.cu`` does it."""
    if (count := planes.shape[axis]) == size:
        return planes
    if size != 2 * count:
        middles = torch.arange(0.5, size, dtype=planes.dtype, device=planes.device)
        places = (middles * (count / size) + (shift - 0.5)).clamp_(0, count - 1)
        low, high = (planes.index_select(axis, at.long()) for at in (places, places.ceil()))
        return low.lerp_(high, places.frac().view(-1, *[1] * (planes.ndim - 1 - axis)))
    # Slices are much faster than indices.
    result = planes.new_empty(*planes.shape[:axis], size, *planes.shape[axis + 1 :])
    source, target = planes.movedim(axis, 0), result.movedim(axis, 0)
    torch.lerp(source[1:], source[:-1], 0.25 - shift, out=target[2::2])
    torch.lerp(source[:-1], source[1:], 0.25 + shift, out=target[1:-1:2])
    target[0], target[-1] = source[0], source[-1]
    return result
