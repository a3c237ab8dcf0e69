"""Index files that are short, out of date, of another file, or selections."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support.data.container_files import epoch, pipeline, write_numbers, write_tar
from support.pipelines import paths

from torchdali import OperatorError
from torchdali._data.containers import index_files
from torchdali._data.recordio import index as recordio
from torchdali._storage import storage

READERS = pytest.mark.parametrize("reader", ["tfrecord", "mxnet", "webdataset"])


def numbers(reader, **arguments):
    return [sample[0][0] for sample in epoch(reader, **arguments)]


def keep_lines(index, kept):
    lines = Path(index).read_text().splitlines()
    heading = [f"v1.2 {len(kept)}"] if lines[0].startswith("v1.2") else []
    Path(index).write_text("\n".join(heading + [lines[len(heading) + n] for n in kept]))


@READERS
@pytest.mark.parametrize("lost", [range(10, 20), range(19, 20), range(3), range(7, 8)], ids=str)
def test_one_run_is_only_left_out_on_request(tmp_path, reader, lost):
    arguments = write_numbers(reader, tmp_path / "a", range(20))
    keep_lines(tmp_path / "a.idx", kept := [n for n in range(20) if n not in lost])
    with pytest.raises(OperatorError, match=r"the index .*a\.idx leaves out .*partial_index"):
        numbers(reader, **arguments)
    assert numbers(reader, partial_index=True, **arguments) == kept


@READERS
@pytest.mark.parametrize("kept", [[0, 2, 4, 6], [3, 4], [*range(8), 7, 7, 2], [*range(8)][::-1]])
def test_selections_repeats_and_other_orders(tmp_path, reader, kept):
    arguments = write_numbers(reader, tmp_path / "a", range(8))
    keep_lines(tmp_path / "a.idx", kept)
    assert numbers(reader, **arguments) == (sorted(kept) if reader == "mxnet" else kept)


@READERS
@pytest.mark.parametrize("other", [range(12), range(30), range(1, 21), range(19, -1, -1)], ids=str)
def test_the_index_of_another_file(tmp_path, reader, other):
    arguments = write_numbers(reader, tmp_path / "a", range(20))
    write_numbers(reader, tmp_path / "b", other)
    shutil.copy(tmp_path / "b.idx", tmp_path / "a.idx")
    with pytest.raises(OperatorError, match=r"a\.idx"):
        numbers(reader, **arguments)


@READERS
def test_an_index_that_is_cut_anywhere(tmp_path, reader):
    arguments = write_numbers(reader, tmp_path / "a", range(3))
    whole = (tmp_path / "a.idx").read_bytes()
    for size in np.random.default_rng(0).permutation(len(whole) - 1)[:25]:
        (tmp_path / "a.idx").write_bytes(whole[:size])
        with pytest.raises(OperatorError, match=r"a\.idx"):
            numbers(reader, **arguments)


def test_a_member_that_changed_its_size_within_its_block(tmp_path):
    arguments = write_numbers("webdataset", tmp_path / "a", range(5), lambda n: 9)
    index = (tmp_path / "a.idx").read_text()
    write_numbers("webdataset", tmp_path / "a", range(5), lambda n: 9 + (n == 2))
    (tmp_path / "a.idx").write_text(index)
    with pytest.raises(OperatorError, match=r"2\.jpg\): .* index .*a\.idx does not match"):
        numbers("webdataset", **arguments)


def test_a_gap_that_no_probe_finds_shows_when_it_is_reached(tmp_path, monkeypatch):
    monkeypatch.setattr(recordio, "_LOCAL_PROBES", 1)
    arguments = write_numbers("mxnet", tmp_path / "a", range(6), lambda n: 500 * (n == 0))
    offsets = np.delete(np.loadtxt(tmp_path / "a.idx", int)[:, 1], 3)
    (tmp_path / "a.idx").write_text("".join(f"{n} {at}\n" for n, at in enumerate(offsets)))
    with pytest.raises(OperatorError, match=rf"index {offsets[2]}\): .*a\.idx leaves out what"):
        epoch("mxnet", **arguments)
    assert len(epoch("mxnet", partial_index=True, **arguments)) == 5


def test_one_index_that_lacks_the_second_recordio_file(tmp_path):
    first, second = (write_numbers("mxnet", tmp_path / name, range(4)) for name in "ab")
    with pytest.raises(OperatorError, match=r"a\.idx leaves out"):
        numbers("mxnet", **first | {"path": first["path"] + second["path"]})


@READERS
def test_a_remote_gap_is_found_with_few_requests(tmp_path, monkeypatch, reader):
    pytest.importorskip("fsspec")
    arguments = write_numbers(reader, tmp_path / "a", range(200), lambda n: 20000)
    if reader == "webdataset":  # Each member has an extra header, which is a gap too.
        members = [(f"{n}.{e}", bytes(20000)) for n in range(200) for e in ("jpg", "cls")]
        write_tar(tmp_path / "a", members, tarfile.PAX_FORMAT)
    keep_lines(tmp_path / "a.idx", [n for n in range(200) if n != 120])
    arguments["paths" if reader == "webdataset" else "path"] = f"file://{tmp_path}/a"
    fetched, read_bytes = [], storage.read_bytes
    monkeypatch.setattr(
        storage, "read_bytes", lambda *a: fetched.append(read_bytes(*a)) or fetched[-1]
    )
    with pytest.raises(OperatorError, match=r"a\.idx leaves out"):
        numbers(reader, **arguments)
    assert 0 < len(fetched) <= 10 and sum(map(len, fetched)) < 200_000


def test_gaps_are_the_runs_that_no_range_covers():
    rng = np.random.default_rng(0)
    for _ in range(200):
        starts = rng.integers(30, size=rng.integers(6))
        ends, covered = starts + rng.integers(1, 11, len(starts)), np.zeros(40, bool)
        for start, end in zip(starts, ends, strict=True):
            covered[start:end] = True
        want = np.flatnonzero(~covered & np.append(True, covered[:-1]))
        assert index_files.gaps(starts, ends, 40).tolist() == want.tolist()


@pytest.mark.parametrize("reader", ["tfrecord", "mxnet", "webdataset", "caffe"])
def test_a_cache_does_not_hide_that_its_container_was_replaced(tmp_path, reader):
    pipe = pipeline(reader, 4, cache="host", **write_numbers(reader, tmp_path / "a", range(4)))
    for _ in range(20):
        pipe.run()
    assert paths(pipe)["read.cache"]
    write_numbers(reader, tmp_path / "b", range(4, 8))
    (tmp_path / "b").replace(tmp_path / "a")
    with pytest.raises(OperatorError, match=rf"{tmp_path}/a .*changed"):
        for _ in range(1000):
            pipe.run()
