"""Verifies a shard by one of the hashes that its index may list."""

import hashlib
import importlib
import importlib.util
from typing import Any

from torchdali._runtime.redaction import warn
from torchdali._storage.stores.resource import Bytes

# The quickest go first. They are for damage, so none is too weak.
_XXHASH = "xxh3_64", "xxh3_128", "xxh128", "xxh64", "xxh32"
_HASHLIB = "sha1", "sha256", "sha224", "md5", "blake2b", "blake2s", "sha512", "sha384"
_NAMES = *_XXHASH, *_HASHLIB, "sha3_224", "sha3_256", "sha3_384", "sha3_512"

# An algorithm's name, and the digest in hexadecimal.
Hash = tuple[str, str]


def choose(listed: dict[str, Any], index: str) -> Hash | None:
    known = [name for name in _NAMES if name in listed]
    usable = [name for name in known if name not in _XXHASH or importlib.util.find_spec("xxhash")]
    if listed and not usable:
        hint = "; install the package xxhash" if known else ""
        kinds = ", ".join(listed)
        warn(f"the hashes in {index} ({kinds:.80}) cannot be verified{hint}")
    return (usable[0], str(listed[usable[0]]).lower()) if usable else None


def matches(data: Bytes, expected: Hash) -> bool:
    name, digest = expected
    if name in _XXHASH:
        return bool(getattr(importlib.import_module("xxhash"), name)(data).hexdigest() == digest)
    return hashlib.new(name, data, usedforsecurity=False).hexdigest() == digest
