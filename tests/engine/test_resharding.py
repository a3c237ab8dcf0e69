"""A job goes on with another number of ranks, and each sample of the epoch comes once."""

import json
import os
from collections import Counter

import numpy as np
import pytest
import torch
from support import FIXTURES, resumable

from torchdali import ArgumentError, fn, pipeline_def
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings("ignore:.*epoch")
ROUNDS = int(os.environ.get("TORCHDALI_TEST_ROUNDS", "1"))
FILL, DROP, PARTIAL = LastBatchPolicy
ORDERS = [
    {},
    {"stick_to_shard": True},
    {"random_shuffle": True},
    {"random_shuffle": True, "stick_to_shard": True},
    {"shuffle_after_epoch": True},
]
SHUFFLED = {"random_shuffle": True, "pad_last_batch": True}


@pipeline_def(num_threads=1, prefetch_queue_depth=1)
def numbers(size, **reading):
    return fn.readers.file(files=[__file__] * size, name="files", **reading)[1], fn.random.uniform()


def pipelines(size, ranks, batch_size, saved=None, seed=0, define=numbers, **reading):
    settings = {"num_shards": ranks, "batch_size": batch_size, "checkpoint": saved, **reading}
    seeds = [None if seed is None else seed + rank for rank in range(ranks)]
    return [define(size, shard_id=rank, seed=seeds[rank], **settings) for rank in range(ranks)]


def job(*arguments, policy=PARTIAL, **settings):
    ending = {"reader_name": "files", "last_batch_policy": policy}
    return [DALIGenericIterator(p, "xy", **ending) for p in pipelines(*arguments, **settings)]


def run(ranks, steps=None, output="x"):
    """The batches of all ranks in one loop, or in its first steps. All must end together."""
    loops = [iter(rank) for rank in ranks]
    taken = [loop if steps is None else [next(loop) for _ in range(steps)] for loop in loops]
    return [s[output].flatten().tolist() for step in zip(*taken, strict=True) for (s,) in step]


def flat(batches):
    return sorted(sample for batch in batches for sample in batch)


def saved_by(ranks):
    return [rank.checkpoints()[0] for rank in ranks]


def draw_shape(rng, size, other_than=None):
    ranks = [n for n in range(1, min(size, 5) + 1) if n != other_than]
    return int(rng.choice(ranks)), int(rng.integers(1, 6))


@pytest.mark.parametrize("seed", range(30 * ROUNDS))
def test_each_sample_of_the_epoch_comes_once_through_several_restarts(seed):
    rng = np.random.default_rng(seed)
    size, policy = int(rng.integers(2, 70)), [PARTIAL, FILL, DROP][seed % 3]
    reading = {**ORDERS[seed % 5], "pad_last_batch": True, "policy": policy}
    count, batch_size = draw_shape(rng, size)
    ranks, seen = job(size, count, batch_size, seed=None, **reading), []
    for _ in range(0 if policy == DROP else rng.integers(3)):
        run(ranks)
    for _ in range(rng.integers(1, 4)):
        steps, beyond = divmod(size - len(flat(seen)), count * batch_size)
        steps += beyond > 0 and policy != DROP
        seen += run(ranks, rng.integers(max(steps, 1)))
        count, batch_size = draw_shape(rng, size, count)
        saved = [saved_by(ranks)[at] for at in rng.permutation(len(ranks))]
        needs_all = "random_shuffle" in reading or seed % 2
        ranks = job(size, count, batch_size, saved if needs_all else saved[0], 7, **reading)
        if rng.random() < 0.3:
            ranks = job(size, count, batch_size, saved_by(ranks), **reading)
    left, step = sorted({*range(size)} - {*flat(seen)}), count * batch_size
    assert len(left) == size - len(flat(seen))
    rest = run(ranks)
    if policy == DROP:
        assert {*flat(rest)} <= {*left} and len({*flat(rest)}) == len(left) // step * step
        assert len(flat(rest)) == len(left) // step * step
        return
    assert len(rest) == -(-len(left) // step) * count
    for epoch, want in ((rest, left), (run(ranks), range(size)), (run(ranks), range(size))):
        assert (flat(epoch) if policy == PARTIAL else sorted({*flat(epoch)})) == [*want]
    if policy == PARTIAL and seen and batch_size > 1 and len(left) >= count:
        assert all(rest)


@pytest.mark.parametrize("seed", range(20 * ROUNDS))
@pytest.mark.parametrize("has_iterator", [False, True])
def test_readers_without_padding_lose_and_repeat_nothing(seed, has_iterator):
    """The ranks drift apart. Each is then read on to the end of the same epoch."""
    rng = np.random.default_rng(seed)
    size, count, saved, seen = int(rng.integers(2, 40)), None, None, Counter()
    for stage in range(3):
        count, batch_size = draw_shape(rng, size, count)
        pipes = pipelines(size, count, batch_size, saved, 10 * stage, **ORDERS[seed % 5])
        steps = rng.integers(12)
        for pipe in pipes:
            loader = has_iterator and DALIGenericIterator(pipe, "xy", -1, "files", True)
            for _ in range(steps):
                step = next(loader, [{"x": np.int32([])}])[0]["x"] if loader else pipe.run()[0]
                seen.update((step if loader else step.as_array()).flatten().tolist())
        saved = [pipe.checkpoint() for pipe in pipes]
    one = pipelines(size, 1 + (count == 1), 1, saved, **ORDERS[seed % 5])
    last = one[0]._reader_feed("files").order.handover.epoch
    for order in (pipe._reader_feed("files").order for pipe in one):
        epochs = range(order.layout.first_epoch, last + 1)
        seen.update(order.take(0, sum(order.layout.count(order.shard_id, e) for e in epochs)))
    assert seen == dict.fromkeys(range(size), last + 1)


@pytest.mark.parametrize("seed", range(15 * ROUNDS))
def test_epochs_that_have_drifted_end_with_the_samples_that_were_due(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(20, 70))
    count, batch_size = draw_shape(rng, size)
    first = job(size, count, batch_size, **ORDERS[seed % 5])
    for _ in range(rng.integers(4)):
        run(first)
    run(first, rng.integers(1, max(len(first[0]), 2)))
    has_ended = len(first[0]) == 1
    second = job(size, *draw_shape(rng, size, count), saved_by(first), **ORDERS[seed % 5])
    assert has_ended or flat(run(second)) == flat(run(first))
    assert flat(run(second)) == [*range(size)]


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_filled_epochs_without_padding_end_once_all_ranks_are_through(order):
    first = job(53, 4, 3, policy=FILL, **order)
    seen = run(first) + run(first, 2)
    second = job(53, 3, 4, saved_by(first), policy=FILL, **order)
    for epochs in range(2, 7):
        seen += run(second)
        counts = Counter(flat(seen))
        assert len(counts) == 53 and min(counts.values()) == epochs
        assert counts.total() < epochs * 53 + 3 * (4 + epochs)


@pytest.mark.parametrize("policy", LastBatchPolicy)
@pytest.mark.parametrize("steps", [2, None])
def test_later_epochs_are_those_of_a_job_that_always_had_these_ranks(policy, steps):
    first, always = (job(50, count, 3, policy=policy, **SHUFFLED) for count in (4, 3))
    run(first), run(first, steps), run(always), run(always)
    second = job(50, 3, 3, saved_by(first), policy=policy, **SHUFFLED)
    assert len(second[0]) == len(always[0])
    if steps:
        run(second)
    assert [run(second) for _ in range(3)] == [run(always) for _ in range(3)]


def test_a_sample_that_is_kept_for_the_last_batch_is_handed_over_too():
    first = job(13, 2, 2, **SHUFFLED)
    seen = run(first, 1)
    second = job(13, 4, 2, saved_by(first), **SHUFFLED)
    seen += run(second, 1)
    assert [*map(len, seen)] == [2, 2, 1, 1, 1, 2]
    for count in (3, 4):
        assert flat(seen + run(job(13, count, 2, saved_by(second), **SHUFFLED))) == [*range(13)]


def test_no_random_number_is_drawn_again():
    first = job(60, 2, 5, **SHUFFLED)
    drawn = run(first, 3, "y")
    second = job(60, 3, 2, saved_by(first), **SHUFFLED)
    drawn = flat(drawn + run(second, output="y") + run(second, output="y"))
    assert len({*drawn}) == len(drawn) == 120


def test_one_checkpoint_is_enough_only_if_it_tells_all():
    def resumed(ranks, count):
        return job(40, count, 2, saved_by(ranks)[0], seed=None, **SHUFFLED)

    alone = job(40, 1, 2, seed=None, **SHUFFLED)
    seen = run(alone, 3)
    seen += run(four := resumed(alone, 4), 2)
    seen += run(three := resumed(four, 3))
    assert flat(seen) == [*range(40)]
    assert flat(run(resumed(three, 2))) == [*range(40)]
    run(three, 1)
    with pytest.raises(ArgumentError, match=r"none for the shards \[1, 2\]. Give every rank a li"):
        resumed(three, 2)


def test_the_other_checkpoints_can_be_made_from_one_and_the_seeds(monkeypatch):
    seen = run(first := job(40, 4, 2, **SHUFFLED), 2)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 3)
    saved = [pipe.checkpoint() for pipe in pipelines(40, 4, 2, saved_by(first)[0], **SHUFFLED)]
    assert flat(seen + run(job(40, 3, 2, saved, **SHUFFLED))) == [*range(40)]


def test_the_states_of_iterators_with_other_numbers_of_pipelines():
    def iterator(pipes):
        return DALIGenericIterator(pipes, "xy", reader_name="files", last_batch_policy=PARTIAL)

    def labels(steps):
        return [batch["x"].flatten().tolist() for step in steps for batch in step]

    pipes = pipelines(50, 4, 3, **SHUFFLED)
    first = iterator(pipes[:2]), iterator(pipes[2:])
    seen = labels(map(next, first))
    states = json.loads(json.dumps([rank.state_dict() for rank in first]))
    for count in (3, 4):
        next(second := iterator(pipelines(50, count, 3, seed=9, **SHUFFLED)))
        second.load_state_dict(states)
        assert flat(seen + labels(second)) == flat(labels(second)) == [*range(50)]


def test_readers_that_go_together_stay_together():
    @pipeline_def(num_threads=1)
    def pairs(size, **reading):
        files = {"files": [__file__] * size, "seed": reading["shard_id"], **reading}
        noise = fn.readers.file(files=[__file__] * 7, random_shuffle=True)[1]
        return fn.readers.file(name="files", **files)[1], fn.readers.file(**files)[1] + noise * 0

    first = job(41, 4, 3, define=pairs, random_shuffle=True)
    run(first), run(first, 1)
    ranks = [job(41, 3, 2, saved_by(first), define=pairs, random_shuffle=True) for _ in "xy"]
    for _ in range(2):
        assert run(ranks[0]) == run(ranks[1], output="y")


def test_a_bad_sample_in_a_small_rest_is_replaced(tmp_path):
    @pipeline_def(num_threads=1, on_error="skip")
    def decoding(size, **reading):
        files, labels = fn.readers.file(files=paths, name="files", **reading)
        return labels, fn.resize(fn.decoders.image(files), size=[2, 2])

    paths = sorted(map(str, resumable.write(tmp_path).glob("*/*")))
    for path in paths[0], paths[10]:
        open(path, "w").close()
    run(first := job(11, 1, 3, define=decoding), 3)
    second = job(11, 2, 3, saved_by(first), define=decoding)
    (own,), (stand_in,) = run(second)
    assert own == 9 and stand_in not in (0, 10)
    assert {source for rank in second for source, _ in rank.skipped} == {paths[0], paths[10]}


def test_an_iterator_with_a_size_and_an_external_source_resume_between_epochs():
    @pipeline_def(num_threads=1)
    def mixed(size, **reading):
        labels = fn.readers.file(files=[__file__] * size, name="files", **reading)[1]
        return labels, fn.external_source(lambda info: np.int32(info.idx_in_epoch), batch=False)

    def sized(count, saved=None):
        pipes = pipelines(24, count, 2, saved, **SHUFFLED)
        return [DALIGenericIterator(pipe, "xy", size=24 // count) for pipe in pipes]

    def external(count, saved=None):
        return job(24, count, 2, saved, define=mixed, **SHUFFLED)

    for make, message in ((sized, "had a `size`"), (external, "rest of an external source")):
        run(first := make(4), 1)
        with pytest.raises(ArgumentError, match=message):
            make(3, saved_by(first))
        run(first)
        assert flat(run(make(3, saved_by(first)))) == [*range(24)]


def test_a_source_that_may_divide_its_data_is_refused_on_other_ranks(monkeypatch):
    def make(saved=None):
        define = pipeline_def(lambda: fn.external_source(lambda step: np.int32([[step]])))
        return define(batch_size=1, num_threads=1, checkpoint=saved)

    unused = (first := make()).checkpoint()
    first.run()
    saved = first.checkpoint()
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 3)
    assert make(unused).run()[0].as_array() == 0
    with pytest.raises(ArgumentError, match="cannot deal out the rest of an external source"):
        make(saved).build()


def test_a_checkpoint_of_release_0_1_0(tmp_path):
    """It was saved after three batches, with two samples of the epoch left."""

    root, stored = resumable.write(tmp_path), (FIXTURES / "pipeline-checkpoint-1.json").read_text()
    batch = resumable.stored_recipe(root, checkpoint=stored).run()[0]
    settings = {"checkpoint": stored, "num_shards": 2, "batch_size": 1}
    ranks = [resumable.stored_recipe(root, shard_id=rank, **settings) for rank in range(2)]
    got = [pipe.run()[0][0].source_info() for pipe in ranks]
    assert got == [batch[at].source_info() for at in range(2)] and all(got)


def test_checkpoints_that_do_not_belong_together_are_refused():
    first, other = job(40, 2, 2, **SHUFFLED), job(40, 2, 2, seed=5, **SHUFFLED)
    early = saved_by(first)
    run(first, 1), run(other, 1)
    saved, state = saved_by(first), json.loads(saved_by(job(40, 3, 2, early, **SHUFFLED))[0])
    for given, changes, message in [
        ([early[0], saved[1]], {}, "different steps: shard 0 had read 0 samples, and shard 1 2"),
        ([saved[0], state], {}, "different jobs"),
        (saved + saved_by(other), {}, "several checkpoints are of shard 0"),
        (saved, {"policy": DROP}, "another iterator"),
        (saved, {"stick_to_shard": True}, "another graph"),
        ([], {}, "a checkpoint is the whole JSON"),
        (state | {"handovers": state["handovers"] * 2}, {}, "damaged"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            job(40, 4, 2, given, **SHUFFLED, **changes)
    with pytest.raises(ArgumentError, match="had 40 samples, and now has 41"):
        job(41, 4, 2, saved, **SHUFFLED)
    with pytest.raises(ArgumentError, match="2 of the checkpoints could be this pipeline's"):
        job(40, 2, 2, saved + saved_by(other), **SHUFFLED)
