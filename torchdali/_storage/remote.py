"""When a request is tried again, when it is given up, and what its error then says."""

import asyncio
import os
import random
import re
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextvars import Context
from errno import EACCES, EISDIR, ENOENT, ENOTDIR
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import unquote

from torchdali._runtime.redaction import MASK, safe_line
from torchdali._storage.stores import scope as scopes
from torchdali._storage.stores.resource import FileChanged
from torchdali._storage.stores.scope import Scope

_Result = TypeVar("_Result")
# A request mostly waits, so these are more than a pipeline's threads.
REQUESTS_AT_ONCE = 32
# How many seconds a server may be silent. A download that goes on has no limit.
PATIENCE = 20.0
# Most failures are one request's bad luck, and a stream has little time to wait for it.
_PAUSES = 0.02, 0.2, 2.4
_FURTHER_PAUSES_IF_BUSY, _LONGEST_WAIT_IF_BUSY = (4.0, 8.0), 61
# The engine runs a failed batch again in parts, and other batches follow. So for a while, what has
# been given up after a long wait gets only this share of the time.
_SECOND_CHANCE, _MEMORY_SECONDS = 0.2, 120
_HOST, _LOGIN = re.compile(r"\w+://[^/?#]*"), re.compile(r"://[^/:@]*:([^/]+)@")


class Refused(OSError):
    """The server's answer is of no use, and would be the same next time."""


class Busy(OSError):
    """The server may do better after ``retry_after`` seconds."""

    retry_after = 0.0


_NO_FILE = {FileNotFoundError: ENOENT, IsADirectoryError: EISDIR, NotADirectoryError: ENOTDIR}
# Asking again cannot help with these.
_LASTING = *_NO_FILE, PermissionError, Refused, FileChanged, ValueError, NotImplementedError


def error_for(status: int, explanation: str = "", retry_after: str = "") -> OSError:
    """For an HTTP status that is no success."""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    answer = f"HTTP {status} {phrase}".strip() + (explanation and f": {explanation}")
    if status in (404, 410):
        return FileNotFoundError(answer)
    if status in (401, 403, 407):
        return PermissionError(answer)
    if status in (429, 502, 503, 504):
        busy = Busy(answer)
        busy.retry_after = float(retry_after) if retry_after.isdecimal() else 0.0
        return busy
    return OSError(answer) if status >= 500 or status in (408, 425) else Refused(answer)


def get_client(factory: Callable[..., _Result], url: str, **options: Any) -> _Result:
    """The first client starts fsspec's event loop, which keeps the context it was made in for ever.

    Ours may hold a loader's memory.
    """
    return Context().run(factory, url, **options)


def run(coroutine: Coroutine[Any, Any, _Result], loop: asyncio.AbstractEventLoop) -> _Result:
    """On fsspec's event loop. Unlike its own ``sync``, this can be cancelled."""
    return scopes.result_of(asyncio.run_coroutine_threadsafe(coroutine, loop))


def _cause_of(error: Exception, url: str, patience: float) -> str:
    text = str(error)
    # Each client has timeouts of its own, which say little.
    if "Timeout" in type(error).__name__ and (not text or re.search("(?i)timed? ?out", text)):
        return f"timed out, as the server sent nothing for {patience:g} s"
    # A client may quote the login apart from its URL, where nothing shows that it is one.
    for password in _LOGIN.findall(url):
        text = re.sub(f"(?<=:)({re.escape(password)}|{re.escape(unquote(password))})", MASK, text)
    is_plain = isinstance(error, Refused | Busy | PermissionError) or type(error) is OSError
    return safe_line(text if is_plain and text else f"{type(error).__name__}: {text}")


def _failure(error: Exception, url: str, patience: float, attempts: int) -> OSError:
    shown, cause = safe_line(url), _cause_of(error, url, patience)
    for kind, code in _NO_FILE.items():
        if isinstance(error, kind):
            return OSError(code, os.strerror(code), shown)
    if isinstance(error, PermissionError):
        return PermissionError(EACCES, f"Access denied ({cause})", shown)
    requests = f"{attempts} requests" if attempts > 1 else "the request"
    return OSError(f"{requests} for {shown} failed: {cause}")


def _pause_after(error: Exception, attempts: int) -> float | None:
    pauses = [*_PAUSES, *(_FURTHER_PAUSES_IF_BUSY if isinstance(error, Busy) else ())]
    if isinstance(error, _LASTING) or attempts > len(pauses):
        return None
    # The requests of a batch fail together, and should not come back together. The user's random
    # state is not ours to draw from.
    pause = pauses[attempts - 1] * random.SystemRandom().uniform(1, 1.15)
    return max(pause, getattr(error, "retry_after", 0))


def ask(url: str, request: Callable[[float], _Result], scope: Scope) -> _Result:
    """``request(patience)``, tried again a few times if it fails for a passing reason.

    The client's own error is not chained to ours, because it may hold the URL's secrets.
    """
    host, begun = _HOST.findall(url)[-1], time.monotonic()
    is_suspect = any(begun - scope.given_up.get(k, -1e9) < _MEMORY_SECONDS for k in (url, host))
    patience = PATIENCE * (_SECOND_CHANCE if is_suspect else 1)
    attempts, first_failure = 0, begun if is_suspect else None
    while True:
        scopes.stop_if_unwanted()
        try:
            result = request(patience)
        except (ImportError, MemoryError, CancelledError):
            raise
        except Exception as error:
            attempts += 1
            pause, failure = _pause_after(error, attempts), _failure(error, url, patience, attempts)
            allowed = _LONGEST_WAIT_IF_BUSY if isinstance(error, Busy) else patience
        else:
            scope.answered[host] = time.monotonic()
            scope.given_up.pop(host, None)
            scope.given_up.pop(url, None)
            return result
        now = time.monotonic()
        # Counted from the first failure, so that a long download that broke off is tried again.
        first_failure = first_failure or now
        if pause is None or now + pause > first_failure + (patience if is_suspect else allowed):
            break
        scopes.pause(pause)
    if not is_suspect and now - begun > PATIENCE / 2:
        scope.given_up[url] = now
        if scope.answered.get(host, -1e9) < begun:
            scope.given_up[host] = now
    try:
        raise failure
    finally:
        del failure  # An error's traceback holds this frame.
