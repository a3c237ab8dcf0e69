"""The loader's bad samples, resuming, endings and memory."""

import gc
import json
import multiprocessing
import os
import pickle
import random
import threading
import time
import weakref
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from support import datasets as sets
from support.datasets import assert_same_batches, labels_of
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from torchdali import DataLoader, EncodedImage
from torchdali._engine.executor import Executor
from torchdali._engine.skipping import NoStandIn
from torchdali._engine.work import Outcome, finished
from torchdali._runtime.errors import BadSample
from torchdali._torch.lightning.shards import ExactShard, Share

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
BAD = [0, 1, 2, 6, 11]
ROUTES = ["fused", "own", "encoded", "encoded collate", "encoded stream"]
ALL_ROUTES = [*ROUTES, "fused collate", "fused nested", "own nested", "encoded typed"]


class Own(datasets.ImageFolder):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Stream(list, data.IterableDataset):
    pass


@pytest.fixture
def files(tmp_path):
    return datasets.ImageFolder(sets.write_numbered(tmp_path, 12)).samples


def spoil(files):
    cut = Path(files[6][0]).read_bytes()[:-100]
    for index in BAD:
        Path(files[index][0]).write_bytes({1: b"text", 6: cut}.get(index, b""))
    os.remove(files[2][0])


def make(route, files, size, device="cpu", steps=sets.evaluation, **settings):
    settings = {"on_error": "skip", "device": device.replace("gpu", "cuda")} | settings
    if "collate" in route:
        settings["collate_fn"] = lambda samples: data.default_collate(samples)
    if "encoded" in route:
        more = tv_tensors.Mask(torch.zeros(24, 32)) if "typed" in route else "name"
        samples = [(EncodedImage(path), label, more) for path, label in files]
        kind = Stream if "stream" in route else list
        return DataLoader(kind(samples), size, transform=steps(), **settings)
    kind = Own if "own" in route else datasets.ImageFolder
    dataset = kind(Path(files[0][0]).parents[1], steps(), allow_empty=True)
    dataset.samples = files
    if "nested" in route:
        dataset.target_transform = float
        dataset = data.Subset(dataset, range(5)) + data.Subset(dataset, range(5, 12))
    return DataLoader(dataset, size, **settings)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("route", ALL_ROUTES)
def test_stand_ins(device, files, caplog, monkeypatch, route, size):
    ((want, *_),) = make(route, files, 12, device)
    spoil(files)
    batches = list(loader := make(route, files, size, device))
    labels = [*map(int, labels_of(batch[:2] for batch in batches))]
    assert size == 1 or labels[3:] == [3, 4, 5, 7, 7, 8, 9, 10, 9]
    assert torch.equal(torch.cat([batch[0] for batch in batches]), want[labels])
    assert ("One fused" in loader.explain()) == ("fused" in route)
    loader.num_workers, loader.prefetch_factor = 1, 3
    monkeypatch.setattr(Executor, "grouping", lambda *_: (2, 2))
    assert_same_batches(loader, batches)
    assert sorted(dict(loader.skipped)) == [files[index][0] for index in BAD]
    assert len(caplog.records) == 5
    with pytest.raises(RuntimeError, match="more than 4 samples"):
        list(make(route, files, size, max_skipped=4))
    with pytest.raises(RuntimeError, match=r"no good sample.*max_pixels"):
        list(
            make(route.replace("own", "fused"), files[3:6] * 4, size, max_pixels=9, max_skipped=12)
        )


@pytest.mark.parametrize("route", ROUTES)
def test_raising(device, files, route):
    def run(on_error):
        torch.manual_seed(0)
        return [*make(route, files, 4, device, sets.training, on_error=on_error), torch.rand(1)]

    assert_same_batches(run("skip"), run("raise"))
    spoil(files)
    batches = iter(make(route, files, 1, device, on_error="raise"))
    for path, label in files:
        if label in BAD:
            with pytest.raises((OSError, RuntimeError), match=path):
                next(batches)
        else:
            assert next(batches)[1] == label


def test_stand_ins_are_of_the_shard_after_a_long_bad_start():
    dataset = {index: index for index in range(151, 200)}
    loader = DataLoader(dataset, None, sampler=range(1, 200, 2), on_error="skip", max_skipped=75)
    assert list(loader) == [151] * 75 + [*range(151, 200, 2)]
    assert pickle.loads(pickle.dumps(loader)).skipped[0] == ("index 1", "KeyError: 1")


def test_a_skipped_target_does_not_keep_the_loader(files):
    loader = make("fused", files, 4)
    loader.dataset.target_transform = lambda target: target * (target - 3) // (target - 3)
    gc.disable()
    try:
        assert labels_of(loader)[:4] == [0, 1, 2, 0]
        loader = weakref.ref(loader)
        assert loader() is None
    finally:
        gc.enable()


def test_the_timeout_holds_for_stand_ins(files, monkeypatch):
    def submit(executor, work, batches):
        return waves.pop(0)

    waves = [finished(Outcome(NoStandIn(), [BadSample(0, "file", "bad")])), Future()]
    monkeypatch.setattr(Executor, "submit", submit)
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(make("fused", files[:1], 1, num_workers=1, timeout=0.01)))


def test_a_rebuilt_loaders_original_resumes_from_a_state_without_optional_fields():
    original = DataLoader(range(4), device="cpu")
    original._hand_over_to(rebuilt := original._rebuilt(range(4)))
    next(iter(rebuilt))
    state = {key: value for key, value in rebuilt.state_dict().items() if key != "draws"}
    original.load_state_dict(state)
    assert torch.cat([*original]).tolist() == [1, 2, 3]


def mixing(route, files, device="cpu", state=None, **settings):
    loader = make(route, files, 4, device, sets.training, shuffle="stream" not in route, **settings)
    loader.transform = v2.Compose([loader.transform or v2.Identity(), v2.MixUp(num_classes=12)])
    if state is None:
        return loader
    loader.load_state_dict(json.loads(state))
    return [*loader, *loader]


@pytest.mark.parametrize("route", ROUTES)
def test_resuming(device, files, route):
    spoil(files)
    loader, states, want = mixing(route, files, device), [], []
    for end in (6, 9, 9):
        states.append((json.dumps(loader.state_dict()), len(want), end))
        batches = iter(loader)
        states.append((json.dumps(loader.state_dict()), len(want), end))
        for batch in batches:
            want.append(batch)
            states.append((json.dumps(loader.state_dict()), len(want), end))
    for number, (state, step, end) in enumerate(states[:7]):
        workers = number % 2 * (route != "own")
        assert_same_batches(
            mixing(route, files, device, state, num_workers=workers), want[step:end]
        )
    if (route, device) == ("fused", "cpu"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert_same_batches(pool.apply(mixing, (route, files, device, state)), want[3:])
    (other := mixing(route, files)).load_state_dict(state := json.loads(states[3][0]))
    assert len(other.skipped) == len(state["skipped"]) > 0


class Draws(list):
    def __getitem__(self, index):
        return torch.tensor([index, torch.rand(()), random.random(), np.random.rand()])


@pytest.mark.parametrize(("size", "persistent"), [(2, False), (None, True)])
def test_the_draws_of_workers_resume(size, persistent):
    def rest(state=None, workers=2):
        dataset, sampler = Draws(range(6 if size else 3)), data.SubsetRandomSampler
        settings = {"num_workers": workers, "persistent_workers": persistent, "device": "cpu"}
        loader = DataLoader(dataset, size, sampler=sampler(range(len(dataset))), **settings)
        if state:
            loader.load_state_dict(json.loads(state))
        for _ in range(3):
            for batch in loader:
                yield batch.tolist(), json.dumps(loader.state_dict())

    want, states = zip(*rest(), strict=True)
    for step in (1, 3, 5):
        assert [batch for batch, _ in rest(states[step - 1])][: 9 - step] == [*want[step:]]
    other, _ = next(rest(states[0], workers=1))
    assert not {*np.reshape(other, (-1, 4))[:, 1:].flat} & {*np.ravel(want[0])}


@pytest.mark.parametrize("workers", [0, 1])
def test_ctrl_c_in_a_sampler_does_not_end_the_epoch_silently(workers):
    class Sampler(list):
        def __iter__(self):
            yield from range(4)
            if interruptions:
                raise interruptions.pop()
            yield 4

    interruptions, seen = [KeyboardInterrupt], []
    loader = DataLoader(range(5), sampler=Sampler(range(5)), num_workers=workers)
    batches = iter(loader)
    with pytest.raises(KeyboardInterrupt):
        seen.extend(batches)
    with pytest.raises(RuntimeError, match=r"interrupted.*state_dict"):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert torch.cat([*seen, *loader]).tolist() == [*range(5)]


def test_refusals(files):
    next(iter(loader := make("own nested", files, 4)))
    for reason, samples in [
        ("files", files[::-1]),
        ("labels", [(path, 0) for path, _ in files]),
        ("transforms", files),
    ]:
        other = make("own nested", samples, 4, steps=sets.training)
        with pytest.raises(ValueError, match=f"other {reason}"):
            other.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("route", ["fused", "own"])
def test_ctrl_c_out_of_memory_and_fork(device, files, route):
    def failing(images):
        if error := errors.pop():
            raise error
        return images

    errors = [None, torch.OutOfMemoryError, None, KeyboardInterrupt]
    batches = iter(loader := make(route, files, 4, device, transform=failing, num_workers=1))
    if not (child := os.fork()):
        try:
            with pytest.raises(RuntimeError, match="before the process forked"):
                next(batches)
            loader.device, loader.transform = "cpu", None
            os._exit(len(list(loader)))
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 3 << 8
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert loader.state_dict()["batches"] == 0
    assert labels_of([next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(torch.OutOfMemoryError):
        next(batches)
    assert labels_of(batches) == [8, 9, 10, 11]


@pytest.fixture
def _leaves_nothing(device, files):
    def held():
        tasks = {*threading.enumerate(), *multiprocessing.active_children()}
        return tasks, len(os.listdir("/proc/self/fd"))

    list(make("encoded", files, 6, device, num_workers=1))
    gc.disable()
    before, deadline = held(), time.monotonic() + 30
    yield
    while (leaks := held()[0] - before[0] or held()[1] > before[1]) and time.monotonic() < deadline:
        time.sleep(0.05)
    gc.enable()
    assert not leaks


@pytest.mark.usefixtures("_leaves_nothing")
@pytest.mark.parametrize("ending", ["break", "MemoryError", "worker"])
def test_endings(device, files, ending):
    class Ending(list):
        def __getitem__(self, index):
            if index > 2 and ending == "MemoryError":
                raise MemoryError
            time.sleep(600 * (index > 2))
            return EncodedImage(files[0][0])

    loader = DataLoader(Ending(range(9)), num_workers=1, on_error="skip")
    next(batches := iter(loader))
    if ending != "break":
        with pytest.raises((RuntimeError, MemoryError), match=ending):
            if ending == "worker":
                batches._source._batches._workers[0].kill()
            list(batches)


@pytest.mark.usefixtures("_leaves_nothing")
@pytest.mark.parametrize("renews", [False, True])
def test_flat_memory(device, files, renews):
    PIL.Image.new("L", (900 if renews else 6000,) * 2).save(files[3][0])
    os.remove(files[1][0])
    loader, levels, steps = None, [], v2.Compose([v2.CenterCrop(200), v2.ToImage()])
    for _ in range(50):
        if renews or not loader:
            loader = make("fused", files, 6, device, lambda: steps)
        assert len(list(loader)) == 2
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        levels.append(pages * 4096 + torch.cuda.memory_reserved())
    assert min(levels[-10:]) - max(levels[:10]) < 20 << 20


@pytest.mark.parametrize("seed", range(12))
def test_every_sample_once(seed):
    draw = random.Random(seed).randint
    count, size, ranks, drops = draw(1, 40), draw(1, 9), draw(1, 5), draw(0, 1) == 1
    dataset, seen, exact = sets.in_memory(datasets.CIFAR10, count, sets.evaluation()), [], []
    for rank in range(ranks):
        sampler = data.DistributedSampler(dataset, ranks, rank, drop_last=True)
        loader = DataLoader(dataset, size, sampler=sampler, drop_last=drops)
        assert_same_batches(loader, data.DataLoader(dataset, batch_sampler=loader.batch_sampler))
        assert sets.paths(loader) or not len(loader)
        seen += labels_of(loader)
        exact += labels_of(ExactShard(dataset, Share(rank, ranks, None, size, 1), size))
    assert len(set(seen)) == len(seen) == ranks * (count // ranks - drops * (count // ranks % size))
    assert sorted(exact) == [*range(count)]


def test_ctrl_c_while_a_fused_batch_is_planned_loses_no_batch(tmp_path):
    interruptions, seen = [KeyboardInterrupt], []

    def target(label):
        if label == 7 and interruptions:
            raise interruptions.pop()
        return label

    dataset = datasets.ImageFolder(sets.write_numbered(tmp_path, 12), sets.training(), target)
    torch.manual_seed(0)
    batches = iter(loader := DataLoader(dataset, 2, device="cpu"))
    with pytest.raises(KeyboardInterrupt):
        while True:
            seen.append(next(batches))
    seen += batches
    torch.manual_seed(0)
    assert_same_batches(seen, loader)
    assert loader.explain().startswith("One fused pipeline")
