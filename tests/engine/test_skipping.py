"""Bad samples: an error in place of their batch, or a good sample in their place."""

import logging
import os
import shutil
import threading

import numpy as np
import pytest
import torch
from support import images
from support.batches import assert_same_batches, take, use_groups
from support.data.container_files import write_recordio
from support.datasets import paths as loader_paths
from support.pipelines import arrays, assert_equal, paths
from torchvision import datasets
from torchvision.transforms import v2

from torchdali import DataLoader, OperatorError, fn, pipeline_def
from torchdali._engine import executor, scheduler
from torchdali._engine.shortcuts import refusals
from torchdali._engine.skipping import good_rows
from torchdali._engine.work import Work
from torchdali._runtime.cuda import streams
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

FILES = [images.encode(images.picture(40, 48, seed=index), quality=95) for index in range(20)]
FAULTS = {
    "empty": (lambda path: path.write_bytes(b""), "empty"),
    "text": (lambda path: path.write_text("not a picture"), "not a valid image"),
    "half": (lambda path: path.write_bytes(FILES[0][: len(FILES[0]) // 2]), "truncated"),
    "vanished": (os.unlink, "No such file"),
    "unreadable": (lambda path: (path.unlink(), path.symlink_to(path)), "symbolic links"),
}


@pytest.fixture
def files(tmp_path):
    """File i has the label i."""
    for index, file in enumerate(FILES):
        (tmp_path / f"{index:02}.jpg").write_bytes(file)
    return sorted(tmp_path.iterdir())


@pipeline_def(batch_size=4, num_threads=2, seed=3, on_error="skip")
def decoded(files, device="cpu", crops=False, **reading):
    encoded, labels = fn.readers.file(files=files, name="files", **reading)
    decode = fn.decoders.image_random_crop if crops else fn.decoders.image
    return decode(encoded, device=device), labels


def labels_of_sound(pipe, files, count):
    """Asserts that every sample has its own pixels, label and name."""
    seen = []
    for _ in range(count):
        pixels, labels = pipe.run()
        labels = [int(label[0]) for label in arrays(labels)]
        assert_equal(arrays(pixels), [images.pillow(FILES[label]) for label in labels])
        assert [sample.source_info() for sample in pixels] == [str(files[i]) for i in labels]
        seen += labels
    return seen


@pytest.mark.parametrize("cache", [None, "gpu"])
def test_each_kind_of_bad_file_is_replaced_and_reported_once(backend, files, caplog, cache):
    bad = dict(zip((0, 1, 7, 12, 19), FAULTS.values(), strict=True))
    for index, (damage, _) in bad.items():
        damage(files[index])
    pipe = decoded(files, backend.decoder_device, cache=cache)
    with caplog.at_level(logging.WARNING, "torchdali"):
        seen = labels_of_sound(pipe, files, 10)
    assert all(label == i % 20 or i % 20 in bad for i, label in enumerate(seen))
    assert sorted(source for source, _ in pipe.skipped) == [str(files[i]) for i in bad]
    assert all(word in dict(pipe.skipped)[str(files[i])] for i, (_, word) in bad.items())
    assert caplog.messages == [f"torchdali skipped {s}: {why}" for s, why in pipe.skipped]
    assert paths(pipe)[backend.decode_path]


@pytest.mark.parametrize("fault", FAULTS)
def test_by_default_it_raises_and_carries_on(backend, files, fault):
    damage, word = FAULTS[fault]
    damage(files[1])
    pipe = decoded(files, backend.decoder_device, on_error="raise")
    loader = DALIGenericIterator(pipe, "xy", reader_name="files")
    with pytest.raises(OperatorError, match=rf"01\.jpg.*{word}"):
        next(loader)
    assert [step["y"][0].item() for (step,) in loader] == [4, 8, 12, 16]
    assert loader.skipped == []


def test_a_jpeg_without_its_end_marker_is_good(backend, files):
    files[2].write_bytes(FILES[2][:-2])
    pipe = decoded(files, backend.decoder_device)
    assert (labels_of_sound(pipe, files, 1), pipe.skipped) == ([0, 1, 2, 3], [])


@pytest.mark.filterwarnings("ignore:some epochs end")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_ranks_keep_to_their_shards_and_their_steps(files, shuffle, batch_size):
    def epochs(rank):
        sharding = {"shard_id": rank, "num_shards": 3, "pad_last_batch": True}
        pipe = decoded(files, batch_size=batch_size, random_shuffle=shuffle, **sharding)
        loader = DALIGenericIterator(
            pipe, "xy", reader_name="files", last_batch_policy=LastBatchPolicy.PARTIAL
        )
        return [[step["y"][:, 0].tolist() for (step,) in loader] for _ in range(2)]

    clean, bad = [epoch for rank in range(3) for epoch in epochs(rank)], {0, 1, 2, 3, 4, 19}
    for index in bad:
        files[index].write_bytes(b"")
    for got, want in zip((e for rank in range(3) for e in epochs(rank)), clean, strict=True):
        assert [*map(len, got)] == [*map(len, want)]
        assert set().union(*got) == set().union(*want) - bad


def test_results_do_not_depend_on_threads_groups_or_what_is_known(backend, files, monkeypatch):
    for index, (damage, _) in enumerate(FAULTS.values()):
        damage(files[3 * index])
    options = {"device": backend.decoder_device, "crops": True, "random_shuffle": True}
    with monkeypatch.context() as patch:
        patch.setattr(executor, "gains_from_groups", lambda workspace: False)
        patch.setattr(executor.Executor, "_try_suspects", lambda *arguments: None)
        plain = decoded(files, batch_size=3, prefetch_queue_depth=1, **options)
        want = take(plain, 27)
    use_groups(monkeypatch)
    pipe = decoded(files, batch_size=3, num_threads=3, prefetch_queue_depth=3, **options)
    assert_same_batches(take(pipe, 27), want)
    assert pipe.skipped == plain.skipped and pipe._scheduler._planned_ahead


def test_trying_bad_files_adds_no_streams_for_waves(files, monkeypatch):
    own_stream, threads = streams.borrowed, {"run": set(), "plan": set()}

    def noting(device, role):
        threads[role].add(threading.current_thread().name)
        return own_stream(device, role)

    use_groups(monkeypatch, wave=4, group=8)
    monkeypatch.setattr(streams, "borrowed", noting)
    files[9].unlink()
    assert 9 not in labels_of_sound(pipe := decoded(files), files, 20)
    assert paths(pipe)["sample.refused"]
    assert threads["run"] == {"torchdali-lane"} and "torchdali-planner" in threads["plan"]


def test_a_known_bad_file_is_tried_alone_and_used_once_it_is_back(files, monkeypatch):
    use_groups(monkeypatch, wave=4, group=8)
    files[9].unlink()
    pipe = decoded(files, prefetch_queue_depth=1)
    assert 9 not in labels_of_sound(pipe, files, 10)
    retried = paths(pipe)["wave.retried"]
    assert 9 not in labels_of_sound(pipe, files, 10)
    assert paths(pipe)["sample.refused"] and paths(pipe)["wave.retried"] == retried
    files[9].write_bytes(FILES[9])
    assert 9 in labels_of_sound(pipe, files, 15)


@pytest.mark.parametrize("fault", ["empty", "text", "half"])
def test_a_verdict_on_a_file_lasts_until_its_bytes_change(kernels, files, monkeypatch, fault):
    use_groups(monkeypatch, wave=4, group=8)
    FAULTS[fault][0](files[9])
    pipe = decoded(files, kernels.decoder_device, prefetch_queue_depth=1)
    assert 9 not in labels_of_sound(pipe, files, 15)
    retried = paths(pipe)["wave.retried"]
    with monkeypatch.context() as patch:
        patch.setattr(refusals, "_require_sound", None)
        assert 9 not in labels_of_sound(pipe, files, 10)
    assert not paths(pipe)["sample.tried_alone"] and paths(pipe)["wave.retried"] == retried
    files[9].write_bytes(FILES[9])
    assert 9 in labels_of_sound(pipe, files, 15)


@pytest.mark.parametrize("door", ["pipeline", "loader"])
@pytest.mark.parametrize("fault", ["vanished", "half"])
def test_a_known_bad_file_is_not_read_again_until_it_changes(tmp_path, monkeypatch, fault, door):
    (tmp_path / "class").mkdir()
    files = [tmp_path / f"class/{index:02}.jpg" for index in range(16)]
    for file, data in zip(files, FILES, strict=False):
        file.write_bytes(data)
    use_groups(monkeypatch, wave=4, group=8)
    dataset = datasets.ImageFolder(tmp_path, v2.Compose([v2.CenterCrop(64), v2.PILToTensor()]))
    dataset.samples[:] = [(path, index) for index, (path, _) in enumerate(dataset.samples)]
    FAULTS[fault][0](files[9])
    loader = DataLoader(dataset, 4, on_error="skip", device="cpu")
    pipe = decoded(files, prefetch_queue_depth=1)

    def labels():
        if door == "pipeline":
            return labels_of_sound(pipe, files, 16)
        return torch.cat([own for _ in range(3) for _, own in loader]).tolist()

    assert 9 not in labels()
    with monkeypatch.context() as patch:
        patch.setattr(refusals.Refusals, "replace", lambda *_, **__: pytest.fail("it was read"))
        assert 9 not in labels()
    files[9].write_bytes(FILES[9])
    assert 9 in labels()


def test_a_file_that_is_only_bad_for_the_program_is_tried_alone(files, monkeypatch):
    use_groups(monkeypatch, wave=4, group=8)
    files[9].write_bytes(images.encode(images.picture(10, 10))[:-2])

    @pipeline_def(batch_size=4, num_threads=2, on_error="skip")
    def define():
        encoded, labels = fn.readers.file(files=files)
        return fn.decoders.image_slice(encoded, start=(0, 0), shape=(48, 40)), labels

    assert 9 not in labels_of_sound(pipe := define(), files, 25)
    assert paths(pipe)["sample.tried_alone"] and not paths(pipe)["sample.refused"]


def test_a_cut_off_file_stays_where_no_branch_decodes_it(files, monkeypatch):
    FAULTS["half"][0](files[9])

    @pipeline_def(batch_size=1, num_threads=2, seed=1, on_error="skip", enable_conditionals=True)
    def define():
        encoded, labels = fn.readers.file(files=files[8:12])
        pixels = fn.decoders.image(encoded)
        if fn.random.coin_flip():
            return fn.reductions.max(pixels), labels
        return np.uint8(0), labels

    with monkeypatch.context() as patch:
        patch.setattr(executor, "gains_from_groups", lambda workspace: False)
        patch.setattr(Work, "suspect_rows", lambda work: [])
        want = take(define(), 40)
    assert {batch[-1].item() == 1 for batch in want[1::4]} == {True, False}
    use_groups(monkeypatch, wave=2, group=8)
    assert_same_batches(take(define(), 40), want)


@pytest.mark.parametrize("door", ["pipeline", "loader"])
@pytest.mark.parametrize("fault", ["vanished", "empty", "text", "half"])
def test_a_new_bad_file_does_not_make_its_group_run_again(
    kernels, tmp_path, monkeypatch, fault, door
):
    (tmp_path / "class").mkdir()
    files = [tmp_path / f"class/{index:02}.jpg" for index in range(96)]
    for index, file in enumerate(files):
        file.write_bytes(FILES[index % 20])
    dataset = datasets.ImageFolder(tmp_path, v2.Compose([v2.RandomCrop(32), v2.PILToTensor()]))
    for index in (61, 75):
        FAULTS[fault][0](files[index])

    def epoch():
        if door == "pipeline":
            pipe = decoded(files, kernels.decoder_device, crops=True, prefetch_queue_depth=1)
            return take(pipe, 24), pipe.skipped, paths(pipe)
        torch.manual_seed(0)
        where = "cuda" if kernels.device == "gpu" else "cpu"
        loader = DataLoader(dataset, 4, on_error="skip", device=where)
        batches = [[part.cpu().numpy() for part in batch] for batch in loader]
        return batches, loader.skipped, loader_paths(loader)

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want, skipped, _ = epoch()
    use_groups(monkeypatch, wave=4, group=32)
    monkeypatch.setattr(scheduler, "GROUPS_AHEAD", 0)  # So that no group reaches the next epoch.
    got, also_skipped, taken = epoch()
    assert_same_batches(got, want)
    assert also_skipped == skipped and len(skipped) == 2
    # A wave runs again if it has to read a stand-in, or if its decoder has found the fault.
    reruns = fault == "half" or (door == "pipeline" and fault != "vanished")
    assert (taken["sample.refused"], taken["wave.retried"]) == (2, 8 * reruns)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("other", ["reader", "external"])
def test_all_sources_replace_the_same_samples(files, tmp_path, other, debug):
    masks = [shutil.copy(file, tmp_path / f"mask{file.name}") for file in files]
    files[1].write_bytes(b"")
    masks[6].write_bytes(b"")

    @pipeline_def(batch_size=4, num_threads=2, on_error="skip", debug=debug)
    def define():
        def read(names):
            order = {"random_shuffle": other == "reader", "seed": 5}
            encoded, labels = fn.readers.file(files=names, **order)
            return fn.decoders.image(encoded), labels

        outputs = [*read(files), *read(masks)]
        if other == "external":
            outputs[3] = fn.external_source(lambda i: np.int32([i.idx_in_epoch]), batch=False)
        return outputs

    pipe = define()
    for _ in range(5):
        pixels, labels, mask, other_labels = map(arrays, pipe.run())
        assert_equal(pixels + labels, mask + other_labels)
        assert_equal(pixels, [images.pillow(FILES[label[0]]) for label in labels])
    assert len(pipe.skipped) == 2


def test_a_sample_that_fails_in_a_branch_or_in_the_users_code(backend, files):
    files[6].write_bytes(images.encode(images.picture(10, 10)))
    running = []

    def check(label):
        running.append(int(label[0]))
        if label == 13:
            raise ValueError("unlucky")
        return label

    @pipeline_def(batch_size=4, num_threads=2, on_error="skip", enable_conditionals=True)
    def define():
        encoded, labels = fn.readers.file(files=files)
        pixels = fn.decoders.image(encoded, device=backend.decoder_device)
        checked = fn.python_function(labels, function=check)
        if labels[0] > 5:
            pixels = fn.crop(pixels, crop=(40, 48))
        return pixels, checked

    pipe = define()
    assert {6, 13}.isdisjoint(labels_of_sound(pipe, files, 5))
    assert [os.path.basename(source) for source, _ in pipe.skipped] == ["06.jpg", "13.jpg"]
    assert running.index(8) > max(i for i, label in enumerate(running[:16]) if label == 7)


def test_batches_on_the_device_help_themselves(kernels, monkeypatch):
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    where = "cuda" if kernels.device == "gpu" else "cpu"
    batch = [torch.full((n, n, 3), n, dtype=torch.uint8, device=where) for n in (9, 2, 3, 8)]

    @pipeline_def(batch_size=4, num_threads=1, on_error="skip", prefetch_queue_depth=3)
    def define():
        return fn.crop(fn.external_source(lambda: batch, device=kernels.device), crop=(5, 5))

    pipe = define(max_skipped=12)
    assert [sample.max() for sample in arrays(pipe.run()[0])] == [9, 8, 8, 8]
    assert [source for source, _ in pipe.skipped] == [f"sample {n} of its epoch" for n in (1, 2)]
    assert paths(pipe)["wave.direct"]
    batch[:] = batch[1:3]
    assert "no good sample was found" in take(pipe, 5)[-1]
    assert len(pipe.skipped) == 12  # In a batch with no good sample, each one is named.


@pytest.mark.parametrize(("limit", "count"), [(None, 10), (2, 2), (0, 0)])
def test_too_many_bad_files_raise(files, limit, count):
    for file in files[:count]:
        file.unlink()
    labels_of_sound(decoded(files, max_skipped=limit), files, 10)
    files[19].unlink()
    with pytest.raises(OperatorError, match=f"more than {count} samples .*`max_skipped`.*No such"):
        labels_of_sound(decoded(files, max_skipped=limit), files, 5)


def test_a_lost_mount_raises_and_the_default_limit_is_one_percent(files, tmp_path):
    names = [tmp_path / f"lost{index}.jpg" for index in range(1500)]
    pipe = decoded(names, prefetch_queue_depth=1)
    for _ in range(2):
        with pytest.raises(OperatorError, match="more than 15 samples"):
            pipe.run()
    loader = DALIGenericIterator(decoded(names), ["x", "y"], reader_name="files")
    with pytest.raises(OperatorError, match="more than 15 samples"):
        next(loader)
    with pytest.raises(OperatorError, match=r"no good sample .* among 2 others.*No such file"):
        decoded(names[:3]).run()


def test_every_sample_of_a_lost_container_counts(tmp_path):
    paths = [write_recordio(tmp_path / name, [(b"abc", 1)] * 30)["path"][0] for name in "ab"]

    @pipeline_def(batch_size=4, num_threads=1, on_error="skip")
    def records():
        return fn.readers.mxnet(path=paths, random_shuffle=True, seed=1)

    (pipe := records()).build()
    os.truncate(paths[1], 0)
    assert "more than 10 samples" in take(pipe, 15)[-1]


def test_faults_of_the_program_are_not_skipped(files):
    @pipeline_def(batch_size=2, num_threads=1, on_error="skip")
    def define():
        return fn.decoders.image(fn.readers.file(files=files)[1])

    pipe = define()
    with pytest.raises(OperatorError, match="1-D array of uint8"):
        pipe.run()
    assert pipe.skipped == []


def test_the_odd_one_out_is_blamed_but_neither_of_two(tmp_path):
    for index in range(4):
        np.save(tmp_path / f"{index}.npy", np.ones((2, 3 + (index == 0)), np.float32))

    @pipeline_def(num_threads=1, on_error="skip")
    def define():
        return fn.normalize(fn.readers.numpy(file_root=tmp_path), axes=[0], batch=True)

    four, two = define(batch_size=4), define(batch_size=2)
    assert four.run()[0].shape() == [(2, 3)] * 4 and [*dict(four.skipped)] == ["./0.npy"]
    assert "must agree" in take(two, 1)[0] and not two.skipped


def test_a_sample_without_a_name_counts_once_over_all_epochs():
    batches = [[np.frombuffer(file, np.uint8) for file in (FILES[0], b"text")]]

    @pipeline_def(batch_size=2, num_threads=1, on_error="skip", max_skipped=1)
    def define():
        return fn.decoders.image(fn.external_source(batches, cycle="raise"))

    pipe = define()
    assert [isinstance(batch, list) for batch in take(pipe, 6)] == [True, False] * 3


def test_failures_in_a_batch_end_in_the_next_good_row_of_each_place():
    rng = np.random.default_rng(0)
    for _ in range(200):
        is_bad, failures = rng.random((3, 5)) < 0.5, []
        is_bad[:, rng.integers(5)] = False
        while (failing := np.flatnonzero(is_bad.flat[rows := good_rows(15, 5, failures)])).size:
            failures.append(int(rng.choice(failing)))
        want = [
            5 * batch + next(r % 5 for r in range(row, row + 5) if not is_bad[batch, r % 5])
            for batch, row in np.ndindex(3, 5)
        ]
        assert rows.tolist() == want
