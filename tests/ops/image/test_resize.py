import itertools

import numpy as np
import pytest
from support.images import encode, picture
from support.pipelines import (
    alike,
    arrays,
    assert_alike,
    assert_parity,
    build,
    paths,
    resolve,
    run,
)

import torchdali
from torchdali._image.sampler import sampling

IMAGES = [picture(96, 128), picture(75, 50, seed=1), picture(33, 201, seed=2)]
FILTERS = ["NN", "LINEAR", "CUBIC", "LANCZOS3", "TRIANGULAR", "GAUSSIAN"]


def check(dali, backend, name, arguments, inputs=IMAGES, layout="HWC", **bounds):
    def graph(lib, images):
        return getattr(lib.fn, name)(images, **resolve(lib, arguments))

    options = {"layout": layout, "device": backend.device, "compare": alike(**bounds)}
    return assert_parity(dali, graph, inputs, **options)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("name", FILTERS)
def test_filters(dali, backend, name, antialias):
    def graph(lib, images, size):
        interp_type = getattr(lib.types, f"INTERP_{name}")
        return lib.fn.resize(images, size=size, interp_type=interp_type, antialias=antialias)

    def compare_each(got, want):
        for a, b in zip(got, want, strict=True):
            # DALI interpolates its Gaussian from a coarse table, so more halves go the other way.
            assert_alike([a], [b], share=0.1 if name == "GAUSSIAN" else 0.05)

    cases = [*itertools.product(IMAGES, [(41, 37), (7, 5), (48, 64), (60, 90)])]
    # The same size, three times the size, and one axis that grows while the other shrinks.
    cases += zip(
        IMAGES * 2, [(96, 128), (225, 150), (96, 128), (40, 300), (99, 77), (40, 300)], strict=True
    )
    images, sizes = [image for image, _ in cases], [np.float32(size) for _, size in cases]
    options = {"layout": "HWC", "device": backend.device, "compare": compare_each}
    pipe = assert_parity(dali, graph, images, sizes, **options)
    assert paths(pipe) == {backend.sample_path: len(cases)}


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("name", ["NN", "GAUSSIAN"])
@pytest.mark.parametrize("way", ["resize_shorter", "resize_longer", "resize_x", "region", "mirror"])
def test_ties_between_pixels_fall_as_in_dali(dali, backend, way, name, antialias):
    """Sizes with common factors put many samples exactly on an edge, where noise shows a miss."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(3, 12, (150, 2, 2)) * rng.integers(3, 7, (150, 2, 2))
    images = [rng.integers(0, 256, (*extent, 1), np.uint8) for extent in sizes[:, 0]]
    starts, ends = rng.integers(0, sizes[:, 0] // 2), sizes[:, 0] - 1
    wanted = sizes[:, 1] if way in ("region", "mirror") else sizes[:, 1, 0]

    def graph(lib, images, size, start, end):
        arguments = {
            "region": {"size": size, "roi_start": start, "roi_end": end},
            "mirror": {"size": size, "roi_start": end, "roi_end": start},
        }.get(way, {way: size})
        interp_type = getattr(lib.types, f"INTERP_{name}")
        return lib.fn.resize(images, interp_type=interp_type, antialias=antialias, **arguments)

    arguments = [list(map(np.array, values.astype("f4"))) for values in (wanted, starts, ends)]
    options = {"layout": "HWC", "device": backend.device, "compare": assert_alike}
    assert_parity(dali, graph, images, *arguments, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 45},
        {"resize_y": 44},
        {"resize_y": 44, "subpixel_scale": False},
        {"resize_x": 30.6, "resize_y": 20.5},
        {"resize_x": 0.2},
        {"resize_x": -40},
        {"size": [0, 0]},
        {"resize_x": 40, "mode": "stretch"},
        {"size": [50, 60], "mode": "not_larger"},
        {"size": [50, 0], "mode": "not_larger"},
        {"size": [50, 60], "mode": "not_smaller"},
        {"size": [50, -60], "mode": "not_smaller", "max_size": [70, 150]},
        {"size": [50, 0], "max_size": [400, 30]},
        {"size": [90, 0], "mode": "stretch", "max_size": 60},
        {"resize_shorter": 64},
        {"resize_shorter": 64, "max_size": 100},
        {"resize_longer": 64},
        {"size": 32, "roi_start": [5.5, 8], "roi_end": [30, 41.2]},
        {"resize_x": 32, "roi_start": [30, -10], "roi_end": [4, 60]},
        {
            "resize_shorter": 20,
            "roi_start": [0.1, 0.9],
            "roi_end": [0.7, 0.2],
            "roi_relative": True,
        },
        {"size": 5, "roi_start": [2, 2], "roi_end": [2, 2]},
        {"size": [60, 100], "min_filter": "types.INTERP_CUBIC"},
        {
            "size": [60, 100],
            "mag_filter": "types.INTERP_LANCZOS3",
            "interp_type": "types.INTERP_GAUSSIAN",
        },
        {"size": [61, 101], "mag_filter": "types.INTERP_NN"},
        {"size": 50, "save_attrs": True},
    ],
    ids=str,
)
def test_sizes_and_regions(dali, backend, arguments):
    check(dali, backend, "resize", arguments)


def test_a_float_result_is_not_rounded(dali, backend):
    arguments = {"size": 50, "dtype": "types.FLOAT", "interp_type": "types.INTERP_CUBIC"}
    # DALI interpolates its cubic weights from a table, and we compute them.
    check(dali, backend, "resize", arguments, atol=0.1)


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        ("CHW", (3, 30, 40)),
        ("HWC", (30, 40, 1)),
        ("HWC", (30, 40, 4)),
        ("HWC", (30, 40, 7)),
        ("FHWC", (3, 30, 40, 3)),
        ("FCHW", (2, 3, 30, 40)),
        ("DHWC", (12, 30, 40, 2)),
        (None, (3, 30, 40, 3)),
    ],
)
def test_layouts(dali, backend, layout, shape):
    sample = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    check(dali, backend, "resize", {"resize_x": 25}, [sample, sample[..., ::-1].copy()], layout)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float32])
def test_input_types(dali, backend, dtype):
    inputs = [image.astype(dtype) * 100 for image in IMAGES]
    # The last bit of a coordinate, on an edge of 25,500 levels.
    check(dali, backend, "resize", {"size": [40, 150]}, inputs, atol=0.2)


def test_per_sample_arguments(dali, backend):
    sizes = [np.array(size, np.float32) for size in [(20, 30), (99, 0), (50.5, 70)]]
    corners = [np.array(corner, np.float32) for corner in [(0, 0), (9.5, 3), (20, 7)]]

    def graph(lib, images, size, corner):
        return lib.fn.resize(images, size=size, roi_start=corner, roi_end=corner + 22)

    options = {"layout": "HWC", "device": backend.device, "compare": assert_alike}
    assert_parity(dali, graph, IMAGES, sizes, corners, **options)


def test_per_sample_filters(backend):
    filters = list(map(torchdali.types.DALIInterpType, (0, 2, 3)))
    got = run(
        lambda lib, images, kind: lib.fn.resize(images, size=41, interp_type=kind),
        IMAGES,
        list(map(np.array, filters)),
        device=backend.device,
    )
    resize = torchdali.ops.Resize(size=41)
    want = [resize(i, interp_type=kind).numpy() for i, kind in zip(IMAGES, filters, strict=True)]
    assert_alike(got, want)


@pytest.mark.parametrize(
    "arguments",
    [
        {"resize_shorter": 48, "crop": (32, 40)},
        {"size": [60, 70], "crop_h": 31, "crop_w": 20, "crop_pos_x": 0.9, "mirror": 1},
        {"resize_x": 90, "crop": (10, 33), "crop_pos_y": 0.0, "mirror": 3, "rounding": "truncate"},
        {"size": 20, "crop": (26, 26), "mirror": 2},
        {"resize_longer": 70},
    ],
    ids=str,
)
def test_resize_crop_mirror(dali, backend, arguments):
    check(dali, backend, "resize_crop_mirror", arguments)


def test_fast_resize_crop_mirror(dali, backend):
    check(dali, backend, "fast_resize_crop_mirror", {"size": 30, "crop": (20, 24), "mirror": 1})


def test_random_resized_crop_of_the_whole_image(dali, backend):
    arguments = {"size": [30, 44], "random_area": [1, 1], "random_aspect_ratio": [0.01, 100]}
    check(dali, backend, "random_resized_crop", arguments | {"num_attempts": 1}, IMAGES[:1])


def test_random_resized_crop_uses_the_decoders_windows():
    def graph(lib, encoded):
        window = lib.fn.decoders.image_random_crop(encoded, seed=5)
        whole = lib.fn.decoders.image(encoded)
        return (
            lib.fn.resize(window, size=23, interp_type=lib.types.INTERP_NN),
            lib.fn.random_resized_crop(whole, size=23, seed=5, interp_type=lib.types.INTERP_NN),
        )

    first, second = build(torchdali, graph, [encode(image) for image in IMAGES]).run()
    # Where a sample falls exactly between two pixels, rounding picks either.
    assert (first.as_array() == second.as_array()).mean() > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one way"),
        ({"size": 4, "resize_x": 3}, "exactly one way"),
        ({"resize_shorter": 4, "mode": "stretch"}, "either `mode` or `resize_shorter`"),
        ({"size": 4, "roi_start": 0}, "together"),
        ({"size": [1, 2, 3]}, "1 or 2 values"),
        ({"size": float("nan")}, "cannot resize"),
        ({"size": 4, "dtype": torchdali.types.INT16}, "float32"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda lib, images: lib.fn.resize(images, **arguments), IMAGES)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("name", ["NN", "LINEAR", "LANCZOS3"])
def test_rows_whose_source_lines_fill_several_bands_of_the_kernel(kernels, name, antialias):
    """Tall sources, results that end within a tile, both directions, and a border."""
    sources = [picture(900, 40), picture(20, 45, seed=1), picture(131, 37, seed=2)]

    def graph(lib, images):
        kind = {"interp_type": getattr(lib.types, f"INTERP_{name}"), "antialias": antialias}
        flipped = lib.fn.flip(lib.fn.resize(images, size=(71, 35), **kind), vertical=1)
        return lib.fn.crop(flipped, crop=(90, 40), out_of_bounds_policy="pad", fill_values=7)

    pipe = build(torchdali, graph, sources, layout="HWC", device=kernels.device)
    got = arrays(pipe.run()[0])
    assert paths(pipe)["sample.cuda"] and not paths(pipe)["sample.torch"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "choose_path", lambda *plan: "torch")
        assert_alike(got, run(graph, sources, layout="HWC"))
