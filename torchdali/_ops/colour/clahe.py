"""Contrast-limited adaptive histogram equalisation, with the results of OpenCV."""

import numpy as np
import torch

from torchdali._graph.arguments import Number
from torchdali._graph.call import Call
from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_channels, require_int_offsets, require_type
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour import lab
from torchdali._ops.filters.sliding import padded

_MAX_TILES = 1 << 20
_KERNEL = Kernel("clahe.cu", (Entry("tabulate_tiles", 12288), Entry("blend_tiles", 16384)))


class Clahe(ChainOperator, path="Clahe"):
    """Equalises the histogram of each tile of uint8 images, and blends between the tiles.

    Args:
        tiles_x, tiles_y: how many tiles span the width and the height.
        clip_limit: the most that a level may count, as a multiple of the mean; 0 for no limit.
        luma_only: equalise the CIELAB lightness of RGB images, and not each channel.
        bins: has no effect, as on DALI's CPU: there is one bin for each level.
    """

    tiles_x: int
    tiles_y: int
    clip_limit: Number
    luma_only: bool = True
    bins: int = 256

    layouts = ("HWC",)

    def check(self) -> None:
        if min(self.tiles_x, self.tiles_y) < 1 or self.tiles_x * self.tiles_y > _MAX_TILES:
            raise ValueError(
                f"`tiles_x` and `tiles_y` must be positive and give at most {_MAX_TILES} tiles, "
                f"but are {self.tiles_x} and {self.tiles_y}"
            )

    def transform(self, call: Call, images: Chain) -> Chain:
        require_type(images.dtype, torch.uint8)
        require_channels(images.shapes, 1, 3)
        tiles = self.tiles_y, self.tiles_x
        size, channels = images.shapes[:, :2], images.shapes[:, 2]
        # If one axis needs padding both get some, even one that the tiles divide.
        tile_size = np.maximum(size // tiles + (size % tiles).any(axis=1, keepdims=True), 1)
        require_int_offsets(np.column_stack([tile_size * tiles, channels]))
        area = tile_size[:, 0] * tile_size[:, 1]
        jobs = _KERNEL.jobs(len(images))
        jobs["height"], jobs["width"], jobs["channels"] = images.shapes.T
        jobs["planes"] = planes = 1 if self.luma_only else channels
        jobs["tiles"], jobs["tile_size"] = tiles, tile_size
        multiple = float(np.float32(min(self.clip_limit, 256)))
        jobs["limit"] = (multiple * area / 256).clip(min=1) if self.clip_limit > 0 else area
        jobs["per_tile"], jobs["level_scale"] = 1 / tile_size, 255 / area
        jobs["scratch"] = tiles[0] * tiles[1] * 256 * planes

        def reference(index: int, image: torch.Tensor) -> torch.Tensor:
            job = jobs[index]
            if job["planes"] == job["channels"]:
                return torch.stack([_equalise(plane.int(), job) for plane in image.unbind(-1)], -1)
            lightness, a, b = lab.to_lab(image)
            return lab.to_rgb(_equalise(lightness, job).int(), a, b)

        return images.then(
            _KERNEL, jobs, reference, work=size[:, 0] * size[:, 1], table=lab.tables()
        )


def _tile_levels(plane: torch.Tensor, job: np.void) -> torch.Tensor:
    """What each level becomes in each tile, flat."""
    (down, across), (rows, columns) = job["tiles"].tolist(), job["tile_size"].tolist()
    for axis, length in enumerate([down * rows, across * columns]):
        plane = padded(plane, axis, length - plane.shape[axis] + 1, 0, Border.REFLECT_101)
    starts = torch.arange(0, down * across * 256, 256, dtype=torch.int32, device=plane.device)
    bins = plane.view(down, rows, across, columns) + starts.view(down, 1, across, 1)
    counts = bins.view(-1).bincount(minlength=down * across * 256).view(-1, 256)
    sums = counts.clamp_(max=int(job["limit"])).cumsum(1)
    clipped, levels = rows * columns - sums[:, -1:], torch.arange(256, device=plane.device)
    remainder = clipped % 256
    spaced = torch.minimum(levels // (256 // remainder.clamp(min=1)) + 1, remainder)
    sums += clipped // 256 * (levels + 1) + spaced
    return (sums.float() * float(job["level_scale"])).round_().clamp_(max=255).view(-1)


def _equalise(plane: torch.Tensor, job: np.void) -> torch.Tensor:
    levels = _tile_levels(plane, job)

    def between(axis: int, stride: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The offsets and the shares of the tiles before and after each row or column."""
        indices = torch.arange(plane.shape[axis], dtype=torch.float32, device=plane.device)
        position = (indices * float(job["per_tile"][axis]) - 0.5).unsqueeze(1 - axis)
        first, last = position.floor(), int(job["tiles"][axis]) - 1
        shares = 1 - (position - first), position - first
        return [((first.int() + k).clamp_(0, last) * stride, shares[k]) for k in range(2)]

    def look_up(entries: torch.Tensor) -> torch.Tensor:
        return levels.index_select(0, entries.reshape(-1)).view(plane.shape)

    columns = [(plane + offsets, share) for offsets, share in between(1, 256)]
    lines = []
    for row, row_share in between(0, 256 * int(job["tiles"][1])):
        left, right = (look_up(entries + row).mul_(share) for entries, share in columns)
        lines.append(left.add_(right).mul_(row_share))
    return lines[0].add_(lines[1]).round_().to(torch.uint8)
