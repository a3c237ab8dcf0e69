"""What differs between operating systems. `make test-aarch64` and `test-windows` run these too."""

import gzip
import io
import os
import sys
import tarfile
import threading

import numpy as np
import pytest
from support.data import container_files
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import OperatorError
from torchdali._runtime.hardware import physical_bytes
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage import files, storage
from torchdali._storage.saving import replace_file
from torchdali._storage.system import descriptors
from torchdali._storage.temporary import TemporaryFile

# Windows' text mode would drop the carriage return, and stop at Ctrl-Z.
BINARY = b"a\r\nb\n\x1ac\x00\xff"
FOREIGN = "données 写真 🙂"


def reader(name, count=1, **arguments):
    def graph(lib):
        return getattr(lib.fn.readers, name)(**arguments)

    return build(torchdali, graph, batch_size=count, num_threads=4)


def first_outputs(pipe):
    return [sample.tobytes() for sample in arrays(pipe.run()[0])]


def test_files_with_any_name_and_any_bytes_on_several_threads(tmp_path):
    (folder := tmp_path / FOREIGN / FOREIGN).mkdir(parents=True)
    contents = [BINARY * (number + 1) for number in range(100)]
    for number, content in enumerate(contents):
        (folder / f"{number:03} {FOREIGN}.jpg").write_bytes(content)
    pipe = reader("file", 100, file_root=folder.parent)
    assert first_outputs(pipe) == contents
    assert paths(pipe)["read.native"]


def test_each_way_to_spell_a_path(tmp_path):
    (path := tmp_path / "class" / "a.jpg").parent.mkdir()
    path.write_bytes(BINARY)
    without_drive = os.path.splitdrive(path)[1]
    names = [str(path), path.as_posix(), without_drive, os.path.join("class", "a.jpg")]
    pipe = reader("file", len(names), file_root=tmp_path, files=names)
    assert first_outputs(pipe) == [BINARY] * len(names)
    for root in tmp_path.as_uri(), tmp_path.as_posix().replace("/", "//"):
        assert first_outputs(reader("file", file_root=root)) == [BINARY]


@pytest.mark.parametrize("name, cause", [("absent", "No such file"), ("folder", "Is a directory")])
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, cause):
    (tmp_path / "folder").mkdir()
    with pytest.raises(files.NothingRead, match=f"{name}: {cause}"):
        files.FileReader(str(tmp_path)).read(StringTable.of([name]), Workspace(CPU, 1))


def test_a_list_from_windows_stays_within_its_root(tmp_path):
    (tmp_path / "root" / "class").mkdir(parents=True)
    for path in "root/class/a.jpg", "private.jpg":
        (tmp_path / path).write_bytes(BINARY)
    listing = tmp_path / "list.txt"
    listing.write_text("class\\a.jpg 0\n")
    arguments = {"file_root": tmp_path / "root", "file_list": listing}
    assert first_outputs(reader("file", **arguments)) == [BINARY]
    outside = ["class\\..\\..\\private.jpg", str(tmp_path / "private.jpg")]
    for name in outside + ["Q:private.jpg", "Q:\\private.jpg"] * (sys.platform == "win32"):
        listing.write_text(f"{name} 0\n")
        with pytest.raises((OperatorError, ValueError), match="outside `file_root`"):
            reader("file", **arguments).run()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_containers_are_read_as_bytes(tmp_path, compress):
    contents = [BINARY * (number + 1) for number in range(20)]
    tar, records = tmp_path / f"{FOREIGN}.tar", tmp_path / f"{FOREIGN}.rec"
    container_files.write_tar(tar, [(f"{n}.bin", content) for n, content in enumerate(contents)])
    container_files.write_recordio(records, [(content, 1) for content in contents])
    for path in tar, records:
        path.write_bytes(compress(path.read_bytes()))
    for pipe in reader("webdataset", 20, paths=tar, ext="bin"), reader("mxnet", 20, path=records):
        assert first_outputs(pipe) == contents
        assert paths(pipe)["read.native"] and not paths(pipe)["check.requests"]


def test_a_name_in_an_archive_need_not_be_utf8(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.GNU_FORMAT, encoding="latin1") as tar:
        (member := tarfile.TarInfo("café.bin")).size = len(BINARY)
        tar.addfile(member, io.BytesIO(BINARY))
    assert first_outputs(reader("webdataset", paths=tmp_path / "a.tar", ext="bin")) == [BINARY]


def test_windows_of_arrays(tmp_path):
    values = np.random.default_rng(0).integers(256, size=(300, 400), dtype="u1")
    np.save(tmp_path / f"{FOREIGN}.npy", values)
    pipe = reader("numpy", file_root=tmp_path, roi_start=[3, 5], roi_shape=[100, 200])
    assert_equal(arrays(pipe.run()[0]), [values[3:103, 5:205]])
    assert paths(pipe)["read.windows"]


def test_the_helper_and_python_see_the_same_status(tmp_path):
    (path := tmp_path / "a").write_bytes(BINARY)
    os.utime(path, ns=(0, 1_234_567_891_234_567_800))
    (status,) = files.FileReader(str(tmp_path)).statuses(StringTable.of(["a"]), Workspace(CPU, 1))
    with open(path, "rb") as file:
        assert tuple(status) == files.status_of(file.fileno())
    assert tuple(status) == files.status_of(str(path))
    assert tuple(status[:2]) == (len(BINARY), path.stat().st_mtime_ns)


def test_offsets_beyond_32_bits(tmp_path):
    with open(path := tmp_path / "large", "wb") as file:
        descriptors.write_at(file.fileno(), BINARY, start := 2**32 + 5)
    where = StringTable.of([path]), np.array([start]), np.array([len(BINARY)])
    batch, _ = files.read_ranges(*where, Workspace(CPU, 1))
    assert batch.samples()[0].numpy().tobytes() == BINARY
    assert storage.read_bytes(str(path), start, start + 100) == BINARY
    path.unlink()


def test_threads_share_a_temporary_file(monkeypatch):
    monkeypatch.setattr(descriptors, "_MOST_AT_ONCE", 4)
    file, found = TemporaryFile(), {}

    def work(number):
        descriptors.write_at(file.descriptor, bytes([number]) + BINARY, start := 10 * number)
        found[number] = {descriptors.read_at(file.descriptor, 10, start) for _ in range(50)}
        found[number].add(storage.read_bytes(file.path, start, start + 10))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {number: {bytes([number]) + BINARY} for number in range(8)}


def test_a_file_is_replaced(tmp_path):
    for contents in b"first", BINARY:
        replace_file(tmp_path / FOREIGN, contents)
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [contents]


def test_the_memory_of_the_machine():
    assert physical_bytes() == pytest.importorskip("psutil").virtual_memory().total


def test_a_parallel_source_starts_its_workers_by_default():
    def graph(lib):
        return lib.fn.external_source(
            lambda info: np.array(info.idx_in_epoch), batch=False, parallel=True
        )

    pipe = build(torchdali, graph, batch_size=3)
    assert np.array(arrays(pipe.run()[0])).tolist() == [0, 1, 2]
    assert pipe.py_start_method == ("fork" if sys.platform == "linux" else "spawn")
