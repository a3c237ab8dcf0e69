"""Photographs, prepared for a trained network by torchdali and by torchvision."""

import shutil

import pytest
import torch
from support.datasets import MEAN, STD
from support.public_data import shared_files
from torchvision import datasets, transforms

import torchdali
from torchdali import fn, types

BICUBIC = transforms.InterpolationMode.BICUBIC


def photographs(root, which, *steps):
    """Each in a class of its own."""
    for path in shared_files("imagenet/*.JPEG")[which]:
        (root / path.stem).mkdir()
        shutil.copy(path, root / path.stem)
    steps = [*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return datasets.ImageFolder(root, transforms.Compose(steps))


@pytest.mark.parametrize("half, interpolation", [(0, "bilinear"), (1, "bicubic")])
def test_the_loader_gives_torchs_batches(device, tmp_path, half, interpolation):
    resize = transforms.Resize(236, transforms.InterpolationMode(interpolation))
    dataset = photographs(tmp_path, slice(half, None, 2), resize, transforms.CenterCrop(224))
    loader = torchdali.DataLoader(dataset, 25, device="cuda" if device == "gpu" else "cpu")
    assert loader.explain().startswith("One fused pipeline")
    for ours, theirs in zip(loader, torch.utils.data.DataLoader(dataset, 25), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_device=False)


def test_resnet18_sees_the_labelled_photograph_in_a_pipelines_output(tmp_path):
    """DALI's filters are not Pillow's, so the pixels differ. What the network sees must not."""
    model = pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    dataset = photographs(tmp_path, slice(12), transforms.Resize((224, 224), BICUBIC))
    with torchdali.Pipeline(len(dataset), 2, device_id=None, seed=1) as pipe:
        files, labels = fn.readers.file(file_root=tmp_path, random_shuffle=True)
        images = fn.resize(fn.decoders.image(files), size=224, interp_type=types.INTERP_CUBIC)
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        pipe.set_outputs(fn.crop_mirror_normalize(images, mean=mean, std=std), labels)
    ours, labels = (torch.as_tensor(batch.as_array()) for batch in pipe.run())
    labels = labels.ravel().tolist()
    assert labels != sorted(labels) == [*range(len(dataset))]
    theirs = torch.stack([dataset[label][0] for label in labels])
    assert not torch.equal(ours, theirs)
    with torch.inference_mode():
        got, want = model(ours), model(theirs)
    errors = (got - want).square().mean(1).sqrt() / want.std(1)
    # Photographs reach 0.03. A shift by a fraction of a pixel can give 0.2.
    assert errors.max() < 0.05, errors
