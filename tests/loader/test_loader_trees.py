"""Samples with several images, each of which has its own plan."""

import pytest
import torch
from support.datasets import (
    assert_same_batches,
    evaluation,
    in_memory,
    paths,
    to_float,
    training,
    write_numbered,
)
from support.transforms import device_of
from torch.utils import data
from torchvision import datasets
from torchvision.transforms import v2

from torchdali import DataLoader, EncodedImage, OperatorError


def views(root, *transforms, **settings):
    return [datasets.ImageFolder(root, transform, **settings) for transform in transforms]


@pytest.mark.parametrize("collate_fn", [None, list])
def test_nested_stacks_give_torchs_batches_from_one_decode(backend, photo_folder, collate_fn):
    large, small = views(photo_folder, evaluation(), evaluation(size=10))
    (named,) = views(photo_folder, evaluation(size=7), target_transform=str)
    arrays = in_memory(datasets.CIFAR10, 12, v2.Compose(to_float()))
    stack = data.StackDataset(views=data.StackDataset(large, small), array=arrays, named=named)
    dataset = data.Subset(stack, [11, 0, 3, 4, 9, 2, 5])
    loader = DataLoader(dataset, 3, collate_fn=collate_fn, device=device_of(backend))
    assert_same_batches(loader, data.DataLoader(dataset, 3, collate_fn=collate_fn))
    assert paths(loader)[backend.decode_path] == 7
    assert "once for the images that come from the same file" in loader.explain()


def test_images_from_other_files_are_each_decoded(backend, photo_folder):
    (folder,) = views(photo_folder, evaluation())
    dataset = data.StackDataset(folder, data.Subset(folder, range(11, -1, -1)))
    loader = DataLoader(dataset, 5, device=device_of(backend))
    assert_same_batches(loader, data.DataLoader(dataset, 5))
    assert paths(loader)[backend.decode_path] == 24


def test_each_view_has_its_own_draws(photo_folder):
    loader = DataLoader(data.StackDataset(*views(photo_folder, training(), training())), 12)
    ((first, labels), (second, same_labels)) = next(iter(loader))
    assert torch.equal(labels, same_labels) and (first != second).flatten(1).any(1).all()
    assert loader.explain().startswith("One fused pipeline")


def test_a_bad_file_is_replaced_in_the_whole_sample(backend, tmp_path):
    (good,) = views(write_numbered(tmp_path / "good", 6), evaluation(), target_transform=str)
    (other,) = views(write_numbered(tmp_path / "other", 6), evaluation(size=8))
    (tmp_path / "other/004/image.jpg").write_bytes(b"?")
    dataset = data.StackDataset(good, other)
    loader = DataLoader(dataset, 3, on_error="skip", device=device_of(backend))
    assert_same_batches(loader, data.DataLoader(dataset, batch_sampler=[[0, 1, 2], [3, 5, 5]]))
    assert [source for source, _ in loader.skipped] == [str(tmp_path / "other/004/image.jpg")]


@pytest.mark.parametrize("member", [[*range(12)], tuple(range(12)), dict.fromkeys(range(12), 1)])
def test_a_stack_with_another_kind_of_dataset_runs_in_torchs_loader(photo_folder, member):
    dataset = data.StackDataset(*views(photo_folder, evaluation()), member)
    loader = DataLoader(dataset, 5, device="cpu")
    assert_same_batches(loader, data.DataLoader(dataset, 5))
    assert f"because {type(member).__name__} has its own way" in loader.explain()


@pytest.mark.parametrize("collate_fn", [None, list])
def test_neighbouring_bad_images_without_paths_are_each_named(backend, tmp_path, collate_fn):
    files = [path.read_bytes() for path in sorted(write_numbered(tmp_path, 6).glob("*/*"))]
    samples = [
        {"left": EncodedImage(file), "right": EncodedImage(b"?" if n in (1, 2) else file), "n": n}
        for n, file in enumerate(files)
    ]
    settings = {"transform": evaluation(), "collate_fn": collate_fn, "device": device_of(backend)}
    with pytest.raises(OperatorError, match="index 1"):
        next(iter(DataLoader(samples, 6, **settings)))
    loader = DataLoader(samples, 6, on_error="skip", **settings)
    assert_same_batches(loader, DataLoader(samples, batch_sampler=[[0, 3, 3, 3, 4, 5]], **settings))
    assert sorted(source for source, _ in loader.skipped) == ["index 1", "index 2"]
