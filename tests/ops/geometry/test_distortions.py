"""The warps that are not affine, against DALI, or OpenCV where DALI needs a GPU."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import alike, assert_alike, assert_equal, assert_parity, build, resolve, run

import torchdali
from torchdali import OperatorError, fn, types

RANDOM = np.random.default_rng(0)
IMAGES = [picture(*shape, seed=seed) for seed, shape in enumerate([(21, 40), (13, 6), (2, 1)])]
HOMOGRAPHY = [1.313, 0.171, -9.377, -0.193, 1.417, -5.719, 0.0031, -0.0017, 1.03]


def check(dali, backend, graph, *inputs, compare=assert_alike, **options):
    pipe = assert_parity(dali, graph, *inputs, compare=compare, device=backend.device, **options)
    backend.assert_ran(pipe, "warp")


def perspective(**arguments):
    def graph(lib, x):
        given = resolve(lib, {"matrix": HOMOGRAPHY} | arguments)
        return lib.fn.experimental.warp_perspective(x, **given)

    return graph


@pytest.mark.parametrize(
    "arguments",
    [
        {"fill_value": [10, 100, 200], "size": (30.5, 45)},
        {"border_mode": "replicate", "inverse_map": False},
        {"border_mode": "reflect", "pixel_origin": "center"},
        {"border_mode": "reflect_101", "size": 33},
        {"border_mode": "wrap", "pixel_origin": "center", "inverse_map": False},
    ],
)
def test_perspective_borders(dali, backend, arguments):
    check(dali, backend, perspective(**arguments), IMAGES)


def test_perspective_rounds_ties_to_even(dali, device):
    graph = perspective(matrix=[1, 0, 0.5, 0, 2, 0, 0, 0, 1], interp_type="types.INTERP_NN")
    assert_parity(dali, graph, IMAGES, device=device)


def test_cubic_perspective_of_planar_sequences(dali, backend):
    def graph(lib, x, matrix):
        cubic = {"interp_type": lib.types.INTERP_CUBIC, "fill_value": 50}
        return lib.fn.experimental.warp_perspective(x, matrix=lib.fn.per_frame(matrix), **cubic)

    sequences = [np.float32([image, 255 - image]).transpose(0, 3, 1, 2).copy() for image in IMAGES]
    matrices = np.float32([HOMOGRAPHY, np.eye(3).ravel()]).reshape(2, 3, 3)
    compare = alike(atol=1e-3)  # The last bit of a coordinate, on an edge of 255 levels.
    check(dali, backend, graph, sequences, [matrices] * 3, layout="FCHW", compare=compare)


@pytest.mark.parametrize("dtype, channels", [("i2", 0), ("u2", slice(3)), ("f4", slice(2))])
def test_perspective_types(dali, dtype, channels):
    images = [image[..., channels].astype(dtype) * 100 for image in IMAGES]
    assert_parity(dali, perspective(), images, compare=assert_alike)


def test_perspective_inverts_an_input(backend):
    matrix = np.float32(HOMOGRAPHY).reshape(3, 3)

    def graph(lib, x, given):
        return fn.warp_perspective(
            x, given.gpu() if x.device == "gpu" else given, inverse_map=False
        )

    got = run(graph, IMAGES, [matrix] * 3, device=backend.device)
    assert_alike(got, run(perspective(matrix=np.linalg.inv(matrix)), IMAGES))


def test_planes_get_their_own_fill():
    graph = perspective(fill_value=[10, 100, 200])
    got = run(graph, [image.transpose(2, 0, 1).copy() for image in IMAGES], layout="CHW")
    assert_equal([planes.transpose(1, 2, 0) for planes in got], run(graph, IMAGES))


@pytest.mark.parametrize("origin, shift", [("center", 0), ("corner", 0.5)])
@pytest.mark.parametrize("interp", [types.INTERP_NN, types.INTERP_LINEAR])
def test_remap(backend, origin, shift, interp):
    cv2 = pytest.importorskip("cv2")
    # Older versions of OpenCV round to 1/32 of a pixel. Odd steps avoid ties.
    xs, ys = np.float32(RANDOM.integers(-40, 400, (2, 3, 12, 37)) * 2 + 1) / 32

    def graph(lib, x, mapx, mapy):
        return fn.experimental.remap(x, mapx, mapy, interp=interp, pixel_origin=origin)

    maps = list(xs + shift), list(ys[..., None] + shift)
    pipe = build(torchdali, graph, IMAGES, *maps, device=backend.device)
    want = [cv2.remap(*inputs, int(interp)) for inputs in zip(IMAGES, xs, ys, strict=True)]
    assert_alike(list(pipe.run()[0].as_cpu().as_array()), want)
    backend.assert_ran(pipe, "warp")


def test_remap_of_frames_and_of_points_that_are_no_numbers(backend):
    def graph(lib, x, mapx, mapy):
        return fn.remap(x, fn.per_frame(mapx), mapy)

    xs = np.float32([[[1.5, np.nan, np.inf, 3.5]], [[-np.inf, 2.5, 1e30, 0.5]]])
    ys, image, black = np.full((1, 4), 4.5, np.float32), IMAGES[0], np.zeros(3, np.uint8)
    got = run(graph, [np.stack([image] * 2)], [xs], [ys], device=backend.device)
    want = [[[image[4, 1], black, black, image[4, 3]]], [[black, image[4, 2], black, image[4, 0]]]]
    assert_equal(got, [np.array(want)])


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("water", {}),
        (
            "water",
            {"ampl_x": 3, "ampl_y": -2, "freq_x": 0.4, "freq_y": 0.7, "phase_x": 1, "phase_y": 2},
        ),
        ("sphere", {}),
    ],
)
def test_water_and_sphere(dali, backend, name, arguments):
    def graph(lib, x, mask, interpolation="INTERP_NN"):
        interp_type = getattr(lib.types, interpolation)
        operator = getattr(lib.fn, name)
        return operator(x, mask=mask, fill_value=70.9, interp_type=interp_type, **arguments)

    images, masks = [*IMAGES, IMAGES[1]], [np.array(mask, np.int32) for mask in (1, 2, 1, 0)]
    check(dali, backend, graph, images, masks, compare=assert_equal)
    if backend.name == "native":
        floats = [image.astype(np.float32) for image in images]
        check(dali, backend, lambda *nodes: graph(*nodes, "INTERP_LINEAR"), floats, masks)


@pytest.mark.parametrize("degree", [2, 5])
def test_jitter_moves_pixels_evenly_and_independently(backend, degree):
    """The shifts are those that DALI makes on a GPU."""
    grid = np.uint8(np.indices((100, 100, 1))[..., 0].transpose(1, 2, 0))

    def graph(lib, x):
        return fn.jitter(x, nDegree=degree, fill_value=255, seed=3)

    results = np.array(run(graph, [grid, grid], device=backend.device))
    assert (results[:, 0] == 255).any()
    shifts = (results.astype(int) - grid)[:, 3:-3, 3:-3, :2]
    values, counts = np.unique(shifts, return_counts=True)
    assert values.tolist() == list(range(-(degree // 2), degree - degree // 2))
    np.testing.assert_allclose(counts / counts.sum(), 1 / degree, atol=0.015)
    for axis in range(4):
        assert abs(np.corrcoef(shifts.ravel(), np.roll(shifts, 1, axis).ravel())[0, 1]) < 0.03


def test_bad_input():
    with pytest.raises(OperatorError, match=r"sample 0: `fill_value` has 2 values for 3 channel"):
        run(perspective(fill_value=[1, 2]), IMAGES)
    maps = [np.zeros((2, 2), np.float32), np.zeros((2, 3), np.float32)]
    with pytest.raises(
        OperatorError, match=r"sample 1: `mapx` is \[2, 3\], but `mapy` is \[2, 2\]"
    ):
        run(lambda lib, *nodes: fn.remap(*nodes), IMAGES[:2], maps, maps[:1] * 2)
    with pytest.raises(OperatorError, match="`mapx` needs one value for each pixel"):
        run(lambda lib, x: fn.remap(x, x, x), IMAGES)
    with pytest.raises(ValueError, match="`nDegree` must be from 0"):
        fn.jitter(IMAGES[0], nDegree=-1)
