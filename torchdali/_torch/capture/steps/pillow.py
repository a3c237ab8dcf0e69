"""Steps for the calls of Pillow's core.

Each function gives the steps that have Pillow's exact result, or ``None`` if there are none. That
is also the answer to arguments that Pillow refuses. Extents and sizes are (height, width).
"""

from collections.abc import Sequence
from typing import Any

from torchdali._image.effects.effects import MAX_BLUR_RADIUS, MAX_BOX_BLUR_SIDE, Kind
from torchdali._torch.capture.record import Step
from torchdali._torch.capture.steps import pillow_edits as edits
from torchdali._torch.capture.steps.column import Column, as_pillow
from torchdali._torch.capture.steps.common import adjust, crop, flip
from torchdali._torch.transforms.trace import Trace

Steps = tuple[Step, ...] | None
Pair = tuple[int, int]
Colour = tuple[int, int, int]

_AFFINE, _PERSPECTIVE, _QUAD = 0, 2, 3
_NEAREST = 0
# Pillow finds the nearest pixel in 16.16 bits if coordinates fit. This leaves room for rounding.
_FIXED_POINT_LIMIT = 32000
# Sums of more bytes would not fit 32 bits.
_MOST_AVERAGED = 1 << 23


def _replay(trace: Trace, column: Column, kind: type[edits.CoreEdit]) -> None:
    edit = kind.of(column)
    with as_pillow(trace):
        trace.add(edit, edit.new_size(trace.size))


_RESIZE, _REDUCE = (_replay, edits.Resize), (_replay, edits.Reduce)
_PAD, _ERASE, _WARP = (_replay, edits.Pad), (_replay, edits.Erase), (_replay, edits.Warp)
_POINT, _PERMUTE = (_replay, edits.Point), (_replay, edits.Permute)
_BLUR, _FILTER = (_replay, edits.Blur), (_replay, edits.Filter)
_AUTOCONTRAST, _TRANSPOSE = (_replay, edits.Autocontrast), (_replay, edits.Transpose)
_MIRRORS = {0: (flip(True),), 1: (flip(False),), 3: (flip(True), flip(False))}
_TRANSPOSES = _MIRRORS | {method: ((_TRANSPOSE, (method,)),) for method in (2, 4, 5, 6)}


def resize(extent: Pair, size: Pair, filter: int, box: Sequence[float]) -> Steps:
    """``box`` is (left, top, right, bottom)."""
    (rows, columns), (height, width), (left, top, right, bottom) = extent, size, box
    if not (0 <= filter <= 5 and height > 0 and width > 0):
        return None
    if not (0 <= left < right <= columns and 0 <= top < bottom <= rows):
        return None
    # Pillow rounds the box to float32, which could move such small steps out of the image.
    if (right - left) * 1e6 < width * columns or (bottom - top) * 1e6 < height * rows:
        return None
    return ((_RESIZE, (height, width, filter, top, left, bottom, right)),)


def reduce(extent: Pair, factor: Pair, box: Sequence[int]) -> Steps:
    """``factor`` is (x, y), and ``box`` is (left, top, right, bottom)."""
    (across, down), (left, top, right, bottom) = factor, box
    if not (across > 0 and down > 0 and across * down < _MOST_AVERAGED):
        return None
    if not (0 <= left < right <= extent[1] and 0 <= top < bottom <= extent[0]):
        return None
    return crop(top, left, bottom - top, right - left), (_REDUCE, (down, across))


def transpose(method: int) -> Steps:
    return _TRANSPOSES.get(method)


def pad(extent: Pair, top: int, left: int, size: Pair, fill: Colour) -> Steps:
    """The image lies at (top, left) of a canvas of ``size``, and may stick out of it."""
    height, width = size
    if not (height > 0 and width > 0 and abs(top) + abs(left) < 1 << 30):
        return None
    if height - extent[0] <= top <= 0 and width - extent[1] <= left <= 0:
        return (crop(-top, -left, height, width),)
    return ((_PAD, (height, width, top, left, *fill)),)


def erase(top: int, left: int, height: int, width: int, fill: Colour) -> Steps:
    """The window must lie inside the image."""
    return ((_ERASE, (top, left, height, width, *fill)),) if height > 0 and width > 0 else ()


def warp(
    extent: Pair, size: Pair, method: int, data: Sequence[float], interpolation: int, fill: Colour
) -> Steps:
    """``data`` has the coefficients that the core gets, which for a quad are not its corners."""
    height, width = size
    if not (height > 0 and width > 0 and interpolation in (0, 2, 3)):
        return None
    if method == _AFFINE and len(data) == 6:
        a, b, c, d, e, f = data
        g = h = 0.0
        limit = _FIXED_POINT_LIMIT if interpolation == _NEAREST else 1e9
        is_exact = (
            abs(a) * width + abs(b) * height + abs(c) < limit
            and abs(d) * width + abs(e) * height + abs(f) < limit
        )
    elif method in (_PERSPECTIVE, _QUAD) and len(data) == 8:
        a, b, c, d, e, f, g, h = data
        # A singular matrix can divide 0 by 0, and Pillow's result then depends on the processor.
        determinant = a * (e - f * h) - b * (d - f * g) + c * (d * h - e * g)
        is_exact = sum(map(abs, data)) < 1e9 and (method == _QUAD or abs(determinant) > 1e-9)
    else:
        return None
    numbers = height, width, method, interpolation, *fill, a, b, c, d, e, f, g, h
    return ((_WARP, numbers),) if is_exact else None


def point(table: bytes) -> Steps:
    """``table`` has 256 bytes for each of the three channels."""
    return ((_POINT, (), table),) if len(table) == 768 else None


def _blur(extent: Pair, radius: Sequence[float], passes: int) -> Steps:
    across, down = radius
    fits = 0 <= across <= MAX_BLUR_RADIUS and 0 <= down <= MAX_BLUR_RADIUS
    if not fits or extent[0] > MAX_BOX_BLUR_SIDE or extent[1] > MAX_BOX_BLUR_SIDE:
        return None
    return ((_BLUR, (down, across, passes)),)


def gaussian_blur(extent: Pair, radius: Sequence[float]) -> Steps:
    """``radius`` is (x, y)."""
    return _blur(extent, radius, 3)


def box_blur(extent: Pair, radius: Sequence[float]) -> Steps:
    """``radius`` is (x, y)."""
    return _blur(extent, radius, 1)


def kernel_filter(
    extent: Pair, size: Pair, scale: float, offset: float, kernel: Sequence[float]
) -> Steps:
    """``size`` is the kernel's."""
    side, count = size[0], len(kernel)
    if side not in (3, 5) or size[1] != side or count != side * side:
        return None
    if not (1e-9 < abs(scale) < 1e9 and sum(map(abs, kernel), abs(offset)) < 1e9):
        return None
    return ((_FILTER, (side, scale, offset, *kernel, *(0,) * (25 - count))),)


def permute(order: Sequence[int]) -> Steps:
    """Channel ``c`` shows channel ``order[c]``. A channel may show several times."""
    order = tuple(order)
    return () if order == (0, 1, 2) else ((_PERMUTE, order),)


def autocontrast(cutoff: Any) -> Steps:
    """``cutoff`` is the percentage to ignore at both ends of the histogram, or at each."""
    ends = cutoff if isinstance(cutoff, tuple) and len(cutoff) == 2 else (cutoff, cutoff)
    for end in ends:
        if not (isinstance(end, int | float) and 0 <= end <= 100):
            return None
    return ((_AUTOCONTRAST, ends),) if any(ends) else (adjust(Kind.AUTOCONTRAST, 0, True),)
