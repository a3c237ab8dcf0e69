"""A trained network cannot tell the loaders apart."""

import shutil

import pytest
import torch
from support.datasets import MEAN, STD
from support.images import shared_files
from torchvision import datasets, transforms

import torchdali


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resnet18_predicts_the_same_classes(device, tmp_path, interpolation):
    shutil.copytree(shared_files("imagenet/*.JPEG")[0].parent, tmp_path / "all")
    resize = transforms.Resize(236, transforms.InterpolationMode(interpolation))
    steps = [resize, transforms.CenterCrop(224), transforms.ToTensor()]
    dataset = datasets.ImageFolder(
        tmp_path, transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    )
    loader = torchdali.DataLoader(dataset, 25, device="cuda" if device == "gpu" else "cpu")
    ours = torch.cat([images for images, _ in loader]).cpu()
    theirs = torch.cat([images for images, _ in torch.utils.data.DataLoader(dataset, 25)])
    assert loader.explain().startswith("One fused pipeline")
    assert torch.equal(ours, theirs)
    if device == "cpu" and interpolation == "bicubic":  # The filter that it was trained with.
        model = pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
        with torch.inference_mode():
            got, want = (model(images).argmax(1) for images in (ours, theirs))
        assert len(want.unique()) > 80
        assert (got == want).sum() >= 99
