"""On the CPU, a step that cannot be fused gets large samples a few at a time."""

import itertools

import numpy as np
import pytest
import torch
from support import images
from support.batches import assert_same_batches, take, use_parts
from support.pipelines import paths
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from torchdali import DataLoader, OperatorError, fn, pipeline_def, types
from torchdali._engine import executor
from torchdali._image.decode import host
from torchdali._storage import files as local_files

COUNT, THREADS, SIZE = 11, 2, (64, 80)
SEED = 19  # With it, the last sample draws the largest number.
IMAGE_BYTES = 3 * SIZE[0] * SIZE[1]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a").mkdir()
    paths = [tmp_path / f"a/{index:02}.jpg" for index in range(COUNT)]
    for index, path in enumerate(paths):
        path.write_bytes(images.encode(images.picture(SIZE[0], SIZE[1] - index, seed=index)))
    return paths


@pytest.fixture
def decoded(monkeypatch):
    """How many images each decode had."""
    counts, staging = [], host.staging_for_images
    monkeypatch.setattr(
        host,
        "staging_for_images",
        lambda sizes, to: counts.append(len(sizes)) or staging(sizes, to),
    )
    return counts


def built(graph, **settings):
    usual = {"batch_size": COUNT, "num_threads": THREADS, "seed": 1, "device_id": None}
    (pipe := pipeline_def(graph, enable_conditionals=True, **usual | settings)()).build()
    return pipe


def unfused(images):
    return fn.normalize(images, dtype=types.UINT8, scale=40, shift=128)


def shrunk(images):
    return fn.random_resized_crop(images, size=8)


def sometimes(images):
    images = unfused(images)
    if fn.random.coin_flip():
        images = fn.brightness(images, brightness=fn.random.uniform(range=(0.5, 1.5)))
    return shrunk(images)


def twice(images):
    small = shrunk(fn.cat(images, images))
    return small, small, fn.flip(small)


def sometimes_padded(images):
    small = fn.resize(unfused(images), resize_shorter=9)
    return [fn.pad(small) if fn.random.coin_flip(probability=0.7) else fn.flip(small)]


STEPS = {
    "padded in a branch": sometimes_padded,
    "unfused": lambda images: [shrunk(unfused(images))],
    "conditional": lambda images: [sometimes(images)],
    "used twice": twice,
    "padded": lambda images: [fn.pad(fn.resize(unfused(images), resize_shorter=9))],
    "mixed": lambda images: [
        fn.permute_batch(shrunk(unfused(images)), indices=fn.batch_permutation()),
        fn.normalize(fn.resize(images, size=4), batch=True),
    ],
}


def reading(files, steps):
    def graph():
        encoded, labels = fn.readers.file(files=files, random_shuffle=True)
        return *steps(fn.decoders.image(encoded)), labels

    return graph


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("fitting", [1, 4])
def test_the_results_are_those_of_the_whole_batch(files, monkeypatch, decoded, name, fitting):
    want = take(built(graph := reading(files, STEPS[name]), prefetch_queue_depth=1), 3)
    use_parts(monkeypatch, fitting * IMAGE_BYTES)
    assert_same_batches(take(pipe := built(graph), 3), want)
    assert paths(pipe)["program.in_parts"]
    assert max(decoded[-6:]) <= max(fitting, THREADS)


@pytest.mark.gpu
def test_steps_on_the_gpu_may_follow(files, monkeypatch):
    def steps(images):
        small = fn.resize(unfused(images).gpu(), resize_shorter=9)
        return fn.flip(small, horizontal=fn.random.coin_flip()), fn.pad(small)

    graph, settings = reading(files, steps), {"device_id": 0}
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want = take(built(graph, **settings), 6)
    use_parts(monkeypatch, 2 * IMAGE_BYTES)
    assert_same_batches(take(pipe := built(graph, **settings), 6), want)
    assert paths(pipe)["program.in_parts"]


def test_names_stay_and_files_are_read_once(files, monkeypatch):
    graph, reads, room = reading(files, STEPS["unfused"]), [], local_files.make_room
    want = [image.source_info() for image in built(graph, exec_async=False).run()[0]]
    use_parts(monkeypatch, sum(file.stat().st_size for file in files))
    monkeypatch.setattr(local_files, "make_room", lambda *a: reads.append(len(a[0])) or room(*a))
    got = (pipe := built(graph)).run()[0]
    assert [image.source_info() for image in got] == want
    assert paths(pipe)["program.in_parts"] and set(reads) == {COUNT}


def test_each_function_gets_each_sample_once_and_in_order(files, monkeypatch):
    def calls():
        def noting(name):
            return lambda image: log.append((name, image.shape[1], image.sum())) or image

        def graph():
            images = fn.decoders.image(fn.readers.file(files=files)[0])
            images = fn.python_function(images, function=noting("a"), output_layouts="HWC")
            return fn.python_function(shrunk(images), function=noting("b"))

        log = []
        take(pipe := built(graph), 3)
        return log[: 3 * 2 * COUNT], paths(pipe)["program.in_parts"]

    want, _ = calls()
    use_parts(monkeypatch, IMAGE_BYTES)
    got, divided = calls()
    assert got == want and divided


@pytest.mark.parametrize("threads", [1, 2, 4])
@pytest.mark.parametrize("gets", ["images", "labels"])
def test_a_bad_file_does_not_repeat_a_functions_calls(files, monkeypatch, threads, gets):
    def graph():
        counter = itertools.count()
        encoded, labels = fn.readers.file(files=files)
        images = fn.decoders.image(encoded)
        given = images if gets == "images" else labels
        numbers = fn.python_function(given, function=lambda _: np.int64(next(counter)))
        return numbers, shrunk(fn.cat(images, images))

    files[7].write_bytes(files[7].read_bytes()[:-400])
    use_parts(monkeypatch, 2 * IMAGE_BYTES)
    pipe = built(graph, num_threads=threads, on_error="skip")
    assert pipe.run()[0].as_array().tolist() == [*range(COUNT)]
    assert paths(pipe)["program.in_parts"]


def test_a_stand_in_that_fails_later_leaves_its_own_place_too(files, monkeypatch):
    """The last file is bad, and the first, which replaces it, is too narrow for that place."""

    def graph():
        encoded = fn.external_source(lambda: [np.fromfile(file, np.uint8) for file in files[::-1]])
        place = fn.random.uniform(range=(0, 1))
        images = unfused(fn.decoders.image(encoded))
        return fn.slice(
            images, start=fn.cast(place > limit, dtype=types.INT32) * 70, shape=2, axes=1
        )

    draws = built(lambda: fn.random.uniform(range=(0, 1)), seed=SEED).run()[0].as_array()
    limit = float(np.sort(draws)[-2:].mean())
    assert draws.argmax() == COUNT - 1
    files[0].write_bytes(files[0].read_bytes()[:-400])
    want = (whole := built(graph, on_error="skip", seed=SEED)).run()[0].as_array()
    use_parts(monkeypatch, IMAGE_BYTES)
    pipe = built(graph, on_error="skip", seed=SEED)
    assert np.array_equal(pipe.run()[0].as_array(), want) and np.array_equal(want[0], want[1])
    assert pipe.skipped == whole.skipped and paths(pipe)["program.in_parts"]


def test_an_error_in_a_branch_gives_the_samples_number_in_the_batch(files, monkeypatch):
    def graph():
        encoded, labels = fn.readers.file(files=files)
        images = unfused(fn.decoders.image(encoded))
        if labels > 3:
            images = fn.crop(images, crop=(8, SIZE[1] - 6))
        return shrunk(images)

    for most_bytes in (1 << 30, IMAGE_BYTES):
        use_parts(monkeypatch, most_bytes)
        with pytest.raises(OperatorError, match=r"on sample 7 \(.*07"):
            built(graph).run()


def test_a_function_for_batches_gets_the_batch(files, monkeypatch):
    def graph():
        images = fn.decoders.image(fn.readers.file(files=files)[0])
        return fn.python_function(
            images, function=lambda x: [np.int64(len(x))] * len(x), batch_processing=True
        )

    use_parts(monkeypatch, IMAGE_BYTES)
    assert built(graph).run()[0].as_array().tolist() == [COUNT] * COUNT


def test_large_results_are_not_copied_together(files, monkeypatch):
    want = take(built(graph := reading(files, lambda images: [unfused(images)])), 2)
    use_parts(monkeypatch, IMAGE_BYTES)
    assert_same_batches(take(pipe := built(graph), 2), want)
    assert not paths(pipe)["program.in_parts"]


@pytest.mark.parametrize("source", ["reader", "external"])
def test_a_bad_file_is_named_and_replaced_as_in_the_whole_batch(files, monkeypatch, source):
    def graph():
        if source == "reader":
            encoded, labels = fn.readers.file(files=files)
            return shrunk(unfused(fn.decoders.image(encoded))), labels
        encoded = fn.external_source(lambda: [np.fromfile(file, np.uint8) for file in files])
        small = shrunk(unfused(fn.decoders.image(encoded)))
        return small, fn.external_source(lambda: np.arange(COUNT))

    files[7].write_bytes(files[7].read_bytes()[:-400])
    want = take(whole := built(graph, on_error="skip"), 2)
    use_parts(monkeypatch, IMAGE_BYTES)
    assert_same_batches(take(pipe := built(graph, on_error="skip"), 2), want)
    assert pipe.skipped == whole.skipped != [] and paths(pipe)["program.in_parts"]
    with pytest.raises(OperatorError, match="on sample 7"):
        built(graph).run()


def test_samples_of_another_type_in_a_later_part_are_found(tmp_path, monkeypatch):
    files = [tmp_path / f"{index:02}.npy" for index in range(COUNT)]
    for index, file in enumerate(files):
        np.save(file, np.zeros(1000, np.float32 if index < COUNT - 1 else np.int32))
    use_parts(monkeypatch, 1000)
    pipe = built(lambda: fn.decoders.numpy(fn.readers.file(files=files)[0])[:2])
    with pytest.raises(OperatorError, match=r"10\.npy"):
        pipe.run()


@pytest.mark.parametrize("door", ["pipeline", "loader"])
def test_uncompressed_files_are_read_a_few_at_a_time(tmp_path, monkeypatch, door):
    (tmp_path / "a").mkdir()
    for index in range(COUNT):
        (tmp_path / f"a/{index}.bmp").write_bytes(
            images.encode(images.picture(*SIZE, seed=index), "BMP")
        )

    def first_batch():
        if door == "pipeline":
            pipe = built(lambda: shrunk(fn.decoders.image(fn.readers.file(file_root=tmp_path)[0])))
            return pipe.run()[0].as_array()
        torch.manual_seed(0)
        photos = ImageFolder(tmp_path, v2.Compose([v2.RandomResizedCrop(8), v2.PILToTensor()]))
        return next(iter(DataLoader(photos, COUNT, device="cpu", num_workers=THREADS)))[0].numpy()

    monkeypatch.setattr(torch, "get_num_threads", lambda: THREADS)
    want, reads, room = first_batch(), [], local_files.make_room
    use_parts(monkeypatch, IMAGE_BYTES)
    monkeypatch.setattr(local_files, "make_room", lambda *a: reads.append(len(a[0])) or room(*a))
    assert np.array_equal(first_batch(), want)
    assert max(reads[-4:]) <= THREADS
