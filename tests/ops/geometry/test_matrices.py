"""Affine matrices and operators on points, against DALI."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import assert_alike, assert_equal, assert_parity, build, paths, resolve, run

import torchdali
from torchdali import OperatorError, fn, ops

RANDOM = np.random.default_rng(0)
TRANSFORMS = [
    ("translation", 2, {"offset": [3, -4.5]}),
    ("translation", 4, {"offset": [1, 2, 3, 4]}),
    ("scale", 2, {"scale": [2, -0.5], "center": [10, 20]}),
    ("scale", 3, {"scale": 1.5, "ndim": 3}),
    ("rotation", 2, {"angle": 410, "center": [5, -7]}),
    ("rotation", 3, {"angle": -35, "axis": [1, -2, 3], "center": [1, 2, 3]}),
    ("shear", 2, {"shear": [0.2, -0.7], "center": [4, 9]}),
    ("shear", 3, {"angles": [10, 20, -30, 40, 50, 60]}),
    ("crop", 2, {"from_start": [9, 2], "from_end": [3, 8], "to_start": -1, "to_end": [4, -6]}),
    ("crop", 3, {"from_start": [9, 2, 0], "to_start": [4, 0, 2], "absolute": True}),
]


def samples(*shapes):
    return [np.array(RANDOM.uniform(-9, 9, shape), np.float32) for shape in shapes]


POINTS = samples((5, 2), (1, 2), (23, 2))


@pytest.mark.parametrize("name, size, arguments", TRANSFORMS)
def test_transforms_alone_and_after_or_before_an_input(dali, device, name, size, arguments):
    def graph(lib, x):
        make = getattr(lib.fn.transforms, name)
        return make(**arguments), make(x, **arguments), make(x, reverse_order=True, **arguments)

    matrices = samples(*[(size, size + 1)] * 3)
    assert_parity(dali, graph, matrices, compare=assert_alike, device=device)


@pytest.mark.parametrize("name, size, arguments", TRANSFORMS)
def test_transforms_per_sample_and_per_frame(dali, name, size, arguments):
    first, value = next(iter(arguments.items()))
    shape = (size, size - 1) if name == "shear" else np.shape(value)

    def graph(lib, x, xs, one, many):
        make, per_frame = getattr(lib.fn.transforms, name), lib.fn.per_frame
        inputs = [(), (x,), (per_frame(xs),)]
        return [make(*i, **arguments | {first: a}) for i in inputs for a in (one, per_frame(many))]

    matrix = size, size + 1
    inputs = samples(matrix, matrix), samples((3, *matrix), (2, *matrix))
    values = samples(shape, shape), samples((3, *shape), (1, *shape))
    assert_parity(dali, graph, *inputs, *values, compare=assert_alike)


@pytest.mark.parametrize("reverse_order", [False, True])
def test_combine(dali, reverse_order):
    def graph(lib, a, b, c):
        combine, frames = lib.fn.transforms.combine, lib.fn.per_frame(c)
        return [combine(*i, reverse_order=reverse_order) for i in [(a, b), (a, frames, b, a)]]

    inputs = samples((2, 3), (2, 3)), samples((2, 3), (2, 3)), samples((4, 2, 3), (1, 2, 3))
    assert_parity(dali, graph, *inputs, compare=assert_alike)


def test_the_old_name_of_translation():
    assert ops.TransformTranslation is ops.transforms.Translation
    got = run(lambda lib: fn.transform_translation(offset=[2, 3]), batch_size=1)
    assert_equal(got, [np.float32([[1, 0, 2], [0, 1, 3]])])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"M": 2, "T": [1, -1]},
        {"M": [1, 2, 3, 4, 5, 6], "T": 0.5},
        {"M": np.float32([[1, 2], [3, 4]])},
        {"MT": [1, 2, 3, 4, 5, 6]},
    ],
)
def test_coord_transform(dali, backend, arguments):
    def graph(lib, x):
        return lib.fn.coord_transform(x, **arguments)

    pipe = assert_parity(dali, graph, POINTS, compare=assert_alike, device=backend.device)
    assert paths(pipe)["points.numpy" if backend.name == "native" else "points.cuda"]


def test_coord_transform_of_pixels_by_frame(dali, backend):
    def graph(lib, x, matrix, offset):
        arguments = resolve(lib, {"dtype": "types.UINT8"})
        return lib.fn.coord_transform(x, M=lib.fn.per_frame(matrix), T=offset, **arguments)

    inputs = [np.stack([picture(40, 41, seed=seed)] * (1 + seed)) for seed in range(2)]
    matrices = [values / 9 for values in samples((1, 2, 3), (2, 2, 3))]
    options = {"layout": "FHWC", "compare": assert_alike, "device": backend.device}
    pipe = assert_parity(dali, graph, inputs, matrices, samples((2,), (2,)), **options)
    backend.assert_ran(pipe, "points")


def test_points_follow_a_transform(dali):
    def graph(lib, x, angle):
        return lib.fn.coord_transform(x, MT=lib.fn.transforms.rotation(angle=angle, center=[1, 2]))

    assert_parity(dali, graph, POINTS, samples((), (), ()), compare=assert_alike)


@pytest.mark.parametrize("layout", ["", "yx"])
def test_coord_flip(dali, backend, layout):
    def graph(lib, x, flip, centre):
        return lib.fn.coord_flip(x, flip_x=flip, flip_y=1, center_y=centre, layout=layout)

    points = [np.float32([[np.nan, 1], [2, np.inf]]), POINTS[0][:0], POINTS[2]]
    flips = [np.array(flip, np.int32) for flip in (1, 1, 0)]
    assert_parity(dali, graph, points, flips, samples((), (), ()), device=backend.device)


def test_coord_flip_in_three_dimensions(dali):
    def graph(lib, x):
        return lib.fn.coord_flip(x, flip_x=0, flip_z=1, center_z=7, layout="zxy")

    assert_parity(dali, graph, samples((4, 3), (2, 3)))


def test_samples_without_points(backend):
    def graph(lib, x):
        return fn.coord_transform(x, M=[1, 2, 3, 4, 5, 6]), fn.coord_flip(x)

    for shapes, want in [([(0, 2), (0, 0)], [(0, 3), (0, 0)]), ([(0, 0)], [(0, 0)])]:
        outputs = build(torchdali, graph, samples(*shapes), device=backend.device).run()
        assert [output.shape() for output in outputs] == [want, shapes]


@pytest.mark.parametrize(
    "use, message",
    [
        (
            lambda x: fn.transforms.scale(x, scale=[1, 2, 3]),
            "input is 2-D, but the arguments are 3",
        ),
        (lambda x: fn.transforms.scale(scale=[]), "`scale` is empty"),
        (lambda x: fn.transforms.shear(), "either `shear` or `angles`"),
        (lambda x: fn.transforms.shear(shear=[1, 2, 3]), "needs 2 or 6 values, but has 3"),
        (lambda x: fn.transforms.shear(angles=[0, 91]), "must be from -90 to 90"),
        (lambda x: fn.transforms.crop(from_start=[0, 1]), "the window from .* is empty"),
        (lambda x: fn.transforms.crop(to_end=[1, 2], from_end=[1, 2, 3]), "differ in their dim"),
        (lambda x: fn.transforms.combine(x, fn.transforms.scale(scale=1)), r"but has \[1, 2\]"),
        (lambda x: fn.coord_transform(x, M=[1, 2]), "rows of 3 values, but has 2"),
        (lambda x: fn.coord_transform(x, M=np.eye(3, 2)), r"\[2, 3\], but has the shape \[3, 2\]"),
        (lambda x: fn.coord_transform(x, M=1, MT=1), "either `MT` or"),
        (lambda x: fn.coord_transform(x, T=fn.per_frame(x)), "has no leading F"),
        (lambda x: fn.coord_flip(x, layout="xx"), "at most once each"),
        (lambda x: fn.coord_flip(x, layout="xy"), "does not name all 3 coordinates"),
    ],
)
def test_bad_input(use, message):
    with pytest.raises((OperatorError, ValueError), match=message):
        run(lambda lib, x: use(x), samples((2, 3)))


def test_points_of_another_size_name_the_sample():
    with pytest.raises(OperatorError, match="sample 1: the points have 3 coordinates here, but 2"):
        run(lambda lib, x: fn.coord_flip(x), samples((4, 2), (4, 3)))
