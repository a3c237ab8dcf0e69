"""Requests to fsspec's file systems."""

import errno
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from torchdali._core.extras import import_extra

_Result = TypeVar("_Result")
# A request mostly waits, so these are more than a pipeline's threads.
REQUESTS_AT_ONCE = 32
_PAUSES = 0.2, 0.6, 1.8
# Asking again cannot help with these.
_LASTING = IsADirectoryError, NotADirectoryError, ValueError, ImportError, NotImplementedError


def _s3_options(configured: dict[str, Any]) -> dict[str, Any]:
    """What the user has ``configured`` for fsspec goes first."""
    import_extra("s3fs", "s3")
    pool = {"max_pool_connections": REQUESTS_AT_ONCE} | configured.get("config_kwargs", {})
    # With more concurrency, s3fs asks for the size of each object before it fetches it.
    options = {"config_kwargs": pool, "max_concurrency": configured.get("max_concurrency", 1)}
    # fsspec reuses a client for equal options, so it would miss a change of these variables.
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and "endpoint_url" not in configured | configured.get("client_kwargs", {}):
        options["endpoint_url"] = endpoint
    return options


def _locate(url: str) -> tuple[Any, str]:
    """Not kept, because fsspec knows which of its clients suit this thread and process."""
    fsspec = import_extra("fsspec", "remote")
    if url.startswith("s3://") or "::s3://" in url:
        return fsspec.url_to_fs(url, s3=_s3_options(fsspec.config.conf.get("s3", {})))
    return fsspec.url_to_fs(url)


def ask(url: str, request: Callable[[Any, str], _Result]) -> _Result:
    """``request(filesystem, path)``, tried again a few times if it fails for a passing reason."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return request(*_locate(url))
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from error
        except PermissionError as error:
            raise PermissionError(errno.EACCES, f"Access denied ({error})", url) from error
        except _LASTING:
            raise
        except Exception as error:
            if (pause := next(pauses, None)) is None:
                attempts = len(_PAUSES) + 1
                raise OSError(f"{attempts} requests for {url} failed: {error!r}") from error
            time.sleep(pause)


def fetch(filesystem: Any, path: str, start: int, end: int | None) -> bytes:
    try:
        data = filesystem.cat_file(path, start=start or None, end=end)
    except FileNotFoundError:
        raise
    except Exception:
        # Servers refuse a range that lies wholly beyond the end.
        if (start or end) and start >= filesystem.size(path):
            return b""
        raise
    # A simple web server ignores the range and sends everything.
    return data[start:end] if end is not None and len(data) > end - start else data


def files_and_folders(filesystem: Any, folder: str) -> tuple[list[str], list[str]]:
    # A remembered listing may be stale, and takes about a kilobyte for each file.
    filesystem.invalidate_cache(folder)
    entries = filesystem.ls(folder, detail=True)
    filesystem.invalidate_cache(folder)
    files: list[str] = []
    folders: list[str] = []
    for entry in entries:
        if (path := entry["name"].rstrip("/")) != folder.rstrip("/"):
            kind = entry["type"]
            is_folder = kind == "directory" or (kind != "file" and filesystem.isdir(path))
            (folders if is_folder else files).append(path.rpartition("/")[2])
    return files, folders
