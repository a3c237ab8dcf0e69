"""readers.caffe and readers.caffe2."""

import os

import numpy as np
import pytest
from support.data.container_files import (
    assert_as_in_dali,
    message,
    pipeline,
    read,
    tensors,
    write_lmdb,
)
from support.pipelines import assert_equal

from torchdali import OperatorError

lmdb = pytest.importorskip("lmdb")
IMAGE = {"data_type": 4, "string_data": [b"encoded"]}


def ints(*values):
    return {"data_type": 2, "int32_data": values}


def floats(*values):
    return {"float_data": values}


def datums(sizes):
    noise = np.random.default_rng(0).bytes
    return [message("Datum", data=noise(n), label=300 * i - 500) for i, n in enumerate(sizes)]


@pytest.mark.parametrize(
    "arguments",
    [{}, {"label_available": False}, {"image_available": False}, {"num_shards": 3, "shard_id": 1}],
)
def test_several_databases_as_in_dali(dali, tmp_path, arguments):
    first = write_lmdb(tmp_path / "a", datums([5, 9000, 0, 2000, 2040, 70000]))
    second = write_lmdb(tmp_path / "b", [*datums([1, 4080]), message("Datum", data=b"no label")])
    path, names = [first["path"], second["path"]], "image_available" not in arguments
    assert_as_in_dali(dali, "caffe", 4, names, path=path, pad_last_batch=True, **arguments)


@pytest.mark.parametrize(
    "flag, channels", [({}, 3), ({"encoded": False}, 1), ({"encoded": True}, 3)]
)
def test_raw_datums_as_in_dali(dali, tmp_path, flag, channels):
    flag = flag | {"width": 4, "channels": channels}
    values = [
        message("Datum", height=h, data=bytes(range(4 * channels * h)), label=h, **flag)
        for h in (1, 5, 2)
    ]
    assert_as_in_dali(dali, "caffe", 2, **write_lmdb(tmp_path, values))


def test_the_planes_of_a_raw_datum_keep_their_meaning(tmp_path):
    planes = np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    value = message("Datum", channels=3, height=2, width=4, data=planes.tobytes(), encoded=False)
    images, _ = pipeline("caffe", 1, **write_lmdb(tmp_path, [value])).run()
    assert images.layout() == "CHW"
    assert_equal([images.at(0)], [planes])


@pytest.mark.parametrize(
    "record, arguments",
    [
        ([IMAGE, ints(-7)], {}),
        ([IMAGE, floats(2.5)], {}),
        ([IMAGE, floats(1, 2, 3)], {"label_type": 2}),
        ([IMAGE], {"label_type": 4}),
        ([ints(1, 200, 70000)], {"label_type": 2, "image_available": False}),
        ([{"data_type": 3, "byte_data": b"abcdef", "dims": [1, 2, 3]}, ints(1)], {}),
        ([{"data_type": 3, "byte_data": b"abcdef", "dims": [3, 2]}, ints(1)], {}),
        (
            [IMAGE, ints(1), {"data_type": 10, "int64_data": [-(2**63)]}, ints(), ints(1, 2, 3, 4)],
            {"additional_inputs": 2, "bbox": True},
        ),
    ],
)
def test_caffe2_as_in_dali(dali, tmp_path, record, arguments):
    database = write_lmdb(tmp_path, [tensors(*record)] * 3)
    assert_as_in_dali(
        dali, "caffe2", 2, "image_available" not in arguments, **database, **arguments
    )


def test_sparse_labels_become_vectors(tmp_path):
    plain = write_lmdb(tmp_path / "a", [tensors(IMAGE, ints(3, 1)), tensors(IMAGE, ints())])
    _, labels = read("caffe2", 2, **plain, label_type=1, num_labels=4)
    assert_equal(labels, np.float32([[0, 1, 0, 1], [0, 0, 0, 0]]))
    weighted = write_lmdb(tmp_path / "b", [tensors(IMAGE, ints(2, 0), floats(0.5, 4), ints(9))])
    _, labels, more = read("caffe2", 1, **weighted, label_type=3, num_labels=3, additional_inputs=1)
    assert_equal(labels + more, [np.float32([4, 0, 0.5]), np.int32([9])])


@pytest.mark.parametrize(
    "reader, make, arguments, cause",
    [
        ("caffe", lambda: b"\x22\x05abc", {}, "is not a Caffe Datum"),
        ("caffe", lambda: message("Datum", data=b"a", encoded=False), {}, "has 1 bytes, but the"),
        ("caffe", lambda: message("Datum", float_data=[1]), {}, "`float_data` is not supported"),
        ("caffe", lambda: tensors(IMAGE, ints(1)), {}, "has no image"),
        ("caffe", lambda: tensors(IMAGE, ints(1)), {"image_available": False}, "has no label"),
        ("caffe2", lambda: tensors(IMAGE | {"string_data": [b"a"] * 2}, ints(1)), {}, "2 strings"),
        ("caffe2", lambda: tensors(IMAGE), {}, "none for the label"),
        ("caffe2", lambda: tensors(IMAGE, ints(1, 2)), {}, "has 2 values, not 1"),
        ("caffe2", lambda: tensors(IMAGE, ints(1), ints(1)), {}, "has 3 tensors, but"),
        ("caffe2", lambda: tensors(ints(1), ints(1)), {}, "the image has the Caffe2 type 2"),
        ("caffe2", lambda: tensors(IMAGE, ints(1)), {"label_type": 1}, "1 is not one of"),
    ],
)
def test_a_bad_record_is_named(tmp_path, reader, make, arguments, cause):
    with pytest.raises(OperatorError, match=f"readers.{reader} .*{tmp_path} at key 00000.*{cause}"):
        read(reader, 1, **write_lmdb(tmp_path, [make()]), **arguments)


@pytest.mark.parametrize("options", [{}, {"subdir": False}, {"lib_version": 1}])
def test_a_deep_edited_tree_while_it_is_open_for_writing(tmp_path, options):
    if "lib_version" in options and not hasattr(lmdb.Environment, "lib_version"):
        pytest.skip("this lmdb cannot write the newer format")
    rng, path = np.random.default_rng(1), str(tmp_path / "db")
    with lmdb.open(path, 1 << 28, sync=False, **options) as database:
        for _ in range(3):
            with database.begin(write=True) as txn:
                for key in [*txn.cursor().iternext(values=False)][::3]:
                    txn.delete(key)
                for value in datums(rng.choice([0, 7, 300, 5000], 250)):
                    txn.put(rng.bytes(rng.integers(1, 400)), value)
            with database.begin() as txn:
                want = [*txn.cursor().iternext(keys=False)]
            pipes = [pipeline("caffe", len(want), path=path) for _ in range(2)]
            for images, labels in (pipe.run() for pipe in pipes):
                got = [(images.at(i).tobytes(), labels.at(i)[0]) for i in range(len(want))]
                assert [message("Datum", data=data, label=label) for data, label in got] == want
            assert pipes[0].epoch_size("reader") == len(want)
        assert database.stat()["depth"] >= 3


def test_databases_that_cannot_be_read(tmp_path):
    def fails(path, cause):
        with pytest.raises(RuntimeError, match=cause):
            read("caffe", 1, path=str(path))

    fails(tmp_path, "data.mdb does not exist")
    fails(write_lmdb(tmp_path / "empty", [])["path"], "there are no records in .*empty")
    fails(__file__, "is not the data file of")
    write_lmdb(tmp_path, datums([9000] * 3))
    os.remove(tmp_path / "lock.mdb")
    assert len(read("caffe", 3, path=tmp_path)[0]) == 3
    assert not (tmp_path / "lock.mdb").exists()
    os.truncate(tmp_path / "data.mdb", os.path.getsize(tmp_path / "data.mdb") - 5000)
    fails(tmp_path, r"data.mdb is cut off or damaged: the data at offset \d+")
