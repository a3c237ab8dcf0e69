"""What the image formats have in common: a description, and the levels that a file stores."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from PIL import Image

from torchdali._runtime.enums import DALIImageType

# DALI leaves the conversion to gray to each format's library: (weights, bias, shift).
GrayFormula = tuple[tuple[int, int, int], int, int]


class Description(NamedTuple):
    """An image as it is stored, before it is turned upright."""

    size: tuple[int, int]
    channels: int
    orientation: int
    deep: bool  # whether bytes cannot hold its levels exactly


class Request(NamedTuple):
    """What a format's ``read`` is asked for."""

    rows: slice
    columns: slice
    image_type: DALIImageType = DALIImageType.ANY_DATA
    deep: bool = True  # If not, the levels will end up as bytes, which may allow a short cut.
    header: np.void | None = None  # The file's record from ``Format.parse_headers``, if any.

    def window(self, pixels: np.ndarray) -> np.ndarray:
        return np.atleast_3d(pixels)[self.rows, self.columns]


class Colours(Enum):
    """What the first channels mean. Any others hold alpha, further bands or padding."""

    GRAY, RGB, CMYK, LAB, UNKNOWN = auto(), auto(), auto(), auto(), auto()

    @staticmethod
    def usual(channels: int) -> "Colours":
        return Colours.GRAY if channels < 3 else Colours.RGB if channels < 5 else Colours.UNKNOWN


@dataclass(frozen=True)
class Levels:
    """The values of an image.

    Attributes:
        pixels: HWC, in the machine's byte order.
        peak: the level of white.
        gray: how bytes or words become gray, if not by BT.601 in floats.
        palette: if set, the first channel holds numbers of its rows, and ``peak`` and ``colours``
            describe those.
    """

    pixels: np.ndarray
    peak: int
    colours: Colours
    gray: GrayFormula | None = None
    palette: np.ndarray | None = None

    def with_colour_key(self, key: int | tuple[int, ...]) -> "Levels":
        """With an alpha channel that makes one colour transparent."""
        colours = self.pixels[..., : np.size(key)]
        alpha = (colours != key).any(axis=2).astype(colours.dtype) * self.peak
        return replace(self, pixels=np.dstack([colours, alpha]))

    def unpremultiplied(self, alpha_at: int) -> "Levels":
        """With the channels before alpha divided by it, as Pillow does for bytes."""
        pixels, alpha = self.pixels.copy(), self.pixels[..., alpha_at : alpha_at + 1]
        colours = pixels[..., :alpha_at] * np.float64(self.peak) / np.where(alpha, alpha, np.inf)
        pixels[..., :alpha_at] = colours if pixels.dtype.kind == "f" else colours.clip(0, self.peak)
        return replace(self, pixels=pixels)

    def as_bytes(self) -> "Levels":
        if self.palette is not None:
            colours = replace(self, pixels=self.palette, palette=None).as_bytes()
            return replace(self, palette=colours.pixels, peak=255)
        if self.peak == 255 and self.pixels.dtype == np.uint8:
            return self
        self.require_room(np.dtype(np.uint8))
        if self.peak == 65535 and self.colours in (Colours.RGB, Colours.CMYK):
            pixels = self.pixels >> 8  # Pillow does not round these.
        elif self.pixels.dtype.kind == "f":
            pixels = self.pixels.astype(np.float64) * 255 + 0.5
        elif self.peak != 255:
            table = np.rint(np.arange(self.peak + 1) / self.peak * 255).astype(np.uint8)
            pixels = table[self.pixels]
        else:
            pixels = self.pixels
        return replace(self, pixels=pixels.astype(np.uint8, copy=False), peak=255)

    def require_room(self, dtype: np.dtype) -> None:
        """Raise if the values would be clipped as ``dtype``, or most likely all be flattened."""
        pixels, stored = self.pixels, self.pixels.dtype
        if np.can_cast(stored, dtype) or stored in (np.uint8, np.uint16):
            return
        if stored.kind == "f" and dtype.kind == "f":
            fits = not (np.isfinite(pixels) & (abs(pixels) > np.finfo(dtype).max)).any()
        elif stored.kind == "f":
            fits = bool(pixels.min() >= 0 and pixels.max() <= 1)
        else:
            fits = dtype.kind == "f"
        if not fits:
            name = "FLOAT" if stored in (np.float16, np.float32) else stored.name.upper()
            raise ValueError(
                f"its {stored} values do not fit {dtype}; ask for `dtype=types.{name}`"
            )

    def converted(self, image_type: DALIImageType) -> np.ndarray:
        """Every channel, gray, or else RGB. More channels may follow those."""
        pixels = self.pixels if self.palette is None else self._looked_up(self.palette)
        if image_type == DALIImageType.ANY_DATA:
            return pixels
        if self.colours is Colours.GRAY:
            return pixels[..., :1] if image_type == DALIImageType.GRAY else _repeated(pixels)
        if self.colours is not Colours.RGB:
            pixels = self._to_rgb()
        return self._to_gray(pixels)[..., None] if image_type == DALIImageType.GRAY else pixels

    def _looked_up(self, palette: np.ndarray) -> np.ndarray:
        colours = palette.take(self.pixels[..., 0], axis=0)
        if self.pixels.shape[2] == 1:
            return colours
        alpha = self.pixels[..., 1:] * (self.peak / (len(palette) - 1))
        return np.dstack([colours[..., :3], np.rint(alpha).astype(colours.dtype)])

    def _to_rgb(self) -> np.ndarray:
        height, width, count = self.pixels.shape
        if self.colours is not Colours.UNKNOWN and self.peak == 255:
            mode = self.colours.name
            stored = self.pixels[..., : len(mode)].tobytes()
            return padded_rgb(Image.frombytes(mode, (width, height), stored).convert("RGB"))
        if self.colours is Colours.CMYK:
            light = self.peak - self.pixels[..., :4].astype(np.float64)
            rgb = light[..., :3] * light[..., 3:] / self.peak
            rgb = rgb if self.pixels.dtype.kind == "f" else np.rint(rgb)
            return rgb.astype(self.pixels.dtype)
        raise ValueError(
            f"its {count} bands are not known to be gray or colour; "
            "ask for `output_type=types.ANY_DATA`"
        )

    def _to_gray(self, pixels: np.ndarray) -> np.ndarray:
        is_narrow = pixels.dtype in (np.uint8, np.uint16)
        if is_narrow and self.gray is not None:
            weights, bias, shift = self.gray
            if pixels.itemsize > 1:  # libpng only truncates bytes.
                bias = 1 << shift - 1
            gray = pixels[..., :3] @ np.array(weights, np.int32) + bias >> shift
            return gray.astype(pixels.dtype)
        red, green, blue = (pixels[..., i].astype("f4" if is_narrow else "f8") for i in range(3))
        gray = 0.299 * red + 0.587 * green + 0.114 * blue
        return (gray if pixels.dtype.kind == "f" else np.floor(gray + 0.5)).astype(pixels.dtype)


def peak_of(dtype: np.dtype, bits: int) -> int:
    return 1 if dtype.kind == "f" else (1 << bits - (dtype.kind == "i")) - 1


def is_deep(dtype: np.dtype, peak: int) -> bool:
    return dtype.kind != "u" or 255 % peak != 0


def padded_rgb(image: Image.Image) -> np.ndarray:
    """Four bytes for each pixel, which is how Pillow holds them and the decoders hand them on."""
    pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
    return pixels.reshape(image.height, image.width, 4)


def _repeated(gray: np.ndarray) -> np.ndarray:
    if gray.dtype == np.uint8:
        return (gray[..., :1] * np.uint32(0x01010101)).view(np.uint8)
    return np.broadcast_to(gray[..., :1], (*gray.shape[:2], 3))
