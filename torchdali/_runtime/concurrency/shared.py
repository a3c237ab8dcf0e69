"""A guard against a crash in Python 3.11."""

from typing import Any

from typing_extensions import Self


class Shared:
    """For objects that several threads use with ``copy``, ``vars`` or ``cached_property``.

    Those make the ``__dict__`` on first use. If that sets off a collection which lets a second
    thread do the same, Python 3.11 frees the attributes twice. So it is made at the start.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        vars(self)
        return self
