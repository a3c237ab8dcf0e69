import importlib
import itertools
import random
import warnings

import numpy as np
import pytest
import torch
from support.iterators import counting
from support.pipelines import build

import torchdali
from torchdali import OperatorError, fn
from torchdali.plugin.base_iterator import LastBatchPolicy
from torchdali.plugin.pytorch import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
)

POLICIES = ["FILL", "PARTIAL", "DROP"]
quietly = pytest.mark.filterwarnings("ignore")


def iterate(pipes, policy="FILL", lib=torchdali, **arguments):
    plugin = importlib.import_module(f"{lib.__name__}.plugin.pytorch")
    policy = plugin.LastBatchPolicy[policy]
    return plugin.DALIGenericIterator(pipes, ["x"], last_batch_policy=policy, **arguments)


def epoch(iterator, limit=None):
    steps = itertools.islice(iterator, limit)
    return [[part["x"].flatten().tolist() for part in step] for step in steps]


def history(iterator, script):
    """Plays loops, each given as a limit on its steps and whether a reset follows."""
    seen = []
    for limit, resets in script:
        seen.append((iterator.size, iterator.size > 0 and len(iterator), epoch(iterator, limit)))
        if resets:
            iterator.reset()
    return seen


@quietly
@pytest.mark.parametrize(
    "policy, pad, want",
    [
        ("FILL", False, "012 345 | 678 | 9A0"),
        ("FILL", True, "012 222 | 345 666 | 789 AAA"),
        ("PARTIAL", False, "012 - | 678 9 | 123 4"),
        ("PARTIAL", True, "012 - | 345 6 | 789 A"),
        ("DROP", False, "012 | 345 | 678"),
        ("DROP", True, "012 | 222 | 345"),
    ],
)
def test_the_first_of_three_uneven_shards(device, policy, pad, want):
    pipe = counting(11, 3, device=device, num_shards=3, pad_last_batch=pad)
    iterator = iterate(pipe, policy, reader_name="r", auto_reset=True)
    words = [
        " ".join("".join(f"{n:X}" for n in step[0]) or "-" for step in epoch(iterator))
        for _ in range(3)
    ]
    assert " | ".join(words) == want


@quietly
@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_random_settings_equal_dali(dali, policy, pad, by_name):
    dice = random.Random(f"{policy}{pad}{by_name}")
    for _ in range(12):
        shards, batch_size = dice.randint(1, 4), dice.randint(1, 5)
        # DALI refuses an epoch that DROP leaves empty.
        least = shards * (batch_size if policy == "DROP" else 1)
        size, ranks = dice.randint(least, 24), dice.sample(range(shards), dice.randint(1, shards))
        reader = {
            "num_shards": shards,
            "pad_last_batch": pad,
            "stick_to_shard": dice.random() < 0.5,
        }
        settings = {"auto_reset": dice.random() < 0.5, "prepare_first_batch": dice.random() < 0.5}
        settings |= {"reader_name": "r"} if by_name else {"size": size, "last_batch_padded": pad}
        script = [(dice.choice([None, None, None, 1, 2]), dice.random() < 0.5) for _ in range(8)]
        histories = []
        for lib in (torchdali, dali):
            pipes = [counting(size, batch_size, lib, shard_id=rank, **reader) for rank in ranks]
            histories.append(history(iterate(pipes, policy, lib, **settings), script))
        assert histories[0] == histories[1], (size, batch_size, ranks, reader, settings, script)


@quietly
@pytest.mark.parametrize("auto_reset", [False, True])
@pytest.mark.parametrize("size", [-1, 4, 6])
def test_external_sources_equal_dali(dali, size, auto_reset):
    def play(lib):
        def graph(lib):
            return lib.fn.external_source(np.arange(6).reshape(3, 2, 1), cycle="raise")

        pipe = build(lib, graph, batch_size=2, prefetch_queue_depth=2)
        script = [(None, True), (None, False), (1, False), (1, True), (None, False), (None, False)]
        return history(iterate(pipe, lib=lib, size=size, auto_reset=auto_reset), script)

    assert play(torchdali) == play(dali)


@pytest.mark.parametrize("size, shards", [(100, 1), (922, 3)])
def test_padded_epochs_are_steady_and_complete(size, shards):
    settings = {"num_shards": shards, "pad_last_batch": True, "random_shuffle": True}
    pipes = [counting(size, 32, shard_id=rank, **settings) for rank in range(shards)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ranks = [iterate(pipe, "PARTIAL", reader_name="r", auto_reset=True) for pipe in pipes]
    for _ in range(4):
        epochs = [epoch(rank) for rank in ranks]
        assert {*map(len, epochs), *map(len, ranks)} == {-(-size // shards // 32)}
        assert sorted(n for steps in epochs for step in steps for n in step[0]) == list(range(size))


@pytest.mark.parametrize(
    "size, reader, policy, settings, message",
    [
        (100, {}, "FILL", {}, "drift.*pad_last_batch=True"),
        (100, {}, "PARTIAL", {"reader_name": None, "size": 100}, "drift.*pad_last_batch=True"),
        (65, {"num_shards": 2, "pad_last_batch": True}, "PARTIAL", {}, "empty batch.*FILL"),
        (65, {"num_shards": 2, "pad_last_batch": True}, "DROP", {}, "drift.*FILL"),
        (20, {}, "DROP", {}, "every epoch is empty.*PARTIAL"),
        (20, {}, "DROP", {"reader_name": None, "size": 20}, "every epoch is empty.*PARTIAL"),
    ],
)
def test_surprising_settings_warn_once(size, reader, policy, settings, message):
    with pytest.warns(UserWarning, match=message) as caught:
        iterator = iterate(counting(size, 32, **reader), policy, **{"reader_name": "r"} | settings)
        history(iterator, [(None, True)] * 3)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_reset_in_mid_epoch_only_warns():
    iterator = iterate(counting(4, 2), reader_name="r")
    next(iterator)
    with pytest.warns(UserWarning, match="before the epoch has ended"):
        iterator.reset()
    assert epoch(iterator) == [[[2, 3]]]


@quietly
@pytest.mark.parametrize("policy", POLICIES)
def test_file_names_stay_aligned(device, photo_folder, policy):
    def graph(lib):
        sharding = {"num_shards": 2, "shard_id": 1, "pad_last_batch": True}
        files, labels = fn.readers.file(
            file_root=photo_folder, random_shuffle=True, name="r", **sharding
        )
        images = fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")
        return fn.resize(images, size=8, save_attrs=True)[1], labels

    pipe = build(torchdali, graph, batch_size=4)
    iterator = DALIClassificationIterator(
        pipe, reader_name="r", last_batch_policy=LastBatchPolicy[policy], source_info="name"
    )
    steps = [step[0] for _ in range(3) for step in iterator]
    assert len(steps) == (3 if policy == "DROP" else 6)
    for step in steps:
        folders, files = zip(*(name.split("/") for name in step["name"]), strict=True)
        assert step["label"].tolist() == [[pipe.class_to_idx("r")[name]] for name in folders]
        assert step["data"][:, 0].tolist() == [70 + 13 * int(name[:2]) for name in files]


def test_tensors_keep_their_type_device_and_contents(device):
    def graph(lib):
        _, labels = fn.readers.file(files=[__file__] * 8, name="r")
        labels = labels.gpu() if device == "gpu" else labels
        return labels, labels > 2, labels

    pipe = build(torchdali, graph, batch_size=2)
    steps = [step[0] for step in DALIGenericIterator(pipe, ["n", "big", "twin"], reader_name="r")]
    steps[0]["twin"].fill_(9)
    numbers, big = (torch.cat([step[key] for step in steps]) for key in ("n", "big"))
    assert (numbers.dtype, big.dtype, big.is_cuda) == (torch.int32, torch.bool, device == "gpu")
    assert numbers.flatten().tolist() == list(range(8))
    assert big.flatten().tolist() == [n > 2 for n in range(8)]


BOXES = [np.arange(4 * count, dtype=np.float32).reshape(count, 4) + 1 for count in (2, 0, 3)]


@pytest.mark.parametrize("count", [3, 2])
def test_ragged_outputs(device, count):
    pipe = build(torchdali, lambda lib, x: [x, x, x.shape()], BOXES, device=device)
    kind = DALIRaggedIterator
    iterator = kind(
        pipe,
        ["list", "coo", "shape"],
        output_types=[kind.SPARSE_LIST_TAG, kind.SPARSE_COO_TAG, kind.DENSE_TAG],
        size=count,
        last_batch_padded=True,
        last_batch_policy=LastBatchPolicy.PARTIAL,
    )
    (step,), boxes = next(iterator), BOXES[:count]
    assert [sample.tolist() for sample in step["list"]] == [sample.tolist() for sample in boxes]
    padded = [np.pad(sample, ((0, count - len(sample)), (0, 0))).tolist() for sample in boxes]
    assert step["coo"].to_dense().tolist() == padded
    assert step["shape"].tolist() == [list(sample.shape) for sample in boxes]


def test_sparse_outputs_equal_dali(dali):
    def parts(lib):
        kind = importlib.import_module(f"{lib.__name__}.plugin.pytorch").DALIRaggedIterator
        pipe = build(lib, lambda lib, x: x, [sample.ravel() for sample in BOXES])
        sparse = next(kind(pipe, ["x"], output_types=[kind.SPARSE_COO_TAG]))[0]["x"].coalesce()
        return sparse.shape, sparse.dtype, sparse.indices().tolist(), sparse.values().tolist()

    assert parts(torchdali) == parts(dali)


def test_ragged_outputs_need_the_ragged_iterator():
    with pytest.raises(RuntimeError, match=r"'x' cannot be one tensor.*DALIRaggedIterator"):
        next(iterate(build(torchdali, lambda lib, x: x, BOXES)))


@quietly
def test_a_changing_batch_size_needs_an_open_epoch():
    def pipe(*sizes):
        batches = [np.zeros(size) for size in sizes]
        return build(torchdali, lambda lib: fn.external_source(batches), batch_size=2)

    assert [len(step[0]) for step in epoch(iterate(pipe(2, 1, 2)))] == [2, 1, 2]
    assert [len(step[0]) for step in epoch(iterate(pipe(2, 2, 1), size=5))] == [2, 2, 1]
    with pytest.raises(RuntimeError, match="has 1 samples instead of 2"):
        epoch(iterate(pipe(2, 1, 2), size=5))


def test_a_failed_batch_keeps_its_place_in_the_epoch():
    def graph(lib):
        return fn.readers.file(files=[__file__, "absent.jpg", __file__], name="r")[1]

    iterator = iterate(build(torchdali, graph, batch_size=1), reader_name="r")
    next(iterator)
    with pytest.raises(OperatorError, match=r"absent\.jpg"):
        next(iterator)
    assert epoch(iterator) == [[[2]]]


@quietly
def test_subclasses_written_for_dali(dali):
    def play(lib):
        plugin = importlib.import_module(f"{lib.__name__}.plugin.pytorch")

        class Loader(plugin.DALIGenericIterator):
            def __init__(self, pipe):
                self._size = 0
                super().__init__(pipe, ["x"], reader_name="r", fill_last_batch=False)

            def __next__(self):
                return super().__next__()[0]["x"].flatten().tolist(), self._counter

            def __len__(self):
                assert self._reader_name and self._last_batch_policy.name == "PARTIAL"
                return self._size_no_pad // self._shards_num // self._num_gpus + self._size

        loader = Loader(counting(10, 2, lib, num_shards=2, pad_last_batch=True))
        return len(loader), list(loader), list(loader), loader.batch_size

    assert play(torchdali) == play(dali)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"reader_name": "rr"}, "Did you mean 'r'"),
        ({"reader_name": "r", "size": 4}, "give either"),
        ({"size": 0}, "give either"),
        ({"output_map": ["a", "b"]}, "has 1 outputs"),
        ({"source_info": "x"}, "repeat a name"),
        ({"auto_reset": "maybe"}, "`auto_reset` must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        DALIGenericIterator(counting(4, 2), **{"output_map": ["x"]} | arguments)


def test_pipelines_must_agree():
    with pytest.raises(ValueError, match="same batch size"):
        iterate([counting(4, 2), counting(4, 1)])
    with pytest.raises(ValueError, match="differ in epoch_size"):
        iterate([counting(4, 2), counting(6, 2)], reader_name="r")
