"""RecordIO, and what holds for all containers: indexes, damage, URLs and the cache."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest
from support.data.container_files import (
    MAGIC,
    assert_as_in_dali,
    assert_same_outputs,
    message,
    pipeline,
    read,
    write_lmdb,
    write_recordio,
    write_tfrecord,
)
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import OperatorError, fn, ops
from torchdali._data.containers.protobuf import BYTES, FIXED32, FIXED64, VARINT, Messages
from torchdali._data.recordio import index as recordio
from torchdali._data.tfrecord import index as tfrecord
from torchdali._engine import executor
from torchdali._runtime.errors import SampleError

FORMATS, INDEXED = ["caffe", "mxnet", "tfrecord"], ["mxnet", "tfrecord"]
FILES = [np.random.default_rng(size).bytes(size) for size in (3, 5000, 0, 41, 10, 4090, 7)]
SAMPLES = [(FILES[0], 1.5), (b"abcd" + MAGIC * 2 + b"e", [1, 2, 3]), (FILES[1], [4]), (MAGIC, -2)]


def features(t):
    return {
        "label": t.FixedLenFeature([1], t.int64, -1),
        "text": t.FixedLenFeature((), t.string, ""),
        "image": t.FixedLenFeature((), t.string, ""),
        "boxes": t.VarLenFeature([2], t.float32, 0.0),
        "absent": t.VarLenFeature(t.int64, 0),
    }


def write(reader, folder, files=FILES):
    """Returns the reader's arguments. Each file's label is its position."""
    if reader == "caffe":
        return write_lmdb(folder, [message("Datum", data=f, label=n) for n, f in enumerate(files)])
    if reader == "mxnet":
        return write_recordio(folder / "data", [(file, n) for n, file in enumerate(files)])
    examples = [
        {"image": (f, "byte"), "label": (n, "int"), "text": (b"x" * n, "byte")}
        | {"boxes": ([0.5, n] * (n % 3), "float")}
        for n, f in enumerate(files)
    ]
    return write_tfrecord(folder / "data", examples) | {"features": features}


def test_recordio_with_parts_and_several_labels_as_in_dali(dali, tmp_path):
    files = write_recordio(tmp_path / "a.rec", SAMPLES)
    assert_as_in_dali(dali, "mxnet", 3, **files)
    assert [image.tobytes() for image in read("mxnet", 4, **files)[0]] == [s[0] for s in SAMPLES]
    assert_same_outputs(pipeline("mxnet", 3, path=files["path"]), pipeline("mxnet", 3, **files))


def test_a_shuffled_index_that_leaves_records_out_and_spans_files(dali, tmp_path):
    a, b = (write_recordio(tmp_path / name, SAMPLES) for name in "ab")
    offsets = np.loadtxt(a["index_path"][0], int)[:, 1]
    offsets = np.append(offsets, offsets + os.path.getsize(tmp_path / "a"))
    (tmp_path / "both").write_text("".join(f"{n}\t{offsets[n]}\n" for n in (6, 1, 4, 3, 7)))
    path = a["path"] + b["path"]
    assert_as_in_dali(dali, "mxnet", 3, False, path=path, index_path=[str(tmp_path / "both")])
    each = pipeline("mxnet", 3, path=path, index_path=a["index_path"] + b["index_path"])
    assert_same_outputs(each, pipeline("mxnet", 3, path=path))


@pytest.mark.parametrize("reader", FORMATS)
def test_the_same_without_an_index(tmp_path, reader):
    arguments = write(reader, tmp_path)
    written, usual = sorted(tmp_path.iterdir()), pipeline(reader, 7, **arguments)
    want = [arrays(output) for output in usual.run()]
    assert paths(usual)["read.native"]
    assert [image.tobytes() for image in want[2 if reader == "tfrecord" else 0]] == FILES
    arguments.pop("index_path", None)
    for got, expected in zip(read(reader, 7, **arguments), want, strict=True):
        assert_equal(got, expected)
    assert sorted(tmp_path.iterdir()) == written


@pytest.mark.parametrize("reader", INDEXED)
def test_the_helper_finds_all_ordinary_records(tmp_path, monkeypatch, reader):
    monkeypatch.setattr(recordio if reader == "mxnet" else tfrecord, "_measure", pytest.fail)
    pipe = pipeline(reader, 7, **write(reader, tmp_path) | {"index_path": None})
    images = arrays(pipe.run()[2 if reader == "tfrecord" else 0])
    assert [image.tobytes() for image in images] == FILES


def split_in_python(data, starts, sizes):
    """The reference for `split_fields` in records.c."""

    def varint(start, end):
        value = 0
        for count, byte in enumerate(data[start : min(end, start + 10)].tolist()):
            value |= (byte & 127) << 7 * count
            if byte < 128:
                return value % 2**64, start + count + 1
        raise SampleError(index, "damaged")

    fields = []
    for index, (at, end) in enumerate(np.stack([starts, starts + sizes], axis=1).tolist()):
        while at < end:
            tag, at = varint(at, end)
            value, size = 0, {FIXED64: 8, FIXED32: 4}.get(tag & 7, end + 1)
            if tag & 7 == VARINT:
                value, after = varint(at, end)
                size = after - at
            elif tag & 7 == BYTES:
                size, at = varint(at, end)
            if not 8 <= tag < 2**32 or size > end - at:
                raise SampleError(index, "damaged")
            fields.append((index, tag, at, size, value))
            at += size
    return np.array([*fields, (0,) * 5], np.uint64).view(np.int64).T


def split_natively(data, starts, sizes):
    found = Messages(data, starts, sizes, "message", expected_fields=1)
    return np.array([found.owners, found._tags, found.starts, found.sizes, found._values])


def test_any_bytes_are_split_as_by_the_reference():
    def outcome(split, data):
        try:
            return split(data, np.int64([0]), np.int64([len(data)])).tolist()
        except SampleError as error:
            return error.index

    rng = np.random.default_rng(0)
    alphabet = np.uint8([0, 1, 2, 8, 9, 10, 11, 13, 128, 255])
    inputs = [rng.choice(alphabet, rng.integers(14)) for _ in range(2000)]
    inputs += [np.uint8([tag, *[255] * count, 127]) for tag in (8, 10, 136) for count in range(12)]
    want = [outcome(split_in_python, data) for data in inputs]
    assert [outcome(split_natively, data) for data in inputs] == want
    assert 200 < want.count(0) < len(want) - 200


@pytest.mark.parametrize("reader", FORMATS)
@pytest.mark.parametrize("indexed", [True, False])
def test_urls(tmp_path, reader, indexed):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    local = write(reader, tmp_path)
    for file in tmp_path.iterdir():
        memory.pipe(str(file), file.read_bytes())
    names = {"path", "index_path"} & local.keys()
    remote = local | {name: f"memory://{np.ravel(local[name])[0]}" for name in names}
    if not indexed:
        remote.pop("index_path", None)
    pipe = pipeline(reader, 3, **remote)
    assert_same_outputs(pipe, pipeline(reader, 3, **local), names=False)
    assert paths(pipe)["read.requests"]


@pytest.mark.parametrize("reader", INDEXED)
def test_index_files_as_people_save_them(tmp_path, reader):
    arguments = write(reader, tmp_path)
    usual, index = pipeline(reader, 3, **arguments), Path(arguments["index_path"][0])
    usual.build()
    lines = [" \t".join(line.split()) for line in index.read_text().splitlines()]
    index.write_bytes("\r\n \r\n".join(lines).encode("utf-8-sig"))
    assert_same_outputs(pipeline(reader, 3, **arguments), usual)
    for bad in ("1 x", "1 -2", "1", "1 " + "9" * 30):
        index.write_text(f"{lines[0]}\n\n{bad}\n")
        with pytest.raises(RuntimeError, match=f"data.idx, line 3: expected .*{bad}"):
            read(reader, 1, **arguments)
    index.write_text("\n")
    with pytest.raises(RuntimeError, match=r"data\.idx is empty"):
        read(reader, 1, **arguments)
    index.unlink()
    with pytest.raises(RuntimeError, match=r"data\.idx does not exist; without `index_path`"):
        read(reader, 1, **arguments)


@pytest.mark.parametrize("reader", INDEXED)
def test_damage_is_reported_with_the_file_and_offset(tmp_path, reader):
    arguments, data = write(reader, tmp_path), tmp_path / "data"
    starts, whole = np.loadtxt(f"{data}.idx", int)[:, int(reader == "mxnet")], data.read_bytes()
    data.write_bytes(whole[: starts[1]] + b"\xff" * 8 + whole[starts[1] + 8 :])
    with pytest.raises(OperatorError, match=rf"data at index {starts[1]}\): the record is damaged"):
        read(reader, 2, **arguments)
    with pytest.raises(RuntimeError, match=f"{data} .* at offset {starts[1]}"):
        read(reader, 2, **arguments | {"index_path": None})
    data.write_bytes(whole[:-9])
    for index_path in (arguments["index_path"], None):
        with pytest.raises(RuntimeError, match=f"{data} is cut off .* at offset {starts[-1]} "):
            read(reader, 2, **arguments | {"index_path": index_path})


@pytest.mark.parametrize("reader", FORMATS)
@pytest.mark.parametrize(
    "caching", [{"cache": "host"}, {"cache": "gpu"}, {"cache": "gpu", "cache_bytes": 5100}]
)
@pytest.mark.filterwarnings("ignore:no CUDA device")
def test_a_cache_changes_nothing(tmp_path, monkeypatch, reader, caching):
    # A group would read all of these epochs ahead.
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    arguments = write(reader, tmp_path) | {"random_shuffle": True, "pad_last_batch": True}
    cached = pipeline(reader, 3, **arguments, **caching)
    plain = pipeline(reader, 3, **arguments)
    assert_same_outputs(cached, plain, runs=6)
    reads = paths(cached)["read.native"]
    assert_same_outputs(cached, plain, runs=9)
    assert paths(cached)["read.cache"]
    assert (paths(cached)["read.native"] > reads) == ("cache_bytes" in caching)


@pytest.mark.parametrize("reader", FORMATS)
@pytest.mark.filterwarnings("ignore:no CUDA device")
def test_the_gpu_decodes_images_in_place_and_from_its_cache(
    kernels, photo_folder, tmp_path, reader
):
    files = [path.read_bytes() for path in sorted(photo_folder.rglob("*.jpg"))[:2]]
    arguments = write(reader, tmp_path, files)
    want = [fn.decoders.image(file).numpy() for file in files]

    def graph(cache):
        if reader == "tfrecord":
            wanted = {"features": features(torchdali.tfrecord)}
            encoded = fn.readers.tfrecord(**arguments | wanted, cache=cache)["image"]
        else:
            encoded, _ = getattr(fn.readers, reader)(**arguments, cache=cache)
        return fn.decoders.image(encoded, device=kernels.decoder_device)

    for cache, runs in [(None, 1), ("gpu", 2)]:
        pipe = build(torchdali, lambda lib, cache=cache: graph(cache), batch_size=2)
        for _ in range(runs):
            assert_equal(arrays(pipe.run()[0]), want)
        assert paths(pipe)["decode.cuda"] and not paths(pipe)["decode.host"]
    assert paths(pipe)["read.cache"]


@pytest.mark.parametrize("reader", INDEXED)
def test_a_folder_is_not_taken_for_a_damaged_file(tmp_path, reader):
    with pytest.raises(OperatorError, match=f"Is a directory: '{tmp_path}'"):
        read(reader, 1, **write(reader, tmp_path) | {"path": str(tmp_path)})


@pytest.mark.parametrize("name", ["Caffe", "MXNet", "TFRecord"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:some epochs end")
def test_old_classes_in_sharded_iterators_as_in_dali(dali, tmp_path, name):
    arguments = write(name.lower(), tmp_path) | {"num_shards": 2, "pad_last_batch": True}

    def epochs(lib):
        plugin = importlib.import_module(f"{lib.__name__}.plugin.pytorch")
        if name == "TFRecord":
            arguments["features"] = features(importlib.import_module(f"{lib.__name__}.tfrecord"))

        class Labels(lib.Pipeline):
            def __init__(self, shard):
                super().__init__(3, 1, None)
                self.input = getattr(lib.ops, f"{name}Reader")(shard_id=shard, **arguments)

            def define_graph(self):
                return self.input(name="Reader")["label" if name == "TFRecord" else 1]

        options = {"reader_name": "Reader", "last_batch_policy": plugin.LastBatchPolicy.PARTIAL}
        iterator = plugin.DALIGenericIterator(
            [Labels(0), Labels(1)], ["l"], auto_reset=True, **options
        )
        return [[[s["l"].tolist() for s in step] for step in iterator] for _ in range(3)]

    assert epochs(torchdali) == epochs(dali)


def test_both_ways_of_shuffling_go_together(tmp_path):
    arguments = write("mxnet", tmp_path) | {"random_shuffle": True, "shuffle_after_epoch": True}
    pipe = pipeline("mxnet", 7, **arguments)
    first, second = (np.ravel(arrays(pipe.run()[1])).tolist() for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == [*range(7)]


@pytest.mark.parametrize("name", ["Caffe", "Caffe2", "MXNet", "TFRecord"])
def test_old_names(name):
    assert getattr(ops, f"{name}Reader") is getattr(ops.readers, name)
    old, new = getattr(fn, f"{name.lower()}_reader"), getattr(fn.readers, name.lower())
    assert old.__signature__ == new.__signature__
