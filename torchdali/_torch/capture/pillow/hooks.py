"""Where Pillow's images become deferred, and the functions that would look at their pixels."""

import io
import os
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from PIL import Image, ImageEnhance, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.MpoImagePlugin import MpoImageFile
from torchvision.transforms import _functional_pil

from torchdali._image.effects.effects import Kind
from torchdali._torch.capture.buffers import padded
from torchdali._torch.capture.cached import key_of
from torchdali._torch.capture.fetch import Fetch, current
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.capture.pillow.core import (
    MODES,
    DeferredCore,
    around,
    colour_of,
    is_size,
    record_of,
)
from torchdali._torch.capture.pillow.jpeg import vouched
from torchdali._torch.capture.record import Record, Source, Step
from torchdali._torch.capture.steps import common, tensors
from torchdali._torch.capture.steps import pillow as steps
from torchdali._torch.definitions import qualified_name
from torchdali._torch.transforms.patches import is_original

# These only call the methods of a core. Any other code could hand it to C, so it gets a real one.
_METHODS = "load", "copy", "_copy", "convert", "crop", "resize", "reduce", "thumbnail", "transpose"
_CALLERS = {f"Image.{name}" for name in (*_METHODS, "point", "filter")} | {"exif_transpose"}
# These hand it to a method of the core of `self`.
_DRAWERS = {"Image.paste", "Image.__transformer"}
# Files of one frame in these formats are done with their core once they are loaded.
_STILL_FORMATS = {"JPEG", "PNG", "WEBP", "BMP", "PPM", "AVIF"}
_PLAIN_CLASSES = Image.Image, JpegImageFile

_im: Any = vars(Image.Image)["im"]
_load, _new = original_of(ImageFile.ImageFile.load), original_of(Image.new)
_own_load: Any = ImageFile.ImageFile.load
_own_load = _own_load if is_original(_own_load, ImageFile.ImageFile, "load") else None
_callers: dict[int, CodeType] = {}


@intercepts(_im.fget)
def _get_core(self: Any) -> Any:
    core = self.__dict__.get("_im")
    if type(core) is not DeferredCore:
        return NotImplemented
    if current.fetch is not None:
        caller = sys._getframe(2)
        if id(code := caller.f_code) in _callers:
            return core
        name = qualified_name(caller) if caller.f_globals.get("__package__") == "PIL" else ""
        if name in _CALLERS:
            _callers[id(code)] = code
            return core
        if name in _DRAWERS and type(vars(caller.f_locals["self"]).get("_im")) is DeferredCore:
            return core
    return core.real()


@intercepts(_im.fset)
def _set_core(self: Any, im: Any) -> Any:
    if type(im) is DeferredCore and (fetch := current.fetch) and fetch.watches_survivors:
        im.belong_to(self)
        fetch.watch(im)
    return NotImplemented


def _decode(data: Any, mode: str, size: tuple[int, int]) -> Any:
    data = data() if callable(data) else bytes(data)
    (image := _new(mode, size, None)).frombytes(data, "jpeg", mode, "")
    return image.im


def _contents(file: Any, fetch: Fetch) -> bytes | memoryview | None:
    file.seek(0)
    if sys.platform != "win32" and type(file) is io.BufferedReader and type(file.raw) is io.FileIO:
        # `read` would copy it all once more, to join it to what it has buffered.
        size = os.fstat(number := file.fileno()).st_size
        data = (fetch.arena and fetch.arena.read(number, size)) or os.pread(number, size, 0)
        if bytes(data[: len(buffered := file.peek())]) == buffered:
            return data
    return whole if type(whole := file.read()) is bytes else None


def _defer_jpeg(image: Any, fetch: Fetch) -> bool:
    mode, size, file = image.mode, image.size, image.fp
    is_whole = image.tile == [("jpeg", (0, 0, *size), 0, (mode, ""))] and not image.decoderconfig
    if not (is_whole and mode in MODES and is_size(size) and image._im is None and file):
        return False
    data: Any
    key = 0 if fetch.catalogue is None else key_of(file, mode, size)
    if fetch.catalogue is not None and key in fetch.catalogue:
        source = Source(b"", size[::-1], image.filename, key=key)
        data = partial(fetch.catalogue.read, key, file.name, mode, size)
    else:
        data = _contents(file, fetch)
        if not data or vouched(data) != (size[1], size[0], len(mode)):
            return False
        if not fetch.has_room(len(data)):
            return False
        if fetch.arena and type(data) is memoryview:
            fetch.arena.size += padded(len(data))
        source = Source(data, size[::-1], image.filename, key=key)
    image.im = DeferredCore(mode, size, Record.of(source, partial(_decode, data, mode, size)))
    if image._exclusive_fp and image._close_exclusive_fp_after_loading:
        file.close()
    else:
        file.seek(0, os.SEEK_END)
    image.tile, image.readonly, image.fp = [], 0, None
    return True


@intercepts(ImageFile.ImageFile.load)
def _load_file(self: Any) -> Any:
    if not self.tile or (fetch := current.fetch) is None:
        return NotImplemented
    if type(self) in (JpegImageFile, MpoImageFile) and _defer_jpeg(self, fetch):
        return self._im.pixel_access(0)
    access = _load(self)
    fetch.formats[self.format] += 1
    is_still = self.format in _STILL_FORMATS and not getattr(self, "is_animated", False)
    if is_still and not self.readonly and type(self._im) is not DeferredCore:
        self.im = DeferredCore.holding(self._im)
    return access


@intercepts(Image.Image.convert)
def _convert(self: Any, mode: Any, matrix: Any, dither: Any, palette: Any, colors: Any) -> Any:
    """Nearly every dataset converts a JPEG to the mode that it has, which only makes a copy."""
    if type(self) not in _PLAIN_CLASSES or mode != self._mode or matrix is not None:
        return NotImplemented
    if current.fetch is None or self.palette is not None or "load" in vars(self):
        return NotImplemented
    if type(self) is JpegImageFile:
        if JpegImageFile.load is not _own_load:
            return NotImplemented
        _load_file(self)
    core = self._im
    return self._new(core.copy()) if type(core) is DeferredCore and core.record else NotImplemented


@intercepts(Image.new)
def _new_canvas(mode: Any, size: Any, color: Any) -> Any:
    fetch = current.fetch
    if fetch is None or not (fetch.has_deferred and mode in MODES and is_size(size)):
        return NotImplemented
    core = DeferredCore(mode, tuple(size))
    core.canvas = _new(mode, (1, 1), color).im
    return around(core)


def _core_of(image: Any) -> DeferredCore | None:
    """The function that is hooked would load the image too."""
    if current.fetch is None or not isinstance(image, Image.Image):
        return None
    if isinstance(image, ImageFile.ImageFile):
        image.load()
    return core if type(core := vars(image).get("_im")) is DeferredCore else None


def _after(
    image: Any, function: Callable[..., Any], arguments: tuple[Any, ...], *replay: Step
) -> Any:
    """``function(image, *arguments)``, which keeps its size and its mode."""
    if (record := record_of(image)) is None:
        return NotImplemented
    record = record.then(lambda pixels: function(around(pixels), *arguments).im, *replay)
    return image._new(DeferredCore(image.mode, image.size, record))


def _mean_gray(pixels: Any) -> Any:
    return ImageEnhance.Contrast(around(pixels)).degenerate.im


@intercepts(ImageEnhance.Contrast.__init__)
def _start_contrast(self: Any, image: Any) -> Any:
    if (core := _core_of(image)) is None or core.record is None:
        return NotImplemented
    self.image, self.degenerate = image, around(core.as_backdrop(Kind.CONTRAST, _mean_gray))
    return None


@intercepts(Image.blend)
def _blend(im1: Any, im2: Any, alpha: Any) -> Any:
    backdrop, core = _core_of(im1), _core_of(im2)
    if backdrop is None or core is None or (record := core.record) is None:
        return NotImplemented
    is_alike = (backdrop.mode, backdrop.size) == (core.mode, core.size)
    if not (is_alike and isinstance(alpha, int | float) and 0 <= alpha < 1e6):
        return NotImplemented
    if backdrop.record is record:
        return im1._new(core.copy())
    make: Callable[[], Any]
    if backdrop.canvas is not None and not any(colour_of(backdrop.canvas)):
        kind, make = Kind.BRIGHTNESS, partial(Image.core.fill, core.mode, core.size, 0)
    elif backdrop.backdrop and backdrop.backdrop[1] is record and backdrop.record:
        kind, make = backdrop.backdrop[0], backdrop.record.compute
    else:
        return NotImplemented
    step = common.adjust(kind, alpha, is_pillow=True)
    record = record.then(lambda pixels: Image.core.blend(make(), pixels, alpha), step)
    return im1._new(DeferredCore(core.mode, core.size, record))


@intercepts(ImageOps.autocontrast)
def _autocontrast(image: Any, cutoff: Any, ignore: Any, mask: Any, preserve_tone: Any) -> Any:
    if ignore is not None or mask is not None or preserve_tone:
        return NotImplemented
    if not cutoff:
        replay: Any = (common.adjust(Kind.AUTOCONTRAST, 0, is_pillow=True),)
    elif not isinstance(cutoff, int | float | tuple) or not (replay := steps.autocontrast(cutoff)):
        return NotImplemented
    return _after(image, ImageOps.autocontrast, (cutoff,), *replay)


@intercepts(ImageOps.equalize)
def _equalize(image: Any, mask: Any) -> Any:
    if mask is not None:
        return NotImplemented
    return _after(image, ImageOps.equalize, (), common.adjust(Kind.EQUALIZE, 0, is_pillow=True))


def _without_info(image: Any) -> Any:
    """torchvision makes its result from an array."""
    if image is not NotImplemented:
        image.info = {}
    return image


@intercepts(_functional_pil.adjust_hue)
def _adjust_hue(img: Any, hue_factor: Any) -> Any:
    is_plain = type(hue_factor) in (int, float) and -0.5 <= hue_factor <= 0.5
    if not (is_plain and isinstance(img, Image.Image) and img.mode == "RGB"):
        return NotImplemented
    step = common.adjust(Kind.HUE, hue_factor, is_pillow=True)
    return _without_info(_after(img, _functional_pil.adjust_hue, (hue_factor,), step))


def _padded(margins: tuple[int, ...], mode: str, pixels: Any) -> Any:
    return _functional_pil.pad(around(pixels), margins, 0, mode).im


@intercepts(_functional_pil.pad)
def _pad(img: Any, padding: Any, fill: Any, padding_mode: Any) -> Any:
    """torchvision makes these borders with NumPy. A constant one is recorded call by call."""
    margins = tuple(padding) if type(padding) in (list, tuple) else (padding,)
    if padding_mode not in ("edge", "reflect", "symmetric") or len(margins) not in (1, 2, 4):
        return NotImplemented
    is_plain = fill is None or type(fill) in (int, float, tuple, list)
    if not (is_plain and all(type(margin) is int and margin >= 0 for margin in margins)):
        return NotImplemented
    if (record := record_of(img)) is None:
        return NotImplemented
    left, top, right, bottom = margins = margins * (4 // len(margins))
    size = left + img.width + right, top + img.height + bottom
    if max(left, right) >= img.width or max(top, bottom) >= img.height or not is_size(size):
        return NotImplemented
    step = tensors.pad((top, left), (bottom, right), 0, padding_mode)
    record = record.then(partial(_padded, margins, padding_mode), step, size=size[::-1])
    return around(DeferredCore(img.mode, size, record))


@intercepts(_functional_pil.to_grayscale)
def _to_grayscale(img: Any, num_output_channels: Any) -> Any:
    if current.fetch is None or num_output_channels != 3 or not isinstance(img, Image.Image):
        return NotImplemented
    return _without_info(img.convert("L").convert("RGB"))
