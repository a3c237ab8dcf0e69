"""Puts our limit on pixels in the place of Pillow's, only while Pillow works for us.

``MAX_IMAGE_PIXELS`` is one value for all threads, and is the user's. Pillow consults it through one
function, and some formats do so within ``open``, just before they allocate. So that function is
wrapped; for any other caller it does what it did.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from torchdali._codecs.claims import too_many_pixels

_limit: ContextVar[int | None] = ContextVar("max_pixels", default=None)
_pillows_check = getattr(Image, "_decompression_bomb_check", None)


def check(size: tuple[int, int], *arguments: Any, **options: Any) -> None:
    """Of a width and a height."""
    if (limit := _limit.get()) is not None:
        if size[0] * size[1] > limit:
            raise ValueError(too_many_pixels("it", size[1], size[0], limit))
    elif _pillows_check is not None:
        _pillows_check(size, *arguments, **options)


Image._decompression_bomb_check = check


@contextmanager
def limited_to(max_pixels: int) -> Iterator[None]:
    token = _limit.set(max_pixels)
    try:
        yield
    finally:
        _limit.reset(token)
