"""Reads an image or a volume at any points, in torch: the reference of warp_sampler.cuh."""

import functools

import torch

from torchdali._kernels.borders import Border, brought_inside
from torchdali._ops.geometry.warp_maps import Coordinates
from torchdali._ops.structure.copying.common import INTEGERS
from torchdali._runtime.dtypes import convert

_FAR = 2.0**30


def sample(
    frame: torch.Tensor,
    points: Coordinates,
    taps: int,
    border: Border,
    fill: torch.Tensor,
    dtype: torch.dtype,
) -> torch.Tensor:
    """The values of a channel-last frame at ``points``, with a filter that is ``taps`` wide."""
    extents = frame.shape[-2::-1]
    if taps == 1:
        frame = convert(frame, dtype)
    is_bytes = frame.dtype == dtype == torch.uint8
    pixels = _Pixels(frame, convert(convert(fill, dtype), frame.dtype))
    offsets, shares, stride = [], [], 1
    for position, extent in zip(points, extents, strict=True):
        position = (position - 0.5 * (taps > 1)).nan_to_num_(-_FAR).clamp_(-_FAR, _FAR)
        whole = position.floor()
        first = whole.int() - (taps - 1) // 2
        inside = (brought_inside(first + k, extent, border) for k in range(taps))
        offsets.append([indices.add_(1).mul_(stride) for indices in inside])
        shares.append(position.sub_(whole).view(-1))
        stride *= extent + 2
    if taps == 1:
        return pixels.at(functools.reduce(torch.add, [own[0] for own in offsets]))

    planes = _blend(pixels, offsets, shares, 0)
    if is_bytes and taps == 2:  # Nothing is out of range, so this is all that `convert` would do.
        planes = planes.add_(0.5).to(torch.uint8)
    return torch.stack(planes.unbind(), dim=1)


class _Pixels:
    """A frame with one pixel of fill on each side, as a list of pixels."""

    def __init__(self, frame: torch.Tensor, fill: torch.Tensor) -> None:
        *extents, self.channels = frame.shape
        self.dtype, bits = frame.dtype, INTEGERS[frame.itemsize]
        # Gathering one word for each pixel is several times faster than gathering its elements.
        self.width = 4 if self.channels == 3 and frame.itemsize <= 2 else self.channels
        padded = frame.new_empty([*(extent + 2 for extent in extents), self.width], dtype=bits)
        used = padded[..., : self.channels]
        for axis in range(len(extents)):
            used.select(axis, 0)[:] = used.select(axis, -1)[:] = fill.view(bits)
        inner = used[(slice(1, -1),) * len(extents)]
        for channel in range(self.channels):
            inner[..., channel] = frame.view(bits)[..., channel]
        word = INTEGERS.get(self.width * frame.itemsize)
        self.rows = padded.view(-1).view(word) if word else padded.view(-1, self.width)

    def at(self, indices: torch.Tensor) -> torch.Tensor:
        found = self.rows.index_select(0, indices.view(-1)).view(self.dtype)
        return found.view(-1, self.width)[:, : self.channels]

    def planes_at(self, indices: torch.Tensor) -> torch.Tensor:
        """As float32, with the channels first."""
        found = self.at(indices).T
        return found.new_empty(found.shape, dtype=torch.float32).copy_(found)


def _blend(
    pixels: _Pixels,
    offsets: list[list[torch.Tensor]],
    shares: list[torch.Tensor],
    start: torch.Tensor | int,
) -> torch.Tensor:
    """Interpolates along the last of the axes that it is given, after all the others."""
    if len(offsets) > 1:
        values = [_blend(pixels, offsets[:-1], shares[:-1], own + start) for own in offsets[-1]]
    else:
        values = [pixels.planes_at(own + start) for own in offsets[0]]
    if len(values) == 4:
        return _cubic(values, shares[-1])
    return values[0].addcmul_(values[1].sub_(values[0]), shares[-1])


def _cubic(values: list[torch.Tensor], t: torch.Tensor) -> torch.Tensor:
    s = 1 - t
    first, second, last = -0.75 * t * s * s, (1.25 * t - 2.25) * t * t + 1, -0.75 * t * t * s
    third = 1 - first - second - last
    return values[0] * first + values[1] * second + values[2] * third + values[3] * last
