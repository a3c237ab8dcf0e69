"""torchvision's datasets run fused, and give what torch's loader gives."""

import copy
import pickle
import shutil
from unittest.mock import Mock

import numpy as np
import PIL.ImageFile
import pytest
import torch
from support import images
from support.batches import use_parts
from support.datasets import (
    MEAN,
    STD,
    assert_same_batches,
    evaluation,
    in_memory,
    labels_of,
    paths,
    to_float,
    training,
    write_numbered,
)
from support.profiles import tune
from support.transforms import device_of
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import torchdali
from torchdali import DataLoader, transforms
from torchdali._engine import executor
from torchdali._torch.transforms import operator

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def check(backend, dataset, batch_size=5, **settings):
    loader = DataLoader(dataset, batch_size, device=device_of(backend), **settings)
    reference = data.DataLoader(dataset, batch_size, **settings)
    batches = list(loader)
    assert_same_batches(batches, reference)
    assert len(loader) == len(iter(loader)) == len(reference)
    assert loader.explain().startswith("One fused pipeline")
    if backend.name != "python":
        assert paths(loader)[backend.sample_path] >= len(dataset)
        assert not {"transform.torchvision", "sample.torch"} & set(paths(loader))
    return loader, batches


@pytest.mark.parametrize(
    "transform",
    [
        evaluation(v2),
        evaluation(transforms),
        v1.Compose([v1.Resize(28), v1.CenterCrop(24), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
        v1.Compose([v1.Resize((20, 30), 3), v1.Compose([v1.Grayscale(), v1.PILToTensor()])]),
        v1.Compose([v1.CenterCrop(100), v1.ColorJitter(hue=(0.25, 0.25)), v1.ToTensor()]),
        torch.nn.Sequential(v2.ToImage(), v2.CenterCrop(30), v2.RandomVerticalFlip(1)),
    ],
    ids=["v2", "torchdali", "v1", "nested", "hue", "sequential"],
)
def test_an_image_folder_gives_torchs_batches_bit_for_bit(backend, photo_folder, transform):
    loader, batches = check(backend, datasets.ImageFolder(photo_folder, transform))
    assert paths(loader)[backend.decode_path] == 12
    assert {part.device for batch in batches for part in batch} == {device_of(backend)}


def test_the_imagenet_evaluation_recipe_on_a_500x375_photograph(backend, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0.jpg").write_bytes(images.encode(images.picture(375, 500), subsampling=2))
    steps = v1.Compose([v1.Resize(256), v1.CenterCrop(224), v1.ToTensor()])
    check(backend, datasets.ImageFolder(tmp_path, steps))


def test_torchvisions_imagenet_class(backend, photo_folder, tmp_path):
    shutil.copytree(photo_folder, tmp_path / "val")
    torch.save(({f"class{i}": (f"name {i}",) for i in range(3)}, []), tmp_path / "meta.bin")
    check(backend, datasets.ImageNet(tmp_path, "val", transform=evaluation()))


def test_odd_files_are_read_as_pillow_reads_them(backend, tmp_path):
    pixels = images.picture(40, 50)
    image, exif = PIL.Image.fromarray(pixels), PIL.Image.Exif()
    exif[0x0112] = 6
    (folder := tmp_path / "a").mkdir()
    image.save(folder / "turned.jpg", exif=exif)
    image.save(folder / "turned.png", exif=exif)
    image.save(folder / "turned.tif", exif=exif)
    image.save(folder / "progressive.jpg", progressive=True)
    image.save(folder / "targa.jpg", "TGA")
    image.save(folder / "lossy.webp")
    for mode, name in [("L", "gray.jpg"), ("CMYK", "print.jpg"), ("P", "p.png"), ("RGBA", "a.png")]:
        image.convert(mode).save(folder / name)
    PIL.Image.fromarray(pixels[..., 0].astype(np.uint16) * 2).save(folder / "deep.png")
    check(backend, datasets.ImageFolder(tmp_path, evaluation()))


def test_a_bad_file_costs_one_batch_unless_pillow_is_told_to_load_it(
    backend, tmp_path, monkeypatch
):
    dataset = datasets.ImageFolder(write_numbered(tmp_path, 6), evaluation())
    (bad := tmp_path / "003/image.jpg").write_bytes(bad.read_bytes()[:-150])
    batches = iter(DataLoader(dataset, 2, device=device_of(backend)))
    assert next(batches)[1].tolist() == [0, 1]
    with pytest.raises(torchdali.OperatorError, match=r"003/image.jpg.*truncated"):
        next(batches)
    assert labels_of(batches) == [4, 5]
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    check(backend, dataset)
    bad.unlink()
    with pytest.raises(torchdali.OperatorError, match=r"003/image.jpg: No such file"):
        list(DataLoader(dataset, 2, device=device_of(backend)))


ARRAYS = "CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "USPS", "SVHN", "STL10"


@pytest.mark.parametrize("name", ARRAYS)
def test_array_datasets(backend, name):
    steps = [v1.Pad(3, padding_mode="reflect"), v1.RandomHorizontalFlip(1), v1.ToTensor()]
    steps = v1.Compose([*steps, v1.Normalize([0.5], [0.2])])
    check(backend, in_memory(getattr(datasets, name), transform=steps), 8)


def test_subsets_and_concatenations(backend, photo_folder):
    flipped = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((30, 30)), evaluation()])
    first = datasets.ImageFolder(photo_folder, evaluation())
    second = datasets.ImageFolder(photo_folder, flipped, lambda label: label + 10)
    both = data.ConcatDataset([data.Subset(first, [7, -1, 0]), second, first])
    check(backend, data.Subset(both, torch.arange(-1, 26).flip(0)))
    digits = [in_memory(kind, 7, evaluation_of_gray()) for kind in (datasets.MNIST, datasets.USPS)]
    check(backend, data.random_split(digits[0] + digits[1], [9, 5])[0])


def evaluation_of_gray():
    return v2.Compose([v2.Resize(20), *to_float()])


@pytest.mark.parametrize(
    "target",
    [
        lambda label: torch.tensor([label, 0.5]),
        lambda label: f"class {label}",
        lambda label: label / 2,
        lambda label: label > 0,
        lambda label: {"id": label, "pair": (np.float32(label), np.arange(2))},
    ],
)
def test_labels_other_than_one_integer(backend, photo_folder, target):
    check(backend, datasets.ImageFolder(photo_folder, evaluation(), target))


@pytest.mark.parametrize(
    "collate",
    [
        lambda samples: tuple(zip(*samples, strict=True)),
        lambda samples: {"x": torch.stack([x.mul_(2) for x, _ in samples]), "n": len(samples)},
        lambda samples: torch.tensor(np.stack([x.mul_(2).numpy() + y for x, y in samples])),
    ],
)
def test_a_collate_function_gets_samples_that_it_can_use(backend, photo_folder, collate):
    check(backend, datasets.ImageFolder(photo_folder, evaluation()), collate_fn=collate)


def test_unequal_sizes_name_their_files(photo_folder):
    loader = DataLoader(datasets.ImageFolder(photo_folder, v1.ToTensor()), 4)
    with pytest.raises(RuntimeError, match=r"equal size.*\[3, 70, 190\] for .*00.jpg.*01.jpg"):
        next(iter(loader))


def test_each_sample_gets_its_own_draw_and_a_seed_repeats_them(device, tmp_path):
    dataset = data.Subset(datasets.ImageFolder(write_numbered(tmp_path, 1), training()), [0] * 64)

    def epochs(seed, **settings):
        torch.manual_seed(seed)
        loader = DataLoader(dataset, device="cuda" if device == "gpu" else "cpu", **settings)
        return [torch.cat([x for x, _ in loader]) for _ in range(2)]

    first = epochs(0, batch_size=64)
    assert len(torch.cat(first).unique(dim=0)) == 128
    assert_same_batches(epochs(0, batch_size=7, num_workers=2), first)
    assert not torch.equal(epochs(1, batch_size=64)[0], first[0])
    lasting = epochs(0, batch_size=64, num_workers=1, persistent_workers=True)
    assert not torch.equal(*lasting)


def test_groups_change_no_result_and_isolate_errors(kernels, tmp_path, monkeypatch):
    steps = v2.Compose([training(), v2.RandAugment(), v2.RandomErasing()])
    dataset = datasets.ImageFolder(write_numbered(tmp_path, 20), steps, lambda y: 60 // (y - 13))
    (tmp_path / "004/image.jpg").write_bytes(b"")
    batches = [[i % 20, (i + 1) % 20] for i in range(0, 90, 2)]
    batches[20:22] = [[1, 2, 3], [0, 99]]

    def epoch():
        torch.manual_seed(0)
        loader, results = DataLoader(dataset, batch_sampler=batches, device=device_of(kernels)), []
        iterator = iter(loader)
        for _ in batches:
            try:
                results.append(next(iterator))
            except (IndexError, ZeroDivisionError, torchdali.OperatorError) as error:
                results.append(type(error).__name__)
        assert next(iterator, None) is None
        return results, paths(loader)

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want, _ = epoch()
    assert [want[i] for i in (2, 6, 21)] == ["OperatorError", "ZeroDivisionError", "IndexError"]
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    tune(monkeypatch, wave_samples=4)
    tune(monkeypatch, group_samples=8)
    got, taken = epoch()
    assert_same_batches(got, want)
    assert taken["wave.retried"]


def test_groups_of_arrays_change_no_result(kernels, monkeypatch):
    steps = [v2.RandomCrop(32, 4), v2.TrivialAugmentWide(), v2.GaussianBlur(3), v2.Resize(20)]
    dataset = in_memory(datasets.CIFAR10, 203, v2.Compose([*steps, *to_float()]))
    epochs, planned, plan = [], [], executor.Executor.plan
    monkeypatch.setattr(executor.Executor, "plan", lambda *a: planned.append(a[2]) or plan(*a))
    tune(monkeypatch, array_wave_samples=8, array_group_samples=64)
    for groups in (False, True):
        monkeypatch.setattr(executor, "gains_from_groups", lambda workspace, groups=groups: groups)
        torch.manual_seed(0)
        epochs.append(list(DataLoader(dataset, 4, shuffle=True, device=device_of(kernels))))
    assert_same_batches(*epochs)
    assert max(planned) > 2


def test_changes_take_effect_in_the_next_epoch(backend, photo_folder):
    crop = v2.RandomResizedCrop(16)
    dataset = datasets.ImageFolder(photo_folder, v2.Compose([crop, *to_float()]))
    loader = DataLoader(
        dataset, 2, device=device_of(backend), num_workers=1, persistent_workers=True
    )
    sizes = []
    for images_, _ in loader:
        crop.size = 28, 28
        sizes.append(images_.shape[-1])
    assert sizes == [16] * 6
    assert {x.shape[-1] for x, _ in loader} == {28}
    dataset.transform, dataset.samples = evaluation(size=20), dataset.samples[-3:]
    assert_same_batches(loader, data.DataLoader(dataset, 2))


def test_the_loaders_transform_joins_the_pipeline(backend, photo_folder):
    want = list(data.DataLoader(datasets.ImageFolder(photo_folder, evaluation()), 5))
    steps = evaluation(transforms).transforms
    for cut in (0, 1, 3, 5):
        dataset = datasets.ImageFolder(photo_folder, v2.Compose(steps[:cut]) if cut else None)
        transform = v2.Compose(steps[cut:] or [v2.Identity()])
        loader = DataLoader(dataset, 5, device=device_of(backend), transform=transform)
        assert_same_batches(loader, want)
        assert "batch:" not in loader.explain()


def test_batch_transforms_and_memory_format(backend, photo_folder):
    dataset = datasets.ImageFolder(photo_folder, evaluation())
    settings = {"device": device_of(backend), "memory_format": torch.channels_last}
    doubled = list(DataLoader(dataset, 6, transform=lambda images: 2 * images, **settings))
    assert_same_batches(doubled, ([2 * x, y] for x, y in data.DataLoader(dataset, 6)))
    mix = transforms.RandomChoice(
        [transforms.MixUp(num_classes=3), transforms.CutMix(num_classes=3)]
    )
    mixed = list(DataLoader(dataset, 6, transform=mix, **settings))
    assert [labels.shape for _, labels in mixed] == [(6, 3)] * 2
    for images_, _ in [*doubled, *mixed, *DataLoader(dataset, 6, **settings)]:
        assert type(images_) is torch.Tensor
        assert images_.is_contiguous(memory_format=torch.channels_last)


def test_a_used_loader_can_be_copied(photo_folder, tmp_path):
    shutil.copytree(photo_folder, tmp_path, dirs_exist_ok=True)
    loader = DataLoader(datasets.ImageFolder(tmp_path, evaluation()), 2, device="cpu")
    next(iter(loader))
    assert_same_batches(pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_torchvisions_steps_get_large_images_a_few_at_a_time(tmp_path, monkeypatch, on_error):
    (tmp_path / "class").mkdir()
    for number in range(7):
        side = (
            20 if on_error == "skip" and number == 4 else 60 + number
        )  # too small to be reflected
        (tmp_path / f"class/{number}.jpg").write_bytes(images.encode(images.picture(side, 80)))
    blur = v2.RandomApply([v2.GaussianBlur(3)])
    steps = [v1.ToTensor(), blur, v2.Pad(30, padding_mode="reflect"), v2.RandomResizedCrop(4)]
    dataset = datasets.ImageFolder(tmp_path, v2.Compose([*steps, v2.Normalize(MEAN, STD)]))

    def epoch():
        torch.manual_seed(0)
        loader = DataLoader(dataset, 7, device="cpu", on_error=on_error)
        return list(loader), loader

    want, whole = epoch()
    assert len(whole.skipped) == (on_error == "skip")
    use_parts(monkeypatch, 1000)
    monkeypatch.setattr(
        operator, "_with_torchvision", spy := Mock(wraps=operator._with_torchvision)
    )
    got, divided = epoch()
    assert_same_batches(got, want)
    assert divided.skipped == whole.skipped
    assert max(len(call.args[1]) for call in spy.call_args_list) == 1
