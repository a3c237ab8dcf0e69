"""Optical flow in torch, with the arithmetic of optical_flow.cu.

Each frame becomes a pyramid of gray images, each *level* half as large as the one below. A level
has one vector for each *cell* of 4x4 pixels. From the top level down, two steps improve them:

- *Matching* compares the 8x8 patch around a cell with the earlier frame. It takes the best of
  several guesses, and refines that by Lucas and Kanade's method. The patch then gives a linear
  *constraint* on the vector, which is weak if the patch is flat or fits badly.
- *Relaxing* balances each constraint against the neighbours' vectors. That fills in flat areas.
  Neighbours that differ much count little, which keeps the edges of moving things.

One last bit can decide between two guesses. So patches are summed in integers, and everything else
is computed in the kernel's order. Vectors are always in pixels of the frame, with x and y as the
first axis.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

CELL = 4
# The shorter side of the top level has at most this many pixels.
_TOP_SIDE = 8
# optical_flow.cu has the same constants, and says what they mean.
_PATCH, _SUBPIXELS, _FEWEST_PIXELS, _NEWTON_STEPS, _REACH = 8, 64, 16, 2, 2
_NO_MATCH, _FARTHEST, _NOISE, _MARGIN, _DAMPING = 1e30, 65536, 64, 0.9, 0.05
_SMOOTHNESS, _EDGE = 2, 2


class Effort(NamedTuple):
    """Each level down to ``finest_level`` is matched ``rounds`` times, and relaxed after each."""

    finest_level: int
    rounds: int
    relaxations: int


@dataclass(frozen=True)
class Settings:
    effort: Effort
    luma: tuple[int, ...]
    output_grid: int
    hint_grid: int
    uses_previous: bool

    def top_levels(self, size: np.ndarray) -> np.ndarray:
        """For each row of a height and a width."""
        halvings = np.ceil(np.log2(size.min(axis=1).clip(min=1) / _TOP_SIDE))
        return halvings.astype(np.int64).clip(min=self.effort.finest_level)


class _Field(NamedTuple):
    """One vector for each square of ``grid`` pixels of the frame."""

    vectors: Tensor
    grid: int

    def resample(self, grid: int, size: torch.Size, down: int = 0, right: int = 0) -> Tensor:
        """At the centres of another grid's squares, or of those that lie some way from them."""
        vectors = self.vectors
        for axis, offset in (-1, right), (-2, down):
            squares = torch.arange(-(-size[axis] // grid), device=vectors.device) + offset
            places = (squares.float() + 0.5) * (grid / self.grid) - 0.5
            first, share = places.floor().long(), places - places.floor()
            a, b = _take(vectors, axis, first), _take(vectors, axis, first + 1)
            vectors = a + (b - a) * (share if axis == -1 else share[:, None])
        return vectors


def sequence_flow(frames: Tensor, hints: Tensor | None, settings: Settings) -> Tensor:
    (top_level,) = settings.top_levels(np.array([frames.shape[1:3]]))
    pyramids = (_pyramid(frame, settings.luma, top_level) for frame in frames)
    results: list[Tensor] = []
    # Pairs count from the end, because the hints may have one more field at the start.
    for pair, (earlier, later) in enumerate(itertools.pairwise(pyramids), 1 - len(frames)):
        given = [] if hints is None else [_Field(hints[pair].permute(2, 0, 1), settings.hint_grid)]
        if settings.uses_previous and results:
            given.append(_Field(results[-1], settings.output_grid))
        field = _pair_flow(earlier, later, given, settings.effort)
        results.append(field.resample(settings.output_grid, frames.shape[1:3]))
    return torch.stack(results).permute(0, 2, 3, 1)


def _take(values: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The edges repeat."""
    return values.index_select(axis, indices.clamp(0, values.shape[axis] - 1))


def _pad(values: Tensor, before: int, after: int) -> Tensor:
    for axis in -1, -2:
        indices = torch.arange(-before, values.shape[axis] + after, device=values.device)
        values = _take(values, axis, indices)
    return values


def _pyramid(frame: Tensor, luma: tuple[int, ...], top_level: int) -> list[Tensor]:
    """Its pixels have 12 bits."""
    shares = torch.stack([frame[..., channel].int() * share for channel, share in enumerate(luma)])
    levels = [(shares.sum(0, dtype=torch.int32) + 8) >> 4]
    for _ in range(top_level):
        sums = _pad(levels[-1], 1, 2)
        for axis in 0, 1:
            a, b, c, d = sums.unfold(axis, 4, 2).unbind(-1)
            sums = a + 3 * (b + c) + d
        levels.append((sums + 32) >> 6)
    return levels


def _pair_flow(
    earlier: list[Tensor], later: list[Tensor], hints: list[_Field], effort: Effort
) -> _Field:
    size = later[0].shape
    known: _Field | None = None
    around = (0, 0), (-_REACH, 0), (_REACH, 0), (0, -_REACH), (0, _REACH)
    for level in reversed(range(effort.finest_level, len(later))):
        patches, grid = _Patches(earlier[level], later[level], 1 << level), CELL << level
        hinted = [_bounded(hint.resample(grid, size)) for hint in hints]
        still = torch.zeros_like(patches.corners, dtype=torch.float32)
        for _ in range(effort.rounds):
            near = [known.resample(grid, size, *offset) for offset in around] if known else []
            vectors, constraints = _match(patches, [*near, *hinted, still], bool(known))
            for _ in range(effort.relaxations):
                vectors = _relax(vectors, constraints, level)
            known = _Field(vectors, grid)
    assert known is not None
    return known


class _Patches:
    """The patches of the later image. Their pixels are on the first two axes, the cells last."""

    def __init__(self, earlier: Tensor, later: Tensor, scale: int) -> None:
        self.scale, (self.height, self.width) = scale, later.shape
        border, device = (_PATCH - CELL) // 2, later.device
        starts = [torch.arange(0, side, CELL, device=device) - border for side in later.shape]
        self.corners = torch.stack(torch.meshgrid(starts[::-1], indexing="xy"))
        self.offsets = torch.arange(_PATCH, device=device)[:, None, None]
        self.earlier = _pad(earlier, _PATCH, _PATCH + 1)
        wider = self._windows(_pad(later, _PATCH, _PATCH + 1), self.corners - 1, _PATCH + 2)
        self.pixels = wider[1:-1, 1:-1]
        self.gx, self.gy = wider[1:-1, 2:] - wider[1:-1, :-2], wider[2:, 1:-1] - wider[:-2, 1:-1]
        self.inside = self._inside(self.corners, self.corners)

    def _windows(self, padded: Tensor, corners: Tensor, side: int) -> Tensor:
        """Those that lie wholly outside the image are moved."""
        x, y = corners[0].clamp(-_PATCH, self.width), corners[1].clamp(-_PATCH, self.height)
        windows = padded.unfold(0, side, 1).unfold(1, side, 1)[y + _PATCH, x + _PATCH]
        return windows.permute(2, 3, 0, 1).contiguous()

    def _inside(self, low: Tensor, high: Tensor) -> Tensor:
        """Which pixels lie in the image wherever their patch starts from ``low`` to ``high``."""
        columns, rows = (
            (low[axis] + self.offsets >= 0) & (high[axis] + self.offsets < side)
            for axis, side in enumerate([self.width, self.height])
        )
        return rows[:, None].int() * columns.int()

    def compare(self, shifts: Tensor) -> Tensor:
        """The five terms of each cell's constraint, and its cost."""
        unit = self.scale / _SUBPIXELS
        steps = (shifts / unit).round().int()
        right, down = fractions = steps % _SUBPIXELS
        corners = self.corners + steps // _SUBPIXELS
        seen = self._windows(self.earlier, corners, _PATCH + 1)
        seen = seen[:, :-1] * (_SUBPIXELS - right) + seen[:, 1:] * right
        seen = (seen[:-1] * (_SUBPIXELS - down) + seen[1:] * down + 2048) >> 12
        used = self.inside * self._inside(corners, corners + (fractions > 0))
        terms = self.gx * used, self.gy * used, (self.pixels - seen) * used

        def total(values: Tensor) -> Tensor:
            return values.sum((0, 1), dtype=torch.int32).long()

        count, sums = total(used), [*map(total, terms)]
        xx, xy, xe, yy, ye, ee = (
            (count * total(terms[a] * terms[b]) - sums[a] * sums[b]).float() / (count * count)
            for a, b in itertools.combinations_with_replacement(range(3), 2)
        )
        cost = ee + _NOISE
        xx, xy, yy = (term / cost * 0.25 for term in (xx, xy, yy))
        xe, ye = (term / cost * 0.5 * self.scale for term in (xe, ye))
        x, y = steps.float() * unit
        constraints = torch.stack([xx, xy, yy, xx * x + xy * y + xe, xy * x + yy * y + ye])
        enough = count >= _FEWEST_PIXELS
        return torch.cat([constraints.where(enough, 0), cost.where(enough, _NO_MATCH)[None]])


def _bounded(vectors: Tensor) -> Tensor:
    return vectors.where((vectors.abs() <= _FARTHEST).all(0), 0)


def _solve(constraints: Tensor, weight: Tensor | float, prior: Tensor) -> Tensor:
    xx, xy, yy, x, y = constraints
    x, y = x - (xx * prior[0] + xy * prior[1]), y - (xy * prior[0] + yy * prior[1])
    xx, yy = xx + weight, yy + weight
    return _bounded(prior + torch.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy))


def _match(patches: _Patches, guesses: list[Tensor], is_known: bool) -> tuple[Tensor, Tensor]:
    best, fit = guesses[0], patches.compare(guesses[0])
    has_left = (fit[-1] == _NO_MATCH) & is_known
    for given in [*guesses[1:], *[None] * _NEWTON_STEPS]:
        guess = _solve(fit[:-1], _DAMPING, best) if given is None else given
        other = patches.compare(guess)
        is_better = (other[-1] < fit[-1] * (1 if given is None else _MARGIN)) & ~has_left
        best, fit = guess.where(is_better, best), other.where(is_better, fit)
    return best, fit[:-1]


def _relax(vectors: Tensor, constraints: Tensor, level: int) -> Tensor:
    padded, (rows, columns) = _pad(vectors, 1, 1), vectors.shape[1:]
    total, pull = torch.zeros_like(vectors[0]), torch.zeros_like(vectors)
    for y, x in itertools.product(range(3), repeat=2):
        if (y, x) != (1, 1):
            difference = padded[:, y : y + rows, x : x + columns] - vectors
            weight = 1 / (difference.abs().sum(0) * (_EDGE / (1 << level)) + 1)
            total, pull = total + weight, pull + difference * weight
    return _solve(constraints, total * _SMOOTHNESS, vectors + pull / total)
