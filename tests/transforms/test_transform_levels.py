"""Transforms that map levels, on all 256 of them."""

import pytest
import torch
from support.transforms import both, in_form, levels_apart, run_on

RAMP = torch.arange(256, dtype=torch.uint8).view(1, 16, 16).repeat(3, 1, 1)


@pytest.mark.parametrize("form", ["pillow", "uint8", "float"])
def test_solarizing_inverts_the_level_at_the_threshold(backend, form):
    images = in_form([RAMP, RAMP.flip(0, 1)], form)
    for level in 0, 128, 255:
        threshold = images[0][0, level // 16, level % 16].item() if form == "float" else level
        ours, theirs = both("RandomSolarize", threshold, p=1)
        got, taken = run_on(backend, ours, images)
        assert levels_apart(got, [*map(theirs, images)]).max() == 0
        assert backend.sample_path in taken or (backend.name, form) == ("native", "float")
