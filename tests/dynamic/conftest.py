import importlib
from collections import Counter

import pytest

from torchdali._runtime.workspace import Tally


@pytest.fixture(scope="session")
def theirs(dali):
    """DALI's dynamic mode."""
    return importlib.import_module("nvidia.dali.experimental.dynamic")


@pytest.fixture
def taken(monkeypatch):
    """How many samples take each code path, in all workspaces."""
    counts = Counter()
    monkeypatch.setattr(Tally, "add", lambda self, name, count: counts.update({name: count}))
    return counts
