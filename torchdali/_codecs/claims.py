"""Judges what a file says about itself against the limits."""

import numpy as np

from torchdali._core.errors import require


def too_many_pixels(subject: str, height: int, width: int, limit: int) -> str:
    return f"{subject} claims {width}x{height} pixels; the limit is {limit} (`max_pixels`)"


def too_many_bytes(subject: str, size: float, limit: float) -> str:
    return f"{subject} claims {size:.0f} bytes; the limit is {limit:.0f} (`max_sample_bytes`)"


def require_pixels(subject: str, sizes: np.ndarray, limit: int) -> None:
    """Of rows of height and width, as int64."""
    require(
        sizes[:, 0] * sizes[:, 1] <= limit,
        lambda i: too_many_pixels(subject, sizes[i, 0], sizes[i, 1], limit),
    )


def require_bytes(subject: str, sizes: np.ndarray, limit: float) -> None:
    require(sizes <= limit, lambda i: too_many_bytes(subject, sizes[i], limit))
