import importlib

import jax
import numpy as np
import pytest
from support.iterators import counting
from support.pipelines import build

import torchdali
from torchdali import ArgumentError, fn
from torchdali.plugin.jax.clu import DALIGenericPeekableIterator, peekable_data_iterator


@pytest.mark.filterwarnings("ignore:epochs will drift")
@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("padded", [False, True])
def test_peeking_and_padding_equal_dalis(dali, shards, padded):
    def play(lib):
        clu = importlib.import_module(f"{lib.__name__}.plugin.jax.clu")
        reader = {"num_shards": shards, "pad_last_batch": padded}
        pipes = [counting(11, 4, lib, shard_id=at, **reader) for at in range(shards)]
        iterator = clu.DALIGenericPeekableIterator(pipes, ["x"], reader_name="r")
        yield iterator.element_spec
        for _ in range(2):
            for _ in range(len(iterator)):
                steps = iterator.peek_async().result(), iterator.peek(), next(iter(iterator))
                yield [step["x"].tolist() for step in steps], iterator.is_nonpadding.tolist()
            with pytest.raises(StopIteration):
                iterator.peek()
            iterator.reset()

    assert [*play(torchdali)] == [*play(dali)]


def test_a_sharded_epoch_counts_every_sample_once():
    mesh = jax.make_mesh((2,), ("a",), devices=jax.devices("cpu")[:2])

    @peekable_data_iterator(
        output_map=["x"], reader_name="r", sharding=jax.NamedSharding(mesh, jax.P("a", None))
    )
    def make(**shard):
        return fn.readers.file(files=[__file__] * 11, pad_last_batch=True, name="r", **shard)[1]

    iterator = make(batch_size=8)
    kept = [np.array(step["x"])[np.array(iterator.is_nonpadding), 0] for step in iterator]
    assert sorted(np.concatenate(kept)) == [*range(11)]


def test_mistakes_are_named():
    pipe = build(
        torchdali, lambda _: fn.external_source([np.ones((1, 2)), np.ones((1, 3))]), batch_size=1
    )
    iterator = DALIGenericPeekableIterator(pipe, ["x"])
    iterator.peek()
    with pytest.raises(RuntimeError, match="peeked at"):
        iterator.checkpoints()
    with pytest.raises(ArgumentError, match="reader_name"):
        _ = iterator.is_nonpadding
    with pytest.raises(ValueError, match="outputs have changed"):
        list(iterator)
