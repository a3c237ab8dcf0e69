"""Demosaicing in torch: the reference of debayer.cu.

Each method gives three planes for the pixels at one place of the 2x2 tile: the colour that their
row has besides green, green, and the colour of the rows above and below.
"""

import functools
import itertools
from collections.abc import Callable

import torch

from torchdali._kernels.borders import Border
from torchdali._ops.filters.sliding import padded

# Those pixels' neighbours, by their offset down and to the right.
Near = Callable[[int, int], torch.Tensor]
Colours = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

_SIDES = (-1, 0), (1, 0), (0, -1), (0, 1)
_CORNERS = (-1, 1), (1, -1), (-1, -1), (1, 1)


def _quadrupled(near: Near, is_green: bool) -> Colours:
    """Four times the bilinear estimates."""
    across, down = near(0, -1) + near(0, 1), near(-1, 0) + near(1, 0)
    if is_green:
        return 2 * across, 4 * near(0, 0), 2 * down
    return 4 * near(0, 0), across + down, near(-1, -1) + near(-1, 1) + near(1, -1) + near(1, 1)


def _bilinear(near: Near, is_green: bool) -> Colours:
    own, green, other = _quadrupled(near, is_green)
    return (own + 2) >> 2, (green + 2) >> 2, (other + 2) >> 2


def _edge_aware(near: Near, is_green: bool) -> Colours:
    own, green, other = _bilinear(near, is_green)
    if not is_green:
        up, down, left, right = (near(*side) for side in _SIDES)
        calmer = torch.where((left - right).abs() > (up - down).abs(), up + down, left + right)
        green = (calmer + 1) >> 1
    return own, green, other


def _chroma_guided(near: Near, is_green: bool) -> Colours:
    own, green, other = _quadrupled(near, is_green)
    if not is_green:
        across = (2 * near(0, 0) - near(0, -2) - near(0, 2)).abs()
        down = (2 * near(0, 0) - near(-2, 0) - near(2, 0)).abs()
        green = torch.where(across < down, 2 * (near(0, -1) + near(0, 1)), green)
        green = torch.where(across > down, 2 * (near(-1, 0) + near(1, 0)), green)
    return own >> 2, green >> 2, other >> 2


def _gradient(near: Near, is_green: bool, dy: int, dx: int) -> torch.Tensor:
    """How much the image changes from a pixel on in one direction."""

    def change(y: int, x: int) -> torch.Tensor:
        return (near(y + dy, x + dx) - near(y - dy, x - dx)).abs()

    def both_ends(y: int, x: int) -> torch.Tensor:
        return change(y, x) + change(y + dy, x + dx)

    def flanks(y: int, x: int) -> torch.Tensor:
        ahead, behind = near(y + dy, x) - near(y, x - dx), near(y, x + dx) - near(y - dy, x)
        return ahead.abs() + behind.abs()

    if not (dy and dx):
        return 2 * both_ends(0, 0) + both_ends(dx, dy) + both_ends(-dx, -dy)
    if is_green:
        return 2 * (both_ends(0, 0) + change(dy, 0) + change(0, dx))
    return 2 * both_ends(0, 0) + flanks(0, 0) + flanks(dy, dx)


def _doubled_colours(near: Near, is_green: bool, dy: int, dx: int) -> Colours:
    """Twice the colours that lie in one direction."""
    step, line = 2 * near(dy, dx), near(0, 0) + near(2 * dy, 2 * dx)
    if dy and dx:
        if is_green:
            return near(0, dx) + near(2 * dy, dx), step, near(dy, 0) + near(dy, 2 * dx)
        around = near(0, dx) + near(2 * dy, dx) + near(dy, 0) + near(dy, 2 * dx)
        return line, around >> 1, step
    if not is_green:
        return line, step, near(dy + dx, dx + dy) + near(dy - dx, dx - dy)
    beside = near(2 * dy + dx, 2 * dx + dy) + near(2 * dy - dx, 2 * dx - dy)
    return (beside, line, step) if dy else (step, line, beside)


def _variable_gradients(near: Near, is_green: bool) -> Colours:
    """Chang, Cheung and Pang's method: average the colour differences of the calm directions."""
    directions = _SIDES + _CORNERS
    gradients = torch.stack([_gradient(near, is_green, *direction) for direction in directions])
    calm = gradients < gradients.amin(0) + (gradients.amax(0) >> 1).clamp(min=1)
    colours = torch.stack([torch.stack(_doubled_colours(near, is_green, *d)) for d in directions])
    sums = (colours * calm[:, None]).sum(0, dtype=torch.int16)
    differences = (sums - sums[int(is_green)]) * (0.5 / calm.sum(0))
    own, green, other = (near(0, 0) + differences.round().int()).clamp(0, 255)
    return own, green, other


METHODS = {
    "bilinear_ocv": _bilinear,
    "edgeaware_ocv": _edge_aware,
    "gray_ocv": _quadrupled,
    "default_npp": _chroma_guided,
    "vng_ocv": _variable_gradients,
}


def demosaic(mosaic: torch.Tensor, algorithm: str, red: tuple[int, int]) -> torch.Tensor:
    """An HWC image from an HW one that has a red pixel at ``red``."""
    height, width = mosaic.shape
    if algorithm == "vng_ocv" and min(height, width) < 8:
        algorithm = "bilinear_ocv"
    wide = mosaic.to(torch.int16 if mosaic.dtype == torch.uint8 else torch.int32)  # For the sums.
    for axis in range(2):
        wide = padded(wide, axis, 5, 2, Border.REFLECT_101)
    sites = [[wide[y::2, x::2].contiguous() for x in range(2)] for y in range(2)]

    def near(row: int, column: int, dy: int, dx: int) -> torch.Tensor:
        (top, y), (left, x) = divmod(row + dy + 2, 2), divmod(column + dx + 2, 2)
        return sites[y][x][top : top + height // 2, left : left + width // 2]

    image = mosaic.new_empty(height, width, 1 if algorithm == "gray_ocv" else 3)
    for row, column in itertools.product(range(2), repeat=2):
        is_green = (row == red[0]) != (column == red[1])
        colours = METHODS[algorithm](functools.partial(near, row, column), is_green)
        planes = list(colours if row == red[0] else colours[::-1])
        if algorithm == "gray_ocv":
            r, g, b = (plane.long() for plane in planes)
            planes = [(4899 * r + 9617 * g + 1868 * b + 32768) >> 16]
        for channel, plane in enumerate(planes):
            image[row::2, column::2, channel] = plane
    if algorithm not in ("default_npp", "vng_ocv"):
        for lines in (image, image.transpose(0, 1)):
            if len(lines) > 2:
                lines[0], lines[-1] = lines[1], lines[-2]
    return image
