"""Data sets within ZIP and tar archives."""

import bz2
import io
import random
import tarfile
import zipfile

import pytest
from support.data.file_reader import reader, records
from support.data.storage import contents, shard, shard_reader
from support.data.storage import web as web
from support.waiting import allocating_less_than

import torchdali
from torchdali import OperatorError
from torchdali._storage import storage
from torchdali._storage.stores import archives

fsspec = pytest.importorskip("fsspec")

FILES = {
    f"set/c{n % 2}/{name}.jpg": name.encode() for n, name in enumerate(["a::b", "é", "c::d::e"])
}


def zipped(files, method=zipfile.ZIP_DEFLATED, extra=b""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.extra = extra
            archive.writestr(entry, data, method)
    return buffer.getvalue()


def read(root):
    return {f"set/{name}": data for name, data, _ in records(reader(torchdali, 3, file_root=root))}


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.mark.parametrize("place", ["{}/a.zip", "a.zip", "file://{}/a.zip", "web", "simplecache::"])
def test_a_zip_archive_is_opened_once(web, tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    web.files["a.zip"] = zipped(FILES)
    (tmp_path / "a.zip").write_bytes(web.files["a.zip"])
    opened = counting(monkeypatch, archives._ZipIndex, "__init__")
    remote = {"web": f"{web.url}/a.zip", "simplecache::": f"simplecache::{web.url}/a.zip"}
    assert read(f"zip://set::{remote.get(place, place.format(tmp_path))}") == FILES
    assert len(opened) == 1


@pytest.mark.parametrize("method", ["", "gz"])
def test_a_tar_archive_is_opened_once(tmp_path, monkeypatch, method):
    with tarfile.open(path := tmp_path / f"a.tar.{method}".rstrip("."), f"w:{method}") as archive:
        for name, data in FILES.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    opened = counting(monkeypatch, fsspec.get_filesystem_class("tar"), "__init__")
    assert read(f"tar://set::{path}") == FILES and len(opened) == 1


def test_two_colons_belong_to_a_name(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert read(f"file://{tmp_path}/set") == FILES


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_any_range_of_a_member(tmp_path, monkeypatch, method):
    monkeypatch.setattr(archives, "_BUFFER_BYTES", 50)
    rng = random.Random(method)
    files = {str(size): rng.randbytes(size) for size in (0, 1, 50, 900)}
    long_extra = b"\x99\x99\x2c\x01" + bytes(300)
    for number, extra in enumerate([b"", long_extra]):
        (path := tmp_path / f"{number}.zip").write_bytes(b"stub" + zipped(files, method, extra))
        for name, data in [*files.items()] * 8:
            start = rng.choice([0, len(data), rng.randrange(len(data) + 9)])
            end = rng.choice([None, start + 1, rng.randrange(len(data) + 9)])
            assert storage.read_bytes(f"zip://{name}::{path}", start, end) == data[start:end]


def test_a_compressed_shard_is_unpacked_once(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_BUFFER_BYTES", 50)
    samples = [bytes([number]) * 99 for number in range(8)]
    (tmp_path / "a.zip").write_bytes(zipped({"a.tar": shard(samples)}))
    unpacked = counting(monkeypatch, archives.ZipMember, "_extract")
    assert contents(shard_reader(f"zip://a.tar::{tmp_path}/a.zip", 8)) == samples
    assert len(unpacked) == 1


def test_a_rewritten_archive_gives_its_new_members(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(zipped({"a": b"old a", "b": b"old b"}))
    pipe = reader(torchdali, 2, file_root=f"zip://::{path}", files=["a", "b"])
    assert contents(pipe) == [b"old a", b"old b"]
    pipe.run()
    (new := tmp_path / "new").write_bytes(zipped({"b": b"new b", "a": b"new a"}))
    new.replace(path)
    assert [contents(pipe) for _ in range(4)][-1] == [b"new a", b"new b"]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_is_not_expanded_beyond_its_stated_size(tmp_path, monkeypatch, method):
    # Small blocks show with a few megabytes what bzip2's usual ones do with gigabytes.
    monkeypatch.setattr(bz2, "BZ2Compressor", lambda *_, kind=bz2.BZ2Compressor: kind(1))
    size = 48 << 20
    data = zipped({"a": bytes(size)}, method)
    (path := tmp_path / "a.zip").write_bytes(data.replace(size.to_bytes(4, "little"), b"\t\0\0\0"))
    with allocating_less_than(size * 2 // 3), pytest.raises(OSError, match=r"a\.zip is damaged"):
        storage.read_bytes(f"zip://a::{path}")


def test_damage_is_named(tmp_path):
    whole = zipped({"a": b"contents"}, zipfile.ZIP_STORED)
    for number, data in enumerate([whole.replace(b"contents", b"Contents"), whole[:-9]]):
        (path := tmp_path / f"{number}.zip").write_bytes(data)
        with pytest.raises(OperatorError, match=f"{number}.zip is damaged"):
            reader(torchdali, 1, files=[f"zip://a::{path}"]).run()
