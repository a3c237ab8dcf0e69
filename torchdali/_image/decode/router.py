"""Finds the format of each file, and the decoder for each image."""

import numpy as np

from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.heif.format import Heif
from torchdali._image.decode.interface import DecodeJob, Decoder, Format
from torchdali._image.decode.jpeg.format import Jpeg
from torchdali._image.decode.jpeg2000.format import Jpeg2000
from torchdali._image.decode.levels import Levels, Request
from torchdali._image.decode.pillow.format import Pillow
from torchdali._image.decode.png.format import Png
from torchdali._image.decode.pnm.format import Pnm
from torchdali._image.decode.resident import ResidentFiles
from torchdali._image.decode.tiff.format import Tiff
from torchdali._image.decode.webp.format import WebP
from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import Limits, require_pixels, require_size

# A file belongs to the first that recognises it. The last recognises all.
FORMATS: list[Format] = [Jpeg(), Png(), WebP(), Tiff(), Pnm(), Jpeg2000(), Heif(), Pillow()]
# What a cache on the GPU keeps of each file on the host.
HEADER = np.dtype([(each.name, each.header) for each in FORMATS if each.header is not None])


def parse_headers(files: Batch) -> np.ndarray:
    """One ``HEADER`` record for each file of a host batch."""
    headers = np.empty(len(files), HEADER)
    for each in FORMATS:
        if each.header is not None:
            headers[each.name] = each.parse_headers(files)
    return headers


def describe(
    files: Batch, limits: Limits, adjust_orientation: bool, as_pillow: bool = False
) -> EncodedImages:
    """Read the headers of a batch: all at once where a format can, and the rest one by one."""
    images = EncodedImages(files, as_pillow)
    for number, each in enumerate(FORMATS):
        if each.header is None:
            continue
        if images.has_header.all():  # Most data sets have only the first format.
            images.headers[each.name] = np.zeros(len(images), each.header)
        else:
            kept = files.headers[each.name] if isinstance(files, ResidentFiles) else None
            headers = each.parse_headers(images.files) if kept is None else kept
            images.add_headers(number, each.name, np.ascontiguousarray(headers))
    others = np.flatnonzero(~images.has_header)
    for index, file in zip(others.tolist(), images.on_host(others), strict=True):
        with images.blame(index):
            _describe_one(images, index, file, limits)
    if not adjust_orientation:
        images.orientation[:] = 1
    require_pixels("the image", images.stored_size, limits.max_pixels)
    return images


def _describe_one(images: EncodedImages, index: int, file: np.ndarray, limits: Limits) -> None:
    number, reader = next(pair for pair in enumerate(FORMATS) if pair[1].recognises(file))
    if images.as_pillow and reader.in_pillow is not None and not reader.equals_pillow(file):
        reader, images.needs_pillow[index] = reader.in_pillow, True
    size, images.components[index], images.orientation[index], deep = reader.describe(file, limits)
    require_size(*size, limits)
    images.formats[index], images.stored_size[index], images.deep[index] = number, size, deep


def route(job: DecodeJob, offered: np.ndarray) -> dict[type[Decoder], np.ndarray]:
    """Give each image to the first decoder of its format that takes it. The host has the rest."""
    shares: dict[type[Decoder], np.ndarray] = {}
    offered = offered & ~job.images.needs_pillow
    for number, each in enumerate(FORMATS):
        for decoder in each.decoders:
            own = offered & (job.images.formats == number)
            if own.any() and (taken := own & decoder.takes(job)).any():
                shares[decoder], offered = taken | shares.get(decoder, False), offered & ~taken
    return shares


def read(images: EncodedImages, index: int, file: np.ndarray, request: Request) -> Levels:
    """Read one image on the host, with a second try if its format can repair the file."""
    try:
        return _read(images, index, file, request)
    except (OSError, ValueError):
        if (whole := FORMATS[images.formats[index]].repaired(file)) is None:
            raise
    return _read(images, index, whole, request)


def _read(images: EncodedImages, index: int, file: np.ndarray, request: Request) -> Levels:
    reader = FORMATS[images.formats[index]]
    header = images.headers[reader.name][index] if images.has_header[index] else None
    try:
        if not images.needs_pillow[index]:
            return reader.read(file, request if header is None else request._replace(header=header))
    except ValueError:
        # The user may have told Pillow to take truncated files.
        if not images.as_pillow or reader.in_pillow is None:
            raise
    assert reader.in_pillow is not None
    return reader.in_pillow.read(file, request)
