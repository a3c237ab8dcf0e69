"""Sends tiny and lopsided images through every transform kernel, for the memory checkers."""

import sys

import shim
import torch

from support import mutations
from support.transforms import in_form, tensors
from torchdali import transforms as t
from torchdali._graph.eager import shared_workspace
from torchdali._kernels import native
from torchdali._torch.transforms import dispatch

SIZES = [(1, 1), (1, 40), (37, 1), (2, 3), (33, 35), (150, 4)]


def recipes(form):
    smooth = t.InterpolationMode("bicubic" if form == "pillow" else "bilinear")
    for mode in ("nearest", "bilinear", "bicubic"):
        for antialias in (True, False):
            resize = t.Resize((9, 41), t.InterpolationMode(mode), antialias=antialias)
            yield [resize, t.Pad((3, 8), padding_mode="reflect"), t.RandomCrop(7, 20)]
    yield [t.RandomRotation(180, smooth, expand=True), t.RandomPerspective(1, 1, smooth)]
    yield [t.RandomAffine(180, (1, 1), (0.01, 50), 89), t.ColorJitter(1, 1, 1, 0.5)]
    yield [t.RandomEqualize(1), t.RandomAutocontrast(1), t.RandomAdjustSharpness(3, 1)]
    erase = t.RandomErasing(1, value="random")
    yield [t.Pad(2), t.GaussianBlur(5), t.ToImage(), t.ToDtype(torch.float32), erase]


if __name__ == "__main__":
    mode = sys.argv[1]
    device = torch.device("cuda:0" if mode == "gpu" else "cpu")
    if mode == "shim":
        shim.install(setattr, sanitize=True)
    if mode == "native":
        helper = mutations.sanitized_helper()
        native.library = lambda: helper
    torch.manual_seed(0)
    for form, channels in [("pillow", 3), ("uint8", 3), ("float", 1)]:
        for steps in recipes(form):
            dispatch.TransformList(steps)(in_form(tensors(SIZES, channels), form), False, device)
    print(*shared_workspace(device).paths)
