"""`swap_dataloader` and `torchdali run --loader`: a program for torch's loader runs as before."""

import copy
import functools
import inspect
import pickle
import subprocess
import sys

import pytest
import torch
from support import ROOT
from support.datasets import assert_same_batches, evaluation, labels_of, paths
from torch.utils import data
from torchvision import datasets

import torchdali
from torchdali._cli import main

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def folder(photo_folder):
    return datasets.ImageFolder(photo_folder, evaluation())


def seeded(make, epochs=2):
    torch.manual_seed(0)
    loader = make()
    return loader, [batch for _ in range(epochs) for batch in loader]


def test_the_class_gives_our_loader_however_it_is_reached(swap, folder, capsys):
    before = data.DataLoader(folder, 4, True)
    _, want = seeded(lambda: before)
    signature = inspect.signature(data.DataLoader)
    swap()
    assert inspect.signature(data.DataLoader) == signature
    for kind in (data.DataLoader, data.dataloader.DataLoader, data.DataLoader[int]):
        loader, got = seeded(lambda kind=kind: kind(folder, 4, True))
        assert isinstance(loader, torchdali.DataLoader) and isinstance(loader, data.DataLoader)
        assert_same_batches(got, want)
        assert paths(loader).keys() & {"sample.native", "sample.cuda"}
    for original in (loader, before):
        for clone in (pickle.loads(pickle.dumps(original)), copy.copy(original)):
            assert_same_batches(seeded(lambda clone=clone: clone)[1], want)
            assert "fused" in clone.explain()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("torchdali, loader of ImageFolder: One fused pipeline")
    with pytest.raises(TypeError, match="transform"):
        data.DataLoader(folder, transform=abs)


class Repeating(data.DataLoader):
    """Its attributes have names that mean something else to our loader."""

    def __init__(self, dataset, transform):
        super().__init__(dataset, 4, True, num_workers=1)
        self.transform, self.device, self._seed = transform, "meta", "mine"
        self._DataLoader__initialized = False
        self.batch_sampler = [*self.batch_sampler] * 2

    def __iter__(self):
        return ((self.transform(images), labels) for images, labels in super().__iter__())


class WithOwnIterator(data.DataLoader):
    def _get_iterator(self):
        return iter(["its own"])


def test_a_subclass_keeps_its_class_and_its_attributes(swap, folder):
    make = functools.partial(Repeating, folder, torch.neg)
    _, want = seeded(make)
    swap()
    loader, got = seeded(make)
    assert_same_batches(got, want)
    assert type(loader) is Repeating and loader._seed == "mine"
    assert paths(loader._torchdali) and "fused" in loader.explain()
    assert [*WithOwnIterator(folder)] == ["its own"]


class Nesting(data.IterableDataset):
    def __init__(self):
        self.inner = data.DataLoader(range(4), 2)

    def __iter__(self):
        for batches in (iter(self.inner), iter(data.DataLoader(range(2), 2))):
            yield from ((batch, type(batches).__name__) for batch in batches)


def test_loaders_inside_a_loader_stay_torchs(swap):
    swap()
    loader = data.DataLoader(Nesting(), None, num_workers=1, persistent_workers=True)
    assert [kind for _, kind in loader] == ["_SingleProcessDataLoaderIter"] * 3
    assert type(loader._workers.loader) is data.DataLoader


def test_tensors_stay_where_the_dataset_has_put_them(swap):
    swap()
    samples = [(torch.zeros(2, device="meta"), 1, "text")] * 2
    ((values, labels, texts),) = data.DataLoader(samples, 2)
    assert values.is_meta and labels.is_cpu and texts == ("text", "text")


def test_require_fast_stops_a_loader_that_is_not(swap):
    swap(require_fast=True)
    with pytest.raises(RuntimeError, match="require_fast"):
        next(iter(data.DataLoader(range(2))))


class OwnFolder(datasets.ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("kind", [datasets.ImageFolder, OwnFolder])
def test_the_models_gpu_decodes_and_batches_come_on_the_host(swap, folder, device, on_device, kind):
    folder = kind(folder.root, folder.transform)
    want = [*data.DataLoader(folder, 2)]
    model = torch.zeros(1, device="cuda" if device == "gpu" else "cpu")
    swap(on_device=on_device, require_fast=True)
    loader = data.DataLoader(folder, 2, num_workers=1)
    for _ in range(2):  # The second epoch has waves of several batches.
        assert_same_batches(got := [*loader], want)
        is_on_gpu = on_device and torch.cuda.is_available()
        assert {part.is_cuda for batch in got for part in batch} == {is_on_gpu}
    assert paths(loader)["decode.cuda"] or not model.is_cuda


def test_libraries_get_our_loader(swap, folder):
    timm, webdataset = map(pytest.importorskip, ("timm.data", "webdataset"))
    cpu = {"device": torch.device("cpu"), "num_workers": 1}
    makers = [
        lambda: timm.create_loader(copy.copy(folder), 24, 4, True, **cpu),
        lambda: timm.create_loader(copy.copy(folder), 24, 4, use_multi_epochs_loader=True, **cpu),
        lambda: webdataset.WebLoader(folder, 4),
    ]
    want = [seeded(make)[1] for make in makers]
    swap()
    loaders, got = zip(*map(seeded, makers), strict=True)
    assert_same_batches(got, want)
    for loader in (loaders[0].loader, loaders[1].loader._torchdali, loaders[2].pipeline[0]):
        assert isinstance(loader, torchdali.DataLoader) and loader._has_reported


@pytest.mark.parametrize("package", ["lightning.fabric", "pytorch_lightning"])
def test_lightning_rebuilds_it_and_saves_no_state_of_it(swap, folder, package):
    utilities = pytest.importorskip(f"{package}.utilities.data")
    stateful = pytest.importorskip("lightning.fabric.utilities.types")._Stateful
    swap()
    loader = data.DataLoader(folder, 3)
    rebuilt = utilities._update_dataloader(loader, data.DistributedSampler(folder, 2, 1, False))
    assert labels_of(rebuilt) == folder.targets[1::2] and paths(rebuilt)
    assert not isinstance(rebuilt, stateful) and not hasattr(rebuilt, "state_dict")


PROGRAM = """
import multiprocessing, sys

def report():
    from torch.utils.data import DataLoader
    is_lazy = "torchdali" not in sys.modules
    loader = DataLoader(range(3), 3)
    print(is_lazy, type(loader).__module__.split(".")[0], [b.numpy().tolist() for b in loader])

if __name__ == "__main__":
    print(sys.argv[1:], "torch" in sys.modules, flush=True)
    multiprocessing.get_context("spawn").Process(target=report).start()
"""


def test_run_swaps_the_loader_in_the_processes_that_a_program_starts(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    command = ["-m", "torchdali", "run", "--loader", "--explain", tmp_path / "train.py", "--loader"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.splitlines() == ["['--loader'] False", "True torchdali [[0, 1, 2]]"]
    assert "torchdali, loader of range: " in done.stderr and "\n  samples:" in done.stderr


def test_the_options_need_the_swap(capfd):
    assert main(["run", "--require-fast", "train.py"])
    assert "--require-fast needs --loader" in capfd.readouterr().err
