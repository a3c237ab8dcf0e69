"""Large blocks of host memory are reused, but never while anything can see them."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support.pipelines import build

import torchdali
from torchdali import fn
from torchdali._runtime.memory import recycling

SIZE = 5 << 20
HOLDERS = {
    "batch": lambda batch: batch,
    "sample": lambda batch: batch[1],
    "array": lambda batch: np.asarray(batch.as_tensor())[1, 5:],
    "dlpack": lambda batch: torch.from_dlpack(batch[1])[5:],
}


@pytest.fixture(autouse=True)
def no_spares():
    gc.collect()  # An earlier test's pipeline would release the spares when it is collected.
    recycling.release_spares()


def test_a_block_is_reused_once_its_last_view_is_gone():
    first = recycling.host_bytes(SIZE)
    address, corner = first.data_ptr(), first[8:].numpy()[:8]
    del first
    assert not recycling._batches._spares
    del corner
    assert len(recycling._batches._spares) == 1
    assert recycling.host_bytes(SIZE + 99).data_ptr() == address


def test_what_the_user_holds_is_never_overwritten(monkeypatch):
    def graph(lib, x):
        return fn.brightness(x, brightness=fn.random.uniform(range=(0.1, 2)))

    def first_value(held):
        held = held[1] if isinstance(held, torchdali.tensors.TensorListCPU) else held
        return np.from_dlpack(held).flat[0]

    taken, take = [], recycling._batches._spare
    monkeypatch.setattr(
        recycling._batches, "_spare", lambda size: taken.append(take(size)) or taken[-1]
    )
    pipe = build(torchdali, graph, [np.full((1024, 1024, 3), 100, np.uint8)] * 2)
    held = [hold(pipe.run()[0]) for hold in HOLDERS.values()]
    before = [*map(first_value, held)]
    for _ in range(8):
        pipe.run()
    assert any(block is not None for block in taken)
    assert [*map(first_value, held)] == before


def test_a_block_in_use_is_not_given_up_at_exit(monkeypatch):
    made, finalize = [], weakref.finalize
    monkeypatch.setattr(weakref, "finalize", lambda *a: made.append(finalize(*a)) or made[-1])
    held = recycling.host_bytes(SIZE)
    assert len(held) == SIZE and made[0].alive and not made[0].atexit


def test_few_blocks_are_kept_and_none_that_is_huge():
    sizes = [SIZE, 2 * SIZE, 4 * SIZE, 8 * SIZE, 200 << 20]
    for size in sizes:
        recycling.host_bytes(size)
    assert [len(block) * 8 // 9 for block in recycling._batches._spares] == sizes[2:4]


def test_a_release_also_covers_the_blocks_in_use():
    held = recycling.host_bytes(SIZE)
    recycling.host_bytes(SIZE)
    torchdali.backend.ReleaseUnusedMemory()
    del held
    assert not recycling._batches._spares
