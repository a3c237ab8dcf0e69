"""What the requests of one pipeline share, and when they have to stop."""

import copy
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from torchdali._runtime.concurrency import threads
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import Workspace
from torchdali._storage.stores.copies import Copies
from torchdali._storage.stores.resource import Version

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.05


class Scope:
    """It ends with its pipeline, so that the next one sees the storage as it is then.

    Attributes:
        archives: those that are open, by name.
        templates: for requests to S3, by bucket.
        serves_ranges: the hosts that do.
        refuses_head: the hosts that answer only GET.
        given_up: the time at which a URL or a host was, after a long wait.
        answered: the time at which each host last did.
        indexed: while a reader builds its index, the first version that it saw of each file.
    """

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits, self.copies = limits or Limits(), Copies()
        self.archives: dict[str, Any] = {}
        self.templates: dict[str, Any] = {}
        self.serves_ranges: set[str] = set()
        self.refuses_head: set[str] = set()
        self.given_up: dict[str, float] = {}
        self.answered: dict[str, float] = {}
        self.indexed: dict[str, Version] | None = None
        self._running: dict[str, Future[None]] = {}

    def release(self) -> None:
        """Let go of connections, open archives and temporary copies."""
        self.templates.clear()
        self.archives.clear()
        self.copies = Copies()

    def once(
        self, key: str, look_up: Callable[[], _Result | None], task: Callable[[], _Result | None]
    ) -> _Result:
        """What ``look_up`` finds, or else ``task`` gives.

        One thread at a time does the task for a key. The others wait and share its failure.
        """
        while (result := look_up()) is None:
            own: Future[None] = Future()
            if (running := self._running.setdefault(key, own)) is not own:
                if (error := result_of(running, cancels=False)) is not None:
                    raise copy.copy(error)
                continue
            failure: Any = None
            try:
                if (result := look_up()) is not None or (result := task()) is not None:
                    break
            except OSError as error:
                failure = copy.copy(error)
                raise
            finally:
                del self._running[key]
                own.set_result(failure)
        return result


_scopes: weakref.WeakKeyDictionary[Workspace, Scope] = weakref.WeakKeyDictionary()
_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
# Each raises CancelledError once nobody waits for the result any more.
_checks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


def active() -> Scope | None:
    return _scope.get()


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def serving(workspace: Workspace) -> Iterator[Scope]:
    """Requests within are for this workspace's pipeline, unless they already are for one."""
    scope = active() or _scopes.get(workspace)
    if scope is None:
        scope = _scopes.setdefault(workspace, Scope(workspace.limits))
        # A client's idle connections may keep this context, and so the scope.
        weakref.finalize(workspace, scope.release).atexit = False
    checks = *_checks.get(), workspace.workers.stop_if_abandoned
    with _setting(_scope, scope), _setting(_checks, checks):
        yield scope


@contextmanager
def indexing(workspace: Workspace) -> Iterator[None]:
    """Like ``serving``. Indexing may take minutes, in which a finished file may be replaced."""
    with serving(workspace) as scope:
        scope.indexed = {}
        try:
            yield
        finally:
            scope.indexed = None


def first_version(path: str, seen: Version) -> Version:
    """That which the index under construction has seen of the file, or else this one."""
    scope = active()
    return seen if scope is None or scope.indexed is None else scope.indexed.setdefault(path, seen)


@contextmanager
def cancelling_on_failure() -> Iterator[None]:
    """Requests that began within, and run on in other threads, stop if the block raises."""
    has_failed = threading.Event()

    def check() -> None:
        if has_failed.is_set():
            raise CancelledError

    try:
        with _setting(_checks, (*_checks.get(), check)):
            yield
    except BaseException:
        has_failed.set()
        raise


def stop_if_unwanted() -> None:
    if threads.exiting.is_set():
        raise CancelledError
    for check in _checks.get():
        check()


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
        stop_if_unwanted()


def result_of(future: Future[Any], cancels: bool = True) -> Any:
    try:
        while not (future.done() or wait([future], _POLL_SECONDS).done):
            stop_if_unwanted()
    except BaseException:
        if cancels:
            future.cancel()
        raise
    return future.result()
