"""Draws COCO's polygons and run-length masks. Pixels are numbered down the columns."""

import numpy as np

from torchdali._data.coco.index import CocoIndex
from torchdali._runtime.batch import indices_of, owners_of, starts_of

# COCO defines a polygon's pixels by tracing its outline on a grid that is this much finer.
_FINE = 5
MOST_PIXELS = 2**32 - 1
# A few vertices can claim any length, and tracing needs memory for all of it.
_LONGEST_OUTLINES = 1 << 21


def decode_run_lengths(text: str) -> np.ndarray:
    """Signed numbers in digits of 5 bits; from the fourth on, each adds to the last but one."""
    digits = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    if not len(digits):
        return digits
    lasts = np.flatnonzero(digits & 32 == 0)
    counts = np.diff(lasts, prepend=-1)
    if digits.min() < 0 or digits.max() > 63 or digits[-1] & 32 or counts.max() > 7:
        raise ValueError("its compressed `counts` are damaged")
    shifted = (digits & 31) << 5 * indices_of(np.zeros_like(counts), counts)
    lengths = np.add.reduceat(shifted, starts_of(counts)) - ((digits[lasts] >> 4) << 5 * counts)
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths


def box_of_polygons(polygons: list[np.ndarray]) -> list[float]:
    """[x, y, width, height] around outlines that are x, y, x, y, ..."""
    if not len(vertices := np.concatenate(polygons).reshape(-1, 2)):
        return [0, 0, 0, 0]
    low, high = vertices.min(axis=0).tolist(), vertices.max(axis=0).tolist()
    return [*low, high[0] - low[0], high[1] - low[1]]


def box_of_runs(lengths: np.ndarray, height: int) -> list[float]:
    """[x, y, width, height] around a run-length mask."""
    runs = lengths.cumsum(dtype=np.int64)[: len(lengths) & ~1].reshape(-1, 2)
    if not len(runs := runs[runs[:, 0] < runs[:, 1]]):
        return [0, 0, 0, 0]
    x, y = np.divmod(runs - [0, 1], height)
    # A run that goes on in the next column touches the bottom and the top.
    top, bottom = (0, height - 1) if (x[:, 0] != x[:, 1]).any() else (y.min(), y.max())
    return [*map(float, (x.min(), top, x.max() - x.min() + 1, bottom - top + 1))]


def _polygon_runs(
    vertices: np.ndarray, counts: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the start and end of each run of pixels inside a polygon, and that polygon."""
    following, filled = np.arange(len(vertices)) + 1, counts > 0
    following[counts.cumsum()[filled] - 1] = starts_of(counts)[filled]
    origins = np.trunc(vertices.T.astype(np.float64) * _FINE + 0.5)
    moves = origins[:, following] - origins
    steps = abs(moves).max(axis=0)
    if not steps.sum() <= _LONGEST_OUTLINES * _FINE:
        raise ValueError(f"its polygons are not finite, or over {_LONGEST_OUTLINES} pixels long")
    # Each edge is walked upwards along its longer axis, which decides how it is rounded.
    is_steep = abs(moves[1]) > abs(moves[0])
    is_backwards = np.where(is_steep, moves[1], moves[0]) < 0
    origins = np.where(is_backwards, origins + moves, origins)
    slopes = np.where(is_backwards, -moves, moves) / np.maximum(steps, 1)
    points = steps.astype(np.int64) + 1
    edges, walked = owners_of(points), indices_of(np.zeros_like(points), points)
    x = np.floor(origins[0, edges] + slopes[0, edges] * walked + 0.5)
    # A pixel column is entered or left where the outline passes over its centre.
    left = np.minimum(x[:-1], x[1:]) - _FINE // 2
    passes = (x[:-1] != x[1:]) & (walked[1:] > 0) & (left >= 0) & (left < width * _FINE)
    at = np.flatnonzero(passes)
    at = at[left[at] % _FINE == 0]
    edges, both = edges[at], walked[at] + np.array([[0], [1]])
    y = np.floor(origins[1, edges] + slopes[1, edges] * both + 0.5).min(axis=0)
    rows = np.ceil((y - _FINE // 2) / _FINE).clip(0, height)
    places, owners = (left[at] // _FINE * height + rows).astype(np.int64), owners_of(counts)[edges]
    order = np.lexsort((places, owners))
    return places[order].reshape(-1, 2), owners[order][::2]


def draw_mask(index: CocoIndex, image: int, target: np.ndarray) -> None:
    """Write the objects' labels to a 2-D array. Where objects overlap, the highest wins."""
    assert index.polygons and index.vertices and index.encoded_objects and index.run_lengths
    labels, polygons = index.labels[image], index.polygons[image].astype(np.int64)
    height, width = target.shape
    counts = polygons[:, 2] - polygons[:, 1]
    vertices = index.vertices[image][indices_of(polygons[:, 1], counts)]
    runs, owners = _polygon_runs(vertices, counts, height, width)
    bounds = owners.searchsorted(np.arange(len(polygons) + 1))
    shapes = [*zip(labels[polygons[:, 0]], np.split(runs, bounds[1:-1]), strict=False)]
    first = index.encoded_objects.starts[image]
    for number, own in enumerate(index.encoded_objects[image], first):
        ends = index.run_lengths[number].cumsum(dtype=np.int64)
        shapes.append((labels[own], ends[: len(ends) & ~1].reshape(-1, 2)))
    pixels = np.zeros(target.size, np.int32)
    for label, runs in sorted(shapes, key=lambda shape: shape[0]):
        pixels[indices_of(runs[:, 0], runs[:, 1] - runs[:, 0])] = label
    target[:] = pixels.reshape(width, height).T
