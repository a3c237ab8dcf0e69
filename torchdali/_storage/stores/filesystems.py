"""Any file system of fsspec's."""

import errno
import os
from collections.abc import Callable
from typing import Any, TypeVar

from torchdali._runtime.extras import import_extra
from torchdali._storage import remote
from torchdali._storage.stores.resource import Listing, Piece, Resource, Version
from torchdali._storage.stores.scope import Scope
from torchdali._storage.urls import Url

_Result = TypeVar("_Result")
# fsspec would take a name's pair of colons for a chain of file systems. This is a noncharacter.
_COLONS = "\ufdd0"
# What the file systems call the parts of a version.
_TAGS = "ETag", "etag", "md5Hash", "blob_id"
_TIMES = "mtime", "LastModified", "last_modified", "updated", "modify", "created"


def _s3_options(configured: dict[str, Any]) -> dict[str, Any]:
    """What the user has ``configured`` for fsspec goes first."""
    import_extra("s3fs", "s3")
    client: dict[str, Any] = {"max_pool_connections": remote.REQUESTS_AT_ONCE}
    client["read_timeout"] = remote.PATIENCE
    # The client's retries would multiply with ours.
    if "AWS_MAX_ATTEMPTS" not in os.environ:
        client["retries"] = {"total_max_attempts": 1}
    options = {"config_kwargs": client | configured.get("config_kwargs", {})}
    # fsspec reuses a client for equal options, so it would miss a change of these variables.
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and "endpoint_url" not in configured | configured.get("client_kwargs", {}):
        return options | {"endpoint_url": endpoint}
    return options


def version_in(info: dict[str, Any]) -> Version:
    if info.get("type") == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    tag, time = (
        next((str(info[k]) for k in keys if info.get(k)), None) for keys in (_TAGS, _TIMES)
    )
    return Version(info.get("size"), tag, time)


def listing_of(entries: list[dict[str, Any]], folder: str, filesystem: Any) -> Listing:
    files: list[str] = []
    folders: list[str] = []
    for entry in entries:
        if (path := entry["name"].rstrip("/")) != folder.rstrip("/"):
            kind = entry["type"]
            is_folder = kind == "directory" or (kind != "file" and filesystem.isdir(path))
            (folders if is_folder else files).append(path.rpartition("/")[2])
    return files, folders


class FsspecFile(Resource):
    def __init__(self, url: Url, scope: Scope) -> None:
        super().__init__(str(url))
        self._url, self._scope = url, scope

    def locate(self) -> tuple[Any, str]:
        """Not kept, because fsspec knows which of its clients suit this thread and process."""
        fsspec, options = import_extra("fsspec", "remote"), {}
        url = str(self._url._replace(path=self._url.path.replace("::", _COLONS)))
        if self._url.protocol in ("s3", "s3a") or "s3://" in self._url.outer:
            protocol = "s3a" if self._url.protocol == "s3a" else "s3"
            options[protocol] = _s3_options(fsspec.config.conf.get("s3", {}))
        filesystem, path = remote.get_client(fsspec.url_to_fs, url, **options)
        return filesystem, path.replace(_COLONS, "::")

    def ask(self, request: Callable[[Any, str], _Result]) -> _Result:
        return remote.ask(self.name, lambda _: request(*self.locate()), self._scope)

    def version(self) -> Version:
        def request(filesystem: Any, path: str) -> Version:
            filesystem.invalidate_cache(path)
            return version_in(filesystem.info(path))

        return self.ask(request)

    def read(self, start: int, end: int | None) -> Piece:
        def request(filesystem: Any, path: str) -> bytes:
            try:
                return filesystem.cat_file(path, start=start or None, end=end)
            except (FileNotFoundError, PermissionError):
                raise
            except Exception:
                # Servers refuse a range that lies wholly beyond the end.
                if (start or end) and start >= filesystem.size(path):
                    return b""
                raise

        return Piece(self.ask(request), Version())

    def listing(self) -> Listing:
        def request(filesystem: Any, folder: str) -> Listing:
            # A remembered listing may be stale, and takes about a kilobyte for each file.
            filesystem.invalidate_cache(folder)
            entries = filesystem.ls(folder, detail=True)
            filesystem.invalidate_cache(folder)
            return listing_of(entries, folder, filesystem)

        return self.ask(request)
