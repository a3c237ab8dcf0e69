"""Takes fsspec's URLs apart, and puts names on them."""

import os
import posixpath
import re
from typing import NamedTuple
from urllib.parse import quote

WEB = "http", "https"
ARCHIVES = "zip", "tar", "libarchive"
# fsspec chains file systems, as in simplecache::s3://bucket/key and zip://folder::s3://bucket/a.zip.
# One letter is no protocol, but a drive of Windows.
_START = re.compile(r"((?:\w+::)*)([A-Za-z][\w+.-]+)://")
_OUTER_URL = re.compile(r"::(?:(?:\w*cached?|zip|tar)::)*\w+://")
# pathlib drops the second slash.
_SQUEEZED = re.compile(r"(s3a?|gs|gcs|az|abfss?|https?|hf|s?ftp|hdfs|memory|file):/(?!/)")
_WEB_PARTS = re.compile(r"([^/?#]*)([^?#]*)(\?[^#]*)?")
_WITH_TAIL = re.compile(r"(https?://[^?]*)\?|([\w:+.-]+?://.*?)::")
# Amazon's, Google's and Azure's signatures for one object, which are wrong for its neighbours.
_FOR_ONE_OBJECT = re.compile(r"[?&]((x-amz-|x-goog-)?signature=|sr=b(&|$))", re.IGNORECASE)


class Url(NamedTuple):
    """``{layers}{protocol}://{path}::{outer}``.

    Attributes:
        layers: file systems around it that have no path of their own, such as ``simplecache::``.
        outer: the archive that it lies in, if any.
    """

    layers: str
    protocol: str
    path: str
    outer: str

    def __str__(self) -> str:
        return f"{self.layers}{self.protocol}://{self.path}" + (self.outer and f"::{self.outer}")

    def web_parts(self) -> tuple[str, str, str]:
        """The host with any login, the path, and the query with its question mark."""
        match = _WEB_PARTS.match(self.path)
        assert match is not None
        return match[1], match[2], match[3] or ""


def parse(text: str) -> Url | None:
    """``None`` for a local path."""
    if ":/" not in text:
        return None
    if (squeezed := _SQUEEZED.match(text)) and not os.path.isdir(squeezed[0]):
        text = text.replace(":/", ":///" if squeezed[1] == "file" else "://", 1)
    if (start := _START.match(text)) is None:
        return None
    layers, protocol, path = start[1], start[2], text[start.end() :]
    if layers.startswith("zip::"):
        return Url("", "zip", "", text.removeprefix("zip::"))
    if protocol.lower() in WEB:
        return Url(layers, protocol.lower(), path, "")
    # Any other pair of colons belongs to a name.
    if outer := _OUTER_URL.search(path):
        end = outer.start()
    elif protocol in ARCHIVES or protocol == "dir":
        end = path.find("::/") if "::/" in path else path.rfind("::")
    else:
        end = -1
    if end < 0:
        return Url(layers, protocol, path, "")
    return Url(layers, protocol, path[:end], path[end + 2 :])


def join(root: Url, name: str) -> Url:
    """``name`` is taken literally, but for ``.`` and ``..``, which object stores do not know."""
    if not name:
        return root
    if root.protocol not in WEB:
        return root._replace(path=posixpath.normpath(posixpath.join(root.path, name)))
    host, folder, query = root.web_parts()
    path = posixpath.normpath(posixpath.join(folder or "/", quote(os.fsencode(name))))
    return root._replace(path=host + path + query)


def parent(url: Url) -> Url:
    if url.protocol not in WEB:
        return url._replace(path=posixpath.dirname(url.path))
    host, path, query = url.web_parts()
    query = "" if _FOR_ONE_OBJECT.search(query) else query
    return url._replace(path=host + path.rpartition("/")[0] + query)


def local_path(path: str) -> str | None:
    """The path from the top of this machine's files, or None if it is a URL of another place."""
    if url := parse(path):
        if url.protocol not in ("file", "local") or url.layers or url.outer:
            return None
        path = os.path.expanduser(url.path)
        if os.path.splitdrive(path[1:])[0].endswith(":"):  # As in file:///C:/data.
            path = path[1:]
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def file_name(path: str) -> str:
    """Without what may follow it in a URL: a query, or the file system that holds it."""
    if url := _WITH_TAIL.match(path):
        path = url[1] or url[2]
    return os.path.basename(path)
