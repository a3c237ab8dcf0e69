"""How much a file may claim to hold. A larger claim is refused before memory is set aside."""

from dataclasses import dataclass, fields

from torchdali._runtime.errors import ArgumentError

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
