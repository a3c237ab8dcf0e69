"""Containers and arrays that are replaced or rewritten while they are in use."""

import io
import os

import numpy as np
import pytest
import torch
from support.data import container_files
from support.data.storage import contents, point_s3_at, shard, shard_reader
from support.data.storage import web as web

from torchdali import OperatorError
from torchdali._data.npy.files import NpyFiles
from torchdali._runtime.errors import SampleError
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage import files, storage
from torchdali._storage.batches import FileRanges
from torchdali._storage.stores import scope

SAMPLES = [bytes([number]) * 600 for number in range(8)]
LOCAL = ["renamed", "rewritten", "same time", "file://"]
REMOTE = ["http", "http without versions", "s3", "memory"]


class Place:
    """A file that can be given other contents."""

    def __init__(self, way, request, folder, patch):
        self.way, self.file = way, folder / "data"
        self.path = ("file://" if way == "file://" else "") + str(self.file)
        if way in REMOTE:
            self.web = web = request.getfixturevalue("web")
            web.gives_tags = way != "http without versions"
            self.path = {"s3": "s3://set", "memory": f"memory:/{folder}"}.get(way, f"{web.url}/set")
            self.path += "/data"
        if way == "s3":
            point_s3_at(self.web.url, patch)

    def write(self, data):
        if self.way == "memory":
            storage.remotely(self.path, lambda filesystem, path: filesystem.pipe_file(path, data))
        elif self.way in REMOTE:
            self.web.files["set/data"] = data
        elif self.way == "renamed":
            (new := self.file.with_name("new")).write_bytes(data)
            new.replace(self.file)
        else:
            before = self.file.stat().st_ctime_ns if self.file.exists() else None
            # The kernel's clock for files ticks only every few milliseconds.
            while before is None or self.file.stat().st_ctime_ns == before:
                self.file.write_bytes(data)
                before = before or 0
            if self.way == "same time":
                os.utime(self.file, (1, 1))


@pytest.fixture(params=LOCAL + REMOTE)
def place(request, tmp_path, monkeypatch):
    return Place(request.param, request, tmp_path, monkeypatch)


def first_bytes(ranges, workspace=None):
    where = np.array([0]), np.array([0]), np.array([3])
    return ranges.read(*where, workspace or Workspace(CPU, 1)).samples()[0].numpy().tobytes()


def test_a_file_is_pinned_before_its_first_read(place):
    place.write(b"old" * 999)
    unread, used = FileRanges([place.path]), FileRanges([place.path])
    assert first_bytes(used) == b"old"
    place.write(b"new" * 999)
    for ranges in (unread, used, used):
        with pytest.raises(SampleError, match="data has changed"):
            first_bytes(ranges)


def test_a_file_that_changes_while_others_are_indexed(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(b"old")
    with scope.indexing(Workspace(CPU, 1)):
        storage.open_file(str(path)).close()
        path.write_bytes(b"longer")
        with pytest.raises(OSError, match=r"a\.tar has changed"):
            FileRanges([str(path)])


def test_new_permissions_and_links_are_no_change(tmp_path):
    (path := tmp_path / "data").write_bytes(b"old")
    ranges, workspace = FileRanges([str(path)]), Workspace(CPU, 1)
    assert first_bytes(ranges, workspace) == b"old" and not workspace.paths["check.requests"]
    before = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:
        path.chmod(0o400)
    os.link(path, tmp_path / "backup")
    assert [first_bytes(ranges, workspace) for _ in range(3)] == [b"old"] * 3
    assert workspace.paths["check.requests"] == 1


def test_a_server_with_versions_needs_no_further_requests(web):
    web.files["a.tar"] = shard(SAMPLES)
    pipe = shard_reader(f"{web.url}/a.tar", 8)
    pipe.build()
    web.requests.clear()
    assert contents(pipe) == SAMPLES and web.downloads() >= 8
    assert "HEAD" not in dict(web.requests[:])


@pytest.mark.parametrize("format_", ["webdataset", "tfrecord", "mxnet", "caffe"])
def test_every_container_names_its_replacement(tmp_path, format_):
    def write(folder, samples):
        folder.mkdir()
        if format_ == "webdataset":
            (folder / "data").write_bytes(shard(samples))
            return {"paths": str(folder / "data"), "ext": "bin"}
        if format_ == "mxnet":
            return container_files.write_recordio(folder / "data", [(s, 0) for s in samples])
        if format_ == "caffe":
            datums = [container_files.message("Datum", data=sample) for sample in samples]
            return container_files.write_lmdb(folder / "data", datums, subdir=False)
        features = {"features": lambda t: {"a": t.FixedLenFeature((), t.string, "")}}
        examples = [{"a": (sample, "byte")} for sample in samples]
        return container_files.write_tfrecord(folder / "data", examples) | features

    pipe = container_files.pipeline(format_, 8, **write(tmp_path / "old", SAMPLES))
    assert contents(pipe) == SAMPLES
    write(tmp_path / "new", SAMPLES[::-1])
    os.replace(tmp_path / "new/data", tmp_path / "old/data")
    with pytest.raises(OperatorError, match="old/data has changed"):
        for _ in range(9):
            assert contents(pipe) == SAMPLES


def test_an_array_that_changes_between_its_header_and_its_values(place):
    def saved(array):
        np.save(buffer := io.BytesIO(), array)
        return buffer.getvalue()

    place.write(saved(np.arange(6, dtype=np.int32)))
    files, window = NpyFiles([place.path], Workspace(CPU, 1)), (np.array([[1]]), np.array([[2]]))
    assert torch.equal(files.read(*window), torch.tensor([1, 2], dtype=torch.int32))
    place.write(saved(np.arange(6, dtype=np.float32)))
    with pytest.raises(SampleError, match=r"data.* changed while being read"):
        files.read(*window)


def test_an_open_remote_file_does_not_mix_versions(web):
    web.files["a"] = b"old"
    with storage.open_file(f"{web.url}/a") as file, pytest.raises(OSError, match="a changed"):
        web.files["a"] = b"new"
        file.read()


@pytest.mark.parametrize("before, after", [(9, 10), (9, 8), (0, 1), (9, 0), (0, 0), (9, 9)])
def test_a_file_whose_size_changes_once_it_is_measured(tmp_path, monkeypatch, before, after):
    (path := tmp_path / "data").write_bytes(b"a" * before)
    (tmp_path / "other").write_bytes(b"b")
    make_room = files.make_room

    def change_first(*arguments):
        path.write_bytes(b"a" * after)
        return make_room(*arguments)

    monkeypatch.setattr(files, "make_room", change_first)
    reading = StringTable.of(["data", "other"]), Workspace(CPU, 1)
    if before == after:
        assert files.FileReader(str(tmp_path)).read(*reading).sizes.tolist() == [before, 1]
    else:
        with pytest.raises(SampleError, match=r"data: it changed while being read"):
            files.FileReader(str(tmp_path)).read(*reading)
