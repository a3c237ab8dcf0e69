"""Every sample once per epoch, for any size, batch and number of shards."""

import numpy as np
import pytest

from torchdali import fn, pipeline_def
from torchdali._data.sharding import RecordOrder
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

ORDERS = [
    {},
    {"stick_to_shard": True},
    {"random_shuffle": True},
    {"random_shuffle": True, "stick_to_shard": True},
    {"shuffle_after_epoch": True},
]


@pytest.mark.filterwarnings("ignore:some epochs end with an empty batch")
@pytest.mark.parametrize("seed", range(40))
def test_padding_and_partial_give_each_sample_once(seed):
    rng = np.random.default_rng(seed)
    size, batch_size = int(rng.integers(1, 60)), int(rng.integers(1, 14))
    shards, order = int(rng.integers(1, min(size, 5) + 1)), ORDERS[seed % len(ORDERS)]

    @pipeline_def(batch_size=batch_size, num_threads=1)
    def define(shard):
        sharding = {"shard_id": shard, "num_shards": shards, "pad_last_batch": True}
        return fn.readers.file(files=[__file__] * size, name="files", **sharding, **order)[1]

    settings = {"reader_name": "files", "last_batch_policy": LastBatchPolicy.PARTIAL}
    ranks = [DALIGenericIterator(define(i, seed=i), "y", **settings) for i in range(shards)]
    for _ in range(3):
        steps = [[step["y"][:, 0].tolist() for (step,) in rank] for rank in ranks]
        assert {len(own) for own in steps} == {len(ranks[0])}
        assert sorted(label for own in steps for step in own for label in step) == [*range(size)]


def test_the_order_is_its_shards_in_turn_and_stand_ins_visit_a_whole_shard():
    rng = np.random.default_rng(0)
    for _ in range(150):
        size, sticks, pads = int(rng.integers(1, 50)), *(rng.random(2) < 0.5).tolist()
        shards = int(rng.integers(1, size + 1))
        own = int(rng.integers(shards))
        order = RecordOrder(4, own, shards, sticks, pads, False, 0, None, size=size)
        first = 0
        for epoch in range(2 * min(shards, 6) + 1):
            shard = (own + epoch * (not sticks)) % shards
            want = [*range(size * shard // shards, size * (shard + 1) // shards)]
            padding = want[-1:] * (-(-size // shards // 4) * 4 - len(want)) * pads
            assert order.take(first, len(want + padding)).tolist() == want + padding
            first += len(want + padding)
            assert {order.stand_in(first - 1, k) for k in range(order.spares + 1)} == set(want)
