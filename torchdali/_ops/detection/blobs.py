"""Finds the connected regions of a label map, whose pixels are neighbours if they share a side."""

import math
from typing import NamedTuple

import numpy as np

from torchdali._runtime.batch import indices_of, owners_of


class Blobs(NamedTuple):
    """In the order of their first pixels. ``ends`` are one past the last pixel on each axis."""

    labels: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def _roots(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each node of a graph with these edges, the lowest node that it is connected to."""
    roots = np.arange(count)
    while len(first):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while ((further := roots[roots]) != roots).any():
            roots = further
        first, second = roots[first], roots[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return roots


def find_blobs(mask: np.ndarray, background: int) -> Blobs:
    """One pass cuts the rows into runs of one label; all further work is on the runs."""
    pixels = mask.ravel()
    changes = np.ones(len(pixels) + 1, bool)
    np.not_equal(pixels[1:], pixels[:-1], out=changes[1:-1])
    changes[:: max(mask.shape[-1], 1)] = True
    bounds = np.flatnonzero(changes)
    labels = pixels[bounds[:-1]].astype(np.int64)
    runs = np.flatnonzero(labels != background)
    labels, starts, ends = labels[runs], bounds[runs], bounds[runs + 1]
    places = np.stack(np.unravel_index(starts, np.maximum(mask.shape, 1)))
    edges = [np.empty((2, 0), np.int64)]
    for axis in range(mask.ndim - 1):
        stride = math.prod(mask.shape[axis + 1 :])
        lowest = ends.searchsorted(starts + stride, "right")
        counts = starts.searchsorted(ends + stride) - lowest
        counts[places[axis] == mask.shape[axis] - 1] = 0
        pairs = np.stack([owners_of(counts), indices_of(lowest, counts)])
        edges.append(pairs[:, labels[pairs[0]] == labels[pairs[1]]])
    roots = _roots(len(runs), *np.hstack(edges))
    are_roots = roots == np.arange(len(runs))
    blobs, beyond = (are_roots.cumsum() - 1)[roots], places + 1
    beyond[-1] += ends - starts - 1
    low, high = places[:, are_roots], beyond[:, are_roots]
    for axis in range(mask.ndim):
        np.minimum.at(low[axis], blobs, places[axis])
        np.maximum.at(high[axis], blobs, beyond[axis])
    return Blobs(labels[are_roots], low.T, high.T)
