"""An image as its source and the steps that have been done to it."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from torchdali._torch.capture.fetch import note_forced

# (key, numbers) or (key, numbers, data). The key is a function that replays the step, and its
# further arguments; it must be hashable and picklable. Steps with equal keys are replayed together,
# so whatever is drawn at random belongs to the numbers, or to the bytes of the data.
Step = tuple[Any, ...]
# Earlier values are kept, so that several views that are forced cost one decode. But a batch of
# photographs in full size would not fit in memory, so only the latest are, up to this many pixels.
_MOST_KEPT_PIXELS = 1 << 25


class Source:
    """What the engine starts from.

    Attributes:
        data: the bytes of a JPEG that is sure to decode, or else what gives its pixels.
        size: the height and the width.
        name: of its file, if it has one.
        is_counted: false once it has been forced, which is only reported once.
        key: of its file in the loader's cache, or 0. ``data`` is empty if the cache has the file.
    """

    __slots__ = ("data", "is_counted", "key", "name", "size")

    def __init__(
        self,
        data: bytes | memoryview | Callable[[], Any],
        size: tuple[int, int],
        name: str = "",
        is_counted: bool = True,
        key: int = 0,
    ) -> None:
        """A function for ``data`` gives a buffer of HWC bytes, with one channel or three."""
        self.data, self.size, self.name, self.is_counted = data, size, name, is_counted
        self.key = key


class _Kept(threading.local):
    """The records whose values a thread has kept, with the number of pixels up to each."""

    def __init__(self) -> None:
        self._records: deque[tuple[weakref.ref[Record], int]] = deque()
        self._pixels = 0

    def add(self, record: Record) -> None:
        while self._records and self._pixels - self._records[0][1] > _MOST_KEPT_PIXELS:
            if (oldest := self._records.popleft()[0]()) is not None:
                oldest._value = None
        self._records.append((weakref.ref(record), self._pixels))
        # Small images count for more, which bounds their number.
        self._pixels += max(record.size[0] * record.size[1], 1 << 12)


_kept = _Kept()


class Record:
    """It never changes, so images can share their beginnings.

    For the engine an image always has three channels, which are equal if it is gray.

    Attributes:
        steps: all those since the source, or ``None`` if the engine cannot make this image.
        size: the height and the width.
    """

    __slots__ = ("__weakref__", "_redo", "_value", "parent", "size", "source", "steps")

    def __init__(
        self,
        source: Source,
        parent: Record | None,
        redo: Callable[..., Any],
        steps: tuple[Step, ...] | None,
        size: tuple[int, int],
    ) -> None:
        self.source, self.parent, self._redo = source, parent, redo
        self.steps, self.size, self._value = steps, size, None

    @classmethod
    def of(cls, source: Source, make: Callable[[], Any]) -> Record:
        """``make`` gives the source's value, in new memory each time."""
        return cls(source, None, make, (), source.size)

    def then(
        self, redo: Callable[[Any], Any], *steps: Step, size: tuple[int, int] | None = None
    ) -> Record:
        """The image after one more call.

        Args:
            redo: makes that call on this record's value, which is Pillow's core object or a CHW
                tensor. Its result must be in new memory, and its arguments must never change.
            steps: what the engine does for it.
        """
        own = self.steps
        return Record(
            self.source, self, redo, None if own is None else own + steps, size or self.size
        )

    def force(self, call: str = "") -> Any:
        """The value that torch's loader would have had. The caller may change it.

        Args:
            call: what needs it, for ``explain``. By default it is the library call on the stack.
        """
        if self.source.is_counted:
            self.source.is_counted = False
            note_forced(call, decodes=not callable(self.source.data))
        return self.compute()

    def compute(self) -> Any:
        """The same, without blaming anyone."""
        if (value := self._value) is not None:
            return value.clone() if hasattr(value, "clone") else value.copy()
        if self.parent is None:
            return self._redo()
        missing, record = [], self.parent
        while (value := record._value) is None:
            missing.append(record)
            if record.parent is None:
                break
            record = record.parent
        for record in reversed(missing):
            record._value = value = record._redo(value) if record.parent else record._redo()
            _kept.add(record)
        return self._redo(value)
