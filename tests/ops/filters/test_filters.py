"""Gaussian blur, the user's filters and the Laplacian, against DALI and SciPy."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import (
    alike,
    arrays,
    assert_alike,
    assert_equal,
    assert_parity,
    build,
    paths,
    resolve,
    run,
)

import torchdali
from torchdali import OperatorError, fn, types

# The first has several tiles each way; the last is smaller than the windows.
IMAGES = [picture(70, 95, seed=0), picture(17, 9, seed=1), picture(2, 1, seed=2)]
SCIPY_BORDERS = {
    "reflect_101": "mirror",
    "reflect_1001": "reflect",
    "wrap": "wrap",
    "clamp": "nearest",
    "constant": "constant",
}


def samples(layout, dtype="u1"):
    """Three of them. Sequences have 1, 2 and 3 frames."""
    rng = np.random.default_rng(len(layout))
    extents = [{"F": i + 1, "C": 3, "D": 4 + i, "H": 21 - 6 * i, "W": 7 + 2 * i} for i in range(3)]
    return [rng.uniform(0, 127, [e[axis] for axis in layout]).astype(dtype) for e in extents]


def weights(*shape):
    values = np.random.default_rng(shape).uniform(-0.3, 1, shape)
    return np.float32(values / np.prod(shape[-2:]))


def check(dali, graph, *inputs, atol=1e-5, **options):
    return assert_parity(dali, graph, *inputs, compare=alike(atol=atol), **options)


def test_blur_takes_one_launch_for_any_sigmas(dali, backend):
    def graph(lib, x, sigma):
        return lib.fn.gaussian_blur(x, sigma=sigma)

    sigmas = [np.float32([3.9, 1.2]), np.float32([0.3]), np.float32([0.6, 2.5])]
    pipe = check(dali, graph, IMAGES, sigmas, layout="HWC", device=backend.device)
    backend.assert_ran(pipe, "separable", "separable")
    assert paths(pipe)["kernel.launches"] == (backend.name != "native")


def test_a_wide_window_changes_no_other_sample(dali, backend):
    def graph(lib, x, sigma):
        return lib.fn.gaussian_blur(x, sigma=sigma)

    options = {"layout": "HWC", "device": backend.device}
    sigmas = [np.float32([1.5]), np.float32([15]), np.float32([0.7])]
    backend.assert_ran(check(dali, graph, IMAGES, sigmas, **options), "filter", "separable")
    together = run(graph, IMAGES, sigmas, **options)
    assert_equal(together[::2], run(graph, IMAGES[::2], sigmas[::2], **options))


@pytest.mark.parametrize("layout", ["W", "CW", "HW", "CHW", "FHWC", "FCHW", "CFHW", "FDHWC"])
@pytest.mark.parametrize("name", ["gaussian_blur", "laplacian"])
def test_layouts_and_arguments_for_each_frame(dali, device, name, layout):
    def graph(lib, x, size, amount):
        if "F" in layout:
            size = lib.fn.per_frame(size)
        other = {"gaussian_blur": "sigma", "laplacian": "scale"}[name]
        return getattr(lib.fn, name)(x, window_size=size, **{other: amount})

    sizes = [np.int32([3, 7, 5][: i + 1] if "F" in layout else [3 + 2 * i]) for i in range(3)]
    rank = len(layout.strip("FC"))
    amounts = [np.float32([0.5, 0, 2][:rank]), np.float32([0.9]), np.float32([0.02])]
    # A Laplacian is a difference of sums, which reach 127 * 64 ** rank, and keeps their roundings.
    atol = 127 * 64**rank * 2**-24 if name == "laplacian" else 1e-5
    options = {"layout": layout, "device": device, "atol": atol}
    check(dali, graph, samples(layout, "f4"), sizes, amounts, **options)


def test_blur_of_volumes(dali, backend):
    def graph(lib, x):
        return lib.fn.gaussian_blur(x, window_size=(3, 9, 0), sigma=(0, 2, 1))

    # Without a layout, no axis holds channels.
    pipe = check(dali, graph, samples("DHW"), device=backend.device)
    backend.assert_ran(pipe, "filter", "separable")


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "i8"])
def test_types(dali, device, dtype):
    def graph(lib, x):
        return (
            lib.fn.gaussian_blur(x, sigma=1),
            lib.fn.gaussian_blur(x, window_size=5, dtype=lib.types.FLOAT),
            lib.fn.laplacian(x),
        )

    check(dali, graph, samples("HWC", dtype), layout="HWC", device=device)


def test_halves_are_summed_as_floats(dali, device):
    """DALI rounds its sums to float16 even for a float32 result."""

    def to_float(lib, x):
        return fn.gaussian_blur(x, sigma=1, dtype=types.FLOAT)

    halves, options = samples("HWC", "f2"), {"layout": "HWC", "device": device}
    check(dali, lambda lib, x: lib.fn.gaussian_blur(x, sigma=1), halves, **options)
    # The Laplacian's sums pass 512, where float16 has steps of 0.5.
    check(dali, lambda lib, x: lib.fn.laplacian(x), halves, atol=0.5, **options)
    floats = [sample.astype("f4") for sample in halves]
    assert_equal(run(to_float, halves, **options), run(to_float, floats, **options))


@pytest.mark.parametrize(
    "arguments",
    [
        {"window_size": (3, 5), "scale": (0.3, 0.1)},
        {"window_size": (3, 5), "smoothing_size": (1, 3), "normalized_kernel": True},
        {"window_size": (11, 5), "smoothing_size": 3, "scale": 0.001},
        {"window_size": 23, "normalized_kernel": True, "dtype": "types.FLOAT"},
    ],
    ids=str,
)
def test_laplacian(dali, backend, arguments):
    def graph(lib, x):
        return lib.fn.laplacian(x, **resolve(lib, arguments))

    pipe = check(dali, graph, samples("HWC"), layout="HWC", device=backend.device)
    kernels = ["filter"] if arguments["window_size"] == (3, 5) else ["separable", "separable"]
    backend.assert_ran(pipe, *kernels)


@pytest.mark.parametrize("layout, dtype", [("DHWC", "u2"), ("FHW", "i4"), ("HWC", "i2")])
@pytest.mark.parametrize("scale", [1, 0.03])
def test_sums_beyond_float32_round_as_dalis(dali, device, layout, dtype, scale):
    def graph(lib, x):
        return lib.fn.laplacian(x, window_size=9, scale=scale)

    images = [(sample * 7 + 31000).astype(dtype) for sample in samples(layout, "f4")]
    assert_parity(dali, graph, images, layout=layout, device=device)


def test_the_kernel_rounds_large_sums_as_dali(dali, kernels):
    def graph(lib, x):
        return lib.fn.laplacian(x, window_size=23, scale=0.3)

    steps = np.arange(256, dtype="u1").repeat(23)
    kernels.assert_ran(assert_parity(dali, graph, [steps], device=kernels.device), "filter")


@pytest.mark.parametrize(
    "use",
    [
        lambda x: fn.gaussian_blur(x, sigma=(1, 2)),
        lambda x: fn.laplacian(x),
        lambda x: fn.filter(x, weights(3, 2)),
    ],
)
def test_eager_calls_take_tensors_for_images(use):
    assert_equal([use(IMAGES[1]).numpy()], run(lambda lib, x: use(x), IMAGES[1:2], layout="HWC"))


@pytest.mark.parametrize("mode", ["same", "valid"])
def test_filters_for_each_sample(dali, backend, mode):
    def graph(lib, x, filters):
        return lib.fn.filter(x, filters, mode=mode)

    filters = [weights(5, 5), weights(8, 3), weights(2, 1)]
    pipe = check(dali, graph, IMAGES, filters, layout="HWC", device=backend.device)
    backend.assert_ran(pipe, "filter")


@pytest.mark.parametrize("border", [*SCIPY_BORDERS, "REFLECT", "const", "edge", "fill", "pad"])
@pytest.mark.parametrize("layout, dtype", [("FHWC", "u1"), ("FCHW", "f4"), ("HW", "i2")])
def test_filters_fills_and_anchors_for_each_frame(dali, device, border, layout, dtype):
    """Still images become sequences."""

    def graph(lib, x, filters, fills, anchors):
        filters, fills, anchors = map(lib.fn.per_frame, (filters, fills, anchors))
        anchor = anchors if "F" in layout else (0, -1)
        return lib.fn.filter(x, filters, fills, anchor=anchor, border=border, dtype=lib.types.FLOAT)

    filters = [weights(i + 1, 4, 2 + 3 * i) for i in range(3)]
    fills = [np.array([90, 7, 120][: i + 1], dtype) for i in range(3)]
    anchors = [np.int32([[3, 0], [-1, 1], [0, -1]][: i + 1]) for i in range(3)]
    check(
        dali, graph, samples(layout, dtype), filters, fills, anchors, layout=layout, device=device
    )


def check_volumes(border, device):
    """DALI has these only on a GPU. There the filters and the fills may be too."""
    ndimage = pytest.importorskip("scipy.ndimage")

    def graph(lib, x, filters, fills):
        if device == "gpu":
            filters, fills = filters.gpu(), fills.gpu()
        return fn.filter(x, filters, fills, border=border)

    volumes, fills = samples("DHWC"), [np.array(value, "u1") for value in (200, 0, 31)]
    filters = [weights(2, 3, 4), weights(7, 1, 2) / 3, weights(3, 12, 3)]
    pipe = build(torchdali, graph, volumes, filters, fills, layout="DHWC", device=device)
    want = [
        ndimage.correlate(x, f[..., None], float, SCIPY_BORDERS[border], float(fill))
        for x, f, fill in zip(volumes, filters, fills, strict=True)
    ]
    assert_alike(arrays(pipe.run()[0]), [w.round().clip(0, 255).astype("u1") for w in want])
    return pipe


@pytest.mark.parametrize("border", SCIPY_BORDERS)
def test_filters_of_volumes(device, border):
    check_volumes(border, device)


@pytest.mark.parametrize("border", ["reflect_101", "reflect_1001", "constant"])
def test_the_kernel_filters_volumes(kernels, border):
    """Dilation and erosion run the kernels' other two borders."""
    kernels.assert_ran(check_volumes(border, kernels.device), "filter")


def test_a_constant_filter_and_sequences_without_frames(backend):
    def graph(lib, x):
        shifted = fn.experimental.filter(x, np.float32([[0, 0, 1]]), mode="valid")
        return fn.gaussian_blur(shifted, window_size=1)

    sequences = samples("FHWC")
    options = {"layout": "FHWC", "device": backend.device}
    assert_equal(run(graph, sequences, **options), [s[:, :, 2:] for s in sequences])
    assert [s.size for s in run(graph, [sequences[0][:0]], **options)] == [0]


@pytest.mark.parametrize(
    "use, values, message",
    [
        (lambda x, v: fn.gaussian_blur(x, sigma=v), [1, np.nan], "`sigma` must be 0 or more"),
        (lambda x, v: fn.gaussian_blur(x, sigma=v), [1, np.inf], "wider than 32767"),
        (lambda x, v: fn.gaussian_blur(x, sigma=v), [1, 0], "must not both be 0"),
        (lambda x, v: fn.gaussian_blur(x, sigma=v), [[1], [1, 1, 1]], "1 or 2 values"),
        (lambda x, v: fn.gaussian_blur(x, window_size=v), [3, 4], "must be odd"),
        (lambda x, v: fn.laplacian(x, window_size=v), [3, 1], "from 3 to 31"),
        (lambda x, v: fn.laplacian(x, smoothing_size=v), [1, 33], "from 1 to 31"),
        (lambda x, v: fn.filter(x, weights(2, 3), anchor=v), [1, 2], "outside the filter"),
        (lambda x, v: fn.filter(x, weights(2, 3), v), [[1], [1, 2]], "must be one number"),
        (lambda x, v: fn.filter(x, v), [[[1]], [[]]], "the filter is empty"),
        (lambda x, v: fn.filter(x, v, mode="valid"), [[[1]], [[1] * 10]], "must fit"),
    ],
)
def test_bad_values_name_the_sample(use, values, message):
    values = [np.array(value, np.float32) for value in values]
    with pytest.raises(OperatorError, match=f"sample 1: .*{message}"):
        run(lambda lib, x, v: use(x, v), samples("FCHW")[:2], values, layout="FCHW")


@pytest.mark.parametrize(
    "use, layout, message",
    [
        (lambda x: fn.gaussian_blur(x), "HWC", "give `sigma`, `window_size` or both"),
        (lambda x: fn.gaussian_blur(x, sigma=1), "HCW", "got the layout 'HCW'"),
        (lambda x: fn.laplacian(x, dtype=types.BOOL), "HWC", "not bools"),
        (lambda x: fn.laplacian(x, scale=2, normalized_kernel=True), "HWC", "not both"),
        (lambda x: fn.filter(x, weights(3, 3)), "DHW", "3 spatial axes, but the filter 2"),
        (lambda x: fn.filter(x, weights(3, 3)), "CFHW", "frames must be the first axis"),
        (lambda x: fn.filter(x, x, border="mirror"), "HW", "`border` must be one of"),
        (lambda x: fn.filter(x, x, mode="full"), "HW", "`mode` must be"),
    ],
)
def test_mistakes(use, layout, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda lib, x: use(x), samples(layout), layout=layout)
