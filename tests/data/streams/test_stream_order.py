"""Which samples a stream gives, in which order, and where it resumes."""

import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
from support.data.streams import FORMATS, data_set, numbered, numbers_in, save, take

from torchdali._data.arrow import tables
from torchdali._data.arrow.parquet import reader as parquet
from torchdali._data.sharding import RecordOrder
from torchdali.experimental import dynamic
from torchdali.plugin.pytorch import DALIRaggedIterator, LastBatchPolicy


@pytest.fixture(autouse=True)
def short_legs(monkeypatch):
    monkeypatch.setattr(parquet.ParquetFiles, "files_at_once", 3)
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 1100)


def epochs_of(pipe):
    tags = [DALIRaggedIterator.SPARSE_LIST_TAG, DALIRaggedIterator.DENSE_TAG]
    settings = {"output_types": tags, "last_batch_policy": LastBatchPolicy.PARTIAL}
    return DALIRaggedIterator(pipe, ["bin", "id"], reader_name="reader", **settings)


def random_case(seed):
    draw = random.Random(seed)
    counts = [draw.choice([0, 1, 5, 9, 14]) for _ in range(draw.randint(0, 8))]
    counts.insert(draw.randint(0, len(counts)), 4)
    arguments = {
        "num_shards": draw.choice([1, 1, 2, 3]),
        "pad_last_batch": draw.random() < 0.5,
        "shuffle_blocks": draw.choice([None, 1, 2, 4, 9]),
    }
    for name in draw.choice(
        [
            [],
            ["random_shuffle"],
            ["stick_to_shard"],
            ["shuffle_after_epoch"],
            ["random_shuffle", "stick_to_shard"],
            ["random_shuffle", "shuffle_after_epoch"],
        ]
    ):
        arguments[name] = True
    return FORMATS[seed % 5], counts, draw.randint(2, 7), arguments


@pytest.mark.parametrize("seed", range(25))
def test_epochs_are_as_long_as_other_readers_and_have_each_sample_once(tmp_path, seed):
    kind, counts, size, arguments = random_case(seed)
    save(tmp_path, files := data_set(kind, counts))
    total, shards, padded = sum(counts), arguments["num_shards"], arguments["pad_last_batch"]
    sticks = arguments.get("stick_to_shard") or arguments.get("shuffle_after_epoch", False)
    is_shuffled = arguments.keys() & {"random_shuffle", "shuffle_after_epoch"}
    epochs = [[], [], []]
    for shard in range(shards):
        pipe = numbered(kind, tmp_path, files, size, shard_id=shard, **arguments)
        given = take(pipe, count := 3 * (-(-total // shards) + size))
        indexed = RecordOrder(size, shard, shards, sticks, padded, False, 0, None, size=total)
        assert pipe.reader_meta("reader") == indexed.meta()
        if not is_shuffled:
            assert given == indexed.take(0, count).tolist()
        for epoch, seen in enumerate(epochs):
            own = (shard + epoch * (not sticks)) % shards
            real = total * (own + 1) // shards - total * own // shards
            length = -(-total // shards // size) * size if padded else real
            assert given[real:length] == [given[real - 1]] * (length - real)
            seen += given[:real]
            given = given[length:]
    assert [*map(sorted, epochs)] == [[*range(total)]] * 3


@pytest.mark.parametrize("seed", range(100, 115))
def test_a_checkpoint_resumes_exactly(tmp_path, seed):
    kind, counts, size, arguments = random_case(seed)
    save(tmp_path, files := data_set(kind, counts))
    arguments["shard_id"] = arguments["num_shards"] - 1
    pipe = numbered(kind, tmp_path, files, size, {"prefetch_queue_depth": 3}, **arguments)
    take(pipe, seed * 7 % 50)
    state, expected = pipe.checkpoint(), take(pipe, 60)
    resumed = numbered(kind, tmp_path, files, size, {"checkpoint": state, "seed": 9}, **arguments)
    assert resumed.checkpoint() == state
    assert take(resumed, 60) == expected


@pytest.mark.parametrize("kind", FORMATS)
def test_counting_first_does_not_change_the_order(tmp_path, kind):
    save(tmp_path, files := data_set(kind, [7, 0, 9, 3, 8, 5, 6]))
    pipes = [
        numbered(kind, tmp_path, files, 5, random_shuffle=True, shuffle_blocks=4) for _ in "ab"
    ]
    assert pipes[0].epoch_size("reader") == 38
    first = take(pipes[0], 76)
    assert take(pipes[1], 76) == first and first[:38] != first[38:]


def test_a_batch_mixes_the_classes_of_a_sorted_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet.ParquetFiles, "files_at_once", 4)
    save(tmp_path, files := data_set("parquet", [1000] * 4, block=40))
    given = np.array(take(numbered("parquet", tmp_path, files, 200, random_shuffle=True), 4000))
    classes = [len({*batch}) for batch in (given // 40).reshape(-1, 200)]
    # A perfect shuffle has 87 of the 100 classes in a batch, and a shuffle of the blocks has 5.
    assert min(classes) >= 16 and np.median(classes) >= 45


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_whole_files_are_dealt_out_without_counting(tmp_path, kind):
    counts = [3, 8, 5, 6, 4]
    save(tmp_path, files := data_set(kind, counts))
    settings = {"num_shards": 2, "shard_by": "files", "stick_to_shard": True}
    pipes = [
        numbered(kind, tmp_path, files, 4, shard_id=shard, random_shuffle=True, **settings)
        for shard in range(2)
    ]
    first, second = (Counter(take(pipe, 26)) for pipe in pipes)
    assert sorted([*first, *second]) == [*range(26)]
    assert pipes[0]._reader_feed("reader").order.census.size is None
    with pytest.raises(ValueError, match="give the iterator a `size`"):
        pipes[0].epoch_size()


@pytest.mark.parametrize("kind", FORMATS)
def test_an_iterator_gives_whole_epochs(tmp_path, kind):
    save(tmp_path, files := data_set(kind, [9, 6, 8]))
    pipe = numbered(kind, tmp_path, files, 4, random_shuffle=True, pad_last_batch=True)
    iterator = epochs_of(pipe)
    for _ in range(2):
        seen = [number for (step,) in iterator for number in step["id"].flatten().tolist()]
        assert sorted(seen) == [*range(23)]


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("seed", range(200, 210))
def test_other_numbers_of_ranks_give_the_rest_of_the_epoch_once(tmp_path, seed):
    kind, counts, size, arguments = random_case(seed)
    save(tmp_path, files := data_set(kind, counts := [*counts, 11, 13]))
    draw, seen, saved = random.Random(seed), [], None

    def job(ranks):
        shape = arguments | {"num_shards": ranks, "pad_last_batch": True}
        settings = ({"checkpoint": saved, "seed": 10 * ranks + rank} for rank in range(ranks))
        return [
            epochs_of(numbered(kind, tmp_path, files, size, own, shard_id=rank, **shape))
            for rank, own in enumerate(settings)
        ]

    def run(ranks, steps=None):
        steps = itertools.islice(zip(*ranks, strict=True), steps)
        return [n for step in steps for (own,) in step for n in own["id"].flatten().tolist()]

    *earlier, last = draw.sample([1, 2, 3, 4], 3)
    for count in earlier:
        most = (sum(counts) - len(seen) - 1) // (count * size)
        seen += run(ranks := job(count), draw.randint(min(most, 1), -(-most // 2)))
        saved = [rank.checkpoints()[0] for rank in ranks]
    ranks = job(last)
    assert sorted(seen + run(ranks)) == sorted(run(ranks)) == [*range(sum(counts))]


def test_dynamic_mode_reads_epochs_and_resumes(tmp_path):
    save(tmp_path, data_set("parquet", [9, 6, 8]))
    arguments = {"paths": tmp_path, "columns": "id", "random_shuffle": True, "pad_last_batch": True}

    def epoch(reader):
        return [n for (ids,) in reader.next_epoch(batch_size=5) for n in ids.torch().tolist()]

    reader, resumed = (dynamic.readers.Parquet(**arguments) for _ in "ab")
    first = epoch(reader)
    assert sorted(first[:23]) == [*range(23)] and first[23:] == first[22:23] * 2
    resumed.set_state(reader.get_state())
    assert epoch(resumed) == epoch(reader) != first


def test_a_checkpoint_is_refused_for_other_data_or_if_damaged(tmp_path):
    save(tmp_path, files := data_set("parquet", [6] * 20))
    state = numbered("parquet", tmp_path, files, 4, num_shards=2).state_dict()

    def resume(state):
        numbered("parquet", tmp_path, files, 4, {"checkpoint": state}, num_shards=2).build()

    damaged = json.loads(json.dumps(state))
    damaged["readers"][0]["stream"]["mark"][0] = "many"
    with pytest.raises(RuntimeError, match="checkpoint is damaged"):
        resume(damaged)
    save(tmp_path, {"0001.parquet": data_set("parquet", [5])["0000.parquet"]})
    with pytest.raises(RuntimeError, match="other numbers of samples"):
        resume(state)


@pytest.mark.parametrize("shuffles", [False, True])
def test_a_damaged_block_is_skipped_and_the_others_are_read(tmp_path, shuffles):
    files = data_set("mds", [6] * 5)
    save(tmp_path, files | {"0002.mds": files["0002.mds"][:-3]})
    with pytest.raises(RuntimeError, match=r"cannot read .*0002\.mds: it has \d+ bytes"):
        take(numbered("mds", tmp_path, files, 3, random_shuffle=shuffles), 30)
    pipes = [
        numbered("mds", tmp_path, files, 3, own, random_shuffle=shuffles)
        for own in ({"on_error": "skip"}, {"on_error": "skip", "prefetch_queue_depth": 4})
    ]
    given = take(pipes[0], 30)
    assert {*given} == {*range(30)} - {*range(12, 18)} and given == take(pipes[1], 30)
    assert len(pipes[0].skipped) == 6 and all("0002.mds" in name for name, _ in pipes[0].skipped)


def test_an_empty_data_set_is_an_error(tmp_path):
    save(tmp_path, files := data_set("tar", [0, 0]))
    with pytest.raises(RuntimeError, match=r"no samples for this reader in .*0000\.tar"):
        numbers_in(numbered("tar", tmp_path, files, 2).run())
