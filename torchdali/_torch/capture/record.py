"""An image as its source and the steps that have been done to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchdali._torch.capture.fetch import note_forced

# (key, numbers) or (key, numbers, data). The key is a function that replays the step, and its
# further arguments; it must be hashable and picklable. Steps with equal keys are replayed together,
# so whatever is drawn at random belongs to the numbers, or to the bytes of the data.
Step = tuple[Any, ...]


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
        data: bytes | Callable[[], Any],
        size: tuple[int, int],
        name: str = "",
        is_counted: bool = True,
        key: int = 0,
    ) -> None:
        """A function for ``data`` gives a buffer of HWC bytes, with one channel or three."""
        self.data, self.size, self.name, self.is_counted = data, size, name, is_counted
        self.key = key


class Record:
    """It never changes, so images can share their beginnings.

    For the engine an image always has three channels, which are equal if it is gray.

    Attributes:
        steps: all those since the source, or ``None`` if the engine cannot make this image.
        size: the height and the width.
    """

    __slots__ = ("_redo", "_value", "parent", "size", "source", "steps")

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
        # The earlier values are kept, so that several views cost one decode here too.
        missing, record = [], self.parent
        while record._value is None:
            missing.append(record)
            if record.parent is None:
                break
            record = record.parent
        for record in reversed(missing):
            record._value = record._redo(*([record.parent._value] if record.parent else []))
        return self._redo(self.parent._value)
