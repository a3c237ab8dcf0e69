"""Runs of consecutive rows, which is how ragged lists lie in one array."""

import numpy as np
import torch

from torchdali._runtime.batch import Batch, starts_of


def indices_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices of all the runs, end to end."""
    shifts = (starts - starts_of(counts)).repeat(counts)
    return shifts + np.arange(len(shifts))


def ragged_batch(rows: np.ndarray, counts: np.ndarray) -> Batch:
    """A batch whose samples have ``counts`` of the rows each."""
    shapes = np.empty((len(counts), rows.ndim), np.int64)
    shapes[:, 0], shapes[:, 1:] = counts, rows.shape[1:]
    return Batch(torch.from_numpy(rows.ravel()), shapes)
