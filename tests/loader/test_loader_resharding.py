"""Loaders and Lightning go on with another number of ranks."""

import json
import os
from dataclasses import replace

import lightning
import numpy as np
import pytest
import torch
from support.data.storage import web  # noqa: F401
from support.data.streams import data_set
from support.datasets import in_memory
from support.training import Listener, make_trainer
from torch.utils import data
from torchvision import datasets
from torchvision.transforms import v2

from torchdali import DataLoader, fn, pipeline_def
from torchdali._torch.lightning.pipelines import PipelineLoader
from torchdali._torch.lightning.shards import Share
from torchdali.plugin.lightning import DALIDataModule, LastBatchPolicy
from torchdali.plugin.pytorch import DALIGenericIterator

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = int(os.environ.get("TORCHDALI_TEST_ROUNDS", "1"))
FILL, DROP, PARTIAL = LastBatchPolicy
SIZE = 41


@pytest.fixture
def on_rank(monkeypatch):
    """Runs a function as if on one rank of a job."""

    def call(rank, count, function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(torch.distributed, "is_initialized", lambda: True)
            patch.setattr(torch.distributed, "get_rank", lambda: rank)
            patch.setattr(torch.distributed, "get_world_size", lambda: count)
            return function(*arguments)

    return call


def flat(batches):
    return sorted(sample for batch in batches for sample in batch)


def numbered(size, is_fused=False):
    if is_fused:
        return in_memory(datasets.CIFAR10, size, v2.PILToTensor())
    return [(torch.zeros(1), index) for index in range(size)]


def take(loader, steps):
    loop = iter(loader)
    batches = loop if steps is None else [next(loop) for _ in range(steps)]
    return [torch.as_tensor(labels).flatten().tolist() for _, labels in batches]


def side_by_side(steps_of_ranks):
    return [batch for step in zip(*steps_of_ranks, strict=True) for batch in step]


@pytest.mark.parametrize("seed", range(16 * ROUNDS))
def test_a_distributed_sampler_gives_each_sample_once_through_several_restarts(seed, on_rank):
    rng = np.random.default_rng(seed)
    size, drops, shuffles = int(rng.integers(20, 70)), seed % 4 == 0, seed % 3 > 0
    dataset, state, seen, count = numbered(size, seed % 2), None, [], None

    def rank(number, count, batch_size, steps):
        sampler = data.DistributedSampler(dataset, count, number, shuffles, seed=-1)
        loader = DataLoader(dataset, batch_size, sampler=sampler, drop_last=drops, device="cpu")
        sampler.set_epoch(3) if state is None else loader.load_state_dict(state)
        batches = take(loader, steps)
        if steps is None and not number:
            assert loader.explain().startswith("One fused") == seed % 2
            assert take(loader, None) == [*loader.batch_sampler]
        return batches, json.loads(json.dumps(loader.state_dict()))

    for is_last in [False] * rng.integers(1, 4) + [True]:
        count = int(rng.choice([n for n in range(1, 6) if n != count]))
        batch_size, left = int(rng.integers(1, 5)), sorted({*range(size)} - {*flat(seen)})
        assert len(left) == size - len(flat(seen))
        whole, beyond = divmod(len(left), count * batch_size)
        steps = None if is_last else rng.integers(state is None, max(whole, 1) + (state is None))
        results = [on_rank(r, count, rank, r, count, batch_size, steps) for r in range(count)]
        seen += (rest := side_by_side(batches for batches, _ in results))
        state = results[rng.integers(count)][1] if seed % 5 else [state for _, state in results]
    assert len(rest) == (whole + (beyond > 0 and not drops)) * count and all(rest)
    if drops:
        assert len({*flat(rest)} & {*left}) == len(flat(rest)) == len(left) - beyond
    elif batch_size > 1 and len(left) >= count:
        assert flat(rest) == left
    else:
        assert {*flat(rest)} >= {*left} and len(flat(rest)) < len(left) + count


@pytest.mark.parametrize("settings", [{}, {"shuffle": True}, {"shuffle": True, "generator": 1}])
def test_from_and_to_a_loader_without_a_distributed_sampler(settings, on_rank):
    def alone(state, steps):
        generator = {"generator": torch.Generator().manual_seed(1)} if len(settings) > 1 else {}
        loader = DataLoader(numbered(SIZE), 4, device="cpu", **settings | generator)
        state and loader.load_state_dict(state)
        return take(loader, steps), loader.state_dict()

    def rank(number):
        sampler = data.DistributedSampler(numbered(SIZE), 3, number)
        loader = DataLoader(numbered(SIZE), None, sampler=sampler, device="cpu")
        loader.load_state_dict(state)
        return take(loader, 5), loader.state_dict()

    seen, state = alone(None, 2)
    results = [on_rank(number, 3, rank, number) for number in range(3)]
    seen += side_by_side(batches for batches, _ in results) + alone(results[0][1], None)[0]
    assert flat(seen) == [*range(SIZE)]


class Noise(data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return torch.rand(1, dtype=torch.float64), index


def test_a_state_without_the_number_of_ranks_and_with_workers(on_rank):
    """Release 0.1.0 stored no such number."""

    def rank(number, count, state, steps):
        torch.manual_seed(number)
        sampler = data.DistributedSampler(Noise(), count, number, seed=4)
        loader = DataLoader(Noise(), 3, sampler=sampler, num_workers=1, device="cpu")
        state and loader.load_state_dict(state)
        loop = iter(loader)
        batches = [*loop] if steps is None else [next(loop) for _ in range(steps)]
        state = {
            k: v for k, v in loader.state_dict().items() if k not in ("ranks", "shard", "rest")
        }
        return [pair for batch in batches for pair in zip(*batch, strict=True)], state

    first = [on_rank(number, 3, rank, number, 3, None, 2) for number in range(3)]
    second = [on_rank(number, 2, rank, number, 2, first[0][1], None) for number in range(2)]
    drawn, labels = zip(*(pair for pairs, _ in first + second for pair in pairs), strict=True)
    assert sorted(labels) == [*range(SIZE)] and len(torch.cat(drawn).unique()) == SIZE


def test_fused_transforms_draw_no_number_again(on_rank):
    def crops(count, state):
        dataset = in_memory(datasets.CIFAR10, 64, v2.Compose([v2.RandomCrop(4), v2.PILToTensor()]))
        dataset.data[:] = dataset.data[0]
        torch.manual_seed(0)
        sampler = data.DistributedSampler(dataset, count, 0)
        loader = DataLoader(dataset, 8, sampler=sampler, device="cpu")
        state and loader.load_state_dict(state)
        return next(iter(loader))[0], loader.state_dict()

    first, state = on_rank(0, 2, crops, 2, None)
    assert torch.equal(first, on_rank(0, 2, crops, 2, None)[0])
    assert not torch.equal(first, on_rank(0, 4, crops, 4, state)[0])


class Counting(data.IterableDataset):
    def __iter__(self):
        return iter(numbered(8))


@pytest.mark.parametrize("settings", [{"dataset": Counting()}, {"sampler": [3, 1, 2, 0]}])
def test_what_cannot_be_dealt_out_resumes_only_between_epochs(settings, on_rank):
    first, second = (DataLoader(**{"dataset": numbered(8)} | settings, device="cpu") for _ in "ab")
    on_rank(0, 4, take, first, 1)
    early = on_rank(0, 4, first.state_dict)
    with pytest.raises(ValueError, match="middle of an epoch on 4 ranks, and there are now 3"):
        on_rank(0, 3, second.load_state_dict, early)
    whole = on_rank(0, 4, take, first, None)
    on_rank(0, 3, second.load_state_dict, late := on_rank(0, 4, first.state_dict))
    assert on_rank(0, 3, take, second, None) == whole
    with pytest.raises(ValueError, match="2 different steps"):
        second.load_state_dict([early, late])


@pipeline_def(num_threads=1, prefetch_queue_depth=1)
def numbers(size=SIZE, **reading):
    labels = fn.readers.file(files=[__file__] * size, name="files", **reading)[1]
    return fn.random.uniform(), labels


def shuffled():
    return numbers(random_shuffle=True)


def pipeline_job(factory, count, batch_size, state=None, policy=PARTIAL):
    shares = (Share(rank, count, torch.device("cpu"), batch_size, 1) for rank in range(count))
    loaders = [PipelineLoader(factory, share, 0, policy, None, False) for share in shares]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def run(loaders, steps=None):
    return side_by_side(take(loader, steps) for loader in loaders)


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_the_first_ranks_state_tells_a_data_modules_pipelines_all(seed):
    rng, policy = np.random.default_rng(seed), [PARTIAL, FILL, DROP][seed % 3]
    count, state, seen = None, None, []
    for _ in range(3):
        count, batch_size = int(rng.choice([n for n in range(1, 5) if n != count])), seed % 2 + 2
        ranks = pipeline_job(shuffled, count, batch_size, state, policy)
        if state is None:
            run(ranks)
        else:
            ranks = pipeline_job(shuffled, count, batch_size, ranks[0].state_dict(), policy)
        left = sorted({*range(SIZE)} - {*flat(seen)})
        assert len(left) == SIZE - len(flat(seen))
        if len(left) > 3 * count * batch_size:
            seen += run(ranks, rng.integers(1, 3))
            state = ranks[0].state_dict()
    ranks = pipeline_job(shuffled, count, batch_size, ranks[0].state_dict(), policy)
    left = sorted({*range(SIZE)} - {*flat(seen)})
    for want in left, range(SIZE):
        got = flat(run(ranks))
        if policy == DROP:
            assert len({*got} & {*want}) == len(got) == len(want) - len(want) % (count * batch_size)
        else:
            assert (got if policy == PARTIAL else sorted({*got})) == [*want]
    run(ranks, 1)
    again = pipeline_job(shuffled, count, batch_size, ranks[0].state_dict(), policy)
    assert [*map(repr, iter(again[-1]))] == [*map(repr, iter(ranks[-1]._next_batch, None))]


def test_a_data_modules_stream_is_dealt_out_too(tmp_path):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    parquet.write_table(arrow.table({"y": range(SIZE)}), path := tmp_path / "a.parquet", 7)

    @pipeline_def
    def streaming():
        return [fn.readers.parquet(paths=path, columns="y", random_shuffle=True)] * 2

    seen, state = [], None
    for count, steps in (4, 2), (3, 1), (3, 1), (1, None):
        seen += run(ranks := pipeline_job(streaming, count, 2, state), steps)
        state = ranks[0].state_dict()
    assert flat(seen) == [*range(SIZE)]


@pytest.mark.parametrize("count", [2, 3])
def test_archives_that_did_not_stream_do_not_start_to_in_mid_epoch(web, count):  # noqa: F811
    def factory(**reading):
        @pipeline_def
        def archives():
            paths = [f"{web.url}/{name}" for name in web.files]
            ids = fn.readers.webdataset(paths=paths, ext="id", random_shuffle=True, **reading)
            return ids, ids[:1]

        return lambda: archives()

    web.files = data_set("tar", [9, 8, 7])
    seen = run(first := pipeline_job(factory(stream=False), 2, 3), 2)
    state = first[0].state_dict()
    del state["readers"]  # As release 0.1.0 saved it.
    assert any(pipeline_job(factory(), count, 3)[0].state_dict()["readers"])
    assert flat(seen + run(pipeline_job(factory(), count, 3, state))) == [*range(24)]


def test_seeds_that_a_pipelines_function_chooses_are_gathered_or_else_refused(on_rank, monkeypatch):
    def factory(seed, shard_id, num_shards):
        return numbers(random_shuffle=True, seed=seed + shard_id)

    def gather(everyone, own):
        given.append(own)
        everyone[:] = given[::-1]

    given, first = [], pipeline_job(factory, 3, 2)
    seen = run(first, 2)
    with pytest.raises(ValueError, match=r"does not hold the seeds .* Resume on 3 ranks"):
        pipeline_job(factory, 2, 2, first[0].state_dict())
    monkeypatch.setattr(torch.distributed, "all_gather_object", gather)
    for rank in (2, 1, 0):
        on_rank(rank, 3, first[rank].gather_seeds)
    assert flat(seen + run(pipeline_job(factory, 2, 2, first[0].state_dict()))) == [*range(SIZE)]


class FirstRank(DALIDataModule):
    """It loads as the first of several ranks, under a trainer that has one."""

    def __init__(self, source, count):
        super().__init__(source, numbered(2), batch_size=4, seed=0, last_batch_policy=PARTIAL)
        self.count = count

    def _share(self):
        return replace(super()._share(), ranks=self.count)


def fit(kind, count, folder=None, path=None):
    saving = lightning.pytorch.callbacks.ModelCheckpoint
    every = [{"filename": "{step}", "every_n_train_steps": 1}, {"filename": "{epoch}"}]
    callbacks = [saving(folder, save_top_k=-1, **when) for when in every if folder]
    settings = {"enable_checkpointing": bool(folder), "num_sanity_val_steps": 0}
    trainer, model = make_trainer(max_epochs=2, callbacks=callbacks, **settings), Listener()
    if kind == "iterator":
        pipe = numbers(batch_size=4, num_shards=count, pad_last_batch=True)
        steps = DALIGenericIterator(pipe, "xy", reader_name="files", last_batch_policy=PARTIAL)
        trainer.fit(model, steps, DataLoader(numbered(2)), ckpt_path=path)
    else:
        source = shuffled if kind == "pipeline" else numbered(SIZE)
        trainer.fit(model, FirstRank(source, count), ckpt_path=path)
    return model


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1)])
@pytest.mark.parametrize("kind", ["pipeline", "dataset", "iterator"])
def test_lightning_takes_all_steps_that_are_left_and_then_validates(kind, before, after, tmp_path):
    def steps(samples, count):
        return -(-samples // (4 * count))

    first, stop = fit(kind, before, tmp_path), 8 // before
    resumed = fit(kind, after, tmp_path / "second", tmp_path / f"step={stop}.ckpt")
    lengths = {
        "train0": steps(SIZE - 32, after),
        "train1": steps(SIZE, after),
        "val0": 1,
        "val1": 1,
    }
    found = {name: len(batches) for name, batches in resumed.labels.items()}
    assert found == lengths | ({"val0": 2, "val1": 2} if kind == "iterator" else {})
    assert not {*flat(first.labels["train0"][:stop])} & {*flat(resumed.labels["train0"])}
    for name in "epoch=0", f"step={steps(SIZE, before)}":
        late = fit(kind, after, path=tmp_path / f"{name}.ckpt")
        assert "train0" not in late.labels and len(late.labels["train1"]) == lengths["train1"]
    if kind == "pipeline":
        assert not {*first.sums["train0"]} & {*resumed.sums["train0"], *resumed.sums["train1"]}
        again = fit(kind, after, path=tmp_path / "second/epoch=0.ckpt")
        assert again.sums["train1"] == late.sums["train1"] == resumed.sums["train1"]
