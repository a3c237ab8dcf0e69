"""What a run holds stops growing, and goes back. The garbage collector is off throughout."""

import ctypes
import gc
import shutil
import threading
import weakref

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from support.batches import assert_same_batches, take, use_groups, use_parts
from support.datasets import where
from support.images import picture
from support.pipelines import arrays, assert_equal
from support.profiles import tune
from support.waiting import soon
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import invert

import torchdali.transforms
from torchdali import DataLoader, backend, fn, pipeline_def, types
from torchdali._engine import executor
from torchdali._graph import eager
from torchdali._image.decode import exact, host
from torchdali._image.decode.host import HostDecoding
from torchdali._image.decode.lookahead import Lookahead
from torchdali._runtime.concurrency import threads
from torchdali._runtime.cuda import scratch_pool
from torchdali._runtime.memory import recycling, scratch

MIB = 1 << 20
# A huge image takes 137 MiB, and fifty leaked epochs or pipelines would take more.
SLACK = {"host": 16 * MIB, "pinned": 32 * MIB, "gpu": 48 * MIB, "threads": 0, "descriptors": 0}


@pytest.fixture(autouse=True)
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class MallocInfo(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_size_t * 10),)


def host_bytes():
    """Those in use. The resident size also has a spare for each of malloc's arenas."""
    info = ctypes.CDLL(None).mallinfo2
    info.restype = MallocInfo
    sizes = info().sizes
    return sizes[4] + sizes[7]


def levels():
    """Once the threads are idle."""
    assert soon(lambda: not any("torchdali" in thread.name for thread in threading.enumerate()))
    process, on_gpu = psutil.Process(), torch.cuda.is_initialized()
    pinned = getattr(torch.cuda, "host_memory_stats", dict)()  # Older torch does not count it.
    return {
        "host": host_bytes(),
        "pinned": pinned.get("allocated_bytes.current", 0) * on_gpu,
        "gpu": torch.cuda.memory_reserved() * on_gpu + scratch_pool.reserved_bytes(),
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
    }


def levels_without_caches():
    """What a deleted pipeline had from torch stays in torch's caches, for the next one."""
    levels()
    backend.ReleaseUnusedMemory()
    return levels()


def assert_no_growth(before, levels=levels):
    def growth():
        now = levels()
        return {
            name: now[name] - was for name, was in before.items() if now[name] > was + SLACK[name]
        }

    assert soon(lambda: not growth()), growth()


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    for name in ("huge.jpg", "huge.png"):
        Image.new("L", (6000, 6000), 99).save(folder / name, compress_level=1)
    return folder


@pipeline_def(batch_size=4, num_threads=2, seed=1, on_error="skip")
def recipe(files, device, size=256):
    encoded, labels = fn.readers.file(files=files)
    images = fn.decoders.image(encoded, device="mixed" if device == "gpu" else "cpu")
    images = fn.resize(images, size=size, antialias=False)
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip()), labels


def test_fifty_epochs_with_a_huge_image_and_bad_files(device, photo_folder, huge, tmp_path):
    files = [*sorted(photo_folder.glob("*/*"))[:5], huge / "huge.jpg", tmp_path / "lost.jpg"]
    files.append(tmp_path / "cut.jpg")
    files[-1].write_bytes(files[0].read_bytes()[:2000])
    pipe = recipe(files, device, prefetch_queue_depth=1)
    # A wave would hold 32 of these epochs, so the levels would depend on when they are read.
    pipe._work_source._groups_batches = False
    take(pipe, 2 * 10)

    def without_spares():
        """Whether a second large block is kept depends on how a retry and a worker overlap."""
        levels()
        recycling.release_spares()
        return levels()

    before = without_spares()
    for _ in range(2 * 40):
        pipe.run()
    assert_no_growth(before, without_spares)
    assert len(pipe.skipped) == 2


@pytest.mark.parametrize("name", ["huge.jpg", "huge.png"])
def test_the_memory_of_one_huge_image_goes_back(device, photo_folder, huge, name):
    photos = sorted(photo_folder.glob("*/*"))
    take(recipe([huge / name], device, batch_size=1), 1)  # It loads libraries and kernels.
    pipe = recipe([*photos * 250, huge / name, *photos * 5000], device, size=8)
    pipe._work_source._groups_batches = False
    take(pipe, 20)
    before = levels()
    pipe._scheduler.skip(725)
    assert 3000 in np.concatenate([pipe.run()[1].as_array() for _ in range(40)])
    assert_no_growth(before)


@pytest.mark.parametrize(
    "use", ["output", "used twice", "floats", "masks", "loader", "eager", "views", "joined views"]
)
def test_the_cpu_decodes_large_photographs_one_for_each_thread(tmp_path, monkeypatch, use):
    for index in range(13):
        (tmp_path / "class").mkdir(exist_ok=True)
        image = Image.fromarray(picture(400, 300, seed=index))
        image.convert("L" if use == "masks" else "RGB").save(tmp_path / f"class/{index}.jpg")
    steps = torchdali.transforms.Compose([v2.ColorJitter(0.4), v2.Resize(8), v2.PILToTensor()])

    @pipeline_def(batch_size=13, num_threads=2, seed=1)
    def define():
        decoding = {"floats": {"dtype": types.FLOAT}, "masks": {"palette_indices": True}}
        files, _ = fn.readers.file(file_root=tmp_path)
        small = fn.resize(images := fn.decoders.image(files, **decoding.get(use, {})), size=8)
        if "views" in use:
            other = fn.hsv(fn.random_resized_crop(images, size=8), hue=30)
            return (other, small) if use == "views" else fn.cat(small, other)
        return small + small if use == "used twice" else small

    def first_batch():
        torch.manual_seed(0)
        if use == "loader":
            loader = DataLoader(ImageFolder(tmp_path, steps), 13, num_workers=2, device="cpu")
            return [*next(iter(loader))[0].numpy()]
        if use == "eager":
            files = [*map(torchdali.EncodedImage, sorted(tmp_path.glob("*/*")))]
            return [image.cpu().numpy() for image in steps(files)]
        return arrays(define().run()[0])

    want, buffers, held, staging = first_batch(), [], [], host.staging_for_images

    def counted(sizes, device):
        buffers.append((weakref.ref(buffer := staging(sizes, device)), len(sizes)))
        held.append(sum(count for reference, count in buffers if reference() is not None))
        return buffer

    levels()
    use_parts(monkeypatch, 100_000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(eager, "_workspace", eager._workspace.__wrapped__)
    monkeypatch.setattr(exact if use == "masks" else host, "staging_for_images", counted)
    assert_equal(first_batch(), want)
    assert 1 <= max(held) <= 2


def turned(images):
    return fn.rotate(images, angle=fn.random.uniform(range=(0, 90)))


def sometimes_turned(images):
    if fn.random.coin_flip(probability=0.8):
        images = turned(images)
    return images


@pytest.mark.parametrize("step", [turned, sometimes_turned, lambda images: images / 255])
def test_steps_before_the_resize_keep_few_photographs_in_memory(tmp_path, monkeypatch, step):
    for index in range(13):
        Image.fromarray(picture(400, 300, seed=index)).save(tmp_path / f"{index:02}.jpg")
    (tmp_path / "05 cut.jpg").write_bytes((tmp_path / "05.jpg").read_bytes()[:2000])

    @pipeline_def(batch_size=13, num_threads=2, seed=1, enable_conditionals=True, on_error="skip")
    def define():
        files, labels = fn.readers.file(file_root=tmp_path)
        return fn.resize(step(fn.decoders.image(files)), size=8), labels

    want, sizes, staging = define().run()[0], [], host.staging_for_images

    def counted(own, device):
        sizes.append(len(own))
        return staging(own, device)

    levels()
    use_parts(monkeypatch, 100_000)
    monkeypatch.setattr(host, "staging_for_images", counted)
    got = (pipe := define()).run()[0]
    assert_equal(arrays(got), arrays(want))
    assert [image.source_info() for image in got] == [image.source_info() for image in want]
    assert [source for source, _ in pipe.skipped] == ["05 cut.jpg"]
    assert max(sizes) == 1


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("route", ["fused", "captured", "encoded", "own step", "torch"])
def test_a_batch_is_freed_when_the_user_drops_it(device, photo_folder, route, workers):
    steps = [v2.Resize((8, 8)), v2.ToImage()]
    if route in ("encoded", "own step"):
        dataset = [(torchdali.EncodedImage(path), 0) for path in sorted(photo_folder.glob("*/*"))]
        settings = {"transform": v2.Compose([v2.Lambda(invert)] * (route == "own step") + steps)}
    else:
        known = v2.Compose(steps)
        dataset = ImageFolder(photo_folder, known if route == "fused" else lambda x: known(x))
        settings = {"capture": route != "torch"}
    loader = DataLoader(dataset, 2, num_workers=workers, device=where(device), **settings)
    given = [weakref.ref(batch[0]) for batch in loader]
    assert len(given) == 6 and not any(reference() is not None for reference in given)


def test_a_warp_on_the_cpu_leaves_nothing_for_the_collector():
    image = torch.zeros(500, 500, 3, dtype=torch.uint8)
    fn.rotate(image, angle=10)
    before = host_bytes()
    for _ in range(5):
        fn.rotate(image, angle=10)
    assert host_bytes() < before + SLACK["host"]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [4, 1, 0, 5, 3, 2]])
def test_the_host_decodes_ahead_of_a_gpu_within_a_budget(order, monkeypatch):
    tune(monkeypatch, lookahead_bytes=1024 * MIB)
    sizes, started = [size * MIB for size in (500, 0, 500, 500, 2000, 500)], []

    def start(wave):
        started.append(wave)
        return f"wave {wave}"

    (ahead := Lookahead(sizes, torch.device("cpu"))).fill(start)
    assert started == [0, 2]
    for count, wave in enumerate(order, 1):
        assert ahead.take(wave, start) == (f"wave {wave}" if sizes[wave] else None)
        assert sum(sizes[early] for early in started if early not in order[:count]) <= 1024 * MIB
    assert sorted(started) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("survivors", [0, 1])
def test_fifty_pipelines_and_an_output_that_outlives_them(device, photo_folder, survivors):
    files = sorted(photo_folder.glob("*/*"))
    others = [recipe(files, device) for _ in range(survivors)]
    for other in others:
        other.run()
    kept = recipe(files, device).run()[0]
    want, before, scratch = arrays(kept), levels_without_caches(), scratch_pool.reserved_bytes()
    for index in range(50):
        pipe = recipe(files, device, size=300 + 4 * index, batch_size=8)
        pipe.run()
    del pipe
    assert soon(lambda: scratch_pool.reserved_bytes() <= scratch)
    assert_no_growth(before, levels_without_caches)
    assert_equal(arrays(kept), want)


def test_prefetched_batches_are_dropped_before_memory_is_given_back(photo_folder, monkeypatch):
    pipe = recipe(sorted(photo_folder.glob("*/*")), "cpu")
    pipe.run()
    waves = [weakref.ref(wave.future) for wave in pipe._scheduler._waves]
    levels()
    held = []
    monkeypatch.setattr(
        torchdali._runtime.process, "trim_heap", lambda: held.append([w() for w in waves])
    )
    del pipe
    assert held == [[None, None]]


@pytest.mark.parametrize("door", ["pipeline", "loader"])
def test_a_group_is_kept_until_a_slow_consumer_reaches_its_end(photo_folder, monkeypatch, door):
    """Otherwise pinned memory for one more would be added whenever it first ran ahead."""
    use_groups(monkeypatch, wave=4, group=8)
    plans, alive, plan = weakref.WeakSet(), [], executor.Executor.plan

    def counted(*arguments):
        plans.add(future := plan(*arguments))
        alive.append(len(plans))
        return future

    monkeypatch.setattr(executor.Executor, "plan", counted)
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.01)
    if door == "pipeline":
        step = recipe(sorted(photo_folder.glob("*/*")), "cpu", 8).run
    else:
        photos = ImageFolder(photo_folder, v2.Compose([v2.Resize((8, 8)), v2.PILToTensor()]))
        step = iter(DataLoader(photos, 4, sampler=[*range(12)] * 20, device="cpu")).__next__
    for _ in range(24):
        step()
        levels()
    assert alive[-6:] == [executor.GROUPS_AHEAD + 2] * 6


def test_a_kept_error_does_not_keep_its_batch(device, huge, tmp_path, monkeypatch):
    tune(monkeypatch, group_samples=2)  # Or later batches would be decoded ahead, and kept.
    cut = shutil.copy(huge / "huge.png", tmp_path)
    with open(cut, "r+b") as file:
        file.truncate(30_000)
    pipe = recipe([huge / "huge.png", cut], device, on_error="raise", batch_size=2)
    with pytest.raises(RuntimeError, match="truncated") as kept:
        pipe.run()
    levels()
    assert kept.value and not any(type(thing) is HostDecoding for thing in gc.get_objects())


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_it_carries_on_after_running_out_of_memory(kernels, photo_folder, monkeypatch, on_error):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError("no room")

    files = sorted(photo_folder.glob("*/*"))
    pipe = recipe(files, kernels.device, 16, on_error=on_error)
    with monkeypatch.context() as patch:
        patch.setattr(scratch.MemoryUse, "arena", exhausted)
        with pytest.raises(torch.OutOfMemoryError):
            pipe.run()
    assert_recovers(pipe, recipe(files, kernels.device, 16), failed=1)


def assert_recovers(pipe, undisturbed, failed):
    """Batches that were prefetched meanwhile may fail too."""
    while True:
        try:
            got = take(pipe, 3)
            break
        except torch.OutOfMemoryError:
            failed = pipe.state_dict()["progress"]["iteration"]
            assert failed < 200
    assert_same_batches(got, take(undisturbed, failed + 3)[failed:])
    assert pipe.skipped == []


@pytest.mark.gpu
def test_it_carries_on_after_the_gpu_was_really_full(photo_folder):
    files = sorted(photo_folder.glob("*/*"))
    pipe = recipe(files, "gpu", 2000)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 64 * MIB
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            pipe.run()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_recovers(pipe, recipe(files, "gpu", 2000), failed=1)
