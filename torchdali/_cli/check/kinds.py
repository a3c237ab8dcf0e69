"""Tells what a file is, by its name or by its first bytes."""

import re
from enum import Enum, auto

from torchdali._data.files.folders import AUDIO_FILTERS, IMAGE_FILTERS
from torchdali._data.video.files import VIDEO_ENDINGS
from torchdali._image.decode import router
from torchdali._storage.urls import file_name

HEAD_BYTES = 512


class Kind(Enum):
    IMAGE, AUDIO, VIDEO, ARRAY = auto(), auto(), auto(), auto()


_BY_EXTENSION = {
    **dict.fromkeys([pattern[2:] for pattern in IMAGE_FILTERS], Kind.IMAGE),
    **dict.fromkeys([pattern[2:] for pattern in AUDIO_FILTERS], Kind.AUDIO),
    **dict.fromkeys([ending[1:] for ending in VIDEO_ENDINGS], Kind.VIDEO),
    "npy": Kind.ARRAY,
}
# Each is long enough that raw pixels are not taken for a file.
_SIGNATURES = {
    Kind.IMAGE: b"|".join(each.signature for each in router.FORMATS),
    Kind.AUDIO: rb"RIFF....WAVE|fLaC|OggS\0|RF64|FORM....AIF[FC]|caff\0\x01|riff\x2e\x91|\.snd\0"
    rb"|NIST_1A",
    Kind.VIDEO: rb"....ftyp(?!avi|hei|mif|M4A)|\x1a\x45\xdf\xa3|RIFF....AVI ",
    Kind.ARRAY: rb"\x93NUMPY",
}
_COMPRESSED = re.compile(r"\.(gz|gzip|z|zz|zlib|bz2|xz)\Z", re.IGNORECASE)
_SHARD_NAME = re.compile(r"-\d+-of-\d+\Z")


def uncompressed_name(path: str) -> str:
    return _COMPRESSED.sub("", file_name(path))


def extension_of(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def kind_by_name(path: str) -> Kind | None:
    return _BY_EXTENSION.get(extension_of(file_name(path)))


def kind_by_contents(head: bytes) -> Kind | None:
    return next((kind for kind in Kind if re.match(_SIGNATURES[kind], head, re.DOTALL)), None)


def is_named_like_a_shard(path: str) -> bool:
    """As in train-00001-of-01024, which TensorFlow's tools write."""
    return bool(_SHARD_NAME.search(uncompressed_name(path)))


def is_text(head: bytes) -> bool:
    return head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08]", head)
