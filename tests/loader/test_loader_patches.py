"""What a program changes in torchvision, Pillow or its workers is obeyed."""

import functools
import os
import random
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import PIL.Image
import PIL.ImageEnhance
import PIL.ImageFile
import PIL.JpegImagePlugin
import pytest
import torch
import torchvision
from support.datasets import assert_same_batches, evaluation, in_memory, paths, training
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY

from torchdali import DataLoader, fn, transforms
from torchdali._torch.transforms import catalogue, patches
from torchdali._torch.versions import TRANSFORM

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def is_fused(loader):
    return loader.explain().startswith("One fused")


def turned(function):
    """A wrapper that looks like the function, as careful patches do."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs).transpose(PIL.Image.Transpose.ROTATE_180)

    return wrapper


def wrap(owner, name):
    return lambda patch: patch.setattr(owner, name, turned(getattr(owner, name)))


def put(owner, name, value):
    return lambda patch: patch.setattr(owner, name, value, raising=False)


def put_item(table, key, value):
    return lambda patch: patch.setitem(table, key, value)


def drafted(self, load=PIL.JpegImagePlugin.JpegImageFile.load):
    self.draft("RGB", (30, 30))
    return load(self)


F1, F2 = v1.functional, v2.functional
PATCHES = {
    "get_params": (
        v1,
        put(v1.RandomResizedCrop, "get_params", staticmethod(lambda *_: (0, 0, 9, 9))),
    ),
    "forward": (v1, wrap(v1.RandomResizedCrop, "forward")),
    "borrowed forward": (
        v1,
        put(v1.RandomHorizontalFlip, "forward", v1.RandomVerticalFlip.forward),
    ),
    "added method": (v2, wrap(v2.RandomResizedCrop, "forward")),
    "Compose": (v1, put(v1.Compose, "__call__", lambda self, image: torch.ones(1))),
    "functional": (v1, wrap(F1, "resize")),
    "partial": (v1, put(F1, "hflip", functools.partial(F1.rotate, angle=9))),
    "swapped functional": (v1, put(F1, "hflip", F1.vflip)),
    "swapped v2 functional": (v2, put(F2, "horizontal_flip", F2.invert)),
    "mock": (v1, put(F1, "hflip", mock.Mock(side_effect=F1.vflip))),
    "kernel": (v2, put_item(_KERNEL_REGISTRY[F2.horizontal_flip], PIL.Image.Image, lambda x: x)),
    "inner kernel": (v2, wrap(F2._geometry, "_resize_image_pil")),
    "our class": (transforms, wrap(transforms.RandomResizedCrop, TRANSFORM)),
    "our base": (transforms, wrap(v2.RandomResizedCrop, TRANSFORM)),
    "Image.resize": (v2, wrap(PIL.Image.Image, "resize")),
    "ImageEnhance": (v1, wrap(PIL.ImageEnhance.Brightness, "enhance")),
    "Image.open": (v2, wrap(PIL.Image, "open")),
    "JPEG reader": (v2, put(PIL.JpegImagePlugin.JpegImageFile, "load", drafted)),
    "pil_loader": (v2, wrap(datasets.folder, "pil_loader")),
    "collating": (v2, put_item(default_collate_fn_map, int, lambda labels, **_: list(labels))),
}


def recipe(lib):
    steps = [lib.RandomResizedCrop(8), lib.RandomHorizontalFlip(1), lib.ColorJitter(0.4)]
    return lib.Compose([*steps, lib.PILToTensor()])


def first_batch(loader):
    torch.manual_seed(0)
    return [next(iter(loader))]


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_obeyed_from_the_next_epoch_until_it_is_undone(photo_folder, name):
    library, apply = PATCHES[name]
    dataset = datasets.ImageFolder(photo_folder, recipe(library))
    loader = DataLoader(dataset, 2, device="cpu")
    fused = first_batch(loader)
    assert paths(loader)["sample.native"]
    with pytest.MonkeyPatch.context() as patch:
        apply(patch)
        assert not is_fused(loader)
        assert_same_batches(first_batch(loader), first_batch(data.DataLoader(dataset, 2)))
    assert_same_batches(first_batch(loader), fused)


def test_nothing_that_is_installed_passes_for_a_patch():
    ours = [getattr(transforms, name) for name in ("Resize", "ToTensor", "MixUp", "CutMix")]
    assert patches.patch_of(*catalogue._DRAWERS, *ours) is None


def test_a_patch_of_something_else_keeps_the_fast_path(photo_folder, monkeypatch):
    for apply in (wrap(v1.RandomRotation, "forward"), wrap(F1, "gaussian_blur")):
        apply(monkeypatch)
    assert is_fused(DataLoader(datasets.ImageFolder(photo_folder, recipe(v1))))


def test_other_changes_that_select_torchs_route(photo_folder, monkeypatch):
    class Alternating(datasets.ImageFolder):
        transform = property(
            lambda self: random.choice([evaluation(), training()]), lambda *_: None
        )

    assert not is_fused(DataLoader(Alternating(photo_folder)))
    dataset = datasets.ImageFolder(photo_folder, v2.Compose([v2.RandAugment(), evaluation()]))
    assert is_fused(loader := DataLoader(dataset))
    with mock.patch.object(torchvision, "_image_backend", "accimage"):
        assert not is_fused(loader)
    with mock.patch.dict(v2.RandAugment._AUGMENTATION_SPACE):
        del v2.RandAugment._AUGMENTATION_SPACE["Color"]
        assert "_AUGMENTATION_SPACE has been replaced" in loader.explain()
    dataset.__getitems__ = lambda indices: [torch.ones(1)] * len(indices)
    assert next(iter(loader)).tolist() == [[1]]
    monkeypatch.setattr(PIL.Image, "fromarray", turned(PIL.Image.fromarray))
    assert not is_fused(DataLoader(in_memory(datasets.MNIST, 2, v1.ToTensor())))


def test_a_patched_sampler_is_obeyed(monkeypatch):
    monkeypatch.setattr(data.RandomSampler, "__iter__", lambda self: iter([2, 0, 1]))
    loader = DataLoader(in_memory(datasets.MNIST, 3, v1.ToTensor()), 3, shuffle=True)
    assert next(iter(loader))[1].tolist() == [2, 0, 1]


def test_patches_reach_the_loaders_transform_eager_calls_and_pipelines(monkeypatch):
    monkeypatch.setattr(v2.CenterCrop, TRANSFORM, lambda self, image, params: image + 1)
    stack = torch.zeros(2, 1, 4, 4)
    assert torch.equal(transforms.CenterCrop(2)(stack), stack + 1)
    loader = DataLoader(list(stack), 2, transform=v2.CenterCrop(2), device="cpu")
    assert torch.equal(next(iter(loader)), stack + 1)
    with pytest.raises(TypeError, match=rf"CenterCrop\.{TRANSFORM} has been replaced"):
        transforms.CenterCrop(2)(fn.external_source())


def test_a_users_class_of_images_keeps_its_kernels():
    class Depth(tv_tensors.Image):
        pass

    with mock.patch.dict(_KERNEL_REGISTRY[F2.horizontal_flip]):
        F2.register_kernel("horizontal_flip", Depth)(lambda image: image + 1)
        assert transforms.RandomHorizontalFlip(1)(Depth(torch.zeros(1, 2, 2))).sum() == 4


PROGRAM = """
import sys, torch
from torchvision import datasets, transforms as T
from torchvision.transforms import v2

def contents():
    modules = [m for n, m in [*sys.modules.items()] if n.startswith(("torch.", "torchvision"))]
    owners = [torch, *modules, *vars(T).values(), *vars(v2).values(), torch.utils.data.DataLoader]
    return [(vars(o), dict(vars(o))) for o in owners if hasattr(o, "__dict__")]

class Corner(T.CenterCrop):
    def forward(self, image):
        return image.crop((0, 0, 8, 8))

T.CenterCrop = Corner
T.RandomCrop.get_params = staticmethod(lambda *_: (0, 0, 8, 8))
before = contents()
import torchdali, torchdali.transforms
assert not [k for now, was in before for k in was if callable(was[k]) and now[k] is not was[k]]
del before  # It would keep torch's modules alive past their turn at exit.
for crop in (T.CenterCrop(8), T.RandomCrop(8)):
    dataset = datasets.ImageFolder(sys.argv[1], T.Compose([crop, T.ToTensor()]))
    assert torch.equal(next(iter(torchdali.DataLoader(dataset)))[0][0].cpu(), dataset[0][0])
dataset = datasets.ImageFolder(sys.argv[1], T.ToTensor())
left = [iter(torchdali.DataLoader(d, num_workers=n)) for d in (dataset, [1] * 9) for n in (0, 1)]
[*map(next, left)]
"""


def test_patches_from_before_the_import_and_a_quiet_exit(photo_folder):
    done = subprocess.run([sys.executable, "-c", PROGRAM, photo_folder], capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")


SETTINGS = types.SimpleNamespace(seed=3, calls=0)
CALLS, TABLE, COUNT = [], {"seed": 1}, 0


def seed_all(seed):
    import numpy

    os.environ["PYTHONHASHSEED"] = str(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    torch.backends.cudnn.deterministic = True
    torch.set_num_threads(1)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)


def seed_worker(worker, rank=0):
    seed_all(torch.initial_seed() % 2**32 + rank)


class Seeder:
    def __call__(self, worker):
        info = data.get_worker_info()
        np.random.seed((info.seed + info.id * info.num_workers) % 2**32)


def of_a_library(module, name, **settings):
    return functools.partial(getattr(pytest.importorskip(module), name), **settings)


SEEDERS = {
    "torch's manual": lambda: seed_worker,
    "partial": lambda: functools.partial(seed_worker, rank=1),
    "object": Seeder,
    "numpy's state": lambda: lambda worker: np.random.seed(np.random.get_state()[1][0] + worker),
    "settings": lambda: lambda worker: random.seed(SETTINGS.seed + TABLE["seed"] + worker),
    "NumPy's limits": lambda: lambda _: random.seed(torch.initial_seed() % np.iinfo(np.int32).max),
    "defaults": lambda: lambda _: random.seed(TABLE.get("seed") + int(os.environ.get("SEED", 0))),
    "OpenCV": lambda: pytest.importorskip("cv2").setNumThreads,
    "seeder itself": lambda: np.random.seed,
    "timm": lambda: of_a_library("timm.data.loader", "_worker_init", worker_seeding="all"),
    "Lightning": lambda: of_a_library("lightning.fabric.utilities.seed", "pl_worker_init_function"),
}


@pytest.mark.parametrize("name", SEEDERS)
def test_a_worker_init_function_that_only_seeds_keeps_the_fast_path(photo_folder, name):
    dataset, start = datasets.ImageFolder(photo_folder, training()), SEEDERS[name]()
    want = first_batch(DataLoader(dataset, 4, num_workers=2, device="cpu"))
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    loader = DataLoader(dataset, 4, num_workers=2, worker_init_fn=start, device="cpu")
    assert_same_batches(first_batch(loader), want)
    assert paths(loader)["sample.native"]
    assert states[:2] == (random.getstate(), np.random.get_state()[1].tolist())
    assert states[2] == torch.get_rng_state().tolist()


def test_a_fixed_seed_in_the_workers_fixes_the_augmentations(photo_folder):
    def epoch(seed):
        settings = {"num_workers": 2, "worker_init_fn": lambda worker: seed_all(seed + worker)}
        loader = DataLoader(datasets.ImageFolder(photo_folder, training()), 12, **settings)
        assert is_fused(loader)
        return next(iter(loader))[0]

    assert torch.equal(epoch(1), epoch(1))
    assert not torch.equal(epoch(1), epoch(5))


@pytest.mark.parametrize("seed", [os.getpid, lambda: int(np.random.get_state()[1][0])])
def test_a_seed_that_is_new_in_each_worker_gives_new_augmentations(photo_folder, seed):
    dataset = datasets.ImageFolder(photo_folder, training())
    loader = DataLoader(dataset, 12, num_workers=1, worker_init_fn=lambda _: seed_all(seed()))
    assert is_fused(loader)
    assert not torch.equal(next(iter(loader))[0], next(iter(loader))[0])


def count(worker):
    global COUNT
    COUNT += 1


def quietly(worker):
    try:
        SETTINGS.calls += 1
    except BaseException:
        random.seed(0)


def relabel():
    info = data.get_worker_info()
    if hasattr(info, "dataset"):
        info.dataset.target_transform = lambda label: 100


@pytest.mark.parametrize(
    "start",
    [
        count,
        quietly,
        CALLS.append,
        lambda worker: relabel(),
        lambda worker: worker and TABLE.update(seed=2),
        lambda worker, calls=CALLS: calls.append(worker),
        lambda worker: os.environ.__setitem__("TORCHDALI_TEST", "1"),
        lambda worker: setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True),
        lambda worker: torch.set_default_dtype(torch.float64),
        lambda worker: 1 / worker,
    ],
)
def test_any_other_one_selects_workers_and_has_no_effect_here(photo_folder, start):
    dataset = datasets.ImageFolder(photo_folder, evaluation())
    assert "more than seed" in DataLoader(dataset, num_workers=2, worker_init_fn=start).explain()
    assert (CALLS, TABLE, COUNT, SETTINGS.calls) == ([], {"seed": 1}, 0, 0)
    assert "TORCHDALI_TEST" not in os.environ
    assert not PIL.ImageFile.LOAD_TRUNCATED_IMAGES
    assert is_fused(DataLoader(dataset, worker_init_fn=start))


def test_a_helper_of_a_worker_init_function_takes_effect(photo_folder):
    dataset = datasets.ImageFolder(photo_folder, evaluation())
    ((_, labels),) = DataLoader(dataset, 12, num_workers=1, worker_init_fn=lambda _: relabel())
    assert labels.tolist() == [100] * 12


def test_the_seeds_reach_a_target_transform_that_draws(photo_folder):
    dataset = datasets.ImageFolder(photo_folder, evaluation(), lambda label: random.random())
    kinds, settings = (
        (DataLoader, data.DataLoader),
        {"num_workers": 1, "worker_init_fn": random.seed},
    )
    assert_same_batches(*(kind(dataset, 12, **settings) for kind in kinds))


def test_a_collate_function_may_ask_for_its_worker(photo_folder):
    dataset = datasets.ImageFolder(photo_folder, evaluation())
    loader = DataLoader(dataset, 12, num_workers=1, collate_fn=lambda _: data.get_worker_info().id)
    assert list(loader) == [0]
