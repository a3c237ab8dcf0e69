"""readers.tfrecord and its features."""

import pathlib
import struct
import subprocess
import sys

import numpy as np
import pytest
from support.data.container_files import assert_as_in_dali, read, write_tfrecord
from support.pipelines import arrays, assert_equal, build

import torchdali
from torchdali import OperatorError, fn, ops, tfrecord, types
from torchdali.tfrecord import FixedLenFeature, VarLenFeature, float32, int64, string


def example(n):
    return {
        "image": (bytes(range(n)) * 40, "byte"),
        "imagf": (b"other", "byte"),
        "étiquette": (n - 2, "int"),
        "matrix": ([n, 0.5, -1e30, 3], "float"),
        "ids": ([2**63 - 1, -(2**63), 127, 128, 0, 2**35][:n], "int"),
        "boxes": ([0.25 * i for i in range(4 * n)], "float"),
        "unread": (1, "int"),
    }


def features(t):
    return {
        "étiquette": t.FixedLenFeature([], t.int64, -1),
        "image": t.FixedLenFeature((), t.string, ""),
        "imagf": t.FixedLenFeature([1], t.string, ""),
        "matrix": t.FixedLenFeature([2, 2], t.float32, 0.0),
        "ids": t.VarLenFeature(t.int64, 0),
        "boxes": t.VarLenFeature([2, 2], t.float32, 0.0),
    }


@pytest.mark.parametrize(
    "arguments", [{}, {"num_shards": 2, "shard_id": 1, "pad_last_batch": True}]
)
def test_several_files_as_in_dali(dali, tmp_path, arguments):
    a, b = (write_tfrecord(tmp_path / str(n), map(example, range(n))) for n in (7, 2))
    files = {name: a[name] + b[name] for name in a}
    assert_as_in_dali(dali, "tfrecord", 4, features=features, **files, **arguments)


def test_an_index_from_dalis_own_tool(dali, tmp_path):
    files = write_tfrecord(tmp_path / "data", map(example, range(5)))
    tool, index = pathlib.Path(sys.executable).with_name("tfrecord2idx"), str(tmp_path / "index")
    if not tool.exists():
        pytest.skip("needs DALI's tfrecord2idx")
    subprocess.run([sys.executable, tool, *files["path"], index], check=True)
    assert_as_in_dali(dali, "tfrecord", 4, features=features, path=files["path"], index_path=index)


def test_zeros_do_not_pass_for_empty_records(tmp_path):
    path = tmp_path / "data"
    write_tfrecord(path, [example(1)])
    whole, checksum = path.read_bytes(), pytest.importorskip("tfrecord").TFRecordWriter.masked_crc
    label = {"features": lambda t: {"étiquette": t.FixedLenFeature([], t.int64, 9)}}
    path.write_bytes(whole + bytes(8) + checksum(bytes(8)) + checksum(b""))
    assert read("tfrecord", 2, path=path, **label) == [[-1, 9]]
    path.write_bytes(whole + bytes(64))
    with pytest.raises(OperatorError, match=f"data is cut off .* zeros at offset {len(whole)}"):
        read("tfrecord", 2, path=path, **label)


def test_a_missing_feature_takes_its_default(tmp_path):
    full = {"s": (b"abc", "byte"), "i": ([1, 2], "int"), "f": (2.0, "float"), "v": ([7, 8], "int")}
    files = write_tfrecord(tmp_path / "a", [{}, full, {"i": ([], "int"), "s": (b"", "byte")}])
    wanted = {
        "s": FixedLenFeature((), string, "é"),
        "i": FixedLenFeature([2], int64, [-1, -2]),
        "f": FixedLenFeature([], float32, 5),
        "v": VarLenFeature([2], int64, 3),
    }
    texts, integers, floats, rows = read("tfrecord", 3, features=lambda t: wanted, **files)
    assert [text.tobytes().decode() for text in texts] == ["é", "abc", ""]
    assert_equal(integers, np.int64([[-1, -2], [1, 2], [-1, -2]]))
    assert_equal(floats, np.float32([5, 2, 5]))
    assert [sample.shape for sample in rows] == [(0, 2), (1, 2), (0, 2)]
    alone = read("tfrecord", 1, features=lambda t: wanted, **files)  # It has no feature at all.
    for (got,), among_others in zip(alone, (texts, integers, floats, rows), strict=True):
        assert_equal([got], among_others[:1])


def test_lists_that_are_not_packed_and_keys_that_repeat(tmp_path):
    def nest(tag, body):
        return bytes([tag, len(body)]) + body

    def entry(key, tag, body):
        return nest(0x0A, nest(0x0A, nest(0x12, nest(tag, body)) + nest(0x0A, key)))

    record = entry(b"i", 0x1A, b"\x08\x09") + entry(b"i", 0x1A, b"\x08\x81\x01\x0a\x02\x02\x03")
    record += entry(b"f", 0x12, struct.pack("<BfBf", 0x0D, 1.5, 0x0D, 2.5))
    (tmp_path / "a").write_bytes(struct.pack("<QI", len(record), 0) + record + bytes(4))
    wanted = {"i": VarLenFeature(int64, 0), "f": VarLenFeature(float32, 0)}
    (integers,), (floats,) = read("tfrecord", 1, path=tmp_path / "a", features=lambda t: wanted)
    assert (integers.tolist(), floats.tolist()) == ([129, 2, 3], [1.5, 2.5])


def test_the_old_class_takes_its_arguments_by_position(tmp_path):
    files = write_tfrecord(tmp_path / "a", [example(3)])
    wanted = {"étiquette": FixedLenFeature([1], int64, 0)}
    reader = ops.TFRecordReader(*files["path"], *files["index_path"], wanted)
    pipe = build(torchdali, lambda lib: reader(name="r")["étiquette"], batch_size=1)
    wanted.clear()
    assert_equal(arrays(pipe.run()[0]), np.int64([[1]]))


@pytest.mark.parametrize(
    "feature, cause",
    [
        (FixedLenFeature([2], int64, 0), r"has 3 values, which do not fit \[2\]"),
        (VarLenFeature([2], int64, 0), r"has 3 values, which do not fit \[-1, 2\]"),
        (VarLenFeature(float32, 0), "is int64, not float32"),
    ],
)
def test_a_feature_that_does_not_fit_names_its_record(tmp_path, feature, cause):
    files = write_tfrecord(tmp_path / "a", [{}, {"x": ([1, 2, 3], "int")}])
    with pytest.raises(OperatorError, match=rf"sample 1 \(.*a at index 18\): .*'x' {cause}"):
        read("tfrecord", 2, features=lambda t: {"x": feature}, **files)


def test_no_string_of_a_list_is_dropped(tmp_path):
    files = write_tfrecord(tmp_path / "a", [{"x": ([b"cat", b"dog"], "byte")}])
    with pytest.raises(OperatorError, match=r"a at index 0\): the feature 'x' has 2 strings"):
        read("tfrecord", 1, features=lambda t: {"x": FixedLenFeature((), string, "")}, **files)


@pytest.mark.parametrize("name", ["label", "image/class/lable", "image/class/Label", "image"])
def test_a_misspelt_feature_is_not_taken_for_a_missing_one(tmp_path, name):
    files = write_tfrecord(tmp_path / "a", [{"image/class/label": (3, "int")}] * 3)
    with pytest.raises(OperatorError, match=f"no feature '{name}'; did you mean 'image/class/l"):
        read("tfrecord", 1, features=lambda t: {name: FixedLenFeature([], int64, -1)}, **files)


def test_a_rare_feature_may_resemble_another(tmp_path):
    files = write_tfrecord(tmp_path / "a", [{"label1": (3, "int")}, {"label2": (4, "int")}])
    wanted = {name: FixedLenFeature([], int64, -1) for name in ("label2", "weight")}
    assert read("tfrecord", 2, features=lambda t: wanted, **files) == [[-1, 4], [-1, -1]]


def test_the_lists_of_a_sequence_example_are_not_taken_for_missing(tmp_path):
    writer = pytest.importorskip("tfrecord").TFRecordWriter(str(tmp_path / "a"))
    writer.write({"id": (1, "int")}, {"frames": ([[1], [2]], "int")})
    writer.close()
    wanted = {"frames": VarLenFeature(int64, 0)}
    with pytest.raises(OperatorError, match=r"'frames' of .*a is .* SequenceExample"):
        read("tfrecord", 1, path=tmp_path / "a", features=lambda t: wanted)


@pytest.mark.parametrize(
    "use, cause",
    [
        (lambda: FixedLenFeature([2], string, ""), r"has the shape \[\] or \[1\]"),
        (lambda: FixedLenFeature([], string, 0), "cannot be 0"),
        (lambda: FixedLenFeature([], int64, 0.5), "cannot be 0.5"),
        (lambda: FixedLenFeature([-1], int64, 0), "cannot have the shape"),
        (lambda: FixedLenFeature([], types.UINT8, 0), "a feature is tfrecord.string"),
        (lambda: VarLenFeature(string, ""), "one string"),
        (lambda: fn.readers.tfrecord(path="a", features={"x": 1}), "has 'x': 1"),
        (lambda: fn.readers.caffe(), "needs the argument `path`"),
        (
            lambda: fn.readers.tfrecord(path=[], features=features(tfrecord)),
            "`path` must be at least one",
        ),
        (lambda: fn.readers.tfrecord(path=["a", "b"], index_path="c"), "1 index files for 2"),
    ],
)
def test_mistakes_in_the_definition(use, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        use()
