"""Deferred tensors in the usual recipes."""

import pytest
import torch
from support.tensors import captured, jpeg, opened
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILES = [jpeg(seed) for seed in range(4)]
RECIPES = {
    "v1": [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "v1 bytes": [
        v1.PILToTensor(),
        v1.ConvertImageDtype(torch.float),
        v1.Normalize(MEAN, STD, True),
    ],
    "v2": [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)],
    "v2 pure": [v2.PILToTensor(), v2.ToDtype(torch.float16, True), v2.ToPureTensor()],
    "by hand": [v1.PILToTensor(), lambda x: x.float() / 255 - torch.tensor(MEAN)[:, None, None]],
    "there and back": [
        v1.ToTensor(),
        v1.ToPILImage(),
        v1.PILToTensor(),
        v1.ToPILImage(),
        v1.ToTensor(),
    ],
    "moves": [v2.ToImage(), v2.RandomCrop(16), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_usual_batch_is_made_by_the_engine_alone(name, backend):
    steps = v1.Compose(RECIPES[name])
    outcome = captured(lambda: default_collate([steps(opened(f)) for f in FILES]), backend).check()
    assert (outcome.causes, outcome.calls, len(outcome.images)) == ([], 0, 1)
