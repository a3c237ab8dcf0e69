"""Programs that use DALI's private members get the batches that they get from DALI."""

import ctypes
import importlib
import itertools
import json
import random

import numpy as np
import pytest
from support.iterators import counting

import torchdali
from torchdali import types
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings("ignore")
BOOKS = [
    *("_counter", "_size", "_shards_id", "_counter_per_gpu", "_shard_sizes_per_gpu", "_shards_num"),
    *("_is_stick_to_shard", "_last_batch_padded", "_size_no_pad", "_shard_sizes_per_gpu_initial"),
]


def plugin_of(lib):
    return importlib.import_module(f"{lib.__name__}.plugin.pytorch")


def with_its_own_next(lib):
    class Iterator(plugin_of(lib)._DaliBaseIterator):
        def __init__(self, pipes, names, **settings):
            super().__init__(pipes, **settings)
            self._first_batch = None
            if self._prepare_first_batch:
                self._first_batch, self._ever_consumed = next(self), False

        def __next__(self):
            self._ever_consumed = True
            if self._first_batch is not None:
                step, self._first_batch = self._first_batch, None
                return step
            arrays = [outputs[0].as_array().copy() for outputs in self._get_outputs()]
            self._schedule_runs()
            self._advance_and_check_drop_last()
            is_cut, left = self._remove_padded()
            ends = left if np.any(is_cut) else [None] * self._num_gpus
            return [{"x": array[:end]} for array, end in zip(arrays, ends, strict=True)]

    return Iterator


def with_its_own_books(lib):
    """Like solo-learn's, it starts each epoch by writing the counters."""

    class Iterator(plugin_of(lib).DALIGenericIterator):
        def _advance_and_check_drop_last(self):
            self._counter += self.batch_size
            is_short = (self._counter > self._shard_sizes_per_gpu).any()
            if is_short and self._last_batch_policy.name == "DROP":
                self._end_iteration()

        def reset(self):
            if self._last_batch_policy.name == "FILL" and not self._last_batch_padded:
                self._counter_per_gpu += self._counter % 2
            self._counter = np.int64(0)
            self._shards_id = (self._shards_id + (not self._is_stick_to_shard)) % self._shards_num
            self._shard_sizes_per_gpu = self._shard_sizes_per_gpu[::-1]
            for pipe in self._pipes:
                with pipe._check_api_type_scope(lib.types.PipelineAPIType.ITERATOR):
                    pipe.reset()

    return Iterator


def with_other_outputs(lib):
    class Iterator(plugin_of(lib).DALIGenericIterator):
        def _get_outputs(self):
            outputs = super()._get_outputs()
            return [[lib.tensors.TensorListCPU(-lists[0].as_array())] for lists in outputs]

    return Iterator


def numbers(iterator):
    return [[part["x"].flatten().tolist() for part in step] for step in iterator]


@pytest.mark.parametrize("policy", ["FILL", "PARTIAL", "DROP"])
@pytest.mark.parametrize("subclass", [with_its_own_next, with_its_own_books, with_other_outputs])
def test_subclasses_equal_dali(dali, subclass, policy):
    dice = random.Random(subclass.__name__ + policy)
    for _ in range(8):
        shards, batch_size = dice.randint(1, 3), dice.randint(1, 4)
        size = dice.randint(shards * batch_size, 20)
        ranks = dice.sample(range(shards), dice.randint(1, shards))
        reader = {name: dice.random() < 0.5 for name in ("pad_last_batch", "stick_to_shard")}
        settings = {name: dice.random() < 0.5 for name in ("auto_reset", "prepare_first_batch")}
        histories = []
        for lib in (torchdali, dali):
            pipes = [
                counting(size, batch_size, lib, shard_id=rank, num_shards=shards, **reader)
                for rank in ranks
            ]
            settings["last_batch_policy"] = plugin_of(lib).LastBatchPolicy[policy]
            iterator = subclass(lib)(pipes, ["x"], reader_name="r", **settings)
            histories.append([])
            for _ in range(4):
                histories[-1].append(numbers(iterator))
                if not settings["auto_reset"]:
                    iterator.reset()
                histories[-1].append([np.array(getattr(iterator, n)).tolist() for n in BOOKS])
        assert histories[0] == histories[1], (size, batch_size, shards, ranks, reader, settings)


def test_a_hand_written_iterator_that_prefetches(dali):
    def play(lib):
        pipe = counting(7, 2, lib)
        for _ in range(6):
            with pipe._check_api_type_scope(lib.types.PipelineAPIType.ITERATOR):
                pipe._prefetch()
                yield pipe.share_outputs()[0].as_array().tolist()
                pipe.release_outputs()

    assert [*play(torchdali)] == [*play(dali)]
    for name in dali.types.PipelineAPIType.__members__:
        assert types.PipelineAPIType[name].value == dali.types.PipelineAPIType[name].value
    for stream in (None, 5, ctypes.c_void_p(7)):
        assert types._raw_cuda_stream(stream) == dali.types._raw_cuda_stream(stream)


def test_books_kept_by_a_subclass_are_saved():
    def make():
        pipe = counting(11, 2, num_shards=3)
        return with_its_own_books(torchdali)(pipe, ["x"], reader_name="r", auto_reset=True)

    first, second = make(), make()
    numbers(first), next(first)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert [numbers(second), numbers(second)] == [numbers(first), numbers(first)]


def test_lightning_skips_no_epoch_after_a_subclass_has_reset(monkeypatch):
    monkeypatch.setattr("torchdali._engine.iterator.called_by_lightning", lambda: True)
    settings = {"reader_name": "r", "auto_reset": True, "last_batch_policy": LastBatchPolicy.DROP}
    iterator = with_its_own_books(torchdali)(counting(6, 2, num_shards=3), ["x"], **settings)
    assert [numbers(iterator) for _ in range(3)] == [[[[0, 1]]], [[[2, 3]]], [[[4, 5]]]]


def test_a_batch_that_a_subclass_holds_back_is_neither_lost_nor_repeated():
    first, second = (
        with_its_own_next(torchdali)(counting(6, 2), ["x"], reader_name="r") for _ in range(2)
    )
    for save in (first.state_dict, first.checkpoints):
        with pytest.raises(RuntimeError, match="holds back a batch"):
            save()
    assert numbers(itertools.islice(first, 2)) == [[[0, 1]], [[2, 3]]]
    second.load_state_dict(first.state_dict())
    assert numbers(second) == [[[4, 5]]]


def test_a_subclass_that_never_calls_the_constructor():
    class Iterator(DALIGenericIterator):
        def __init__(self):
            self._size, self._counter = 5, 1

    assert (Iterator()._size, Iterator()._counter) == (5, 1)
    assert not hasattr(Iterator(), "_shards_id")
