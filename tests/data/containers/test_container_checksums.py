"""CRC-32C, and the checksums of TFRecord files."""

import platform
from pathlib import Path

import numpy as np
import pytest
from support.data.container_files import read, write_tfrecord
from support.pipelines import arrays, build

import torchdali
from torchdali import OperatorError, tfrecord
from torchdali._data.tfrecord import index
from torchdali._data.tfrecord.index import crc32c
from torchdali._kernels import native
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.batches import FileRanges
from torchdali._storage.files import Checksums

FEATURES = {"text": tfrecord.FixedLenFeature((), tfrecord.string, "")}


@pytest.fixture(scope="module")
def runs():
    """Of every short length, and around each length at which the streams change."""
    rng, reference = np.random.default_rng(0), pytest.importorskip("crc32c").crc32c
    sizes = np.array([*range(70), *((3 << bits) + d for bits in range(7, 22) for d in (-1, 0, 9))])
    data, starts = np.frombuffer(rng.bytes(7 << 20), np.uint8), rng.integers(99, size=len(sizes))
    return (
        data,
        starts,
        sizes,
        [reference(data[a:][:n]) for a, n in zip(starts, sizes, strict=True)],
    )


def test_crc32c(runs):
    *where, want = runs
    assert crc32c(*where).tolist() == want


@pytest.mark.parametrize("portably", [False, True])
def test_with_and_without_the_processors_instruction(runs, portably):
    *where, want = runs
    got = np.empty(len(want), np.uint32)
    addresses = [array.ctypes.data for array in (*where, got)]
    by_instruction = native.library().crc32c_ranges(*addresses, len(got), portably)
    assert got.tolist() == want
    machines = "x86_64", "AMD64", "aarch64", "arm64"
    assert by_instruction == (not portably and platform.machine() in machines)


@pytest.mark.parametrize("threads", [1, 5])
def test_ranges_of_several_files_are_summed_while_they_are_read(tmp_path, threads):
    rng, reference = np.random.default_rng(threads), pytest.importorskip("crc32c").crc32c
    contents, paths = [rng.bytes(5000) for _ in range(4)], [f"{tmp_path}/{n}" for n in range(4)]
    for path, data in zip(paths, contents, strict=True):
        Path(path).write_bytes(data)
    ranges, workspace = FileRanges(paths), Workspace(CPU, threads)
    for count in (1, 2, 17, 300):
        where = rng.integers([4, 4000, 1000], size=(count, 3))
        want = [contents[number][start:][:size] for number, start, size in where]
        batch = ranges.read(*where.T, workspace, checksums := Checksums(3, 2))
        assert [sample.numpy().tobytes() for sample in batch.samples()] == want
        assert checksums.values.tolist() == [reference(data[3:-2]) for data in want]


def test_local_records_are_not_summed_a_second_time(tmp_path, monkeypatch):
    files = write_tfrecord(tmp_path / "a", [{"text": (b"x" * 99, "byte")}])
    sizes = []
    monkeypatch.setattr(index, "crc32c", lambda *runs: sizes.extend(runs[2]) or crc32c(*runs))
    read("tfrecord", 1, features=lambda t: FEATURES, **files)
    assert set(sizes) == {8}


@pytest.mark.parametrize(
    "damage, part",
    [
        (lambda record: record.replace(b"1111", b"1311"), "data"),
        (lambda record: record[:-6] + bytes(6), "data"),
        (lambda record: record[:8] + b"1234" + record[12:], "length"),
    ],
)
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_damaged_record_names_its_file(tmp_path, damage, part, is_remote):
    files = write_tfrecord(tmp_path / "a", [{"text": (b"%d" % n * 4, "byte")} for n in range(3)])
    whole = (tmp_path / "a").read_bytes()
    size = len(whole) // 3
    (tmp_path / "a").write_bytes(whole[:size] + damage(whole[size:-size]) + whole[-size:])
    if is_remote:
        pytest.importorskip("fsspec").filesystem("memory").put(*files["path"] * 2)
        files["path"] = [f"memory:/{tmp_path}/a"]
    with pytest.raises(OperatorError, match=rf"a at index {size}\): .* checksum of its {part}"):
        read("tfrecord", 3, features=lambda t: FEATURES, **files)


@pytest.mark.parametrize("cache", [None, "host"])
def test_a_damaged_record_is_skipped_in_every_epoch(tmp_path, cache):
    files = write_tfrecord(tmp_path / "a", [{"text": (b"%d" % n * 4, "byte")} for n in range(3)])
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"1111", b"1311"))

    def graph(lib):
        return lib.fn.readers.tfrecord(features=FEATURES, cache=cache, **files)["text"]

    pipe = build(torchdali, graph, batch_size=3, on_error="skip")
    texts = {text.tobytes() for _ in range(3) for text in arrays(pipe.run()[0])}
    assert texts == {b"0000", b"2222"}
    assert ["checksum" in reason for _, reason in pipe.skipped] == [True]
