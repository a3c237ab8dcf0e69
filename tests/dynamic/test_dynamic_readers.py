"""Epochs, checkpoints and torchdata's nodes."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import torchdali.experimental.dynamic as ndd
from torchdali import ArgumentError, tfrecord


@pytest.fixture(scope="module")
def files(photo_folder):
    return [*map(str, sorted(photo_folder.glob("*/*"))[:10])]


def labels_of(steps):
    return [labels.torch().flatten().tolist() for _, labels in steps]


@pytest.mark.parametrize("batch_size", [None, 2, 4])
@pytest.mark.parametrize("shards", [{}, {"num_shards": 3, "shard_id": 1}])
@pytest.mark.parametrize("option", [None, "pad_last_batch", "stick_to_shard"])
def test_epochs_are_those_of_dali(theirs, files, batch_size, shards, option):
    def epochs(m):
        reader = m.readers.File(files=files, **shards, **({option: True} if option else {}))
        labels = [labels_of(reader.next_epoch(batch_size)) for _ in range(4)]
        return labels, reader.get_metadata(batch_size)

    assert epochs(ndd) == epochs(theirs)


def test_an_epoch_is_over_in_its_last_step(files):
    reader, resumed = (ndd.readers.File(files=files, num_shards=3) for _ in range(2))
    assert labels_of(itertools.islice(reader.next_epoch(1), 3)) == [[0], [1], [2]]
    resumed.set_state(reader.get_state())
    for one in reader, resumed:
        assert [len(labels_of(one.next_epoch(1))) for _ in range(3)] == [3, 4, 3]


def test_max_batch_size_is_for_epochs_only(theirs, files):
    def labels(m):
        one, other = (m.readers.File(files=files, max_batch_size=4) for _ in range(2))
        return labels_of([one(), *other.next_epoch()])

    assert labels(ndd) == labels(theirs)


def test_readers_without_a_seed_shuffle_alike(files):
    one, other = (ndd.readers.File(files=files, random_shuffle=True) for _ in range(2))
    assert labels_of(one.next_epoch(10)) == labels_of(other.next_epoch(10)) != [[*range(10)]]
    with pytest.raises(ArgumentError, match="batch size is 10"):
        one(batch_size=3)


def test_tfrecords_come_as_dicts_and_arrays_as_tuples(tmp_path):
    writer = pytest.importorskip("tfrecord").TFRecordWriter(str(tmp_path / "data"))
    for number in range(3):
        writer.write({"label": (number, "int")})
        np.save(tmp_path / f"{number}.npy", np.full((2, 2), number))
    writer.close()
    features = {"label": tfrecord.FixedLenFeature([], tfrecord.int64, -1)}
    (step,) = ndd.readers.TFRecord(path=tmp_path / "data", features=features).next_epoch(3)
    assert step["label"].torch().tolist() == [0, 1, 2]
    ((arrays,),) = ndd.readers.Numpy(file_root=tmp_path).next_epoch(3)
    assert arrays.slice[0, 1].torch().tolist() == [0, 1, 2]


def test_a_checkpoint_resumes_the_reader_and_the_generator(files, tmp_path):
    def run(checkpoint, seed):
        reader = ndd.readers.File(files=files, random_shuffle=True, seed=seed)
        checkpoint.register(reader, "reader")
        checkpoint.register(rng := ndd.random.RNG(seed))
        while True:
            for _, labels in reader.next_epoch(3):
                yield (labels + ndd.random.uniform(rng=rng)).torch().tolist()

    pattern, saved = tmp_path / "run[{seq:02d}].json", ndd.checkpoint.Checkpoint()
    first = run(saved, 1)
    for _ in range(6):
        next(first)
        saved.collect()
        path = saved.save(pattern)
    loaded = ndd.checkpoint.Checkpoint()
    assert loaded.load(pattern) == path == str(tmp_path / "run[05].json")
    assert [*itertools.islice(run(loaded, 2), 8)] == [*itertools.islice(first, 8)]
    with pytest.raises(KeyError, match="'other'"):
        loaded.register(ndd.random.RNG(), "other")
    loaded.deserialize(saved.serialize().replace("samples", "sample"))
    with pytest.raises(ArgumentError, match=r"'reader' is refused: .* damaged"):
        loaded.register(ndd.readers.File(files=files), "reader")
    (tmp_path / "run[06].json").write_text(saved.serialize()[:-9])
    with pytest.raises(ArgumentError, match=r"06\].json: this is not a whole checkpoint"):
        loaded.load(pattern)


@pytest.mark.parametrize("name", ["/new//run{seq}.json", "/./{seq:3}", "/{seq}/{seq:02d}.json"])
def test_numbered_checkpoints_are_not_written_over(tmp_path, name):
    checkpoint, pattern = ndd.checkpoint.Checkpoint(), f"{tmp_path}{name}"
    checkpoint.register(ndd.random.RNG())
    checkpoint.collect()
    assert [checkpoint.save(pattern) for _ in range(3)] == [pattern.format(seq=n) for n in range(3)]
    assert Path(checkpoint.load(pattern)) == Path(pattern.format(seq=2))
    with pytest.raises(ArgumentError, match="plain number"):
        checkpoint.save(tmp_path / "{seq:x}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shard_id": 1}, "another shard"),
        ({"num_shards": 3, "pad_last_batch": True}, "pad=None"),
        ({"random_shuffle": True}, "shuffle=False"),
        ({"labels": [0] * 10}, "another data set"),
    ],
)
def test_a_state_only_fits_the_same_reader(files, change, message):
    reader = ndd.readers.File(files=files, num_shards=2)
    reader()
    other = ndd.readers.File(**{"files": files, "num_shards": 2} | change)
    other.set_state(reader.get_state().encode())
    with pytest.raises(ArgumentError, match=message):
        other()


def test_nodes_load_epochs_on_a_thread_and_resume(device, files, taken):
    nodes = pytest.importorskip("torchdata.nodes")

    def loader(m, where):
        def shrink(encoded):
            return m.crop(m.decoders.image(encoded, device=where), crop=(8, 8))

        reader = m.pytorch.nodes.Reader(m.readers.File, batch_size=3, files=files)
        tensors = m.pytorch.nodes.ToTorch(m.pytorch.nodes.DictMapper(reader, shrink))
        return nodes.Loader(nodes.Prefetcher(tensors, 2))

    ours = loader(ndd, device)
    got = [*ours, *ours]
    assert taken["step.foreseen"] == 3 * 5
    assert {tensor.is_cuda for step in got for tensor in step} == {device == "gpu"}
    if device == "cpu":
        theirs = loader(pytest.importorskip("nvidia.dali.experimental.dynamic"), device)
        torch.testing.assert_close(got, [*theirs, *theirs], rtol=0, atol=0)
    running, resumed = iter(ours), loader(ndd, device)
    next(running)
    resumed.load_state_dict(ours.state_dict())
    rest = [next(running) for _ in range(3)]
    torch.testing.assert_close([*resumed], rest, rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_call_may_give_a_region(theirs, tmp_path, batch_size):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", np.arange(48).reshape(6, 8) + 100 * number)

    arguments = {"file_root": str(tmp_path), "out_of_bounds_policy": "pad"}
    ours, dalis = (m.readers.Numpy(**arguments) for m in (ndd, theirs))
    for step in range(6):
        starts = [[step, -1], [0, -step]][: batch_size or 1]
        got = ours(roi_start=ndd.batch(starts) if batch_size else starts[0], roi_shape=[2, 3])
        want = [dalis(roi_start=start, roi_shape=[2, 3]).torch().tolist() for start in starts]
        assert got.torch().tolist() == (want if batch_size else want[0])
    reader = ndd.readers.Numpy(file_root=tmp_path, roi_end=[2, 2])
    assert [reader().shape, reader(rel_roi_start=[0, 0.125]).shape] == [(2, 2), (2, 1)]
    for wrong in {"roi_end": [1, 1]}, {"fill_value": 1}, {"roi": 1}:
        with pytest.raises(ArgumentError, match="a call only takes"):
            reader(**wrong)
