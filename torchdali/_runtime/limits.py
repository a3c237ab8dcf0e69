"""How much a file may claim to hold. A larger claim is refused before memory is set aside."""

from dataclasses import dataclass, fields

import numpy as np

from torchdali._runtime.errors import ArgumentError, require

MAX_PIXELS = 1 << 28
MAX_SAMPLE_BYTES = 1 << 32


@dataclass(frozen=True)
class Limits:
    """
    Attributes:
        max_pixels: in one image, mask or frame of a video.
        max_sample_bytes: of any other sample that grows when it is decoded.
    """

    max_pixels: int = MAX_PIXELS
    max_sample_bytes: int = MAX_SAMPLE_BYTES

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not hasattr(value, "__index__") or value < 1:
                raise ArgumentError(f"`{field.name}` must be a positive integer, but is {value!r}")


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


def require_size(height: int, width: int, limits: Limits) -> None:
    """Of one image, whose caller knows which sample it is."""
    if height * width > limits.max_pixels:
        raise ValueError(too_many_pixels("it", height, width, limits.max_pixels))


def require_bytes_of(subject: str, size: int, limits: Limits) -> None:
    if size > limits.max_sample_bytes:
        raise ValueError(too_many_bytes(subject, size, limits.max_sample_bytes))


def require_bands(height: int, width: int, bands: int, value_bytes: int, limits: Limits) -> None:
    """``max_pixels`` bounds the memory of an image only if it has few bands."""
    if bands > 4:
        require_bytes_of(f"with {bands} bands, it", height * width * bands * value_bytes, limits)
