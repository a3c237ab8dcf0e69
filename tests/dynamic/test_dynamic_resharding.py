"""Readers that resume on another number of shards."""

import itertools
import json
import random
from collections import Counter

import pytest

import torchdali.experimental.dynamic as ndd
from torchdali import ArgumentError

SIZE = 23


@pytest.fixture(scope="module")
def files(photo_folder):
    return [str(next(photo_folder.glob("*/*")))] * SIZE


@pytest.fixture(scope="module", params=["File", "Parquet"])
def job(request, files, tmp_path_factory):
    """Makes a reader for each rank. The last output numbers the samples."""
    data = {"files": files}
    if request.param == "Parquet":
        arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        path = tmp_path_factory.mktemp("table") / "numbers.parquet"
        parquet.write_table(arrow.table({"number": range(SIZE)}), path, row_group_size=4)
        data = {"paths": [path], "columns": ["number"]}

    def make(ranks, state=None, seeded=False, **options):
        kind, readers = getattr(ndd.readers, request.param), []
        for rank in range(ranks):
            seed = {"seed": rank} if seeded else {}
            readers.append(kind(**data, num_shards=ranks, shard_id=rank, **seed, **options))
            if state is not None:
                readers[-1].set_state(state)
        return readers

    return make


def read(readers, batch_size, steps=None):
    epochs = (itertools.islice(reader.next_epoch(batch_size), steps) for reader in readers)
    return [n for epoch in epochs for step in epoch for n in step[-1].torch().flatten().tolist()]


def states(readers):
    return [reader.get_state() for reader in readers]


def test_the_samples_that_no_rank_has_had_come_first(job):
    dice = random.Random(0)
    orders = {}, {"shuffle_after_epoch": True}, {"random_shuffle": True, "seeded": True}
    for order in orders * 3:
        options = order | {"pad_last_batch": True}
        first, second, third = dice.sample(range(1, 5), 3)
        readers = job(first, **options)
        for _ in range(dice.randrange(2)):
            read(readers, 2)
        had = read(readers, 2, 1)
        readers = job(second, states(readers), **options)
        had += read(readers, 1, dice.randint(1, 2))
        assert len({*had}) == len(had)
        rest = {*range(SIZE)} - {*had}
        readers = job(third, states(readers), **options)
        got = read(readers, 3, 1)
        resumed = job(third, states(readers), **options)
        assert {*got, *read(resumed, 3, -(-len(rest) // (3 * third)) - 1)} == rest
        assert {*read(resumed, 3)} == {*range(SIZE)}


def test_without_padding_no_sample_is_lost_or_repeated(job):
    had = read(readers := job(2, random_shuffle=True), 1, 4)
    # No rank has a seed of its own, so one state tells the order of all.
    resumed = job(3, readers[1].get_state(), random_shuffle=True)
    assert Counter(had + read(resumed, 1, 5)) == Counter(range(SIZE))


def test_one_state_of_a_seeded_shuffle_only_resumes_between_epochs(job):
    options = {"random_shuffle": True, "seeded": True}
    read(readers := job(2, **options), 4, 1)
    with pytest.raises(ArgumentError, match=r"none for the shards \[1\]"):
        read(job(3, readers[0].get_state(), **options), 4)
    read(readers, 4)
    assert sorted(read(job(3, readers[0].get_state(), **options), 1)) == [*range(SIZE)]


def test_ranks_may_end_an_epoch_on_different_steps(job):
    read(readers := job(2), 1)
    assert sorted(read(job(3, states(readers)), 1)) == [*range(SIZE)]


def test_states_that_do_not_belong_together_are_refused(job):
    read(readers := job(2), 1, 1)
    read(others := job(4), 1, 1)
    early, _ = states(readers)
    read(readers, 1, 1)
    damaged = json.dumps(json.loads(early) | {"order": "File"})
    for given, message in [
        ([early, readers[1].get_state()], "different steps"),
        ([early, readers[0].get_state()], "same shard"),
        ([early, others[1].get_state()], "different jobs"),
        (damaged, "damaged"),
        ([], "not the state"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            read(job(3, given), 1)


def test_a_checkpoint_passes_on_the_states_of_all_ranks(job):
    had, (reader,) = read(readers := job(2), 1, 3), job(1)
    checkpoint = ndd.checkpoint.Checkpoint()
    checkpoint.set_state("reader", states(readers))
    checkpoint.register(reader, "reader")
    checkpoint.collect()  # before its first batch
    assert sorted(had + read(job(1, checkpoint.get_state("reader")), 1, 17)) == [*range(SIZE)]


def test_a_node_ends_the_shortened_epoch(files):
    pytest.importorskip("torchdata.nodes")

    def nodes(ranks, state=None):
        options = {"batch_size": 2, "files": files, "pad_last_batch": True, "num_shards": ranks}
        for rank in range(ranks):
            node = ndd.pytorch.nodes.Reader(ndd.readers.File, shard_id=rank, **options)
            node.reset(state)
            yield node

    def labels(steps):
        return {label for step in steps for label in step["label"].torch().flatten().tolist()}

    earlier = [*nodes(4)]
    had = labels(map(next, earlier))
    rest = labels(itertools.chain(*nodes(2, earlier[0].state_dict())))
    assert rest == {*range(SIZE)} - had
