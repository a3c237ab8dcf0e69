"""Operators that DALI only has on a GPU, against DALI itself where there is one."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import arrays, assert_within

import torchdali

IMAGES = [picture(40 + 6 * seed, 70 - 4 * seed, seed=seed) for seed in range(2)]
MOSAICS = [np.random.default_rng(0).integers(256, size=(40, 70, 1), dtype=np.uint8)] * 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name, samples, arguments, tolerance",
    [
        ("median_blur", IMAGES, {"window_size": [7, 3]}, 0),
        ("dilate", IMAGES, {"mask_size": [4, 3], "anchor": [0, 1], "iterations": 2}, 0),
        ("erode", IMAGES, {"mask_size": [5, 5], "anchor": [0, 0], "border_mode": "wrap"}, 0),
        # NPP rounds down after each pair of neighbours, and we do after all four.
        *(("debayer", MOSAICS, {"blue_position": [row, 1]}, 1) for row in (0, 1)),
    ],
)
def test_as_in_dali(dali, name, samples, arguments, tolerance):
    def outputs(lib):
        with lib.Pipeline(2, 1, device_id=0) as pipe:
            images = lib.fn.external_source([samples], cycle=True, layout="HWC").gpu()
            pipe.set_outputs(getattr(lib.fn.experimental, name)(images, **arguments))
        return arrays(pipe.run()[0])

    assert_within(outputs(torchdali), outputs(dali), tolerance)
