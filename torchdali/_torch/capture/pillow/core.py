"""Stands in for the C object that holds a Pillow image's pixels.

Pillow's own Python code still checks each call's arguments, and makes images of its own classes.
Only the calls that would touch pixels end up here.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property
from operator import methodcaller
from typing import Any

from PIL import Image, ImageFile, ImageFilter

from torchdali._image.effects.effects import Kind
from torchdali._torch.capture.fetch import current, note_forced
from torchdali._torch.capture.record import Record, Source, Step
from torchdali._torch.capture.steps import common
from torchdali._torch.capture.steps import pillow as steps

MODES = ("RGB", "L")
_CORE = type(Image.core.new("L", (1, 1)))
# Decoded pixels are only sent to the engine if they are no more than its results usually are.
MOST_SENT_PIXELS = 640 * 640
# Larger results are left to Pillow, which has its own ways to refuse them.
_LONGEST_SIDE = 1 << 14
_TURNS = {Image.Transpose[name] for name in ("ROTATE_90", "ROTATE_270", "TRANSPOSE", "TRANSVERSE")}
_GRAY = common.adjust(Kind.GRAY, 0, is_pillow=True)


def around(core: Any) -> Image.Image:
    """An image with that core, real or deferred."""
    image = Image.Image()
    image.im, image._mode, image._size = core, core.mode, core.size
    return image


def record_of(image: Any) -> Record | None:
    """What has been done to an RGB or gray image, if the engine can go on with it."""
    if current.fetch is None or not isinstance(image, Image.Image):
        return None
    if isinstance(image, ImageFile.ImageFile):
        image.load()
    if type(core := vars(image).get("_im")) is not DeferredCore:
        return None
    record = core.recorded()
    return record if record is not None and record.steps is not None else None


def image_of(record: Record, mode: str) -> Image.Image:
    return around(DeferredCore(mode, record.size[::-1], record))


def release(image: Image.Image, call: str = "") -> None:
    """Give it a real core, which needs no hooks."""
    if type(core := vars(image).get("_im")) is DeferredCore:
        image._im = core.real(call)


def is_size(size: Any) -> bool:
    if type(size) not in (tuple, list) or len(size) != 2:
        return False
    width, height = size
    are_whole = type(width) is type(height) is int
    return are_whole and 0 < width <= _LONGEST_SIDE and 0 < height <= _LONGEST_SIDE


def _are(values: Any, count: int, *kinds: type[float]) -> bool:
    is_row = type(values) in (tuple, list) and len(values) == count
    return is_row and all(isinstance(value, kinds) and abs(value) < 1 << 30 for value in values)


def colour_of(core: Any) -> tuple[int, int, int]:
    """That of a real core's first pixel."""
    value = core.getpixel((0, 0))
    return (value,) * 3 if core.mode == "L" else value


def _real(value: Any) -> Any:
    return value.real() if type(value) is DeferredCore else value


class _Pixels:
    """What ``Image.load`` returns. Pillow asks for it before every step, and drops it."""

    def __init__(self, core: DeferredCore, readonly: int) -> None:
        self._core, self._readonly = core, readonly

    @cached_property
    def _access(self) -> Any:
        return self._core.real("a pixel of Image.load()").pixel_access(self._readonly)

    def __getitem__(self, place: Any) -> Any:
        return self._access[place]

    def __setitem__(self, place: Any, value: Any) -> None:
        self._access[place] = value


class DeferredCore:
    """It has a record, or is a canvas of one colour, or holds real pixels.

    Whatever is not a method here is done on real pixels. Steps after that are recorded again.

    Attributes:
        size: the width and the height.
        canvas: a real core of one pixel, if all its pixels are that one.
        backdrop: if ``ImageEnhance`` could blend it with an image: how, and that image's record.
    """

    readonly = 0
    canvas: Any = None
    backdrop: tuple[Kind, Record] | None = None
    _pixels: Any = None
    _is_blamed = False
    _owner: Callable[[], Image.Image | None] | None = None

    def __init__(self, mode: str, size: tuple[int, int], record: Record | None = None) -> None:
        self._mode, self.size, self.record = mode, size, record

    @property
    def mode(self) -> str:
        """``putalpha`` and ``putpalette`` change that of real pixels in place."""
        return self._mode if self._pixels is None else self._pixels.mode

    @classmethod
    def holding(cls, pixels: Any, is_blamed: bool = False) -> DeferredCore:
        core = cls(pixels.mode, pixels.size)
        core._pixels, core._is_blamed = pixels, is_blamed
        return core

    def real(self, call: str = "") -> Any:
        """Pillow's own core. It stays this one's, so it may be changed."""
        if self.record is not None:
            self._pixels = self.record.force(call)
        elif self.canvas is not None:
            self._pixels = Image.core.fill(self.mode, self.size, self.canvas.getpixel((0, 0)))
        elif not self._is_blamed:
            note_forced(call, decodes=False)
        self.record = self.canvas = self.backdrop = None
        self._is_blamed = True
        return self._pixels

    def belong_to(self, image: Image.Image) -> None:
        self._owner = weakref.ref(image)

    def make_real(self) -> None:
        image = self._owner and self._owner()
        if image is not None and image._im is self:
            release(image, "an image that outlives its batch")

    def recorded(self) -> Record | None:
        """The record to which steps can be added. For real pixels, it starts from a copy."""
        if (pixels := self._pixels) is None:
            return self.record
        if self.mode not in MODES or not 0 < self.size[0] * self.size[1] <= MOST_SENT_PIXELS:
            return None
        kept = pixels.copy()
        source = Source(around(kept).tobytes, self.size[::-1], is_counted=not self._is_blamed)
        return Record.of(source, kept.copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not callable(getattr(_CORE, name)):
            return getattr(self.real(), name)
        return lambda *arguments: self._at_once(name, *arguments)

    def _at_once(self, name: str, *arguments: Any) -> Any:
        pixels = self.real() if self._pixels is None else self._pixels
        result = getattr(pixels, name)(*map(_real, arguments))
        return DeferredCore.holding(result, self._is_blamed) if type(result) is _CORE else result

    def _then(
        self,
        record: Record | None,
        replay: tuple[Step, ...] | None,
        call: tuple[Any, ...],
        size: tuple[int, int] | None = None,
        mode: str = "",
    ) -> Any:
        """``call`` is a method's name and arguments, and ``replay`` the engine's steps for it."""
        if record is None or replay is None:
            return self._at_once(*call)
        size = size or self.size
        record = record.then(methodcaller(*call), *replay, size=size[::-1])
        return DeferredCore(mode or self.mode, size, record)

    @property
    def bands(self) -> int:
        return len(self.mode) if self._pixels is None else self._pixels.bands

    def pixel_access(self, readonly: int) -> Any:
        return (
            _Pixels(self, readonly) if self._pixels is None else self._pixels.pixel_access(readonly)
        )

    def copy(self) -> Any:
        if self.record is None:
            return self._at_once("copy")
        return DeferredCore(self.mode, self.size, self.record)

    # These are cheap or make the image smaller, so they are not worth sending real pixels for.

    def crop(self, box: tuple[int, int, int, int]) -> Any:
        (left, top, right, bottom), (width, height) = box, self.size
        size = right - left, bottom - top
        replay: tuple[Step, ...] | None = None
        if 0 <= left < right <= width and 0 <= top < bottom <= height:
            replay = (common.crop(top, left, size[1], size[0]),)
        elif is_size(size) and _are(box, 4, int):
            replay = steps.pad((height, width), -top, -left, size[::-1], (0, 0, 0))
        return self._then(self.record, replay, ("crop", box), size)

    def resize(self, size: Any, resample: Any, box: Any) -> Any:
        width, height = self.size
        is_inside = box == (0, 0, width, height) or (
            _are(box, 4, int, float)
            and (0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height)
        )
        if not (is_inside and is_size(size) and isinstance(resample, int)):
            return self._at_once("resize", size, resample, box)
        size, box = tuple(size), tuple(box)
        replay = steps.resize((height, width), size[::-1], int(resample), box)
        return self._then(self.record, replay, ("resize", size, resample, box), size)

    def reduce(self, factor: Any, box: Any) -> Any:
        width, height = self.size
        is_inside = _are(box, 4, int) and 0 <= box[0] < box[2] <= width
        if not (is_size(factor) and is_inside and 0 <= box[1] < box[3] <= height):
            return self._at_once("reduce", factor, box)
        factor, box = tuple(factor), tuple(box)
        size = -((box[0] - box[2]) // factor[0]), -((box[1] - box[3]) // factor[1])
        replay = steps.reduce((height, width), factor, box)
        return self._then(self.record, replay, ("reduce", factor, box), size)

    def transpose(self, method: Any) -> Any:
        if not (isinstance(method, int) and 0 <= method < len(Image.Transpose)):
            return self._at_once("transpose", method)
        size = self.size[::-1] if method in _TURNS else self.size
        return self._then(self.record, steps.transpose(int(method)), ("transpose", method), size)

    def convert(self, mode: Any, *dither: Any) -> Any:
        if mode not in MODES or (record := self.record) is None:
            return self._at_once("convert", mode, *dither)
        loses_colour = (self.mode, mode) == MODES
        core = self._then(record, (_GRAY,) * loses_colour, ("convert", mode, *dither), mode=mode)
        core.backdrop = (Kind.SATURATION, record) if loses_colour else self.backdrop
        return core

    # These are recorded after real pixels too.

    def point(self, table: list[int], mode: str | None) -> Any:
        fits = mode in (None, self.mode) and len(table) == 256 * self.bands
        try:
            levels = bytes(table) if fits and self.mode in MODES else None
        except (ValueError, TypeError):
            levels = None
        replay = steps.point(levels * (3 // self.bands)) if levels else None
        return self._then(self.recorded() if replay else None, replay, ("point", table, mode))

    def _blur(self, name: str, radius: Any) -> Any:
        if not (_are(radius, 2, int, float) and min(radius) >= 0):
            return self._at_once(name, radius)
        replay = getattr(steps, name)(self.size[::-1], radius := tuple(radius))
        return self._then(self.recorded() if replay else None, replay, (name, radius))

    def gaussian_blur(self, radius: Any) -> Any:
        return self._blur("gaussian_blur", radius)

    def box_blur(self, radius: Any) -> Any:
        return self._blur("box_blur", radius)

    def filter(self, size: Any, scale: Any, offset: Any, kernel: Any) -> Any:
        is_plain = size in ((3, 3), (5, 5)) and _are((scale, offset), 2, int, float)
        if not (is_plain and _are(kernel, size[0] ** 2, int, float)):
            return self._at_once("filter", size, scale, offset, kernel)
        arguments, record = (size, scale, offset, tuple(kernel)), self.record
        replay = steps.kernel_filter(self.size[::-1], *arguments)
        if record is None or arguments != ImageFilter.SMOOTH.filterargs:
            return self._then(self.recorded() if replay else None, replay, ("filter", *arguments))
        return self.as_backdrop(Kind.SHARPNESS, methodcaller("filter", *arguments), replay)

    def as_backdrop(
        self, kind: Kind, redo: Callable[[Any], Any], replay: tuple[Step, ...] | None = None
    ) -> DeferredCore:
        """An image that is usually only blended with this one, and so never has to be made."""
        assert self.record is not None
        record = self.record.then(redo, *replay or ())
        if replay is None:
            record.steps = None
        core = DeferredCore(self.mode, self.size, record)
        core.backdrop = kind, self.record
        return core

    # These change the image in place.

    def _draw(
        self, other: Record, replay: tuple[Step, ...], call: Callable[[Any, Any], Any]
    ) -> None:
        """Become what ``call`` makes of this canvas and the other image."""
        mode, size, colour = self.mode, self.size, self.canvas.getpixel((0, 0))

        def redo(pixels: Any) -> Any:
            call(canvas := Image.core.fill(mode, size, colour), pixels)
            return canvas

        self.record, self.canvas = other.then(redo, *replay, size=size[::-1]), None

    def paste(self, source: Any, box: Any, *mask: Any) -> None:
        is_plain = not mask and _are(box, 4, int) and is_size((box[2] - box[0], box[3] - box[1]))
        paste = self._paste_image if type(source) in (DeferredCore, _CORE) else self._paste_colour
        if not (is_plain and paste(source, tuple(box))):
            self.real().paste(_real(source), box, *map(_real, mask))

    def _paste_image(self, source: Any, box: tuple[int, ...]) -> bool:
        left, top, right, bottom = box
        fits = (source.mode, source.size) == (self.mode, (right - left, bottom - top))
        if type(source) is _CORE or not fits:
            return False
        if source.canvas is not None:
            return self._paste_colour(source.canvas.getpixel((0, 0)), box)
        if self.canvas is None or source.record is None:
            return False
        replay = steps.pad(source.size[::-1], top, left, self.size[::-1], colour_of(self.canvas))
        if replay is not None:
            self._draw(source.record, replay, lambda canvas, pixels: canvas.paste(pixels, box))
        return replay is not None

    def _paste_colour(self, colour: Any, box: tuple[int, ...]) -> bool:
        if self.record is None:
            return False
        (dot := Image.core.new(self.mode, (1, 1))).paste(colour, (0, 0, 1, 1))
        left, top, colour = max(box[0], 0), max(box[1], 0), dot.getpixel((0, 0))
        width, height = min(box[2], self.size[0]) - left, min(box[3], self.size[1]) - top
        if min(width, height) <= 0:
            return True

        def redo(pixels: Any) -> Any:
            (pixels := pixels.copy()).paste(colour, box)
            return pixels

        if (replay := steps.erase(top, left, height, width, colour_of(dot))) is not None:
            self.record, self.backdrop = self.record.then(redo, *replay), None
        return replay is not None

    def transform(self, box: Any, source: Any, method: Any, data: Any, *settings: Any) -> None:
        """The settings are the interpolation, and whether what lies outside becomes black."""
        replay = record = None
        is_fresh = self.canvas is not None and box == (0, 0, *self.size)
        is_plain = all(isinstance(value, int) for value in (method, *settings))
        if is_fresh and is_plain and type(source) is DeferredCore and source.mode == self.mode:
            count = 6 if method == Image.Transform.AFFINE else 8
            if _are(data, count, int, float) and (record := source.recorded()) is not None:
                data, fill = tuple(data), (0, 0, 0) if settings[1] else colour_of(self.canvas)
                sizes = source.size[::-1], self.size[::-1]
                replay = steps.warp(*sizes, int(method), data, int(settings[0]), fill)
        if record is None or replay is None:
            return self.real().transform(box, _real(source), method, data, *settings)
        rest = method, data, *settings
        self._draw(record, replay, lambda canvas, pixels: canvas.transform(box, pixels, *rest))
