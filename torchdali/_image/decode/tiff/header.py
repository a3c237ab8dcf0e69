"""What a TIFF file holds, as tifffile finds it."""

import io
import json
import math
import re
import struct
from typing import Any

import numpy as np

from torchdali._image.decode import orientation
from torchdali._image.decode.levels import Colours, Description, is_deep, peak_of
from torchdali._image.decode.pillow.format import require_tile
from torchdali._runtime.limits import Limits, require_bands, require_bytes_of, require_size

MIN_IS_WHITE, MIN_IS_BLACK, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA = 1, 2
_PHOTOMETRIC, _ORIENTATION, _XMP = 262, 274, 700
# tifffile takes the default for a tag that it cannot read. With these, that changes the pixels.
_VITAL_TAGS = {256, 257, 258, 259, 262, 273, 277, 279, 284, 317, 320, 324, 325, 338, 339, 347}


class Header:
    """The first image of a file.

    Attributes:
        page: tifffile's first page.
        depth: how many pages the image takes. The file says if they are the planes of one array.
        pages_are_rows: whether each of those is a row of the image and not a band.
    """

    def __init__(self, file: np.ndarray) -> None:
        import tifffile  # It takes a while, and most programs see no TIFF.

        self.file = file
        # tifffile would read every page of these kinds at once.
        kinds: dict[str, Any] = dict.fromkeys(["is_lsm", "is_ndpi", "is_scanimage"], False)
        self._tiff = tifffile.TiffFile(io.BytesIO(file.data), **kinds)
        if not self._tiff.pages:
            raise ValueError("the TIFF file is truncated or damaged")
        self.page: Any = self._tiff.pages.first
        page = self.page
        self._require_tags()
        if page.dtype is None or page.dtype.kind == "c" or isinstance(page.bitspersample, tuple):
            kind = f"sample format {int(page.sampleformat)} and {page.bitspersample} bits"
            raise ValueError(f"TIFFs of {kind} are not supported")
        if page.imagedepth > 1:
            raise ValueError("TIFFs with a volume in one page are not supported")
        if page.is_reduced and page.subifds:
            raise ValueError("its first page is only a preview, as in a camera's raw file")
        self.dtype = np.dtype(np.uint8) if page.dtype.kind == "b" else page.dtype
        self.bits, self.bands = page.bitspersample, page.samplesperpixel
        self.peak = peak_of(self.dtype, self.bits)
        unstated = page.photometric if self.bits <= 8 else MIN_IS_BLACK
        self.photometric = page.photometric if _PHOTOMETRIC in page.tags else unstated
        self.depth, self.pages_are_rows = 1, False
        if self.bands == 1 and self.photometric != PALETTE:
            self._find_stack()

    def _directory(self) -> range:
        """Where the first page's tags are. The place of the next page follows them."""
        form, start = self._tiff.tiff, self.page.offset
        (count,) = struct.unpack_from(form.tagnoformat, self.file.data, start)
        start += form.tagnosize
        return range(start, start + count * form.tagsize, form.tagsize)

    def _require_tags(self) -> None:
        for at in self._directory():
            (code,) = struct.unpack_from(self._tiff.byteorder + "H", self.file.data, at)
            if code in _VITAL_TAGS and code not in self.page.tags:
                raise ValueError(f"its TIFF tag {code} is truncated or damaged")
        if not self.page.imagewidth or not self.page.imagelength:
            raise ValueError("the image has no pixels")

    def _find_stack(self) -> None:
        page, depth, has_unnamed_axis = self.page, 1, False
        if page.is_imagej:
            found = re.search(r"^images=(\d+)", page.imagej_description, re.MULTILINE)
            depth = int(found[1]) if found else 1
        elif page.is_ome and (pixels := re.search(r"<(\w+:)?Pixels\s[^>]*", page.description)):
            depth = math.prod(map(int, re.findall(r"""\sSize[CTZ]=["'](\d+)""", pixels[0])))
            if "FileName=" in page.description:  # Other files may hold some of the planes.
                depth = min(depth, len(self._tiff.pages))
        elif page.is_shaped and page.shaped_description.startswith("{"):
            array = json.loads(page.shaped_description)
            depth = math.prod(array["shape"]) // page.size
            has_three_axes = sum(length > 1 for length in array["shape"]) == 3
            has_unnamed_axis = has_three_axes and "Q" in array.get("axes", "Q")
        # A program that takes one page out of a stack may copy the description of the whole.
        has_next = self.file[self._directory().stop :][: self._tiff.tiff.offsetsize].any()
        if depth > 1 and (has_next or len(self.file) > page.dataoffsets[0] + depth * page.nbytes):
            self.depth = depth
            self.pages_are_rows = has_unnamed_axis and _has_bands_last(depth, *page.shape)

    def pages(self) -> list[Any]:
        pages = [self.page, *self._tiff.pages[1 : self.depth]] if self.depth > 1 else [self.page]
        if len(pages) < self.depth or any(page.hash != self.page.hash for page in pages[1:]):
            raise ValueError(f"some of its {self.depth} pages are missing or unlike the first")
        return pages

    @property
    def colours(self) -> Colours:
        page, bands = self.page, self.bands
        if self.depth > 1 or (self.photometric == MIN_IS_WHITE and self.dtype.kind != "u"):
            return Colours.UNKNOWN
        if self.photometric in (MIN_IS_WHITE, MIN_IS_BLACK):
            # GDAL saves most colour images as three bands of gray.
            bands -= page.extrasamples[-1:] in [(PREMULTIPLIED_ALPHA,), (STRAIGHT_ALPHA,)]
            return {1: Colours.GRAY, 3: Colours.RGB}.get(bands, Colours.UNKNOWN)
        if self.photometric == PALETTE or (self.photometric == RGB and bands >= 3):
            return Colours.RGB
        if self.photometric == CMYK and bands - len(page.extrasamples) == 4:
            return Colours.CMYK
        return Colours.UNKNOWN

    def palette(self) -> tuple[np.ndarray, int]:
        """Its colours, and their peak."""
        if self.page.colormap is None or self.page.colormap.shape != (3, 1 << self.bits):
            raise ValueError("its palette is missing or damaged")
        colours = self.page.colormap.T.astype(np.uint16)
        # The format asks for 16 bits. Writers that have 8 may put them in either half.
        if colours.max() < 256 or not (colours & 255).any():
            return (colours | colours >> 8).astype(np.uint8), 255
        return colours, 65535

    def _orientation(self) -> int:
        tags = self.page.tags
        if _ORIENTATION in tags:
            value = np.ravel(tags[_ORIENTATION].value)[0]
            return int(value) if value in range(1, 9) else 1
        xmp = tags.valueof(_XMP, b"")
        return orientation.from_metadata(b"", xmp.encode() if isinstance(xmp, str) else bytes(xmp))

    def describe(self, limits: Limits) -> Description:
        page = self.page
        height, width, bands = page.imagelength, page.imagewidth, self.bands * self.depth
        if self.pages_are_rows:
            height, width, bands = bands, height, width
        require_size(height, width, limits)
        require_bands(height, width, bands, self.dtype.itemsize, limits)
        if page.is_tiled:
            require_tile(page.tilelength, page.tilewidth, limits)
            size = math.prod(page.chunks) * math.prod(page.chunked) * self.dtype.itemsize
            require_bytes_of("its tiling", size * self.depth, limits)
        deep = is_deep(self.dtype, self.peak)
        if self.photometric == PALETTE:
            bands, deep = bands + 2, self.palette()[1] > 255
        return Description((height, width), bands, self._orientation(), deep)


def _has_bands_last(first: int, middle: int, last: int) -> bool:
    """Given no other hint, tifffile makes pages of an array's first axis, whatever it means."""

    def are_bands(count: int, height: int, width: int) -> bool:
        return 2 * count <= min(height, width) or height == width != count

    if are_bands(first, middle, last) == (is_last := are_bands(last, first, middle)):
        raise ValueError(
            f"it holds an array of shape {first, middle, last} over several pages, and does not "
            "say which axis has the bands; save it with tifffile's `planarconfig`"
        )
    return is_last
