"""Test images."""

import io

import numpy as np
import tifffile
from PIL import Image, ImageOps

from support.public_data import shared_files as shared_files


def picture(height, width, channels=3, seed=0):
    """Smooth waves, sharp-edged patches of colour and a little noise."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    pixels = 128 + 90 * np.sin(
        x * rng.uniform(0, 0.2, channels) + y * rng.uniform(0, 0.2, channels)
    )
    for top, left in rng.integers((height, width), size=(6, 2)):
        patch = pixels[top : top + 1 + height // 4, left : left + 1 + width // 4]
        patch[:] = rng.choice([0, 255], channels)
    return (pixels + rng.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", orientation=None, **options):
    image = pixels
    if isinstance(pixels, np.ndarray):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def cmyk(height, width):
    return Image.frombytes("CMYK", (width, height), picture(height, width, 4).tobytes())


def pillow(file, upright=True):
    image = Image.open(io.BytesIO(file))
    image.info.pop("transparency", None)
    return np.asarray((ImageOps.exif_transpose(image) if upright else image).convert("RGB"))
