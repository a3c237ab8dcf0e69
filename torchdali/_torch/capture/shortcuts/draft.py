"""A deferred Pillow image while shortcuts add to it."""

from __future__ import annotations

from functools import partial
from typing import Any

from PIL import Image

from torchdali._torch.capture.pillow.core import DeferredCore, around
from torchdali._torch.capture.record import Record, Step


def _redo(calls: list[tuple[Any, ...]], core: Any) -> Any:
    image = around(core)
    for function, *arguments in calls:
        image = function(image, *arguments)
    return image.im


class Draft:
    """It saves making an image, a core and a record for each step.

    Attributes:
        calls: for each step, a function of an image and its further arguments.
        keeps_info: torchvision drops an image's ``info`` where it goes through an array.
    """

    __slots__ = ("_image", "_record", "calls", "height", "keeps_info", "mode", "steps", "width")

    def __init__(self, image: Image.Image, record: Record) -> None:
        self._image, self._record, self.mode, self.keeps_info = image, record, image._mode, True
        self.height, self.width = record.size
        self.steps: tuple[Step, ...] = ()
        self.calls: list[tuple[Any, ...]] = []

    @classmethod
    def of(cls, value: Any) -> Any:
        """Or the value itself. A file that is not loaded yet may fail, and must do so in turn."""
        core = value.__dict__.get("_im") if isinstance(value, Image.Image) else None
        if type(core) is DeferredCore and core.record is not None and core.record.steps is not None:
            return cls(value, core.record)
        return value

    def add(self, call: tuple[Any, ...], *steps: Step) -> None:
        self.calls.append(call)
        self.steps += steps

    def record(self) -> Record:
        if not self.calls:
            return self._record
        size = self.height, self.width
        return self._record.then(partial(_redo, self.calls), *self.steps, size=size)

    def image(self) -> Image.Image:
        if not self.calls:  # torchvision returns the very image too.
            return self._image
        core: Any = DeferredCore(self.mode, (self.width, self.height), self.record())
        return self._image._new(core) if self.keeps_info else around(core)
