"""Affine warps and rotations against DALI."""

import numpy as np
import pytest
import torch
from support.images import picture
from support.pipelines import (
    arrays,
    assert_alike,
    assert_equal,
    assert_parity,
    paths,
    resolve,
    run,
)

import torchdali
from torchdali import OperatorError, fn, types

RANDOM = np.random.default_rng(0)
IMAGES = [picture(*shape, seed=seed) for seed, shape in enumerate([(37, 70), (9, 5), (1, 2)])]
SEQUENCES = [np.stack([image, 255 - image, image // 2][i:]) for i, image in enumerate(IMAGES)]
# Exact in binary. Otherwise rounding decides which pixel is nearest to a point between two.
MATRIX = [value / 256 for value in (233, 69, -864, -49, 287, 696)]
NEAREST = {"interp_type": "types.INTERP_NN"}


def matrices(axes=2, frames=((), (), ())):
    spread = [0.3] * axes + [2]
    noise = [RANDOM.normal(size=(*count, axes, axes + 1)) * spread for count in frames]
    return [np.float32(np.eye(axes, axes + 1) + values) for values in noise]


def check(dali, backend, graph, *inputs, compare=assert_alike, in_helper="warp", **options):
    pipe = assert_parity(dali, graph, *inputs, compare=compare, device=backend.device, **options)
    backend.assert_ran(pipe, "warp", in_helper)


@pytest.mark.parametrize("interpolation", [{}, NEAREST], ids=["linear", "nearest"])
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("warp_affine", {"matrix": MATRIX}),
        ("warp_affine", {"matrix": MATRIX, "fill_value": 99.6, "inverse_map": False}),
        ("warp_affine", {"matrix": np.float32(MATRIX).reshape(2, 3), "size": (20.5, 0.2)}),
        ("warp_affine", {"matrix": MATRIX, "size": np.float32([20.7, 9.5])}),
        ("rotate", {"angle": 33}),
        ("rotate", {"angle": -101, "fill_value": 300, "keep_size": True}),
        ("rotate", {"angle": 7, "fill_value": 0, "size": (50, 41)}),
    ],
)
def test_images(dali, backend, name, arguments, interpolation):
    def graph(lib, x):
        return getattr(lib.fn, name)(x, **resolve(lib, arguments | interpolation))

    check(dali, backend, graph, IMAGES, compare=assert_equal if interpolation else assert_alike)


def test_whole_steps_and_right_angles_are_exact(backend):
    def check_exact(graph, want):
        assert_equal(run(graph, IMAGES, device=backend.device), list(map(want, IMAGES)))

    check_exact(lambda lib, x: fn.rotate(x, angle=90), np.rot90)
    check_exact(
        lambda lib, x: fn.warp_affine(x, matrix=[[1, 0, 1], [0, 1, 0]], fill_value=0),
        lambda image: np.pad(image[:, 1:], [(0, 0), (0, 1), (0, 0)]),
    )


@pytest.mark.parametrize(
    "source, channels, arguments",
    [
        ("u1", (3, 3, 3), {"dtype": "types.FLOAT"}),
        ("f4", (1, 1, 1), {"output_dtype": "types.UINT8"}),
        ("i2", (5, 2, 3), {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*output_dtype")
def test_types_and_channels(dali, backend, source, channels, arguments):
    def graph(lib, x):
        return lib.fn.warp_affine(x, matrix=MATRIX, fill_value=-10.6, **resolve(lib, arguments))

    pairs = zip(IMAGES, channels, strict=True)
    images = [np.tile(a, 2)[..., :count].astype(source) for a, count in pairs]
    check(dali, backend, graph, images, in_helper=None if source == "i2" else "warp")


def test_the_nearest_filter_with_any_channels(dali, device):
    def graph(lib, x):
        return lib.fn.warp_affine(x, matrix=MATRIX, **resolve(lib, arguments))

    arguments = {"fill_value": -10.6, "dtype": "types.FLOAT"} | NEAREST
    assert_parity(dali, graph, [np.tile(IMAGES[0], 2), IMAGES[1][..., :2].copy()], device=device)


def test_the_nearest_filter_keeps_every_bit():
    volume = np.arange(24, dtype=np.uint64).reshape(3, 4, 2) + np.uint64(2**63)
    got = fn.rotate(volume, angle=180, interp_type=types.INTERP_NN)
    assert_equal([got.numpy()], [volume[::-1, ::-1]])


@pytest.mark.parametrize("inverse_map", [True, False])
@pytest.mark.parametrize("per_frame", [True, False])
def test_matrices_as_an_input(dali, backend, inverse_map, per_frame):
    def graph(lib, x, matrix, size):
        matrix = lib.fn.per_frame(matrix) if per_frame else matrix
        matrix = matrix.gpu() if x.device == "gpu" else matrix
        return lib.fn.warp_affine(x, matrix, size=size, inverse_map=inverse_map, fill_value=3)

    given = matrices(frames=[(3,), (2,), (1,)]) if per_frame else matrices()
    sizes = list(np.float32([[20.7, 40], [3, 3], [4, 1]]))
    check(dali, backend, graph, SEQUENCES, given, sizes, layout="FHWC")


def test_volumes(dali, backend):
    def graph(lib, x, matrix, axis):
        turned = lib.fn.rotate(x, angle=50, axis=axis, fill_value=9)
        return turned, lib.fn.warp_affine(x, matrix=matrix, inverse_map=False, size=(4, 9, 11))

    axes = list(np.float32([[1, 2, 3], [0, -1, 0], [-2, 0, 1]]))
    volumes = [sequence[:, :12, :14].copy() for sequence in SEQUENCES]
    check(dali, backend, graph, volumes, matrices(3), axes, layout="DHWC", in_helper=None)


@pytest.mark.parametrize("layout", ["HWC", "FHWC", "DHWC", "FDHWC"])
def test_the_canvas_of_a_rotation(dali, layout):
    def graph(lib, x, angle, axis):
        angle = lib.fn.per_frame(angle) if "F" in layout else angle
        return lib.fn.rotate(x, angle=angle, axis=axis)

    shapes = RANDOM.integers(1, 8, (48, len(layout) - 1))
    samples = [RANDOM.random((*shape, 1), np.float32) for shape in shapes]
    counts = [shape[: int("F" in layout)] for shape in shapes]
    angles = [np.array(RANDOM.integers(-36, 36, count) * 15, np.float32) for count in counts]
    axes = [*np.tile(np.eye(3, dtype="f4"), (8, 1)), *np.float32(RANDOM.normal(size=(24, 3)))]
    assert_parity(dali, graph, samples, angles, axes, layout=layout, compare=assert_alike)


def test_rotations_and_other_warps_share_a_launch(kernels):
    @torchdali.pipeline_def(batch_size=3, num_threads=1, device_id=None, enable_conditionals=True)
    def either():
        images = fn.external_source([IMAGES], cycle=True, device=kernels.device)
        if fn.external_source([np.array([True, False, True])], cycle=True):
            images = fn.rotate(images, angle=20)
        else:
            images = fn.warp_affine(images, matrix=MATRIX, fill_value=1)
        return images

    pipe = either(prefetch_queue_depth=1, exec_async=False, exec_pipelined=False)
    got = arrays(pipe.run()[0])
    assert paths(pipe)["warp.cuda"] == 3 * paths(pipe)["kernel.launches"] > 0
    want = [fn.rotate(image, angle=20).numpy() for image in IMAGES]
    want[1] = fn.warp_affine(IMAGES[1], matrix=MATRIX, fill_value=1).numpy()
    assert_alike(got, want)


def test_far_points_and_empty_images_get_the_border(backend):
    def graph(lib, x):
        return fn.warp_affine(x, matrix=[3e38, -3e38, 0, 1e30, 0, 0], size=(3, 6), fill_value=7)

    got = run(graph, [IMAGES[0], IMAGES[1][:0]], device=backend.device)
    assert_equal(got, np.full((2, 3, 6, 3), 7, np.uint8))


def test_eager_calls_take_a_matrix_for_each_sample():
    stack, given = torch.tensor(SEQUENCES[0]), torch.tensor(np.stack(matrices()))
    want = [fn.warp_affine(a, matrix=b).numpy() for a, b in zip(stack, given, strict=True)]
    assert_equal(fn.warp_affine(stack, matrix=given).numpy(), want)
    assert_equal(fn.warp_affine(stack, given).numpy(), want)
    assert_equal(fn.warp_affine(stack[:2], matrix=given[0]).numpy()[:1], want[:1])


@pytest.mark.parametrize(
    "values, use, message",
    [
        (
            [1, 0],
            lambda x, v: fn.warp_affine(x, fn.transforms.scale(scale=v, ndim=2), inverse_map=False),
            "sample 1: the matrix .* is singular",
        ),
        (
            [1, np.nan],
            lambda x, v: fn.warp_affine(x, matrix=fn.transforms.scale(scale=v, ndim=2)),
            "sample 1: the matrix .* is not finite",
        ),
        ([1, np.inf], lambda x, v: fn.rotate(x, angle=v), "sample 1: `angle` must be finite"),
        ([1, -1], lambda x, v: fn.rotate(x, angle=1, size=v), "sample 1: `size` must be positive"),
        ([1, 1e5], lambda x, v: fn.rotate(x, angle=1, size=v), "sample 1: a warp .* is too large"),
        ([1, 1], lambda x, v: fn.rotate(x, angle=1, size=3), "sample 1: the input is empty"),
        ([1, 1], lambda x, v: fn.warp_affine(x, v), r"must have the shape \[2, 3\], but has \[\]"),
        ([1, 1], lambda x, v: fn.warp_affine(x, matrix=[1, 0]), r"needs 6 values .* shape \[2\]"),
        ([1, 1], lambda x, v: fn.warp_affine(x, matrix=np.eye(3, 2)), r"has the shape \[3, 2\]"),
        ([1, 1], lambda x, v: fn.warp_affine(x), "either as the second input or as `matrix`"),
        (
            [1, 1],
            lambda x, v: fn.rotate(fn.cast(x, dtype=types.INT64), angle=1),
            "cannot interpolate int64",
        ),
    ],
)
def test_bad_input(values, use, message):
    values = [np.array(value, np.float32) for value in values]
    with pytest.raises(OperatorError, match=message):
        run(lambda lib, x, v: use(x, v), [IMAGES[1], IMAGES[1][:0]], values)


def test_bad_arguments():
    with pytest.raises(ValueError, match="INTERP_NN, INTERP_LINEAR, but is INTERP_CUBIC"):
        fn.rotate(IMAGES[0], angle=1, interp_type=types.INTERP_CUBIC)
    for axis, message in [(None, "volumes need an `axis`"), ([0, 0, 0], "finite and not zero")]:
        with pytest.raises(OperatorError, match=message):
            run(lambda lib, x, a=axis: fn.rotate(x, angle=1, axis=a), SEQUENCES, layout="DHWC")


def test_a_matrix_for_each_frame_turns_an_image_into_a_sequence(dali, backend):
    def graph(lib, x, matrices):
        return [
            lib.fn.warp_affine(x, lib.fn.per_frame(matrices[:, :2])),
            lib.fn.experimental.warp_perspective(x, lib.fn.per_frame(matrices)),
        ]

    shifts = np.float32([[[1, 0, k], [0, 1, -k], [0, 0, 1]] for k in range(3)])
    inputs = IMAGES[:2], [shifts, shifts[1:]]
    assert_parity(dali, graph, *inputs, layout="HWC", device=backend.device)
