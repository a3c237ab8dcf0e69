"""NumPy's broadcasting, for all the samples of a ragged batch at once."""

import numpy as np
import torch

from torchdali._runtime.batch import dense_strides, unfold
from torchdali._runtime.errors import require

# Up to this many elements a sample, indexing each element costs less than a call for each sample.
_SMALL_SAMPLE = 512


def is_small_on_host(device: torch.device, sizes: np.ndarray) -> bool:
    return device.type == "cpu" and int(sizes.sum()) <= _SMALL_SAMPLE * len(sizes)


def with_rank(shapes: np.ndarray, rank: int) -> np.ndarray:
    """With ones in front, up to that many axes."""
    if shapes.shape[1] == rank:
        return shapes
    padded = np.ones((len(shapes), rank), np.int64)
    padded[:, rank - shapes.shape[1] :] = shapes
    return padded


def broadcast_shapes(operands: list[np.ndarray]) -> np.ndarray:
    """The shapes of the result, given those of each operand."""
    shapes, *others = [given for given in operands if given.shape[1]] or operands[:1]
    for other in others:
        rank = max(shapes.shape[1], other.shape[1])
        a, b = with_rank(shapes, rank), with_rank(other, rank)
        require(
            (a == b) | (a == 1) | (b == 1),
            lambda i: "the shapes {} do not broadcast".format(
                " and ".join(str(given[i].tolist()) for given in operands)
            ),
        )
        shapes = np.where(a == 1, b, a)
    return shapes


def broadcast_strides(shapes: np.ndarray, rank: int) -> np.ndarray:
    """In elements, and 0 along the axes that repeat."""
    shapes = with_rank(shapes, rank)
    return dense_strides(shapes) * (shapes != 1)


def broadcast_indices(shapes: np.ndarray, offsets: np.ndarray, to: np.ndarray) -> np.ndarray:
    """For each element of samples with the shapes ``to``, where it comes from."""
    rank = to.shape[1]
    owners, rest = unfold(to, rank)
    indices, strides = offsets[owners], broadcast_strides(shapes, rank)
    for axis in reversed(range(rank)):
        if not strides[:, : axis + 1].any():
            break
        rest, coordinates = np.divmod(rest, to[:, axis][owners])
        indices += coordinates * strides[:, axis][owners]
    return indices
