"""Reductions and `normalize` against DALI."""

import numpy as np
import pytest
import torch
from support.pipelines import (
    arrays,
    assert_alike,
    assert_equal,
    assert_parity,
    assert_within,
    build,
    resolve,
    run,
)

import torchdali
from examples import IMAGES
from torchdali import fn, types

SMALL = [image[:3, : 2 + index].copy() for index, image in enumerate(IMAGES)]
NAMES = ["min", "max", "sum", "mean", "mean_square", "rms", "variance", "std_dev"]
AXES = [{}, {"axes": -1}, {"axis_names": "WH", "keep_dims": True}, {"axes": [0, 2]}, {"axes": 1}]
sizes = pytest.mark.parametrize("images", [IMAGES, SMALL], ids=["large", "small"])


def assert_same(got, want):
    assert_within(got, want, 0, rtol=1e-5 if want[0].dtype.kind == "f" else 0)


def reduce(lib, name, x, **arguments):
    function = getattr(lib.fn.reductions, name)
    if name in ("variance", "std_dev"):
        return function(x, lib.fn.reductions.mean(x, **arguments), ddof=1, **arguments)
    return function(x, **arguments)


@sizes
@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f4"])
def test_axes_and_types(dali, device, images, dtype):
    def graph(lib, x):
        return [reduce(lib, name, x, **axes) for name in NAMES for axes in AXES]

    samples = [image.astype(dtype) for image in images]
    assert_parity(dali, graph, samples, layout="HWC", device=device, compare=assert_same)


@pytest.mark.parametrize(
    "shapes, axes",
    [
        ([(150, 100, 3), (1, 1, 3), (0, 4, 3)], (0, 1, 2)),
        ([(150, 100, 3), (5, 7, 4), (9, 9, 0)], (0, 1)),
        ([(140, 100, 3), (20, 9, 3)], (0,)),
        ([(19, 70, 2), (3, 20, 5)], (1,)),
        ([(40, 31, 3), (2, 2, 50)], (2,)),
    ],
    ids=str,
)
def test_each_layout_of_the_work(backend, shapes, axes):
    def graph(lib, x):
        mean = fn.reductions.mean(x, axes=axes)
        return fn.reductions.sum(x, axes=axes), fn.reductions.variance(x, mean, axes=axes)

    random = np.random.default_rng(0)
    samples = [random.integers(256, size=shape, dtype=np.uint8) for shape in shapes]
    pipe = build(torchdali, graph, samples, device=backend.device)
    sums, variances = map(arrays, pipe.run())
    assert_equal(sums, [sample.sum(axes, np.uint64) for sample in samples])
    assert_same(variances[:2], [sample.var(axes).astype("f4") for sample in samples[:2]])
    backend.assert_ran(pipe, "reduction")


def test_one_mean_for_axes_that_are_not_neighbours(backend):
    def graph(lib, x):
        return fn.reductions.variance(x, 9.0, axes=[0, 2])

    pipe = build(torchdali, graph, IMAGES, device=backend.device)
    want = [((image - 9.0) ** 2).mean((0, 2)).astype("f4") for image in IMAGES]
    assert_same(arrays(pipe.run()[0]), want)
    backend.assert_ran(pipe, "reduction")


@pytest.mark.parametrize("width", [1, 300])
def test_corner_cases(dali, device, width):
    def graph(lib, x, whole):
        reductions = lib.fn.reductions
        return [
            *(getattr(reductions, name)(x, axes=0) for name in ("min", "max", "sum", "mean")),
            reductions.sum(whole, dtype=lib.types.UINT8),
            reductions.sum(whole, dtype=lib.types.FLOAT),
            reductions.mean_square(whole, axes=[]),
            reductions.variance(whole, 2.0),
        ]

    special = np.float32([[np.nan, 1, np.inf], [2, np.nan, np.inf], [3, 0, np.inf]])
    samples = [np.tile(special, width), special[:0]]
    whole = [np.full((3, width), 200, np.uint8)] * 2
    assert_parity(dali, graph, samples, whole, device=device, compare=assert_same)


@pytest.mark.parametrize("dtype", ["f2", "f8", "?"])
def test_types_that_dali_lacks(device, dtype):
    def graph(lib, x):
        return fn.reductions.mean(x, axes=0), fn.reductions.min(x, axes=0)

    samples = [image.astype(dtype) for image in IMAGES]
    means, minima = map(arrays, build(torchdali, graph, samples, device=device).run())
    assert_same(means, [s.mean(0, "f8").astype("f8" if dtype == "f8" else "f4") for s in samples])
    assert_equal(minima, [sample.min(0) for sample in samples])


CHANNELS = np.float32([[[100, 0, 50]]])


@sizes
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"axes": [0, 2], "ddof": 1, "epsilon": 4.0},
        {"axis_names": "C", "ddof": 3, "shift": 2.0},
        {"axis_names": "HW", "batch": True, "ddof": 1},
        {"batch": True, "mean": 100.0},
        {"mean": 128.0, "stddev": -3.0},
        {"stddev": 4.0, "epsilon": 9.0, "axes": [1]},
        {"mean": CHANNELS},
        {"mean": CHANNELS, "stddev": CHANNELS, "shift": 1.0},
        {"scale": 64.0, "shift": 128.0, "dtype": "types.UINT8"},
    ],
    ids=str,
)
def test_normalize(dali, device, images, arguments):
    def graph(lib, x):
        return lib.fn.normalize(x, **resolve(lib, arguments))

    assert_parity(dali, graph, images, layout="HWC", device=device, compare=assert_alike)


def test_normalize_with_statistics_of_the_batch_and_of_each_sample(dali, backend):
    def graph(lib, x):
        mean = lib.fn.reductions.mean(x, axes=[0, 1], keep_dims=True)
        return lib.fn.normalize(x, mean=mean), lib.fn.normalize(x, axes=[0, 1], batch=True)

    pipe = assert_parity(dali, graph, IMAGES, device=backend.device, compare=assert_alike)
    backend.assert_ran(pipe, "expression", "reduction")


def test_normalize_leaves_its_arguments_and_a_flat_sample_alone():
    stddev = torch.tensor([2.0, 4.0])
    assert fn.normalize(torch.ones(1, 2), mean=0, stddev=stddev).tolist() == [[0.5, 0.25]]
    assert stddev.tolist() == [2, 4]
    assert fn.normalize(torch.ones(2), shift=3, dtype=types.INT8).tolist() == [3, 3]


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda x: fn.reductions.sum(x, axes=3), "do not exist in 3-D"),
        (lambda x: fn.reductions.sum(x, axes=[0, -3]), "more than once"),
        (lambda x: fn.reductions.sum(x, axis_names="F"), "do not exist in the layout"),
        (lambda x: fn.reductions.sum(x, axes=0, axis_names="H"), "not both"),
        (lambda x: fn.reductions.variance(x, [1.0, 2.0]), "sample 0: the mean has 2 values"),
        (lambda x: fn.normalize(x, axes=[]), "at least one axis"),
        (lambda x: fn.normalize(x, axes=0, mean=1, stddev=1), "no meaning"),
        (lambda x: fn.normalize(x, axes=0, mean=CHANNELS), "`mean` must have the shape"),
        (lambda x: fn.normalize(x, batch=True, mean=CHANNELS), "must be a number"),
        (lambda x: fn.normalize(x, batch=True, axes=0), "sample 1: with `batch`"),
    ],
)
def test_mistakes(use, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda lib, x: use(x), SMALL, layout="HWC")
