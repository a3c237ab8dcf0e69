"""The order of samples is torch's, and an epoch can be resumed anywhere."""

import inspect
import itertools
import json
import random

import numpy as np
import pytest
import torch
from support import FIXTURES
from support.datasets import assert_same_batches, in_memory, labels_of, to_float, training
from torch.utils import data
from torchvision import datasets
from torchvision.transforms import v2

from torchdali import DataLoader
from torchdali._torch.transforms import geometry

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
COUNT = 22


def cifar(route, steps=None):
    dataset = in_memory(datasets.CIFAR10, COUNT, steps or v2.Compose(to_float()))
    if route == "workers":
        dataset.transform = v2.Compose([dataset.transform, v2.Lambda(lambda image: image)])
    return dataset


def seeded():
    return torch.Generator().manual_seed(5)


class EagerBatches:
    """Shuffles as soon as it is iterated, which torch's loader does twice if it has workers."""

    def __init__(self, shuffle):
        self.shuffle = shuffle

    def __iter__(self):
        return iter([part.tolist() for part in np.split(self.shuffle(), [1, 9, 12])])

    def __len__(self):
        return 4


class OwnGenerator(data.Sampler):
    def __init__(self):
        self.generator = np.random.default_rng(3)

    def __iter__(self):
        yield from self.generator.permutation(COUNT)

    def __len__(self):
        return COUNT


SETTINGS = {
    "plain": lambda: {"batch_size": 5},
    "shuffle": lambda: {"batch_size": 5, "shuffle": True},
    "generator": lambda: {"batch_size": 5, "shuffle": True, "generator": seeded()},
    "whole": lambda: {"batch_size": 11, "shuffle": True, "generator": seeded()},
    "drop": lambda: {"batch_size": 4, "shuffle": True, "generator": seeded(), "drop_last": True},
    "weighted": lambda: {"batch_size": 7, "sampler": data.WeightedRandomSampler(range(COUNT), 30)},
    "subset": lambda: {"batch_size": 2, "sampler": data.SubsetRandomSampler([3, 1, 4, 15, 9])},
    "tensor": lambda: {"batch_size": 4, "sampler": torch.arange(COUNT).flip(0)},
    "own": lambda: {"batch_size": 6, "sampler": OwnGenerator()},
    "torch": lambda: {"batch_sampler": EagerBatches(lambda: torch.randperm(COUNT).numpy())},
    "python": lambda: {
        "batch_sampler": EagerBatches(lambda: np.array(random.sample(range(22), 22)))
    },
    "numpy": lambda: {"batch_sampler": EagerBatches(lambda: np.random.permutation(COUNT))},
}
ROUTES = ["fused", "workers"]


def seed_all(seed):
    for function in (torch.manual_seed, random.seed, np.random.seed):
        function(seed)


def test_it_takes_every_argument_of_torchs():
    ours, theirs = (inspect.signature(c).parameters.values() for c in (DataLoader, data.DataLoader))
    described = [[(p.name, p.kind, p.default) for p in group] for group in (ours, theirs)]
    assert described[0][: len(described[1])] == described[1]
    assert isinstance(DataLoader([]), data.DataLoader)


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}], ids=str
)
@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("route", ROUTES)
def test_epochs_and_peeks_follow_torchs_order(route, name, workers):
    def history(kind, **device):
        seed_all(1)
        loader = kind(cifar(route), **SETTINGS[name](), **workers, **device)
        lengths = [None, 1, None, len(loader), None]
        return [labels_of(itertools.islice(loader, n)) for n in lengths], torch.rand(1)

    assert history(DataLoader, device="cpu") == history(data.DataLoader)


def test_weights_balance_classes_at_90_to_10():
    dataset = in_memory(datasets.MNIST, 100, v2.ToImage(), lambda index: int(index >= 90))
    sampler = data.WeightedRandomSampler([1 / 90] * 90 + [1 / 10] * 10, 2000, generator=seeded())
    assert abs(np.mean(labels_of(DataLoader(dataset, 100, sampler=sampler))) - 0.5) < 0.04


@pytest.mark.parametrize("route", ROUTES)
def test_set_epoch_reshuffles(route):
    sampler = data.DistributedSampler(cifar(route), num_replicas=3, rank=1)
    loader, orders = DataLoader(cifar(route), 3, sampler=sampler), []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        orders.append(labels_of(loader))
        assert orders[-1] == list(sampler)
    assert orders[0] != orders[1]


@pytest.mark.parametrize("route", ROUTES)
def test_iterators_are_independent(route):
    loader = DataLoader(cifar(route), 4)
    assert all(labels_of([a]) == labels_of([b]) for a, b in zip(loader, loader, strict=True))


def test_without_workers_a_sampler_may_follow_the_training_loop():
    class Hardest:
        index = 0

        def __iter__(self):
            return ([self.index] for _ in range(5))

    loader, seen = DataLoader(cifar("fused"), batch_sampler=Hardest()), []
    for batch in loader:
        seen += labels_of([batch])
        loader.batch_sampler.index += 2
    assert seen == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("route", ROUTES)
def test_persistent_workers_resume_between_epochs(route):
    settings = {"shuffle": True, "num_workers": 1, "persistent_workers": True}
    first, second = (DataLoader(cifar(route), 4, generator=seeded(), **settings) for _ in range(2))
    list(first)
    second.load_state_dict(first.state_dict())
    assert_same_batches([*second, *second], [*first, *first])


def test_a_samplers_error_comes_after_its_good_batches():
    def indices():
        yield from range(8)
        raise KeyError("lost")

    batches = iter(DataLoader(cifar("fused"), 4, sampler=indices()))
    assert labels_of(itertools.islice(batches, 2)) == list(range(8))
    with pytest.raises(KeyError, match="lost"):
        next(batches)


@pytest.mark.parametrize(
    "route, name, workers",
    [
        *itertools.product(["fused"], SETTINGS, [0, 1]),
        *itertools.product(["workers"], SETTINGS, [0]),
        # Starting a process for every step is slow, so one sampler of each kind has to do.
        *itertools.product(["workers"], ["shuffle", "generator", "own", "numpy"], [1]),
    ],
)
def test_resuming_from_every_step(device, route, name, workers):
    def make():
        dataset = cifar(route, training() if route == "fused" else None)
        where = "cuda" if device == "gpu" else "cpu"
        return DataLoader(dataset, **SETTINGS[name](), num_workers=workers, device=where)

    seed_all(1)
    loader = make()
    list(loader)
    states, batches = [loader.state_dict()], []
    iterator = iter(loader)
    states.append(loader.state_dict())
    for batch in iterator:
        batches.append(batch)
        states.append(loader.state_dict())
    for state in states:
        seed_all(2)
        resumed = make()
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert resumed.state_dict() == state
        assert_same_batches(resumed, batches[state["batches"] :])
        assert len(list(resumed)) == len(batches)


def test_a_resumed_epoch_can_be_saved_again_and_leaves_the_global_generator_alone():
    loader = DataLoader(cifar("fused", training()), 4, shuffle=True)
    want = list(loader)
    state = None
    for step, _ in enumerate(want):
        loader = DataLoader(cifar("fused", training()), 4, shuffle=True)
        if state is None:
            torch.manual_seed(0)
            want = list(loader)
            torch.manual_seed(0)
        else:
            loader.load_state_dict(state)
        before = torch.get_rng_state()
        assert_same_batches([next(iter(loader))], [want[step]])
        assert state is None or torch.equal(torch.get_rng_state(), before)
        state = loader.state_dict()


def test_a_distributed_sampler_resumes_in_its_epoch():
    def make():
        sampler = data.DistributedSampler(cifar("fused"), num_replicas=2, rank=0)
        return DataLoader(cifar("fused"), 3, sampler=sampler)

    first, second = make(), make()
    first.sampler.set_epoch(7)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert labels_of(second) == labels_of(batches)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(torch.randperm(9).tolist())


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset_resumes_by_replaying(workers):
    first, second = (DataLoader(Stream(), 2, num_workers=workers) for _ in range(2))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    assert_same_batches(second, batches)


def test_states_that_do_not_fit_are_refused():
    unrepeatable = EagerBatches(lambda: np.random.default_rng().permutation(COUNT))
    loader = DataLoader(cifar("fused"), batch_sampler=unrepeatable)
    list(itertools.islice(loader, 2))
    state = loader.state_dict()
    with pytest.raises(ValueError, match="`batch_size` was None, but is 4"):
        DataLoader(cifar("fused"), 4).load_state_dict(state)
    with pytest.raises(ValueError, match="`samples` was 22, but is 3"):
        DataLoader([1, 2, 3]).load_state_dict(state)
    with pytest.raises(ValueError, match="has version 2"):
        loader.load_state_dict(state | {"version": 2})
    with pytest.raises(ValueError, match="damaged: its 'start'"):
        loader.load_state_dict(state | {"start": None})
    loader.load_state_dict(state)
    with pytest.raises(RuntimeError, match="does not repeat its order"):
        next(iter(loader))


def test_a_stored_version_1_state_resumes(monkeypatch):
    monkeypatch.setattr(geometry, "PILLOW_VERSION", (13, 0))  # Its resize made the stored means.
    stored = json.loads((FIXTURES / "loader-state-1.json").read_text())
    loader = DataLoader(cifar("fused", training()), 5, shuffle=True, device="cpu")
    loader.load_state_dict(stored["state"])
    batches = list(loader)
    assert labels_of(batches) == stored["labels"]
    means = torch.cat([images.mean((1, 2, 3)) for images, _ in batches])
    assert means.tolist() == pytest.approx(stored["means"], abs=1e-6)


class Shuffled(data.IterableDataset):
    def __init__(self, seed):
        self.seed = seed

    def __iter__(self):
        order = np.random.default_rng(self.seed).permutation(9).tolist()
        return ((np.random.default_rng().random(2), label) for label in order)


def test_an_iterable_dataset_must_repeat_its_order_but_not_its_noise():
    first, same, other = (DataLoader(Shuffled(seed), 3) for seed in (0, 0, 1))
    rest = iter(first)
    next(rest)
    for loader in (same, other):
        loader.load_state_dict(first.state_dict())
    assert [y.tolist() for _, y in same] == [y.tolist() for _, y in rest]
    with pytest.raises(RuntimeError, match="IterableDataset does not repeat its order"):
        list(other)
