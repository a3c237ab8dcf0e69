"""Results depend on the seed alone: not on threads, prefetching, grouping, fusion or the cache."""

import gc
import shutil
import threading
import time
from unittest import mock

import numpy as np
import pytest
import torch
from support import images
from support.batches import assert_same_batches, take, use_groups, use_parts
from support.pipelines import arrays, assert_equal, paths
from support.profiles import tune

from torchdali import fn, pipeline_def
from torchdali._engine import executor
from torchdali._runtime import parts, profile


@pipeline_def(batch_size=3, num_threads=2, seed=7)
def recipe(root, backend, **reading):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, **reading)
    decoded = fn.decoders.image_random_crop(files, device=backend.decoder_device)
    resized = fn.resize(decoded, resize_shorter=fn.random.uniform(range=[16, 24]))
    normalised = fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), std=3)
    return normalised, labels + fn.random.normal(), files.source_info()


@pytest.fixture
def mixed_folder(photo_folder, tmp_path):
    root = shutil.copytree(photo_folder, tmp_path / "data")
    pixels = images.picture(50, 60)
    (root / "class0/a.png").write_bytes(images.encode(pixels, "PNG"))
    (root / "class1/b.jpg").write_bytes(images.encode(pixels, progressive=True, orientation=6))
    return root


@pytest.mark.parametrize(
    "settings",
    [
        {"num_threads": 1, "prefetch_queue_depth": 1},
        {"num_threads": 5, "prefetch_queue_depth": 4},
        {"fuse": False},
    ],
    ids=str,
)
def test_settings_do_not_change_results(backend, mixed_folder, settings):
    want = take(recipe(mixed_folder, backend), 6)
    assert_same_batches(take(recipe(mixed_folder, backend, **settings), 6), want)


@pytest.mark.parametrize("fault", [None, "header", "scan"])
@pytest.mark.parametrize("cache", [None, "gpu"])
def test_groups_do_not_change_results_or_spread_errors(
    backend, mixed_folder, monkeypatch, fault, cache
):
    if fault:
        whole = images.encode(images.picture(80, 80))
        (mixed_folder / "class2/bad.jpg").write_bytes(whole[: 20 if fault == "header" else 900])
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want = take(recipe(mixed_folder, backend), 20)
    assert sum(isinstance(batch, str) for batch in want) == (4 if fault else 0)

    groups, plan = [], executor.Executor.plan
    monkeypatch.setattr(
        executor.Executor, "plan", lambda *a: groups.append((a[1].size, a[2])) or plan(*a)
    )
    use_groups(monkeypatch)
    assert_same_batches(take(recipe(mixed_folder, backend, cache=cache), 20), want)
    assert set(groups) == {(18, 3)}


def arena_sizes(pipe):
    """A list that gets the size of each block of scratch memory that the decoder asks for."""
    sizes, workspace = [], pipe._work_source.workspace
    arena = workspace.memory.arena
    workspace.memory.arena = lambda size: sizes.append(size) or arena(size)
    return sizes


def test_a_wave_of_larger_samples_than_foreseen_runs_in_batches(kernels, tmp_path, monkeypatch):
    for name, side in (("small.jpg", 16), ("large.jpg", 200)):
        (tmp_path / name).write_bytes(images.encode(images.picture(side, side)))

    @pipeline_def(batch_size=2, num_threads=2)
    def define():
        names = ["small.jpg"] * 8 + ["large.jpg"] * 40
        files, labels = fn.readers.file(file_root=tmp_path, files=names)
        return fn.resize(fn.decoders.image(files, device=kernels.decoder_device), size=8), labels

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want = take(define(), 24)
    use_groups(monkeypatch, wave=16, group=32)
    tune(monkeypatch, wave_bytes=100_000)  # Less than one large image.
    tune(monkeypatch, most_wave_bytes=300_000)
    sizes = arena_sizes(pipe := define())
    assert_same_batches(take(pipe, 24), want)
    assert paths(pipe)["wave.retried"]
    assert max(sizes) < 4 * 200 * 200 * 6  # Pixels and planes of fewer than four large images.


@pytest.mark.parametrize("batch_size", [7, 12])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_batch_that_needs_much_memory_runs_in_parts(
    kernels, mixed_folder, monkeypatch, batch_size, on_error
):
    (mixed_folder / "class2/bad.jpg").write_bytes(images.encode(images.picture(80, 80))[:900])

    @pipeline_def(batch_size=batch_size, num_threads=2, seed=1, on_error=on_error)
    def define():
        files, labels = fn.readers.file(file_root=mixed_folder, pad_last_batch=True)
        decoded = fn.decoders.image(files, device=kernels.decoder_device)
        return fn.hue(fn.resize(decoded, resize_shorter=8), hue=fn.random.uniform() * 90), labels

    use_groups(monkeypatch, wave=1, group=1)
    whole = arena_sizes(pipe := define())
    want = take(pipe, 6)
    assert not paths(pipe)["wave.in_parts"]
    use_parts(monkeypatch, 40_000)
    largest, sizes = max(whole), arena_sizes(pipe := define())
    assert_same_batches(take(pipe, 6), want)
    assert paths(pipe)["wave.in_parts"] and max(sizes) < largest / 2


@pytest.mark.parametrize(
    ("counts", "large", "waves", "want"),
    [
        ((256, 0), 0, 1, 1),
        ((512, 0), 0, 1, 2),
        ((128, 128), 20, 1, 16),
        ((192, 64), 20, 1, 16),
        ((256, 256), 2, 2, 2),  # The mean of the waves would fit.
        ((255, 1), 2048, 1, 1),  # Parts would not help.
        ((509, 0), 0, 1, 1),  # They would be single images.
    ],
)
def test_the_largest_part_decides_how_many_there_are(monkeypatch, counts, large, waves, want):
    needs = np.repeat([1, large], counts) << 20
    monkeypatch.setattr(profile, "of", lambda device: profile.for_gpu(80 << 30, 132))
    output = mock.MagicMock(sample_bytes=needs, sizes=needs // 100, dtype=torch.uint8)
    output.device, output.__len__.return_value = torch.device("cuda"), len(needs)
    last_part = needs[-len(needs) // (want * waves) :]
    assert parts.choose(output, int(needs.sum()), waves) == (want, last_part.sum())


def test_padding_is_read_once_and_runs_in_small_parts(kernels, tmp_path, monkeypatch):
    for name, side in (("small.jpg", 16), ("large.jpg", 200)):
        (tmp_path / name).write_bytes(images.encode(images.picture(side, side)))
    files = [tmp_path / "small.jpg", tmp_path / "large.jpg"]

    @pipeline_def(batch_size=16, num_threads=2, seed=1, prefetch_queue_depth=1)
    def define(files):
        encoded, _ = fn.readers.file(files=files, pad_last_batch=True)
        shrunk = fn.resize(fn.decoders.image(encoded, device=kernels.decoder_device), size=8)
        return fn.resize(shrunk, size=4), encoded

    use_groups(monkeypatch, wave=1, group=1)
    use_parts(monkeypatch, 200_000)
    sizes = arena_sizes(pipe := define([files[0]] * 11 + [files[1]]))
    got = [arrays(output) for output in pipe.run()]
    assert max(sizes) < 3 * 200 * 200 * 6  # Pixels and planes of fewer than three large images.
    assert paths(pipe)["read.native"] in (12, 24)  # The next batch may have been prefetched.
    want = [arrays(output) for output in define(files * 8).run()]
    for own, pair in zip(got, want, strict=True):
        assert_equal(own, [pair[0]] * 11 + [pair[1]] * 5)


def test_each_copy_of_a_bad_last_file_is_replaced(photo_folder, tmp_path):
    files = [*sorted(photo_folder.glob("*/*"))[:2], tmp_path / "lost.jpg"]

    @pipeline_def(batch_size=6, num_threads=2, seed=1, on_error="skip")
    def define():
        return fn.readers.file(files=files, pad_last_batch=True)

    encoded, labels = map(arrays, (pipe := define()).run())
    assert np.ravel(labels).tolist() == [0, 1, 1, 1, 1, 1]
    assert [own.tobytes() for own in encoded] == [files[label[0]].read_bytes() for label in labels]
    assert [source for source, _ in pipe.skipped] == [str(files[2])]


def test_seeds(backend, photo_folder):
    first, other, *unseeded = (
        take(recipe(photo_folder, backend, seed=s), 1)[0] for s in (1, 2, None, -1)
    )
    assert not np.array_equal(first[-4], other[-4])
    assert not np.array_equal(unseeded[0][-4], unseeded[1][-4])


@pytest.mark.parametrize("cache", ["host", "gpu"])
@pytest.mark.parametrize("cache_bytes", [None, 30_000, 0])
def test_the_cache_does_not_change_results(backend, mixed_folder, cache, cache_bytes):
    pipe = recipe(mixed_folder, backend, cache=cache, cache_bytes=cache_bytes)
    assert_same_batches(take(pipe, 12), take(recipe(mixed_folder, backend), 12))
    taken = paths(pipe)
    from_disk = taken["read.native"]
    assert (from_disk == 14, taken["read.cache"] > 0) == (cache_bytes is None, cache_bytes != 0)
    feed = next(iter(pipe._work_source.feeds.values()))
    assert sum(map(len, feed._record_cache._slabs)) <= (cache_bytes or np.inf)


@pytest.mark.parametrize("cache", ["host", "gpu"])
def test_later_epochs_skip_the_disk(backend, mixed_folder, cache):
    contents = {
        p.relative_to(mixed_folder).as_posix(): p.read_bytes() for p in mixed_folder.glob("*/*")
    }

    @pipeline_def(batch_size=7, num_threads=2)
    def graph():
        files, _ = fn.readers.file(file_root=mixed_folder, cache=cache, random_shuffle=True)
        return files, fn.decoders.image(files, device=backend.decoder_device)

    pipe = graph()
    pipe.run(), pipe.run()
    for _ in range(6):
        files, decoded = pipe.run()
        want = [contents[sample.source_info()] for sample in files]
        assert [file.tobytes() for file in arrays(files)] == want
        assert_equal(arrays(decoded), list(map(images.pillow, want)))
    assert paths(pipe)["read.native"] == len(contents)


def test_outputs_outlive_the_pipeline_and_its_threads_end(backend, photo_folder):
    before = set(threading.enumerate())
    pipe = recipe(photo_folder, backend)
    kept = pipe.run()[0]
    want = arrays(kept)
    take(pipe, 5)
    del pipe
    gc.collect()
    deadline = time.monotonic() + 60
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not set(threading.enumerate()) - before
    assert_equal(arrays(kept), want)


@pytest.mark.parametrize("twice", [False, True])
def test_batches_on_the_device_are_planned_together(kernels, monkeypatch, twice):
    """Batch 5 has a grey image, which `hue` refuses, and batch 9 is short."""
    where, calls = "cuda" if kernels.device == "gpu" else "cpu", []

    def source():
        for index in range(14):
            calls.append(index)
            batch = [images.picture(5 + index, 6 + k, seed=index) for k in range(3 - (index == 9))]
            batch[1] = batch[1][..., : 1 if index == 5 else 3]
            yield [torch.tensor(image, device=where) for image in batch]

    @pipeline_def(batch_size=3, num_threads=1, seed=7)
    def define():
        x = fn.external_source(source, device=kernels.device)
        turned = fn.flip(fn.hue(x, hue=fn.random.uniform(range=(0, 90))))
        return (turned, x) if twice else turned

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want = take(define(), 14)
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    calls.clear()
    pipe, got = define(prefetch_queue_depth=4), []
    for step in range(14):
        got += take(pipe, 1)
        assert len(calls) <= step + 4
    assert_same_batches(got, want)
    assert [index for index, batch in enumerate(got) if isinstance(batch, str)] == [5]
    assert paths(pipe)["wave.direct"] and (paths(pipe)["wave.joined"] or twice)
    with pytest.raises(StopIteration):
        pipe.run()


def test_a_copy_of_joined_batches_has_its_own_memory(kernels, monkeypatch):
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    data = torch.ones(2, 600, device="cuda" if kernels.device == "gpu" else "cpu")

    @pipeline_def(batch_size=2, num_threads=1, prefetch_queue_depth=3)
    def define():
        return fn.copy(fn.external_source(lambda: data, no_copy=True, device=kernels.device))

    pipe = define()
    assert pipe.run()[0].data_ptr() != data.data_ptr()
    assert paths(pipe)["wave.joined"]


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("is_direct", [False, True])
def test_no_output_is_the_memory_that_a_source_has_lent(kernels, monkeypatch, is_direct, depth):
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: is_direct)
    data = torch.ones(2, 600, device="cuda" if kernels.device == "gpu" else "cpu")

    @pipeline_def(batch_size=2, num_threads=1, prefetch_queue_depth=depth)
    def define():
        lent = fn.external_source(lambda: data, no_copy=True, device=kernels.device)
        return fn.reshape(lent, shape=[2, -1]), lent

    outputs = (pipe := define()).run()
    data.zero_()
    assert all(np.all(arrays(output)) for output in outputs)
    assert bool(paths(pipe)["wave.direct"] + paths(pipe)["wave.joined"]) == is_direct


def test_merged_batches_are_each_padded_to_their_own_extents(photo_folder, monkeypatch):
    @pipeline_def(batch_size=3, num_threads=1, seed=1, enable_conditionals=True)
    def define():
        files, _ = fn.readers.file(file_root=photo_folder, random_shuffle=True)
        return fn.pad(files), fn.pad(files) if fn.random.coin_flip() else files

    want = take(define(), 12)
    use_groups(monkeypatch, group=12)
    pipe = define()
    assert_same_batches(take(pipe, 12), want)
    assert pipe._scheduler._planned_ahead and not paths(pipe)["wave.retried"]
