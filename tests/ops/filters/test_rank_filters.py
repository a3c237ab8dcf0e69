"""Medians, dilation and erosion. DALI has no CPU form of them, so OpenCV and SciPy stand in."""

import numpy as np
import pytest
from support.pipelines import arrays, assert_equal, build, run

import torchdali
from torchdali import OperatorError, fn

SHAPES = [(37, 90, 3), (19, 7, 3), (2, 1, 3), (9, 12, 3), (5, 6, 3)]


def images(dtype, shapes=SHAPES):
    low, high = (-1e3, 1e3) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return [np.random.default_rng(s).uniform(low, high, s).astype(dtype) for s in shapes]


def check_medians(dtype, device):
    ndimage = pytest.importorskip("scipy.ndimage")

    def graph(lib, x, size):
        return fn.experimental.median_blur(x, window_size=size)

    sizes = np.int32([[3, 3], [5, 5], [1, 1], [3, 7], [13, 11]])
    pipe = build(torchdali, graph, images(dtype), list(sizes), layout="HWC", device=device)
    want = [
        ndimage.median_filter(image.astype(float), (height, width, 1), mode="nearest").astype(dtype)
        for image, (width, height) in zip(images(dtype), sizes, strict=True)
    ]
    assert_equal(arrays(pipe.run()[0]), want)
    return pipe


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_medians(backend, dtype):
    backend.assert_ran(check_medians(dtype, backend.device), "median")


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "f2"])
def test_medians_of_other_types(device, dtype):
    check_medians(dtype, device)


def check_morphology(name, border, dtype, device):
    cv2 = pytest.importorskip("cv2")

    def graph(lib, x, size, anchor):
        function = getattr(fn.experimental, name)
        return function(x, mask_size=size, anchor=anchor, border_mode=border, iterations=2)

    sizes = np.int32([[3, 3], [4, 1], [5, 9], [2, 6], [1, 1]])
    anchors = np.int32([[-1, -1], [-1, 0], [4, 0], [0, 5], [0, 0]])
    inputs = images(dtype), list(sizes), list(anchors)
    pipe = build(torchdali, graph, *inputs, layout="HWC", device=device)
    options = {"iterations": 2, "borderType": getattr(cv2, f"BORDER_{border.upper()}")}
    want = [
        getattr(cv2, name)(image, np.ones(size[::-1], "u1"), anchor=anchor.tolist(), **options)
        for image, size, anchor in zip(*inputs, strict=True)
    ]
    assert_equal(arrays(pipe.run()[0]), want)
    return pipe


def test_dilation(backend):
    pipe = check_morphology("dilate", "constant", "u1", backend.device)
    backend.assert_ran(pipe, "separable", "separable")


@pytest.mark.parametrize("name", ["dilate", "erode"])
@pytest.mark.parametrize(
    "border, dtype",
    [("constant", "f4"), ("replicate", "u2"), ("reflect", "i2"), ("reflect_101", "u1")],
)
def test_borders_and_types(device, name, border, dtype):
    check_morphology(name, border, dtype, device)


def test_erosion_wraps_with_a_mask_for_each_frame(backend):
    ndimage = pytest.importorskip("scipy.ndimage")

    def graph(lib, x, size):
        return fn.erode(x, mask_size=fn.per_frame(size), border_mode="wrap")

    (frames,), sizes = images("u1", [(2, 9, 8, 3)]), np.int32([[3, 5], [2**30, 1]])
    pipe = build(torchdali, graph, [frames], [sizes], layout="FHWC", device=backend.device)
    rows = np.broadcast_to(frames[1].min(axis=1, keepdims=True), frames[1].shape)
    want = np.stack([ndimage.minimum_filter(frames[0], (5, 3, 1), mode="wrap"), rows])
    assert_equal(arrays(pipe.run()[0]), [want])
    backend.assert_ran(pipe, "separable", "separable")


@pytest.mark.parametrize("name", ["median_blur", "dilate"])
def test_planes_equal_interleaved_channels(device, name):
    def graph(lib, x):
        return getattr(fn, name)(x)

    planes = [image.transpose(2, 0, 1)[None].copy() for image in images("u1")]
    got = run(graph, planes, layout="FCHW", device=device)
    assert_equal([sample[0].transpose(1, 2, 0) for sample in got], run(graph, images("u1")))


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda x, v: fn.median_blur(x, window_size=v), "`window_size` must be odd"),
        (lambda x, v: fn.dilate(x, mask_size=v), "`mask_size` must be positive"),
        (lambda x, v: fn.erode(x, anchor=v), r"`anchor` \[-2, 1\] lies outside the mask"),
    ],
)
def test_bad_values_name_the_sample(use, message):
    with pytest.raises(OperatorError, match=f"sample 1: {message}"):
        run(lambda lib, x, v: use(x, v), images("u1")[:2], list(np.int32([[1, 1], [-2, 1]])))


def test_mistakes():
    with pytest.raises(OperatorError, match="but got int32"):
        run(lambda lib, x: fn.erode(x), images("i4"))
    with pytest.raises(ValueError, match="`border_mode` must be constant or"):
        fn.erode(fn.external_source(), border_mode="clamp")
    with pytest.raises(ValueError, match="`iterations` must be from 0"):
        fn.erode(fn.external_source(), iterations=-1)
