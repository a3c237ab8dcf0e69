"""Compressed containers."""

import bz2
import gc
import gzip
import io
import lzma
import os
import shutil
import stat
import tempfile
import zlib

import numpy as np
import pytest
from support.data.container_files import (
    assert_same_outputs,
    epoch,
    pipeline,
    without_index,
    write_numbers,
    write_tar,
    write_tfrecord,
)
from support.waiting import allocating_less_than, soon

from torchdali import OperatorError
from torchdali._cli.check import check
from torchdali._storage import compression, temporary

READERS = pytest.mark.parametrize("reader", ["tfrecord", "mxnet", "webdataset", "caffe"])
METHODS = {"gzip": gzip.compress, "zlib": zlib.compress, "bzip2": bz2.compress, "xz": lzma.compress}


def compress(path, method=gzip.compress):
    path.write_bytes(method(path.read_bytes()))


def shards(reader, folder, count):
    folder.mkdir()
    each = [write_numbers(reader, folder / str(n), range(4 * n, 4 * n + 4)) for n in range(count)]
    names = {"path", "paths", "index_path", "index_paths"} & each[0].keys()
    return each[0] | {name: [shard[name][0] for shard in each] for name in names}


def open_temporary_files(folder):
    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("needs /proc")
    links = [entry.path for entry in os.scandir("/proc/self/fd")]
    return [link for link in links if os.path.realpath(link).startswith(f"{folder}/")]


@READERS
@pytest.mark.parametrize("indexed", [False, True])
def test_shuffling_sharding_and_resuming_as_from_plain_files(tmp_path, reader, indexed):
    order = {"random_shuffle": True, "num_shards": 2, "shard_id": 1, "seed": 3}
    plain, packed = (shards(reader, tmp_path / name, 5) | order for name in ("plain", "packed"))
    for number, method in enumerate(METHODS.values()):
        compress(tmp_path / "packed" / str(number), method)
    packed = packed if indexed else without_index(packed)
    first, want = pipeline(reader, 3, **packed), pipeline(reader, 3, **plain)
    assert_same_outputs(first, want, runs=4, names=False)
    resumed = pipeline(reader, 3, **packed)
    resumed.load_state_dict(first.state_dict())
    assert_same_outputs(resumed, want, runs=8, names=False)


@READERS
def test_a_remote_file_is_fetched_once(tmp_path, reader):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    arguments = without_index(write_numbers(reader, tmp_path / "a", range(9), lambda n: 300_000))
    want = epoch(reader, **arguments)
    memory.pipe(str(tmp_path / "a"), gzip.compress((tmp_path / "a").read_bytes(), 1))
    arguments["paths" if reader == "webdataset" else "path"] = f"memory://{tmp_path}/a"
    pipe = pipeline(reader, 9, **arguments)
    pipe.build()
    memory.rm(str(tmp_path / "a"))
    images, *_ = pipe.run()
    assert [images.at(n).tobytes() for n in range(9)] == [sample[0] for sample in want]


@pytest.mark.parametrize("length", [0x9C78, 0x088B1F])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_plain_tfrecord_that_starts_like_a_compressed_one(tmp_path, length, has_checksums):
    def write(size):
        return write_numbers("tfrecord", tmp_path / "a", [7], lambda n: size)

    write(length)
    arguments = write(size := 2 * length + 16 - os.path.getsize(tmp_path / "a"))
    record = (tmp_path / "a").read_bytes()
    assert compression.method_of(record)
    if not has_checksums:
        (tmp_path / "a").write_bytes(record[:8] + bytes(4) + record[12:-4] + bytes(4))
    assert epoch("tfrecord", **arguments) == [(b"\7" * size,)]


@READERS
@pytest.mark.parametrize(
    "damage, cause",
    [(lambda d: d[:-3], "is cut off"), (lambda d: d[:-8] + bytes(4) + d[-4:], "is damaged")],
)
def test_a_damaged_stream(tmp_path, reader, damage, cause):
    arguments = write_numbers(reader, tmp_path / "a", range(5))
    compress(tmp_path / "a", lambda data: damage(gzip.compress(data)))
    with pytest.raises(OperatorError, match=f"{tmp_path}/a {cause}"):
        epoch(reader, **arguments)


@pytest.mark.parametrize("method", ["gzip", "zlib"])
def test_streams_end_to_end_in_pieces_of_any_size(monkeypatch, method):
    rng = np.random.default_rng(0)
    for _ in range(100):
        monkeypatch.setattr(compression, "PIECE_BYTES", most := int(rng.integers(1, 300)))
        monkeypatch.setattr(compression, "_INPUT_BYTES", int(rng.integers(1, 60)))
        parts = [rng.bytes(rng.integers(9)) * rng.integers(99) for _ in range(rng.integers(1, 4))]
        file = io.BytesIO(b"".join(map(METHODS[method], parts)) + bytes(int(rng.integers(3))))
        pieces = [*compression.pieces(file, method, "it")]
        assert b"".join(pieces) == b"".join(parts) and max(map(len, pieces)) <= most


def test_temporary_files_are_few_private_and_short_lived(tmp_path, monkeypatch):
    arguments = without_index(shards("mxnet", tmp_path / "data", 50))
    for number in range(50):
        compress(tmp_path / "data" / str(number))
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    pipe = pipeline("mxnet", 200, **arguments)
    pipe.build()
    files = open_temporary_files(folder)
    assert 0 < len(files) <= 32 and not os.listdir(folder)
    assert {stat.S_IMODE(os.stat(file).st_mode) for file in files} == {0o600}
    assert pipe.run()[1].as_array().ravel().tolist() == [*range(200)]
    del pipe
    assert soon(lambda: gc.collect() >= 0 and not open_temporary_files(folder))


def test_memory_does_not_follow_the_size(tmp_path):
    arguments = without_index(write_numbers("tfrecord", tmp_path / "a", [1], lambda n: 1 << 20))
    compress(tmp_path / "a", lambda data: gzip.compress(data) * 64)
    pipe = pipeline("tfrecord", 1, **arguments)
    with allocating_less_than(16 << 20):
        pipe.build()
    assert pipe.epoch_size("reader") == 64


def test_a_full_disk(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    arguments = write_numbers("mxnet", tmp_path / "a", range(3))
    compress(tmp_path / "a")
    monkeypatch.setattr(temporary.TemporaryFile, "append", fail)
    with pytest.raises(OperatorError, match=f"cannot decompress {tmp_path}/a .* space .* TMPDIR"):
        epoch("mxnet", **arguments)


@pytest.mark.parametrize(
    "reader, name",
    [("tfrecord", "a.tfrecord.gz"), ("tfrecord", "a-0-of-1.gz"), ("webdataset", "a.tgz")],
)
def test_check_looks_inside(tmp_path, capsys, photo_folder, reader, name):
    good = next(photo_folder.rglob("*.jpg")).read_bytes()
    images, path = [good, good[:-300], good], tmp_path / name
    if reader == "tfrecord":
        write_tfrecord(path, [{"image": (image, "byte")} for image in images])
    else:
        write_tar(path, [(f"{number}.jpg", image) for number, image in enumerate(images)])
    compress(path)
    for given in (tmp_path, shutil.copy(path, tmp_path / "unnamed")):
        assert check(str(given), None, 1 << 20, 2) == 1
        assert "1 bad of 3 samples" in capsys.readouterr().out
