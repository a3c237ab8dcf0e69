"""The checksums of names and labels, which stored checkpoints hold."""

import zlib
from random import Random

import numpy as np

from torchdali._data import fingerprint
from torchdali._runtime.strings import LazyNames, StringTable


def of(names, *annotations):
    return fingerprint.fingerprint(names, annotations, lambda record: b"")


def test_the_helper_gives_the_checksum_of_single_names(monkeypatch):
    random, rests, plain_rests = Random(0), [], fingerprint._plain_rests
    pieces = [b"a/", b"b", b"x" * 300, b"http://", b"u:p@", b"?k=1", b"\xc3", b"\xe4\xb8"]
    pieces += [letter.encode() for letter in "éè一丁😀😁"]

    def name():
        return b"".join(random.choices(pieces, k=random.randrange(3)))

    def counted(run):
        rests.append(plain_rests(run))
        return rests[-1]

    monkeypatch.setattr(fingerprint, "_NAMES_AT_ONCE", 3)
    for _ in range(1500):
        start = name()
        names = StringTable.of(start + name() for _ in range(6)).take(np.array([4, 1, 1, 0, 5]))
        monkeypatch.setattr(fingerprint, "_plain_rests", plain_rests)
        one_by_one = of(LazyNames(names.__getitem__, np.arange(len(names))))
        monkeypatch.setattr(fingerprint, "_plain_rests", counted)
        assert of(names) == one_by_one, [*names]
    assert 0 < rests.count(None) < len(rests) / 3


def test_many_names_have_the_stored_checksums_wherever_they_are():
    labels = np.arange(70_000, dtype=np.int32)
    for root in "", "/données/", "s3://bucket/set/":
        found = of(StringTable.of(f"{root}{n // 900}/é{n}.jpg" for n in range(70_000)), labels)
        assert found["names"] == 102333411
        assert found["labels"] == zlib.crc32(labels.astype(np.float64))
