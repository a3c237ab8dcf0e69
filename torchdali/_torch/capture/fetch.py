"""The fetch of one batch, during which a thread may defer the images that it opens."""

import sys
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, Protocol

from torch.overrides import resolve_name

from torchdali._torch.capture import hooks
from torchdali._torch.capture.buffers import Arena
from torchdali._torch.capture.cached import Catalogue
from torchdali._torch.definitions import qualified_name

# A line in one of these is never the one that a user could change.
_LIBRARIES = {"torchdali", "PIL", "numpy", "torch", "torchvision", *sys.stdlib_module_names}


class Cause(NamedTuple):
    """A use of an image's pixels that could not be recorded.

    Attributes:
        decodes: it had a JPEG decoded. Other files have been decoded by then.
    """

    call: str
    file: str
    line: int
    decodes: bool


AN_ARRAY = "making an array"
NO_ROOM = Cause("a lack of shared memory for the batch's files", "", 0, True)


class Deferral(Protocol):
    def make_real(self) -> None:
        """Become an ordinary object, in place."""


class Replays(Protocol):
    most_bytes: int

    def __call__(self, fetch: "Fetch") -> int:
        """Compute some deferred tensors, which frees their files. Returns how many those are."""


@dataclass
class Fetch:
    """What has happened so far.

    Attributes:
        watches_survivors: what is still deferred after the fetch must be made real, because the
            training loop could meet it, or the dataset keeps it as a cache.
        room: how many more bytes of files the batch may hold.
        catalogue: of the loader's cache, if it has one.
        arena: the memory that will send the batch, if files can be read straight into it.
        early: is called whenever its ``most_bytes`` of files have been opened.
        buffers: if there is an ``early``, those of the deferred tensors.
        replayed: how many files it has replayed.
        takes_shortcuts: no transform that has one has been patched.
        has_deferred: whether an image has been opened with its pixels deferred.
        forced: how many images each cause has had computed on the spot.
        formats: how many files of each the library itself has decoded.
    """

    watches_survivors: bool
    room: int = sys.maxsize
    catalogue: Catalogue | None = None
    arena: Arena | None = None
    early: Replays | None = None
    buffers: list[weakref.ref[Any]] = field(default_factory=list)
    replayed: int = 0
    has_deferred: bool = False
    takes_shortcuts: bool = False
    forced: Counter[Cause] = field(default_factory=Counter)
    formats: Counter[str] = field(default_factory=Counter)
    _watched: list[weakref.ref[Deferral]] = field(default_factory=list)
    _opened_bytes: int = 0

    def has_room(self, size: int) -> bool:
        """Take room for a file, if there is any."""
        if self.early is not None and self._opened_bytes > self.early.most_bytes:
            self._replay_early(self.early)
        self._opened_bytes += size
        self.room -= size
        if self.room < 0:
            self.forced[NO_ROOM] += 1
        return self.room >= 0

    def _replay_early(self, early: Replays) -> None:
        if count := early(self):
            self.replayed += count
            self.room += self._opened_bytes
            self.arena = None  # It would carry the files that are done with.
        self._opened_bytes = 0
        self.buffers = [reference for reference in self.buffers if reference() is not None]

    def watch(self, deferred: Deferral) -> None:
        """Call it for each new deferred object, if the fetch ``watches_survivors``."""
        self._watched.append(weakref.ref(deferred))

    def survivors(self) -> list[Deferral]:
        """The watched objects that something still holds."""
        return [found for watched in self._watched if (found := watched()) is not None]


class _Thread(threading.local):
    fetch: Fetch | None = None


# Only what starts a record looks at it. An image that is deferred stays valid on any thread.
current = _Thread()


@contextmanager
def fetching(fetch: Fetch | None) -> Iterator[None]:
    """With ``None``, this thread defers nothing for a while."""
    outer, current.fetch = current.fetch, fetch
    try:
        with hooks.installed():
            yield
    finally:
        current.fetch = outer


def _name_of(calls: list[FrameType]) -> str:
    """What a user would call some nested calls of libraries, given from the innermost on."""
    for frame in calls:  # The innermost transform is the one in a `Compose` that is to blame.
        if frame.f_code.co_name in ("forward", "__call__") and "self" in frame.f_locals:
            return type(frame.f_locals["self"]).__name__
    if not calls:
        return ""
    name, called = qualified_name(calls[-1]), calls[-1].f_locals.get("func")
    if name.endswith("__torch_function__"):
        name = (resolve_name(called) or getattr(called, "__name__", "")).removesuffix(".__get__")
    return AN_ARRAY if name.endswith(("__array_interface__", "__array__", ".numpy")) else name


def note_forced(call: str = "", decodes: bool = True) -> None:
    """Count an image that is being computed on the spot, against the user's line."""
    if (fetch := current.fetch) is None:
        return
    calls, place = [], ("", 0)
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("torchdali._torch.loader."):  # No code of the user's is running.
            break
        is_own = frame.f_code.co_filename == "<hook>" or module.startswith("torchdali.")
        if is_own and frame.f_code.co_name != "__torch_function__":
            continue
        if module.partition(".")[0] not in _LIBRARIES:
            place = frame.f_code.co_filename, line
            break
        if not module.startswith(("torch.nn.", "torch.utils.data._utils.fetch")):
            calls.append(frame)
    fetch.forced[Cause(call or _name_of(calls), *place, decodes)] += 1
