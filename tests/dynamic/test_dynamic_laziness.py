"""Calls wait so that they fuse, and loops run ahead. Neither may change a result."""

import gc
import multiprocessing
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.batches import use_groups
from support.images import picture
from torch.utils.data import DataLoader

import torchdali.experimental.dynamic as ndd
from torchdali import OperatorError
from torchdali._dynamic.lazy import evaluation
from torchdali._engine.executor import Executor
from torchdali._ops.image import decode
from torchdali._ops.image.dump import DumpImage


def recipe(files, device="cpu", rng=None, size=24, flips=True):
    decoded = ndd.decoders.image_random_crop(files, device=device, rng=rng)
    resized = ndd.resize(decoded, size=[size, size])
    mirror = ndd.random.coin_flip(batch_size=files.batch_size if flips else None, rng=rng)
    return ndd.crop_mirror_normalize(resized, mirror=mirror, mean=np.full(3, 120), std=58)


def steps(folder, body, epochs=3, batch_size=2):
    """What the body makes of each step."""
    reader, rng = ndd.readers.File(file_root=folder, random_shuffle=True), ndd.random.RNG(3)
    batches = (step for _ in range(epochs) for step in reader.next_epoch(batch_size))
    return [
        [output.torch().cpu() for output in body(number, files, labels, rng)]
        for number, (files, labels) in enumerate(batches)
    ]


def assert_as_one_by_one(got, *arguments, **options):
    with ndd.EvalMode.sync_full:
        torch.testing.assert_close(got, steps(*arguments, **options), rtol=0, atol=0)


@pytest.mark.parametrize("mode", [ndd.EvalMode.eager, ndd.EvalMode.deferred])
def test_the_recipe_is_one_kernel_and_decodes_only_its_crop(
    backend, mode, taken, photo_folder, monkeypatch
):
    windows, decode_windows = [], decode.decode_windows
    monkeypatch.setattr(
        decode, "decode_windows", lambda *a: windows.append(a[2]) or decode_windows(*a)
    )
    files, labels = ndd.readers.File(file_root=photo_folder)(batch_size=4)
    with mode:
        decoded = ndd.decoders.image(files, device=backend.device)
        resized = ndd.resize(decoded, size=60)
        images = ndd.crop_mirror_normalize(ndd.flip(resized), crop=(10, 10), std=58)
    assert not taken and images.batch_size == 4 and images.device.device_type == backend.device
    assert images.torch().shape == (4, 3, 10, 10) and labels.torch().shape == (4, 1)
    assert {path: taken[path] for path in taken if path.startswith(("decode", "sample"))} == {
        backend.decode_path: 4,
        backend.sample_path: 4,
    }
    assert windows[0].max() < 45
    assert resized.shape == [(60, 60, 3)] * 4


def test_two_crops_share_a_decode(taken, photo_folder):
    decoded = ndd.imread(sorted(photo_folder.glob("*/*")))
    crops = [ndd.random_resized_crop(decoded, size=16) for _ in range(2)]
    assert not torch.equal(crops[0].torch(), crops[1].torch())
    assert taken["decode.host"] == 12


def test_an_image_that_is_used_again_and_again_is_kept(taken, photo_folder):
    image = ndd.imread(photo_folder / "class0" / "00.jpg")
    for size in range(1, 9):
        assert ndd.resize(image, size=size).shape == (size, size, 3)
    assert taken["decode.host"] == 3


@pytest.mark.parametrize("flips", [True, False], ids=["each-sample", "whole-batch"])
@pytest.mark.parametrize("groups", [False, True])
def test_a_loop_runs_ahead(device, groups, flips, taken, photo_folder, monkeypatch):
    def body(number, files, labels, rng):
        images = recipe(files, device, rng, flips=flips)
        return images * np.float32([[[1]], [[2]], [[3]]]), labels.to_device(device)

    def whole(*step):
        return [*body(*step)]

    if groups:
        use_groups(monkeypatch, wave=4, group=12)
    got = steps(photo_folder, whole)
    assert taken["step.foreseen"] == 2 * (18 - 3) and not taken["wave.retried"]
    assert_as_one_by_one(got, photo_folder, whole)


def two_evaluations(number, files, labels, rng):
    return recipe(files, rng=rng).evaluate(), recipe(files, rng=rng).evaluate(), labels


def extra_draw(number, files, labels, rng):
    rng.advance(number in (7, 8))
    return recipe(files, rng=rng), labels


def same_seed(number, files, labels, rng):
    return recipe(files, rng=ndd.random.RNG(number // 6)), labels


def new_size(number, files, labels, rng):
    return recipe(files, rng=rng, size=8 + number // 7), labels


def new_tensor(number, files, labels, rng):
    return recipe(files, rng=rng) + np.array([number // 7]), labels


def taking_turns(number, files, labels, rng):
    return recipe(files, rng=rng, size=8 + number % 2), labels


def not_samplewise(number, files, labels, rng):
    noise = ndd.random.normal(shape=[3, 1, 1], rng=rng)
    order = ndd.batch_permutation(batch_size=2, rng=rng)
    return [ndd.permute_batch(x, indices=order) for x in (recipe(files, rng=rng) + noise, labels)]


@pytest.mark.parametrize(
    "body",
    [two_evaluations, extra_draw, same_seed, new_size, new_tensor, taking_turns, not_samplewise],
)
def test_a_guess_is_only_used_if_it_was_right(body, taken, photo_folder, monkeypatch):
    use_groups(monkeypatch, wave=4, group=8)
    got = steps(photo_folder, body)
    assert taken["step.foreseen"]
    assert_as_one_by_one(got, photo_folder, body)


def test_steps_with_random_tensors_are_combined(device, taken, photo_folder, monkeypatch):
    def body(number, files, labels, rng):
        images = recipe(files, device, rng)
        noise = ndd.random.normal(images, device=device, rng=rng)
        weights = ndd.random.beta(shape=[2], batch_size=2, rng=rng)
        order = ndd.batch_permutation(batch_size=2, rng=rng)
        return [ndd.permute_batch(images + noise, indices=order), labels * weights]

    use_groups(monkeypatch, wave=4, group=8)
    sizes, plan = [], Executor.plan
    monkeypatch.setattr(Executor, "plan", lambda *a: sizes.append(a[1].size) or plan(*a))
    got = steps(photo_folder, body)
    assert_as_one_by_one(got, photo_folder, body)
    assert sizes and taken["step.foreseen"] and not taken["wave.retried"]


def test_a_bad_file_fails_only_its_own_step(photo_folder, tmp_path, monkeypatch):
    use_groups(monkeypatch, wave=4, group=12)
    folder = shutil.copytree(photo_folder, tmp_path / "photos")
    (folder / "class2" / "09.jpg").write_bytes(b"no image")
    reader, failed = ndd.readers.File(file_root=folder), []
    for number in range(18):
        files, labels = reader(batch_size=2)
        images = recipe(files)
        try:
            images.evaluate()
        except OperatorError as error:
            assert "09.jpg" in str(error) and "image_random_crop(files" in str(error)
            failed.append(number)
        assert labels.torch()[0] == number % 6 // 2
    assert failed == [4, 10, 16]


def test_a_file_that_is_mended_in_time_does_not_fail(tmp_path, taken):
    for number in range(8):
        np.save(tmp_path / f"{number}.npy", number)
    (tmp_path / "6.npy").write_bytes(b"")
    reader = ndd.readers.Numpy(file_root=tmp_path)
    assert [reader().item() for _ in range(6)] == [*range(6)] and taken["step.foreseen"]
    (forecast,) = reader._runner._forecasts.values()
    assert isinstance(forecast._scheduler.wait()[0].outputs, OperatorError)
    np.save(tmp_path / "6.npy", 66)
    assert [reader().item() for _ in range(2)] == [66, 7]


def test_a_dropped_reader_frees_what_ran_ahead_at_once(photo_folder):
    reader = ndd.readers.File(file_root=photo_folder)
    kept = [recipe(files).evaluate() for files, _ in reader.next_epoch(2)]
    runner = weakref.ref(reader._runner)
    gc.disable()
    try:
        del reader
        assert runner() is None and len(kept) == 6
    finally:
        gc.enable()


def test_later_writes_reach_no_waiting_call(device):
    array = torch.ones(2, 3, device="cuda" if device == "gpu" else "cpu")
    wrapped = ndd.as_batch(array)
    doubled = wrapped * 2
    array += 1
    assert wrapped.torch().data_ptr() == array.data_ptr()
    tripled = doubled * 3
    doubled.torch().zero_()
    assert (tripled.torch() == 6).all() and not doubled.torch().any()
    copied = ndd.reshape(original := ndd.tensor([1, 2], device=device), shape=[2, 1])
    copied.torch().zero_()
    assert original.torch().tolist() == [1, 2]
    mean = [1.0]
    centred = ndd.crop_mirror_normalize(np.ones((1, 1, 1)), mean=mean, device=device)
    mean[0] = 5.0
    assert centred.item() == 0


def test_a_file_is_read_when_it_is_named(photo_folder, tmp_path):
    path = shutil.copy(photo_folder / "class0" / "00.jpg", tmp_path)
    image = ndd.imread(path)
    shutil.copy(photo_folder / "class0" / "01.jpg", path)
    assert image.shape == (70, 190, 3)


def test_a_loop_writes_no_file_ahead(photo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written, run = [], DumpImage.run
    monkeypatch.setattr(DumpImage, "run", lambda *a: written.append(a[2].source(0)) or run(*a))
    for files, _ in ndd.readers.File(file_root=photo_folder).next_epoch(1):
        ndd.dump_image(ndd.resize(ndd.decoders.image(files), size=4))
    assert written == [f"class{n // 4}/{n:02}.jpg" for n in range(12)]


def test_waiting_calls_hold_bounded_memory(monkeypatch):
    monkeypatch.setattr(evaluation, "_MOST_HELD_BYTES", 3000)
    sums = [ndd.reductions.sum(np.full(1000, n, np.uint8)) for n in range(10)]
    assert len(evaluation._ends.get()) == 4
    assert [total.item() for total in sums] == [*range(0, 10_000, 1000)]
    total = ndd.tensor(0)
    for _ in range(1200):
        total = total + 1
    assert total.item() == 1200


def test_modes_and_contexts_decide_when_a_fault_shows():
    def faulty():
        return ndd.crop(picture(4, 4), crop=(9, 9))

    with pytest.raises(OperatorError), ndd.EvalMode.sync_cpu:
        faulty()
    with pytest.raises(OperatorError), ndd.EvalContext(num_threads=3) as context:
        assert ndd.EvalContext.current() is context and context.num_threads == 3
        kept = faulty()
    assert ndd.EvalMode.current() is ndd.EvalMode.eager
    assert ndd.EvalContext.current() is ndd.EvalContext.default()
    with pytest.raises(OperatorError, match=r"return ndd\.crop"):
        kept.evaluate()


def test_threads_may_share_waiting_results():
    flipped = ndd.flip(image := picture(9, 9))
    with ThreadPoolExecutor(4) as threads:
        sums = [*threads.map(lambda n: np.asarray(flipped + n), range(16))]
    np.testing.assert_array_equal(sums, [image[:, ::-1].astype(int) + n for n in range(16)])


def _draw(queue):
    queue.put(ndd.random.uniform().item())


def test_forked_workers_draw_their_own_numbers():
    def in_children():
        ndd.random.uniform().item()
        queue = (context := multiprocessing.get_context("fork")).SimpleQueue()
        for _ in range(2):
            (child := context.Process(target=_draw, args=(queue,))).start()
            yield queue.get()
            child.join()

    with ThreadPoolExecutor(1) as thread:  # Its generator has never been seeded.
        assert len(thread.submit(lambda: {*in_children()}).result()) == 2


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_seed_gives_each_worker_and_epoch_its_own_numbers():
    def epoch(seed):
        options = {"collate_fn": lambda _: ndd.random.uniform().item(), "num_workers": 2}
        return [*DataLoader(range(2), generator=torch.Generator().manual_seed(seed), **options)]

    ndd.random.set_seed(1)
    first = epoch(0)
    assert len({*first, *epoch(1)}) == 4 and epoch(0) == first


@pytest.mark.gpu
def test_a_loop_on_a_gpu_is_planned_in_groups(photo_folder, monkeypatch):
    def body(number, files, labels, rng):
        return recipe(files, "gpu", rng), labels

    sizes, plan = [], Executor.plan
    monkeypatch.setattr(Executor, "plan", lambda *a: sizes.append(a[1].size) or plan(*a))
    got = steps(photo_folder, body, epochs=20, batch_size=32)
    assert max(sizes) >= 1024
    assert_as_one_by_one(got, photo_folder, body, epochs=20, batch_size=32)


@pytest.mark.gpu
def test_data_is_taken_in_its_turn_on_the_chosen_stream():
    stream, data = torch.cuda.Stream(), torch.zeros(4, 1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        data += 1
    with ndd.EvalContext(cuda_stream=stream) as context:
        assert context.cuda_stream == ndd.stream(stream=stream.cuda_stream)
        doubled = ndd.as_batch(data) * 2
    assert (doubled.torch() == 2).all() and doubled.device == ndd.device("cuda:0")
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert ndd.get_current_stream().handle == torch.cuda.current_stream().cuda_stream


@pytest.mark.gpu
def test_pinned_memory_may_be_reused_at_once():
    pinned = torch.ones(2, 1000).pin_memory()
    for make in ndd.tensor, lambda data, device: ndd.batch([*data], device=device):
        torch.cuda._sleep(100_000_000)
        uploaded = make(pinned.fill_(1), device="gpu")
        pinned.zero_()
        assert (uploaded.torch() == 1).all()
