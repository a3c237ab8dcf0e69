"""Finds the kind of storage that a path or a URL is in."""

import os

from torchdali._runtime.extras import import_extra
from torchdali._storage import urls
from torchdali._storage.stores import scope as scopes
from torchdali._storage.stores.archives import ChainedFile, ZipMember
from torchdali._storage.stores.disk_cache import CachedFile
from torchdali._storage.stores.filesystems import FsspecFile
from torchdali._storage.stores.local import LocalFile
from torchdali._storage.stores.resource import Resource
from torchdali._storage.stores.s3 import S3Object
from torchdali._storage.stores.scope import Scope
from torchdali._storage.stores.web import WebFile


def locate(path: str, scope: Scope | None = None) -> Resource:
    """It makes no request yet."""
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
        archive = locate(url.outer if urls.parse(url.outer) else os.path.abspath(url.outer), scope)
    if archive and url.protocol == "zip" and not url.layers:
        return ZipMember(url, archive, scope)
    if archive or url.layers:
        return ChainedFile(url, archive, scope)
    if url.protocol in urls.WEB:
        return WebFile(url, scope)
    return S3Object(url, scope) if url.protocol in ("s3", "s3a") else FsspecFile(url, scope)
