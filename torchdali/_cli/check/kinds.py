"""Tells what a file is, by its name or by its first bytes."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto

from torchdali._data.files.folders import AUDIO_FILTERS, IMAGE_FILTERS
from torchdali._data.video.video_files import VIDEO_ENDINGS
from torchdali._storage import compression

HEAD_BYTES = 512


class Kind(Enum):
    IMAGE, AUDIO, VIDEO, ARRAY = auto(), auto(), auto(), auto()
    TAR, TFRECORD, RECORDIO, LMDB = auto(), auto(), auto(), auto()


CONTAINERS = Kind.TAR, Kind.TFRECORD, Kind.RECORDIO, Kind.LMDB
_BY_EXTENSION = {
    **dict.fromkeys([pattern[2:] for pattern in IMAGE_FILTERS], Kind.IMAGE),
    **dict.fromkeys([pattern[2:] for pattern in AUDIO_FILTERS], Kind.AUDIO),
    **dict.fromkeys([ending[1:] for ending in VIDEO_ENDINGS], Kind.VIDEO),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec"], Kind.TFRECORD),
    **dict.fromkeys(["mdb", "lmdb"], Kind.LMDB),
    "npy": Kind.ARRAY,
    **dict.fromkeys(["tar", "tgz", "tbz2", "txz"], Kind.TAR),
    "rec": Kind.RECORDIO,
}
# Each is long enough that raw pixels are not taken for a file.
_SIGNATURES = {
    Kind.IMAGE: rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*"
    rb"|BM....\0\0\0\0..\0\0|\0\0\0\x0cjP  |\xff\x4f\xff\x51|P[1-6]\s+(#[^\n]*\n)*\d+\s+\d+\s"
    rb"|II\+\0|MM\0\+|....ftyp(avi[fs]|hei[cxms]|hev[cx]|m[is]f1)",
    Kind.AUDIO: rb"RIFF....WAVE|fLaC|OggS\0|RF64|FORM....AIF[FC]|caff\0\x01|riff\x2e\x91|\.snd\0"
    rb"|NIST_1A",
    Kind.VIDEO: rb"....ftyp(?!avi|hei|mif|M4A)|\x1a\x45\xdf\xa3|RIFF....AVI ",
    Kind.ARRAY: rb"\x93NUMPY",
    Kind.TAR: rb".{257}ustar",
    Kind.RECORDIO: rb"\x0a\x23\xd7\xce",
    Kind.LMDB: rb"(.{16}|.{24})\xde\xc0\xef\xbe",
    # A length below 4 GiB, its checksum, and the first field of an Example.
    Kind.TFRECORD: rb"....\0\0\0\0....\x0a",
}
_PATTERNS = {kind: re.compile(pattern, re.DOTALL) for kind, pattern in _SIGNATURES.items()}
_URL_WITH_TAIL = re.compile(r"(https?://[^?]*)\?|([\w:+.-]+?://.*?)::")
_COMPRESSED = re.compile(r"\.(gz|gzip|z|zz|zlib|bz2|xz)\Z", re.IGNORECASE)
_SHARD_NAME = re.compile(r"-\d+-of-\d+\Z")


def file_name(path: str) -> str:
    """Without what may follow it in a URL: a query, or the file system that holds it."""
    if url := _URL_WITH_TAIL.match(path):
        path = url[1] or url[2]
    return path.rpartition("/")[2]


def kind_by_name(path: str) -> Kind | None:
    name, is_compressed = _COMPRESSED.subn("", file_name(path))
    _, dot, extension = name.rpartition(".")
    kind = _BY_EXTENSION.get(extension.lower()) if dot else None
    return kind if not is_compressed or kind in CONTAINERS else None


def kind_by_contents(head: bytes) -> Kind | None:
    if (method := compression.method_of(head)) and not _match(head):
        with suppress(ValueError):  # The head ends within the stream.
            return _match(next(compression.pieces(io.BytesIO(head), method, ""), b""), CONTAINERS)
    return _match(head)


def _match(head: bytes, kinds: Iterable[Kind] = _PATTERNS) -> Kind | None:
    return next((kind for kind in kinds if _PATTERNS[kind].match(head)), None)


def is_named_like_a_shard(path: str) -> bool:
    """As in train-00001-of-01024, which TensorFlow's tools write."""
    return bool(_SHARD_NAME.search(_COMPRESSED.sub("", file_name(path))))


def is_text(head: bytes) -> bool:
    return head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08]", head)
