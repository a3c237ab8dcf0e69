"""An IterableDataset that has a state resumes from it, and is not run again from its start."""

import io
import itertools
import multiprocessing
import random

import numpy as np
import PIL.Image
import pytest
import torch
from support.datasets import assert_same_batches, training
from torch.utils import data

from torchdali import DataLoader, EncodedImage
from torchdali._torch.loader.workers import stream

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
LENGTHS = 7, 2, 4  # So the workers run out at different times, and one in the middle of a batch.


def worker():
    return info.id if (info := data.get_worker_info()) else 0


class Counting(data.IterableDataset):
    """It counts its epochs, and goes back to its start at the end of each."""

    def __init__(self):
        self.at = self.epoch = 0
        self.made = multiprocessing.Value("i", 0)

    def __len__(self):
        return sum(LENGTHS)

    def sample(self, at):
        with self.made.get_lock():
            self.made.value += 1
        draws = torch.rand(()).item(), random.random(), np.random.rand()
        seed = info.seed % 1000 if (info := data.get_worker_info()) else 0
        return torch.tensor([self.epoch, worker(), at, seed, *draws])

    def __iter__(self):
        while self.at < LENGTHS[worker()]:
            self.at += 1
            yield self.sample(self.at - 1)
        self.at, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return {"at": self.at, "epoch": self.epoch}

    def load_state_dict(self, state):
        self.at, self.epoch = state["at"], state["epoch"]


class Restarting(Counting):
    """It starts at the beginning unless it has just been given a state."""

    first = 0

    def __iter__(self):
        self.at, self.first = self.first, 0
        while self.at < LENGTHS[worker()]:
            self.at += 1
            yield self.sample(self.at - 1)

    def load_state_dict(self, state):
        self.first = state["at"]


class Shuffler:
    def __init__(self, dataset):
        self.dataset, self.order, self.at = dataset, torch.randperm(LENGTHS[worker()]).tolist(), 0

    def __next__(self):
        if self.at == len(self.order):
            raise StopIteration
        self.at += 1
        return self.dataset.sample(self.order[self.at - 1])

    def state_dict(self):
        return self.at

    def load_state_dict(self, state):
        self.at = state


class WithIterator(Counting):
    state_dict = load_state_dict = None

    def __iter__(self):
        return Shuffler(self)


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def run(loader, epochs):
    """The batches of each epoch, and for each step: epochs over, batches had, and the state."""
    batches, states = [], []
    for epoch in range(epochs):
        batches.append([])
        for batch in loader:
            batches[-1].append(batch)
            states.append((epoch, len(batches[-1]), stored(loader.state_dict())))
        states.append((epoch + 1, 0, stored(loader.state_dict())))
    return batches, states


def seed(number):
    for set_seed in (torch.manual_seed, random.seed, np.random.seed):
        set_seed(number)


@pytest.mark.parametrize("kind", [Counting, Restarting, WithIterator])
@pytest.mark.parametrize(
    "settings",
    [{}, {"num_workers": 3}, {"num_workers": 3, "persistent_workers": True}, {"drop_last": True}],
    ids=str,
)
def test_it_resumes_after_any_batch(kind, settings):
    seed(0)
    theirs = data.DataLoader(kind(), 2, **settings)
    epochs = 2 if settings == {"num_workers": 3} else 3
    want = [[*theirs] for _ in range(epochs)]
    seed(0)
    batches, states = run(DataLoader(kind(), 2, **settings), epochs)
    assert_same_batches(batches, want)
    steps = [step for step in states if step[0] < epochs - 1]
    if "num_workers" in settings:  # Processes cost time, so the kinds share the steps out.
        share = slice([Counting, Restarting, WithIterator].index(kind), None, 3)
        steps = steps[6:][share] if "persistent_workers" in settings else steps[1:7:2][share]
    for epoch, had, state in steps:
        seed(1)
        loader = DataLoader(kind(), 2, **settings)
        loader.load_state_dict(state)
        assert_same_batches(rest := [*loader], want[epoch][had:])
        if "drop_last" not in settings:
            assert loader.dataset.made.value == sum(map(len, rest))
        assert_same_batches(loader, want[epoch + 1])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resumed_loader_can_be_saved_again(workers):
    def make():
        return DataLoader(Counting(), None, num_workers=workers, persistent_workers=workers > 0)

    seed(0)
    (want, following), states = run(make(), 2)
    state = states[0][2]
    for at in range(1, len(want), 3):
        (loader := make()).load_state_dict(state)
        some = want[at : at + 3]
        assert_same_batches(itertools.islice(loader, len(some)), some)
        state = loader.state_dict()
    (loader := make()).load_state_dict(state)
    assert_same_batches([*loader, *loader], following)


@pytest.mark.filterwarnings("error:Length of IterableDataset")
def test_saving_adds_nothing_to_the_length():
    loader = DataLoader(Counting(), None, num_workers=3, persistent_workers=True)
    assert len(loader) == len([*loader])


def test_a_state_that_does_not_fit_is_refused():
    _, states = run(DataLoader(Counting(), 2), 1)
    damaged = states[0][2] | {"streams": states[0][2]["streams"] | {"places": [{"behind": 0}]}}
    with pytest.raises(ValueError, match="damaged: its 'streams'"):
        DataLoader(Counting(), 2).load_state_dict(damaged)
    loader = DataLoader(Counting(), 2, num_workers=1)
    with pytest.raises(ValueError, match="`num_workers` was 0, but is 1"):
        loader.load_state_dict(states[0][2])
    with pytest.warns(UserWarning, match="starts without its saved state"):
        loader.load_state_dict(states[-1][2])
    assert len([*loader]) == 4


@pytest.mark.parametrize("kind", [Counting, Restarting])
def test_lightning_saves_before_the_stream_has_seen_its_end(kind, monkeypatch):
    first, second = DataLoader(kind(), 1), DataLoader(kind(), 1)
    assert len([*itertools.islice(rest := iter(first), LENGTHS[0])]) == LENGTHS[0]
    with monkeypatch.context() as patch:
        patch.setattr("torchdali._torch.loader.loader.lightning_has_ended_the_epoch", lambda: True)
        second.load_state_dict(first.state_dict())
    assert not [*rest]
    assert [batch[0, :3].tolist() for batch in second] == [batch[0, :3].tolist() for batch in first]


class Unpicklable(Counting):
    def state_dict(self):
        return {"at": lambda: self.at}


@pytest.mark.parametrize("why", ["released", "rank", "unpicklable"])
def test_without_a_usable_state_the_stream_is_run_again(why):
    kind = Unpicklable if why == "unpicklable" else Counting
    (want,), states = run(DataLoader(kind(), 2, num_workers=1), 1)
    state = states[1][2] | {"rank": int(why == "rank")}
    if why == "released":
        del state["streams"]
    (loader := DataLoader(kind(), 2, num_workers=1)).load_state_dict(state)
    assert_same_batches(loader, want[2:])
    assert loader.dataset.made.value == LENGTHS[0]


class Buffered(data.IterableDataset):
    """Its state has a shuffle buffer of opened images."""

    def __init__(self, root, read=lambda path: PIL.Image.open(path).convert("RGB"), steps=None):
        self.paths, self.read, self.steps = sorted(root.glob("*/*")) * 2, read, steps or training()
        self.state = {"at": 0, "buffer": []}

    def __iter__(self):
        state = self.state
        while state["at"] < len(self.paths) or state["buffer"]:
            while state["at"] < len(self.paths) and len(state["buffer"]) < 3:
                state["buffer"].append((self.read(self.paths[state["at"]]), state["at"]))
                state["at"] += 1
            image, label = state["buffer"].pop(random.randrange(len(state["buffer"])))
            yield self.steps(image), label

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_shuffle_buffer_holds_ordinary_images(photo_folder, monkeypatch, workers, is_large):
    if is_large:
        monkeypatch.setattr(stream, "_SMALL_STATE", 0)
    seed(0)
    want = [*data.DataLoader(Buffered(photo_folder), 6, num_workers=workers)]
    seed(0)
    loader = DataLoader(Buffered(photo_folder), 6, num_workers=workers)
    assert_same_batches(itertools.islice(batches := iter(loader), 2), want[:2])
    assert "is captured" in loader.explain()
    (place,) = (state := loader.state_dict())["streams"]["places"]
    assert place["behind"] == (is_large and workers)
    for image, at in place["state"]["dataset"]["buffer"]:
        assert type(image._im) is type(PIL.Image.new("L", (1, 1)).im)
        assert image.tobytes() == PIL.Image.open(loader.dataset.paths[at]).tobytes()
    assert_same_batches(batches, want[2:])
    seed(1)
    (loader := DataLoader(Buffered(photo_folder), 6, num_workers=workers)).load_state_dict(state)
    assert_same_batches(loader, want[2:])


class Encoded(Counting):
    def __init__(self, root):
        super().__init__()
        self.paths = sorted(root.glob("*/*"))

    def sample(self, at):
        super().sample(at)
        return EncodedImage(self.paths[at]), at


def test_the_state_is_the_users_while_the_loader_reads_ahead(photo_folder):
    first, second = (DataLoader(Encoded(photo_folder), 1, transform=training()) for _ in range(2))
    next(batches := iter(first)), next(batches)
    assert first.dataset.at > 2
    second.load_state_dict(first.state_dict())
    assert_same_batches(second, batches)
    assert second.dataset.made.value == LENGTHS[0] - 2


@pytest.mark.parametrize("shuffles", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_hugging_faces_streams_resume(workers, shuffles):
    datasets = pytest.importorskip("datasets")

    def make():
        rows = datasets.Dataset.from_dict({"x": range(15)}).to_iterable_dataset(3)
        rows = rows.shuffle(seed=0, buffer_size=4) if shuffles else rows
        return DataLoader(rows, 2, num_workers=workers, persistent_workers=workers > 0)

    (loader := make()).dataset.set_epoch(3)
    (want, following), states = run(loader, 2)
    for _, had, state in (states[2], states[len(want)]):
        # Their state would lose the samples in a shuffle buffer, so it is not used then.
        assert (state["streams"] is None) == shuffles
        (loader := make()).load_state_dict(state)
        if shuffles or not had:
            loader.dataset.set_epoch(3)
        assert_same_batches([*loader, *loader], want[had:] + following)
