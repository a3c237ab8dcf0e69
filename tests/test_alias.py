"""`alias_nvidia_dali` and `torchdali run`."""

import functools
import importlib.util
import inspect
import multiprocessing
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
from support import ROOT

import torchdali
from torchdali._cli import main
from torchdali.plugin.pytorch.torch_utils import to_torch_tensor


def in_a_fork(test):
    """The alias cannot be undone, and other tests need the real DALI."""

    def body(*arguments, **named):
        for name in [name for name in sys.modules if name.partition(".")[0] == "nvidia"]:
            del sys.modules[name]
        test(*arguments, **named)

    @functools.wraps(test)
    def run(*arguments, **named):
        process = multiprocessing.get_context("fork").Process(None, body, None, arguments, named)
        process.start()
        process.join()
        assert process.exitcode == 0

    return run


@pytest.mark.parametrize("has_nvidia", [True, False])
@in_a_fork
def test_every_form_of_import_gives_torchdalis_modules(tmp_path, has_nvidia):
    sys.path[:] = [str(tmp_path), *(p for p in sys.path if not Path(p, "nvidia").exists())]
    if has_nvidia:
        (tmp_path / "nvidia/cublas").mkdir(parents=True)
    torchdali.alias_nvidia_dali()
    torchdali.alias_nvidia_dali()
    assert importlib.util.find_spec("nvidia.dali.auto_aug.rand_augment")
    import nvidia.dali.fn as fn
    import nvidia.dali.fn.readers
    from nvidia import dali
    from nvidia.dali.auto_aug import rand_augment
    from nvidia.dali.backend_impl import TensorListCPU
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    assert dali is nvidia.dali is torchdali and fn is torchdali.fn
    assert nvidia.dali.fn.readers is sys.modules["torchdali.fn.readers"]
    assert rand_augment is sys.modules["torchdali.auto_aug.rand_augment"]
    assert DALIGenericIterator is torchdali.plugin.pytorch.DALIGenericIterator
    assert TensorListCPU is torchdali.tensors.TensorListCPU
    assert fn.__name__ == fn.__spec__.name == "torchdali.fn"
    assert importlib.util.find_spec("nvidia.dali.fn.readers") and dali.__version__ == "2.4.0"
    assert bool(importlib.util.find_spec("nvidia.cublas")) == has_nvidia
    exec("from nvidia.dali import *", names := {})
    assert {"fn", "Pipeline", "DataLoader", "transforms"} & {*names} == {"fn", "Pipeline"}


@in_a_fork
def test_what_is_lacking_says_so():
    torchdali.alias_nvidia_dali()
    for statement, error in [
        ("import nvidia.dali.plugin.triton", ModuleNotFoundError),
        ("from nvidia.dali.plugin import paddle", ImportError),
        ("from nvidia.dali.backend import OpSpec", ImportError),
        ("import nvidia.dali; nvidia.dali.sysconfig", AttributeError),
    ]:
        with pytest.raises(error, match=r"torchdali lacks nvidia\.dali\."):
            exec(statement)
    with pytest.raises(AttributeError, match="Did you mean 'resize'"):
        torchdali.fn.resiz  # noqa: B018
    assert importlib.util.find_spec("nvidia.dali.plugin.triton") is None


@pytest.mark.parametrize("module, extra", [("jax", "jax"), ("tf", "tensorflow"), ("numba",) * 2])
def test_a_plug_in_without_its_framework_names_the_extra(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=rf"torchdali\[{extra}\]"):
        importlib.import_module(f"torchdali.plugin.{module}")


@in_a_fork
def test_it_is_too_late_once_dali_is_imported():
    sys.modules["nvidia.dali"] = ModuleType("nvidia.dali")
    with pytest.raises(RuntimeError, match="already imported"):
        torchdali.alias_nvidia_dali()


@pytest.mark.parametrize("words", [["app/train.py"], ["-m", "app.train"], ["gone.py"]])
def test_run_is_like_python(tmp_path, monkeypatch, capfd, words):
    (tmp_path / "app").mkdir()
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    program = "import sys; print(sys.argv, sys.path, __name__, __file__, __package__); 1 / 0"
    (tmp_path / "app/train.py").write_text(program)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    words = [*words, "--help", "--", "-m"]
    want = subprocess.call([sys.executable, *words]), capfd.readouterr()
    assert (main(["run", *words]), capfd.readouterr()) == want
    assert want[0] and "customised" in want[1].out


PROGRAM = """
import importlib.util, multiprocessing, os, subprocess, sys

def report(role):
    print(role, type(importlib.util.find_spec("nvidia.dali").loader).__name__, flush=True)

if sys.argv[1:] == ["again"]:  # as Lightning starts its other ranks
    from nvidia.dali import fn
    print(fn.__name__)
elif __name__ == "__main__":
    print(os.getpid(), sys.stdout.write_through)
    for method in ("spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=report, args=[method])
        child.start()
        child.join()
    sys.exit(subprocess.call([sys.executable, sys.argv[0], "again"]) + 7)
"""


def test_run_keeps_the_process_and_its_children_have_the_alias(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    command = [sys.executable, "-u", "-m", "torchdali", "run", tmp_path / "train.py"]
    with subprocess.Popen(command, stdout=-1, text=True, cwd=ROOT) as process:
        lines = process.stdout.read().splitlines()
    children = ["spawn _AliasLoader", "forkserver _AliasLoader", "torchdali.fn"]
    assert (process.returncode, lines) == (7, [f"{process.pid} True", *children])


@torchdali.pickling.pickle_by_value
def callback():
    return os.sep


def test_pickle_by_value_sends_the_code():
    copy = pickle.loads(cloudpickle.dumps(callback))
    assert copy is not callback and copy() == os.sep


@pytest.mark.parametrize("copy", [True, False])
def test_to_torch_tensor(copy):
    batch = torchdali.tensors.TensorListCPU(np.ones((2, 3), np.float32))
    to_torch_tensor(batch, copy).zero_()
    assert to_torch_tensor(batch[0], False).tolist() == [float(copy)] * 3


@pytest.mark.parametrize(
    "path",
    [
        "pipeline:Pipeline",
        "pickling:pickle_by_value",
        "types:to_dali_type",
        "types:to_numpy_type",
        "experimental.dynamic:type_id",
        "experimental.dynamic:DType.parse",
        "experimental.dynamic:DType.from_fw_type",
        "plugin.pytorch.experimental.proxy:DALIServer",
        "plugin.pytorch.loader_evaluator:LoaderEvaluator",
    ],
)
def test_arguments_have_dalis_names(dali, path):
    theirs, ours = (pkgutil.resolve_name(f"{lib}.{path}") for lib in (dali.__name__, "torchdali"))
    pairs = [(theirs, ours)]
    if inspect.isclass(theirs):
        methods = inspect.getmembers(theirs, inspect.isfunction)
        pairs += [(method, getattr(ours, name)) for name, method in methods if name[0] != "_"]
    for pair in pairs:
        wanted, got = (inspect.signature(function).parameters for function in pair)
        named = {n for n, p in wanted.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        assert named <= {*got}, pair
