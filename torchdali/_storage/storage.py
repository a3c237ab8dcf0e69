"""Paths that are local or, if they are URLs, anywhere that fsspec reaches."""

import contextvars
import io
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torchdali._runtime.concurrency.threads import Threads
from torchdali._runtime.extras import import_extra
from torchdali._storage import remote, urls
from torchdali._storage.files import status_of
from torchdali._storage.stores import scope as scopes
from torchdali._storage.stores.archives import ChainedFile, ZipMember
from torchdali._storage.stores.disk_cache import CachedFile
from torchdali._storage.stores.filesystems import FsspecFile
from torchdali._storage.stores.local import LocalFile, version_of
from torchdali._storage.stores.resource import RangeFile, Resource
from torchdali._storage.stores.s3 import S3Object
from torchdali._storage.stores.scope import Scope
from torchdali._storage.stores.web import WebFile

_Result = TypeVar("_Result")
_REMOTE_BUFFER = 1 << 20


def is_url(path: str) -> bool:
    return urls.parse(path) is not None


def absolute(path: str) -> str:
    if (url := urls.parse(path)) is None:
        return os.path.abspath(path)
    return str(url._replace(outer=url.outer and absolute(url.outer)))


def join(root: str, name: str) -> str:
    """A ``name`` that is no URL is taken literally, whatever it would mean in one."""
    if is_url(name):
        return name
    if (url := urls.parse(root)) is None or os.path.isabs(name):
        return os.path.join(root, name)
    return str(urls.join(url, name))


def parent(path: str) -> str:
    return str(urls.parent(url)) if (url := urls.parse(path)) else os.path.dirname(path)


def locate(path: str, scope: Scope | None = None) -> Resource:
    """The kind of storage that it is in. This makes no request yet."""
    if (url := urls.parse(path)) is None:
        return LocalFile(path)
    if local := urls.local_path(path):
        return LocalFile(os.path.abspath(local))
    scope = scope or scopes.active() or Scope()
    layer, _, layers = url.layers.partition("::")
    inner = str(url._replace(layers=layers))
    if layer in ("simplecache", "filecache"):
        options = import_extra("fsspec", "remote").config.conf.get(layer, {})
        if not options.get("compression"):
            return CachedFile(str(url), locate(inner, scope), options, scope)
    archive = None
    if url.outer and url.protocol in urls.ARCHIVES:
        archive = locate(url.outer if is_url(url.outer) else os.path.abspath(url.outer), scope)
    if archive and url.protocol == "zip" and not url.layers:
        return ZipMember(url, archive, scope)
    if archive or url.layers:
        return ChainedFile(url, archive, scope)
    if url.protocol in urls.WEB:
        return WebFile(url, scope)
    return S3Object(url, scope) if url.protocol in ("s3", "s3a") else FsspecFile(url, scope)


def remotely(url: str, request: Callable[[Any, str], _Result]) -> _Result:
    """``request(filesystem, path)``, tried again a few times if it fails for a passing reason."""
    parsed = urls.parse(url)
    assert parsed is not None
    return FsspecFile(parsed, scopes.active() or Scope()).ask(request)


def concurrently(
    task: Callable[..., _Result], *columns: Iterable[Any], threads: int = remote.REQUESTS_AT_ONCE
) -> list[_Result]:
    """Like ``map``, for tasks that wait for storage. A failure cancels the others."""
    with scopes.cancelling_on_failure(), Threads(threads, "request") as pool:
        context = contextvars.copy_context()
        return [*pool.map(lambda *row: context.copy().run(task, *row), *columns)]


def map_over(
    paths: Iterable[str], task: Callable[..., _Result], *columns: Iterable[Any]
) -> list[_Result]:
    """Concurrently if any of the ``paths`` is remote. Local tasks would only fight for the GIL."""
    return concurrently(task, *columns) if any(map(is_url, paths)) else [*map(task, *columns)]


def exists(path: str) -> bool:
    """A server that fails or refuses raises, for that does not say whether the file is there."""
    if not is_url(path):
        return os.path.exists(path)
    try:
        is_folder(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_folder(path: str) -> bool:
    """It must exist. False for any web page, as only its name can tell."""
    try:
        locate(path).version()
    except IsADirectoryError:
        return True
    return False


def size_of(path: str) -> int:
    size, version = locate(path).measure()
    scopes.first_version(absolute(path), version)
    return size


def read_bytes(path: str, start: int = 0, end: int | None = None) -> bytes:
    """Fewer than asked for if the file ends first."""
    return b"" if end is not None and end <= start else locate(path).read(start, end).data


def open_file(path: str) -> io.BufferedReader:
    """For reading and seeking."""
    if is_url(path):
        remote_file = RangeFile(locate(path))
        scopes.first_version(absolute(path), remote_file.version)
        return io.BufferedReader(remote_file, _REMOTE_BUFFER)
    file = open(path, "rb")  # noqa: SIM115
    scopes.first_version(absolute(path), version_of(status_of(file.fileno())))
    return file


def files_and_folders(path: str) -> tuple[list[str], list[str]]:
    """The names in a folder, in no order. A broken link counts as a file."""
    return locate(path).listing()
