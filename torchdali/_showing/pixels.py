"""Turns samples of any layout and type into RGB bytes."""

from contextlib import suppress
from typing import Any

import numpy as np

from torchdali._showing.output import Output, on_host

_FROM_YCBCR = np.array([[1.164, 1.164, 1.164], [0, -0.392, 2.017], [1.596, -0.813, 0]])
# Numbers that stay below this, and are not bytes, have a range of their own.
_DIM = 32


def colour_of(label: Any) -> np.ndarray:
    turn = np.asarray(label)[..., None] * 0.618 + [0, 1 / 3, 2 / 3]
    return (150 + 105 * np.cos(2 * np.pi * turn)).astype(np.uint8)


def _layout(output: Output) -> str:
    """Empty if it holds no pictures."""
    layout, shape = output.layout, np.max([s.shape for s in output.samples], axis=0).tolist()
    if {"H", "W"} <= set(layout) or {"f", "t"} <= set(layout):
        return layout.replace("f", "H").replace("t", "W")
    letters = ["F"] * len(shape)
    if len(shape) > 2 and (thin := [a for a in (-1, -3, 0) if shape[a] <= 4]):
        letters[min(thin, key=lambda axis: shape[axis] != 3)] = "C"
    axes = [axis for axis, letter in enumerate(letters) if letter == "F"][-2:]
    # Narrow tables hold boxes, points or the channels of a sound.
    if len(axes) < 2 or min(shape[axis] for axis in axes) < (2 if "C" in letters else 7):
        return ""
    letters[axes[0]], letters[axes[1]] = "HW"
    return "".join(letters)


def _middle_frame(sample: Any, layout: str) -> np.ndarray:
    kept = [letter for letter in layout if letter in "HWC"]
    axes = zip(layout, sample.shape, strict=True)
    frame = on_host(sample[tuple(slice(None) if a in kept else n // 2 for a, n in axes)])
    return np.atleast_3d(frame.transpose([kept.index(a) for a in "HWC" if a in kept]))[..., :3]


def _restored(frame: np.ndarray, output: Output, layout: str) -> np.ndarray:
    def fitted(values: np.ndarray) -> np.ndarray:
        if values.ndim < 2 or values.size <= 4:
            return values.ravel()[:3]
        return _middle_frame(np.array(values, ndmin=len(layout)), layout)

    frame = frame.astype(np.float64)
    with suppress(ValueError):  # The statistics are another output's, or it was cropped since.
        for gain, offset in output.undo:
            frame[:] = frame * fitted(gain) + fitted(offset)
    return frame


def pictures(output: Output, is_first: bool) -> list[np.ndarray]:
    if not (layout := _layout(output)):
        return []
    blank = np.zeros((1, 1, 1), np.uint8)
    frames = [blank if 0 in s.shape else _middle_frame(s, layout) for s in output.samples]
    if all(f.shape[2] == 1 and f.dtype.kind in "iu" for f in frames) and not output.undo:
        few = len(np.unique(np.concatenate(frames, axis=None))) <= 32
        output.is_mask |= few and (frames[0].itemsize > 2 or not is_first)
    if output.is_mask:
        return [colour_of(f[..., 0]) * (f[..., :1] != 0) for f in frames]
    is_bytes = frames[0].dtype == np.uint8
    frames = [_restored(frame, output, layout) for frame in frames]
    if "f" in output.layout:  # Powers only show on a logarithmic scale.
        is_power = min(f.min() for f in frames) >= 0
        frames = [np.log(f + f.max() / 1e8 + 1e-30)[::-1] if is_power else f[::-1] for f in frames]
    finite = [values for f in frames if (values := f[np.isfinite(f)]).size] or [blank]
    low, high = min(v.min() for v in finite), max(v.max() for v in finite)
    slack = 1e-3
    if output.undo:  # Ringing, and the noise of erased parts, overshoot what was normalised.
        slack, bulk = 0.3, np.percentile(np.concatenate(finite), [5, 95])
        low, high = bulk if bulk[0] >= -slack * bulk[1] else (low, high)
    if low >= -slack * high and high <= 255 * (1 + slack):
        is_dim = not is_bytes and not output.undo and high <= _DIM
        low, high = 0, 1 if high <= 1 + slack else high if is_dim else 255
    return [_rgb((f - low) * 255 / (high - low or 1), output.colours) for f in frames]


def _rgb(frame: np.ndarray, colours: str) -> np.ndarray:
    if frame.shape[2] < 3:
        frame = frame[..., [0, 0, 0]]
    elif colours == "BGR":
        frame = frame[..., ::-1]
    elif colours == "YCbCr":
        frame = (frame - [16, 128, 128]) @ _FROM_YCBCR
    return np.nan_to_num(frame).clip(0, 255).round().astype(np.uint8)
