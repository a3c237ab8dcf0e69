"""The columns of Parquet, Arrow and MDS files, and how their files are found."""

import bz2
import gzip
import hashlib
import io
import json
import random
import struct

import numpy as np
import pytest
from PIL import Image
from support import FIXTURES
from support.data.streams import (
    arrow_file,
    data_set,
    mds_shard,
    numbered,
    pa,
    parquet_file,
    save,
    take,
)
from support.pipelines import arrays, build

import torchdali
from torchdali import fn

WRITERS = {
    "parquet": lambda table: parquet_file(table, row_group_size=2),
    "parquet zstd": lambda t: parquet_file(t, compression="zstd", use_dictionary=False),
    "arrow": lambda table: arrow_file(table, 2),
    "arrow file": lambda table: arrow_file(table, 2, is_stream=False, compression="lz4"),
    "arrow old": lambda table: arrow_file(table, use_legacy_format=True),
}


def reader_of(kind, paths, columns, size, settings=(), **arguments):
    def graph(_):
        return getattr(fn.readers, kind.split()[0])(paths=paths, columns=columns, **arguments)

    return build(torchdali, graph, batch_size=size, **dict(settings))


def read(tmp_path, kind, table, columns, size=None, settings=(), **arguments):
    (path := tmp_path / "table").write_bytes(WRITERS[kind](table))
    return reader_of(kind, path, columns, size or len(table), settings, **arguments)


def text(*strings):
    return [np.frombuffer(string.encode(), np.uint8) for string in strings]


def assert_same(found, expected):
    for one, other in zip(arrays(found), expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("kind", WRITERS)
def test_each_type_of_column(tmp_path, kind):
    words, boxes = ["é", "", "cat"], [[[1, 2], [3, 4]], [], [[5, 6]]]
    tensors = np.arange(18, dtype=np.int16).reshape(3, 2, 3)
    stored = {
        "bytes": pa.array([w.encode() for w in words], pa.large_binary()),
        "fixed": pa.array([b"ab", b"cd", b"ef"], pa.binary(2)),
        "text": pa.array(words),
        "category": pa.array(words).dictionary_encode(),
        "image": pa.array([{"bytes": w.encode(), "path": "x.jpg"} for w in words]),
        "a.b": pa.array([-1, 0, 1], pa.int8()),
        "half": pa.array(np.array([0.5, np.nan, 2], np.float16)),
        "large": pa.array([2**64 - 1, 0, 1], pa.uint64()),
        "flag": pa.array([True, False, True]),
        "tags": pa.array([[1], [], [2, 3]], pa.large_list(pa.int32())),
        "pair": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
        "objects": pa.array([{"bbox": own, "n": len(own)} for own in boxes]),
        "things": pa.array([[{"bbox": box} for box in own] for own in boxes]),
        "captions": pa.array([["a", "bcd"], [], ["é"]]),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
    }
    expected = dict.fromkeys(["bytes", "text", "category", "image"], text(*words)) | {
        "fixed": text("ab", "cd", "ef"),
        "image.path": text(*["x.jpg"] * 3),
        "a.b": np.array([-1, 0, 1], np.int8),
        "half": np.array([0.5, np.nan, 2], np.float16),
        "large": np.array([2**64 - 1, 0, 1], np.uint64),
        "flag": np.array([True, False, True]),
        "tags": [np.array(own, np.int32) for own in ([1], [], [2, 3])],
        "pair": np.array([[1, 2]] * 3, np.float32),
        "objects.bbox": [np.array(own, np.int64).reshape(-1, 2) for own in boxes],
        "things.bbox": [np.array(own, np.int64).reshape(-1, 2) for own in boxes],
        "objects.n": np.array([2, 0, 1]),
        "captions": [
            np.array([[97, 0, 0], [98, 99, 100]], np.uint8),
            np.empty((0, 0), np.uint8),
            text("é")[0][None],
        ],
        "tensor": tensors,
    }
    outputs = read(tmp_path, kind, pa.table(stored), [*expected]).run()
    for output, values in zip(outputs, expected.values(), strict=True):
        assert_same(output, values)
    assert outputs[0][2].source_info() == f"{tmp_path / 'table'} at row 2"


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize(
    ("good", "bad", "reason"),
    [
        (1, None, "is null"),
        ("a", None, 'is null; nulls="empty"'),
        ([1], [1, None], "has a null in it"),
        ([[1]], [[1], [2, 3]], "differ in length"),
        ({"bytes": b"a", "path": None}, {"bytes": None, "path": "a.jpg"}, "the column 'c.path'"),
        ({"bytes": b"a", "path": None}, None, "is null"),
    ],
)
def test_a_cell_that_makes_no_tensor_is_a_bad_sample(tmp_path, kind, good, bad, reason):
    table = pa.table({"c": [good, good, good, bad, good], "id": range(5)})
    with pytest.raises(RuntimeError, match=f"at row 3.*{reason}"):
        read(tmp_path, kind, table, ["c", "id"]).run()
    pipe = read(tmp_path, kind, table, ["c", "id"], settings={"on_error": "skip"})
    assert {int(number) for number in arrays(pipe.run()[1])} == {0, 1, 2, 4}
    assert [name[-8:] for name, _ in pipe.skipped] == ["at row 3"]


def test_nulls_may_be_empty(tmp_path):
    table = pa.table({"text": ["a", None], "tags": [None, [1]]})
    words, tags = read(tmp_path, "parquet", table, ["text", "tags"], nulls="empty").run()
    assert_same(words, text("a", ""))
    assert_same(tags, [np.empty(0, np.int64), np.array([1])])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("lable", "no column named 'lable'.*label"),
        ("objects", r"has no 'bytes'; name one of \['bbox'\]"),
        ("label.x", "has no 'x'"),
        ("time", "holds timestamp"),
        ("frames", "holds lists of binary"),
    ],
)
def test_a_column_that_cannot_be_read_is_refused_at_once(tmp_path, column, message):
    time = pa.array([0], pa.timestamp("ms"))
    table = pa.table({"label": [1], "objects": [{"bbox": 1}], "time": time, "frames": [[b"a"]]})
    with pytest.raises(RuntimeError, match=message):
        read(tmp_path, "parquet", table, column).build()


def test_files_with_other_types_are_refused(tmp_path):
    files = {f"{n}.parquet": parquet_file(pa.table({"c": [v]})) for n, v in enumerate([1, 0.5])}
    with pytest.raises(RuntimeError, match=r"output 0 is 0-D .* in .*parquet, but 0-D"):
        reader_of("parquet", save(tmp_path, files), "c", 2).run()


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_hugging_face_data_sets_decode_to_pillows_pixels(tmp_path, kind):
    datasets = pytest.importorskip("datasets")
    pixels = np.random.default_rng(0).integers(0, 256, (5, 9, 7, 3), np.uint8)
    data = datasets.Dataset.from_dict({"image": [*map(Image.fromarray, pixels)], "label": range(5)})
    if kind == "parquet":
        data.to_parquet(tmp_path / "train-00000-of-00001.parquet")
    else:
        data.save_to_disk(tmp_path, num_shards=2)
        datasets.load_from_disk(tmp_path).map(lambda row: row | {"label": 9})
        assert [*tmp_path.glob("cache-*.arrow")]

    def graph(_):
        files, labels = getattr(fn.readers, kind)(paths=tmp_path, columns=["image", "label"])
        return fn.decoders.image(files), labels

    images, labels = build(torchdali, graph, batch_size=10).run()
    assert_same(images, [*pixels] * 2)
    assert labels.as_array().tolist() == [*range(5)] * 2


def test_folders_and_patterns(tmp_path):
    first, second, third = data_set("parquet", [1, 1, 1]).values()
    files = {"a/train-1.parquet": second, "a/train-0.parquet": first, "b/train-0.parquet": third}
    litter = dict.fromkeys(["_SUCCESS", "a/._train-0.parquet", "_temporary/0.parquet", "x.md"], b"")
    save(tmp_path, files | litter)

    def ids(paths):
        return reader_of("parquet", paths, "id", 4).run()[0].as_array().tolist()

    assert ids(tmp_path) == [0, 1, 2, 0]
    save(tmp_path, {"a/test-0.parquet": third})
    assert ids([tmp_path / "b", tmp_path / "a/train-*"]) == [2, 0, 1, 2]
    with pytest.raises(RuntimeError, match="seems to hold several splits"):
        ids(tmp_path)
    with pytest.raises(RuntimeError, match=r"no \.parquet file was found for .*val"):
        ids(tmp_path / "a/val-*")
    with pytest.raises(RuntimeError, match=r"x\.md is cut off or is no Parquet file"):
        ids(tmp_path / "x.md")


@pytest.mark.parametrize("kind", ["parquet", "parquet zstd", "arrow file"])
def test_a_block_that_grows_past_the_limit_is_refused(tmp_path, kind):
    table = pa.table({"c": [bytes(60_000)] * 2})
    with pytest.raises(RuntimeError, match=r"table claims \d+ bytes; the limit is 100000"):
        read(tmp_path, kind, table, "c", settings={"max_sample_bytes": 100_000}).run()


def test_a_damaged_row_group_costs_only_its_own_rows(tmp_path):
    table = pa.table({"c": [f"row {n}" for n in range(8)], "id": range(8)})
    plain = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    data = parquet_file(table, row_group_size=2, **plain)
    (path := tmp_path / "table").write_bytes(data.replace(b"row 4", b"rot 4"))
    pipe = reader_of("parquet", path, ["c", "id"], 8, {"on_error": "skip"})
    assert {*pipe.run()[1].as_array().tolist()} == {0, 1, 2, 3, 6, 7}
    assert [name[-5:] for name, _ in pipe.skipped] == ["row 4", "row 5"]
    assert all("row group 2 of" in reason for _, reason in pipe.skipped)


def test_a_false_count_of_rows_is_refused_before_they_are_shuffled(tmp_path):
    data = arrow_file(pa.table({"c": np.zeros(777, np.int8)}))
    (path := tmp_path / "table").write_bytes(data.replace(b"\x09\x03\0\0", b"\x09\x03\0\x70"))
    with pytest.raises(RuntimeError, match=r"table is damaged: it claims \d+ rows"):
        reader_of("arrow", path, "c", 1, random_shuffle=True).build()


def mds_reader(tmp_path, columns, samples, compression=None, compress=bytes, **changes):
    entry, data = mds_shard("shard.mds", columns, samples, compression)
    name = "shard.mds" + ".z" * bool(compression)
    index = json.dumps({"shards": [entry | changes]}).encode()
    save(tmp_path, {name: compress(data), "index.json": index})
    return reader_of("mds", tmp_path, [*columns], len(samples))


def test_each_encoding_of_mds(tmp_path):
    values = np.arange(6, dtype=np.int16).reshape(2, 3)
    pixels, shape = np.arange(18, dtype=np.uint8).reshape(2, 3, 3), bytes([2 << 2, 2, 3])
    cases = [
        ("str", None, b"cat", text("cat")[0]),
        ("int", 8, struct.pack("<q", -5), np.int64(-5)),
        ("float32", 4, struct.pack("<f", 0.5), np.float32(0.5)),
        ("str_int", None, b"-12", np.int64(-12)),
        ("str_float", None, b"1e-3", np.float64(1e-3)),
        ("ndarray", None, b"\x11" + shape + values.tobytes(), values),
        ("ndarray:int16", None, shape + values.tobytes(), values),
        ("ndarray:int16:2,3", 12, values.tobytes(), values),
        ("pil", None, struct.pack("<3I", 3, 2, 3) + b"RGB" + pixels.tobytes(), pixels),
    ]
    columns = {case[0]: case[:2] for case in cases}
    outputs = mds_reader(tmp_path, columns, [[case[2] for case in cases]] * 2).run()
    for output, case in zip(outputs, cases, strict=True):
        assert_same(output, [case[3]] * 2)
    assert outputs[-1].layout() == "HWC"


def test_a_shard_of_mosaicmls_own_writer():
    """mosaicml-streaming 0.13 has written these values, with zstd and SHA-1."""
    expected = {
        "text": text("é", "éé", "ééé"),
        "label": np.array([-1, -2, -3], np.int64),
        "score": np.array([0.25, 0.5, 0.75], np.float32),
        "boxes": [np.arange(4 * n, dtype=np.int16).reshape(n, 4) for n in (1, 2, 3)],
        "image": [np.arange(6 * n, dtype=np.uint8).reshape(n, 2, 3) for n in (1, 2, 3)],
    }
    outputs = reader_of("mds", FIXTURES / "mds", [*expected], 3).run()
    for output, values in zip(outputs, expected.values(), strict=True):
        assert_same(output, values)


@pytest.mark.parametrize("name", ["gz:9", "bz2", "zstd:7", "br", "snappy"])
def test_compressed_mds(tmp_path, name):
    codec = {"zstd:7": "zstd", "br": "brotli"}.get(name, name)
    compress = {"gz:9": gzip.compress, "bz2": bz2.compress}.get(name) or (
        lambda data: pa.compress(data, codec, asbytes=True)
    )
    pipe = mds_reader(tmp_path, {"c": ("bytes", None)}, [[b"one"], [b"two"]], name, compress)
    assert_same(pipe.run()[0], text("one", "two"))


@pytest.mark.parametrize("name", ["sha1", "sha3_256", "xxh64"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_mds_hashes_are_verified(tmp_path, name, is_compressed):
    function = getattr(pytest.importorskip("xxhash") if name == "xxh64" else hashlib, name)
    columns, compression = {"c": ("bytes", None)}, "bz2" if is_compressed else None
    entry, data = mds_shard("shard.mds", columns, [[b"one"]], compression)
    compress, key = (bz2.compress, "zip_data") if is_compressed else (bytes, "raw_data")
    listed = {key: entry[key] | {"hashes": {name: function(compress(data)).hexdigest()}}}
    pipe = mds_reader(tmp_path, columns, [[b"one"]], compression, compress, **listed)
    assert_same(pipe.run()[0], text("one"))
    with pytest.raises(RuntimeError, match=rf"shard\.mds.* its {name} hash is not that in its"):
        mds_reader(tmp_path, columns, [[b"two"]], compression, compress, **listed).run()


def test_a_hash_that_cannot_be_verified_is_mentioned(tmp_path):
    entry, _ = mds_shard("shard.mds", columns := {"c": ("bytes", None)}, [[b"one"]])
    listed = entry["raw_data"] | {"hashes": {"new": "0"}}
    with pytest.warns(UserWarning, match=r"index\.json \(new\) cannot be verified"):
        mds_reader(tmp_path, columns, [[b"one"]], raw_data=listed).run()


def test_mds_never_unpickles_or_leaves_its_folder(tmp_path):
    with pytest.raises(RuntimeError, match="encoding 'pkl', which is not supported"):
        mds_reader(tmp_path, {"c": ("pkl", None)}, [[b"."]]).build()
    for name in ("../secret", "/secret", "file:///secret"):
        place = {"basename": name, "bytes": 1}
        with pytest.raises(RuntimeError, match="not a file in its folder"):
            mds_reader(tmp_path, {"c": ("str", None)}, [[b"."]], raw_data=place).build()


@pytest.mark.parametrize("kind", ["parquet", "arrow", "mds"])
def test_mutated_files_are_read_or_named_in_an_error(tmp_path, kind):
    draw, files, name = random.Random(1), data_set(kind, [6]), f"0000.{kind}"
    save(tmp_path, files)
    for _ in range(60):
        data = io.BytesIO(files[name])
        data.seek(draw.randrange(len(files[name])))
        if is_cut := draw.random() < 0.2:
            data.truncate()
        else:
            data.write(draw.choice([b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0", draw.randbytes(1)]))
        (tmp_path / name).write_bytes(data.getvalue())
        try:
            numbered(kind, tmp_path, files, 6).run()
        except RuntimeError as error:
            assert name in str(error)
        else:
            assert not is_cut
    assert take(numbered(kind, save(tmp_path, files), files, 6), 6) == [*range(6)]
