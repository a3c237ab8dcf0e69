import functools

import pytest
from torch.utils import data

import torchdali
from torchdali._torch.loader.swap import loader as swapped


@pytest.fixture
def swap(monkeypatch):
    """Python cannot take a `__new__` away again, so one that does nothing is left."""

    @functools.wraps(data.DataLoader.__init__)
    def plain(cls, *args, **settings):
        return object.__new__(cls)

    data.DataLoader.__new__ = staticmethod(plain)
    monkeypatch.setattr(data.DataLoader, "__iter__", data.DataLoader.__iter__)
    monkeypatch.setattr(data.DataLoader, "explain", None, raising=False)
    swapped._say_once.cache_clear()
    yield torchdali.swap_dataloader
    data.DataLoader.__new__ = staticmethod(plain)


@pytest.fixture
def accelerate():
    accelerate = pytest.importorskip("accelerate")
    yield accelerate
    accelerate.state.AcceleratorState._reset_state(True)
