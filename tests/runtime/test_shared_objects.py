"""Python 3.11 crashes if two threads make one object's ``__dict__`` at the same time."""

import ast
import gc
import importlib
import re
import sys
from pathlib import Path

import pytest
import torch

import torchdali
from torchdali._runtime.concurrency.shared import Shared

LATE = re.compile(r"@\S*cached_property|copy\.copy\(self\)")
WITHIN_ONE_CALL = {"Structure", "DeferredTensor", "_Pixels", "Arena"}
ON_THE_USERS_THREAD = {
    "Replaying",
    "FileCache",
    "TensorList",
    "WorkerSource",
    "DataLoader",
    "Pipeline",
    "PipelineLoader",
}


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="collections no longer come mid-way")
def test_the_dict_is_there_from_the_start():
    plain, shared = type("Plain", (), {})(), type("Safe", (Shared,), {})()
    assert dict not in map(type, gc.get_referents(plain))
    assert dict in map(type, gc.get_referents(shared))


def test_classes_that_ask_for_it_late_are_guarded():
    package, late = Path(torchdali.__file__).parent, set()
    for path in package.glob("_*/**/*.py"):
        text = path.read_text()
        if "cached_property" in text or "copy.copy(self)" in text:
            parts = path.relative_to(package.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts))
            for node in ast.parse(text).body:
                if isinstance(node, ast.ClassDef) and LATE.search(ast.unparse(node)):
                    late.add(getattr(module, node.name))
    unguarded = {cls.__name__ for cls in late if not issubclass(cls, Shared | torch.nn.Module)}
    assert unguarded == ON_THE_USERS_THREAD | WITHIN_ONE_CALL
