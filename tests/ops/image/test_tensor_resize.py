"""Resizing volumes and tensors against DALI."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import (
    assert_alike,
    assert_parity,
    paths,
    resolve,
    run,
)

from torchdali import fn, ops

RNG = np.random.default_rng(0)


def noise(*shapes, dtype="u1"):
    return [RNG.integers(0, 256, shape).astype(dtype) for shape in shapes]


VOLUMES = noise((9, 14, 20, 3), (17, 6, 11, 1), (5, 12, 8, 2))
TENSORS = noise((6, 8, 10), (13, 5, 7))


def check(dali, backend, name, arguments, samples, layout=None):
    def graph(lib, x):
        return getattr(lib.fn, name)(x, **resolve(lib, arguments))

    options = {"layout": layout, "device": backend.device, "compare": assert_alike}
    backend.assert_ran(assert_parity(dali, graph, samples, **options), "axis_resampling")


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("name", ["NN", "LINEAR", "CUBIC", "LANCZOS3", "GAUSSIAN"])
def test_filters_on_volumes(dali, backend, name, antialias):
    arguments = {"size": [12, 9, 8], "interp_type": f"types.INTERP_{name}", "antialias": antialias}
    check(dali, backend, "resize", arguments, VOLUMES, "DHWC")


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("resize", {"resize_z": 7}),
        ("resize", {"resize_x": -9, "mode": "stretch"}),
        ("resize", {"resize_shorter": 8, "max_size": 15, "dtype": "types.FLOAT"}),
        ("resize", {"size": 6, "roi_start": [4, -1, 2.5], "roi_end": [0.5, 5, 7]}),
        ("resize_crop_mirror", {"size": [8, 9, 10], "crop": [4, 5, 6], "mirror": 5}),
    ],
    ids=str,
)
def test_sizes_and_regions_of_volumes(dali, backend, name, arguments):
    check(dali, backend, name, arguments, VOLUMES, "DHWC")


@pytest.mark.parametrize("layout", ["CDHW", "FDHWC", "FCDHW"])
def test_layouts_of_volumes(dali, backend, layout):
    samples = noise((2, 5, 6, 7, 4)[: len(layout)], (3, 4, 9, 3, 8)[: len(layout)], dtype="f4")
    check(dali, backend, "resize", {"size": [4, 8, 5]}, samples, layout)


@pytest.mark.parametrize(
    "arguments",
    [
        {"sizes": [3, 11, 5]},
        {"sizes": [3, 0, -4.4]},
        {"scales": [0.75, 0.55, 1.3], "size_rounding": "truncate", "alignment": [0, 1, 0.3]},
        {"scales": 0.33, "size_rounding": "ceil", "subpixel_scale": False},
        {"sizes": [30, 6], "axes": [-1, 0], "max_size": [9, 4]},
        {"sizes": [3, 6], "axis_names": "YX", "mode": "not_larger"},
        {"sizes": [7, 9], "axes": [0, 1], "mode": "not_smaller", "alignment": 1},
        {"scales": [2, 1], "axes": [2, 1], "roi_start": [1, 4], "roi_end": [6, 0.5]},
        {"sizes": 4, "axes": [1], "interp_type": "types.INTERP_GAUSSIAN"},
        {"scales": 1.5, "interp_type": "types.INTERP_NN", "size_rounding": "truncate"},
    ],
    ids=str,
)
def test_tensor_resize(dali, backend, arguments):
    check(dali, backend, "tensor_resize", arguments, TENSORS, "XYZ")


def test_tensor_resize_per_sample_and_in_one_dimension(dali, backend):
    def graph(lib, x, scale):
        return lib.fn.experimental.tensor_resize(x, scales=scale)

    scales = [np.float32([0.3]), np.float32([2.5])]
    options = {"device": backend.device, "compare": assert_alike}
    assert_parity(dali, graph, noise(700, 9), scales, **options)


def test_tensor_resize_takes_more_axes_than_dali(backend):
    sample = noise((4, 2, 6, 8), dtype="f4")[0]
    got = run(
        lambda lib, x: fn.tensor_resize(x, scales=0.5, antialias=False),
        [sample],
        device=backend.device,
    )
    assert_alike(got, [sample.reshape(2, 2, 1, 2, 3, 2, 4, 2).mean(axis=(1, 3, 5, 7))])


def test_tensor_resize_of_images_uses_the_image_sampler(dali, backend):
    def graph(lib, x):
        return lib.fn.tensor_resize(x, sizes=[17.3, 40], axis_names="HW")

    options = {"layout": "HWC", "device": backend.device, "compare": assert_alike}
    pipe = assert_parity(dali, graph, [picture(30, 21), picture(9, 50)], **options)
    assert paths(pipe) == {backend.sample_path: 2}


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({}, "either `sizes` or `scales`"),
        ({"sizes": [1, 2]}, "1 or 3 values"),
        ({"sizes": 2, "axes": [0, -3]}, "more than once"),
        ({"sizes": 2, "axes": 3}, "do not exist"),
        ({"sizes": 2, "axis_names": "H"}, "'H' do not exist"),
        ({"scales": 2, "mode": "not_larger"}, "cannot be combined"),
        ({"scales": float("nan")}, "sample 0: cannot resize"),
        ({"sizes": 2**21}, "too many elements"),
        ({"sizes": 2, "alignment": float("nan")}, "`alignment` must be in"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        fn.tensor_resize(TENSORS, **arguments)


def test_the_experimental_name_of_resize():
    assert ops.experimental.Resize is ops.Resize
