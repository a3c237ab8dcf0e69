"""With ``cache=``, later epochs read no file again, and never get an outdated one."""

import gc
import io
import os
import shutil
import threading

import numpy as np
import PIL.Image
import pytest
import torch
from support import images
from support.datasets import assert_same_batches, evaluation, paths
from torch.utils import data
from torchvision import datasets
from torchvision.io import decode_image

import torchdali
from torchdali import DataLoader, EncodedImage
from torchdali._torch.capture import cached
from torchdali._torch.capture.pillow import hooks

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
COUNT = 12


class Own(data.Dataset):
    def __init__(self, root):
        self.samples, self.transform = datasets.ImageFolder(root).samples, evaluation()

    def __len__(self):
        return len(self.samples)

    def open(self, path):
        return PIL.Image.open(path).convert("RGB")

    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.transform(self.open(path)), label


class OpensFiles(Own):
    def open(self, path):
        return datasets.folder.pil_loader(path)


class PartlyBytes(Own):
    def open(self, path):
        with open(path, "rb") as file:
            return super().open(io.BytesIO(file.read()) if path[-5] in "02468" else path)


class Encoded(Own):
    def __getitem__(self, index):
        path, label = self.samples[index]
        return EncodedImage(np.fromfile(path, np.uint8) if index == 5 else path), label


def own_collate(samples):
    return data.default_collate(samples)


ROUTES = {
    "fused": (lambda root: datasets.ImageFolder(root, evaluation()), {}),
    "encoded": (Encoded, {"transform": evaluation()}),
    "uncollated": (Encoded, {"transform": evaluation(), "collate_fn": own_collate}),
    "captured": (Own, {}),
}


@pytest.fixture
def root(photo_folder, tmp_path):
    return shutil.copytree(photo_folder, tmp_path / "photos")


@pytest.fixture
def whole_reads(monkeypatch):
    """How many files the dataset has read to their end, in whichever process."""
    count, vouched = torch.zeros(9, dtype=torch.int64).share_memory_(), hooks.vouched

    def counted(file):
        count.numpy()[getattr(data.get_worker_info(), "id", -1)] += 1
        return vouched(file)

    monkeypatch.setattr(hooks, "vouched", counted)
    return count.sum


def loader_of(route, root, device="cpu", **settings):
    make, own = ROUTES[route]
    return DataLoader(make(root), 4, device=device.replace("gpu", "cuda"), **own, **settings)


def torchs(root):
    return [*data.DataLoader(datasets.ImageFolder(root, evaluation()), 4)]


@pytest.mark.parametrize("route", ROUTES)
def test_only_changed_files_are_read_again(root, backend, whole_reads, route):
    place = "host" if backend.name == "native" else "gpu"
    loader = loader_of(route, root, backend.device, cache=place)
    kept = COUNT - isinstance(loader.dataset, Encoded)
    for epoch in range(2):
        assert_same_batches(loader, torchs(root))
        assert paths(loader)["read.cache"] == epoch * kept
        assert paths(loader)["read.native"] + whole_reads() == kept
    assert loader._runtime.cache.on_gpu == (place == "gpu")
    assert paths(loader)[backend.decode_path] == 2 * COUNT
    (root / "class1/06.jpg").write_bytes(images.encode(images.picture(50, 60)))
    for _ in range(2):
        assert_same_batches(loader, torchs(root))
        assert paths(loader)["read.native"] + whole_reads() == kept + 1
    (root / "class1/06.jpg").unlink()
    with pytest.raises((FileNotFoundError, torchdali.OperatorError), match=r"06\.jpg"):
        list(loader)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("budget", [0, 25_000])
def test_what_does_not_fit_is_read_in_every_epoch(root, device, whole_reads, route, budget):
    loader = loader_of(route, root, device, cache="host", cache_bytes=budget)
    for _ in range(2):
        assert_same_batches(loader, torchs(root))
    hits = paths(loader)["read.cache"]
    assert 0 < hits < COUNT - 1 if budget else not hits
    assert sum(map(len, loader._runtime.cache._slabs)) <= budget


@pytest.mark.parametrize("route", ["fused", "encoded"])
def test_a_damaged_file_is_skipped_until_it_is_mended(root, backend, route):
    want, whole = torchs(root), (path := root / "class0/02.jpg").read_bytes()
    path.write_bytes(whole[:900])
    loader = loader_of(route, root, backend.device, cache="gpu", on_error="skip")
    for _ in range(2):
        assert_same_batches([*loader][1:], want[1:])
        assert [source for source, _ in loader.skipped] == [str(path)]
    path.write_bytes(whole)
    assert_same_batches(loader, want)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_learn_what_the_cache_has(root, device, whole_reads, persistent):
    settings = {"num_workers": 2, "persistent_workers": persistent, "cache": "gpu"}
    loader = DataLoader(OpensFiles(root), 4, device=device.replace("gpu", "cuda"), **settings)
    for _ in range(3):
        assert_same_batches(loader, torchs(root))
    assert (whole_reads(), paths(loader)["read.cache"]) == (COUNT, 2 * COUNT)


def test_files_among_images_that_have_none(root, backend, whole_reads):
    device = backend.device.replace("gpu", "cuda")
    loader = DataLoader(PartlyBytes(root), 4, device=device, cache="gpu")
    for _ in range(2):
        assert_same_batches(loader, torchs(root))
    assert (whole_reads(), paths(loader)["read.cache"]) == (COUNT + 6, 6)


def test_a_full_catalogue_leaves_files_to_the_workers(root, whole_reads, monkeypatch):
    monkeypatch.setattr(cached, "_SLOTS", 8)
    loader = loader_of("captured", root, cache="host")
    for _ in range(2):
        assert_same_batches(loader, torchs(root))
    assert whole_reads() == 2 * COUNT - 4


class Decodes(Own):
    forces = False

    def open(self, path):
        image = decode_image(path, "RGB", apply_exif_orientation=True)
        return torch.from_numpy(image.numpy()) if self.forces else image


@pytest.mark.usefixtures("resizes_bytes")
def test_torchvisions_decoder(root, backend):
    (root / "class0/turned.jpg").write_bytes(images.encode(images.picture(40, 60), orientation=6))
    (root / "class0/other.png").write_bytes(images.encode(images.picture(40, 60), "PNG"))
    device = backend.device.replace("gpu", "cuda")
    loader = DataLoader(dataset := Decodes(root), 4, device=device, cache="gpu")
    for dataset.forces in False, False, True:
        assert_same_batches(loader, data.DataLoader(dataset, 4))
    assert paths(loader)["read.cache"] == COUNT + 1


class Forces(Own):
    """From its second epoch on it needs the pixels, after it has spoilt some of their files."""

    is_late = False

    def open(self, path):
        image = super().open(path)
        if not self.is_late:
            return image
        if path.endswith("1.jpg"):
            os.remove(path)
        elif path.endswith("2.jpg"):
            PIL.Image.new("RGB", image.size).save(path)
        return PIL.Image.fromarray(np.array(image))


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_a_cached_image_can_be_forced_whatever_becomes_of_its_file(root, device, workers, context):
    settings = {"num_workers": workers, "cache": "gpu"}
    loader = DataLoader(Forces(root), 4, device=device.replace("gpu", "cuda"), **settings)
    assert_same_batches(loader, want := torchs(root))
    loader.multiprocessing_context = context
    loader.dataset.is_late = True
    assert_same_batches(loader, want)


def test_a_file_that_is_overwritten_between_opening_and_loading(tmp_path):
    """Python has buffered all of the old one by then, so that is what torch gives."""
    path, files = tmp_path / "a.jpg", [images.encode(images.picture(9, 9, seed=n)) for n in (1, 2)]

    class Overwrites(data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            if not index:
                path.write_bytes(files[0])
            image = PIL.Image.open(path)
            if not index:
                path.write_bytes(files[1])
            return evaluation()(image)

    loader = DataLoader(Overwrites(), device="cpu", cache="host")
    assert_same_batches(loader, data.DataLoader(Overwrites()))


def test_the_cache_and_its_thread_end_with_the_loader(root):
    def threads():
        return {thread for thread in threading.enumerate() if thread.name == "torchdali-cache"}

    earlier, loader = threads(), loader_of("captured", root, cache="host")
    list(loader)
    (own,) = threads() - earlier
    del loader
    gc.collect()
    own.join(5)
    assert not own.is_alive()


@pytest.mark.parametrize(
    "settings", [{"cache": True}, {"cache_bytes": 5}, {"cache": "host", "cache_bytes": -1}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match="`cache"):
        DataLoader([1], **settings)
