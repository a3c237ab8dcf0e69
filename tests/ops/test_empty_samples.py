"""The shapes that samples without elements get, against DALI."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import alike, assert_parity, run

from torchdali import OperatorError

IMAGE = picture(8, 6)
RESIZES = [
    {"size": (4, 6)},
    {"resize_x": 5},
    {"resize_y": 5, "mode": "stretch"},
    {"resize_shorter": 5, "max_size": 6},
    {"resize_longer": 12},
    {"size": 6, "mode": "not_smaller"},
    {"size": 5, "roi_start": 1, "roi_end": 5},
]


def check(dali, backend, graph, shape, layout="HWC", other=IMAGE):
    samples = [np.zeros(shape, "u1"), other]
    compare = alike(share=0.1)  # Between such simple sizes, many sums end in a half.
    assert_parity(dali, graph, samples, layout=layout, device=backend.device, compare=compare)


@pytest.mark.parametrize("shape", [(0, 5, 3), (5, 0, 3), (0, 0, 0)])
def test_an_empty_axis_is_not_resized(dali, backend, shape):
    def graph(lib, x):
        resized = [lib.fn.resize(x, **arguments) for arguments in RESIZES]
        return [*resized, lib.fn.resize_crop_mirror(x, size=6, mirror=1)]

    check(dali, backend, graph, shape)


def test_an_empty_volume_is_resized(dali, backend):
    volume = np.stack([IMAGE] * 2)
    check(dali, backend, lambda lib, x: lib.fn.resize(x, size=4), (0, 5, 5, 3), "DHWC", volume)


def test_a_sample_without_channels_fits_any_arguments(dali, backend):
    def graph(lib, x):
        return [
            lib.fn.hue(x, hue=20),
            lib.fn.erase(x, anchor=[1, 1], shape=[2, 2], fill_value=[1, 2, 3]),
            lib.fn.warp_affine(x, matrix=[1, 0, 1, 0, 1, 0], size=(3, 4)),
            lib.fn.random_resized_crop(x, size=(4, 5)).shape(),
        ]

    check(dali, backend, graph, (0, 0, 0))


def test_an_empty_image_is_turned_onto_a_filled_canvas(dali, backend):
    check(dali, backend, lambda lib, x: lib.fn.rotate(x, angle=20, fill_value=7), (0, 9, 3))


def test_a_valid_filter_shrinks_a_clip_without_frames(dali, backend):
    def graph(lib, x):
        return lib.fn.filter(x, np.float32([[1, 0], [0, 0]]), mode="valid")

    check(dali, backend, graph, (0, 5, 6, 3), "FHWC", IMAGE[None])


def test_no_border_is_made_of_pixels_that_do_not_exist():
    samples = [IMAGE, IMAGE[:0]]
    with pytest.raises(OperatorError, match="sample 1: the image is empty"):
        run(lambda lib, x: lib.fn.crop(x, crop=(9, 9), out_of_bounds_policy="wrap"), samples)
