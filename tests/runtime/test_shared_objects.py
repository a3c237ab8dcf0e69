"""Python 3.11 crashes if two threads make one object's ``__dict__`` at the same time."""

import gc
import inspect
import sys
from functools import cached_property

import pytest
import torch

import torchdali
from torchdali._runtime.concurrency.shared import Shared
from torchdali._torch.lightning import pipelines

ON_THE_USERS_THREAD = {"TensorList", "WorkerSource", "_Application", "DataLoader", "PipelineLoader"}


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="collections no longer come mid-way")
def test_the_dict_is_there_from_the_start():
    plain, shared = type("Plain", (), {})(), type("Safe", (Shared,), {})()
    assert dict not in map(type, gc.get_referents(plain))
    assert dict in map(type, gc.get_referents(shared))


def test_classes_that_ask_for_it_late_are_guarded():
    assert torchdali.DataLoader and pipelines  # Their modules are imported on use.
    late = set()
    for name, module in [*sys.modules.items()]:
        if name.startswith("torchdali._"):
            copies = "copy.copy(self)" in inspect.getsource(module)
            for cls in vars(module).values():
                if isinstance(cls, type) and cls.__module__ == name:
                    caches = cached_property in map(type, vars(cls).values())
                    if caches or (copies and "copy.copy(self)" in inspect.getsource(cls)):
                        late.add(cls)
    unguarded = {cls.__name__ for cls in late if not issubclass(cls, Shared | torch.nn.Module)}
    assert unguarded == ON_THE_USERS_THREAD
