import numpy as np
import pytest
from support.images import picture
from support.pipelines import assert_close, assert_equal, assert_parity, paths, resolve, run

import torchdali

IMAGES = [picture(40, 51), picture(37, 30, seed=1), picture(25, 64, seed=2)]
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
PAD = {"out_of_bounds_policy": "pad"}


def check(dali, backend, name, arguments, inputs=IMAGES, layout="HWC"):
    def graph(lib, images):
        return getattr(lib.fn, name)(images, **resolve(lib, arguments))

    options = {"layout": layout, "device": backend.device, "compare": assert_close}
    return assert_parity(dali, graph, inputs, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"crop": (20, 21)},
        {"crop": (0, 9.7)},
        {"crop_h": 10, "crop_w": 11, "crop_pos_x": 1.0, "crop_pos_y": 0.1},
        {"crop": (20, 21), "rounding": "truncate"},
        {"crop": (20, 21), "dtype": "types.FLOAT"},
        {"crop": (38, 55), **PAD},
        {"crop": (50, 20), "fill_values": [1, 2, 3.6], "crop_pos_y": 0.3, **PAD},
        {"crop": (38, 55), "out_of_bounds_policy": "trim_to_shape"},
        *(
            {"crop": (130, 55), "out_of_bounds_policy": policy}
            for policy in ("clamp", "reflect", "reflect_1001", "reflect_101", "wrap")
        ),
    ],
    ids=str,
)
def test_crop(dali, backend, arguments):
    check(dali, backend, "crop", arguments)


def test_crop_anchors_round_as_in_dali(dali):
    positions = [np.array(p / 100, np.float32) for p in range(101)]
    for width in (5, 10, 15, 25, 45, 50):
        row = np.arange(width + 1, dtype=np.uint8).reshape(1, -1, 1)

        def graph(lib, images, position):
            return lib.fn.crop(images, crop=(1, 1), crop_pos_x=position)

        assert_parity(dali, graph, [row] * 101, positions, layout="HWC")


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"mean": MEAN, "std": STD, "crop": (24, 24), "mirror": 1},
        {"mean": MEAN, "std": STD, "dtype": "types.FLOAT16", "output_layout": "HWC"},
        {"mean": 128, "std": 3, "scale": 5, "dtype": "types.INT8"},
        {"mean": 100, "std": 2, "shift": 30, "dtype": "types.UINT8", "output_layout": ""},
        {"output_layout": "WHC", "mirror": 1},
        {"pad_output": True, "mean": MEAN, "fill_values": 7},
        {"pad_output": True, "crop": (44, 33), "fill_values": [1, 2, 3, 4], **PAD},
        {"pad_output": True, "crop": (44, 33), "fill_values": 7, **PAD},
        {"crop": (44, 60), "crop_pos_x": 0.2, "mirror": 1, "std": STD, "fill_values": -1, **PAD},
        {"output_dtype": "types.FLOAT16", "output_layout": "types.NHWC", "image_type": "types.RGB"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_crop_mirror_normalize(dali, backend, arguments):
    pipe = check(dali, backend, "crop_mirror_normalize", arguments)
    if arguments.get("dtype") != "types.INT8":
        assert paths(pipe) == {backend.sample_path: 3}


def test_per_sample_arguments(dali, backend):
    rng = np.random.default_rng(0)
    means, positions = list(rng.random((3, 3), np.float32)), list(rng.random((3, 1), np.float32))
    mirrors = [np.array(flag, np.int32) for flag in (1, 0, 1)]

    def graph(lib, images, mean, position, mirror):
        return lib.fn.crop_mirror_normalize(
            images,
            crop_h=9,
            crop_w=mirror * 4.0 + 8,
            crop_pos_x=position,
            mean=mean,
            std=mean + 1,
            mirror=mirror,
        ), lib.fn.flip(images, horizontal=mirror, vertical=1 - mirror)

    options = {"layout": "HWC", "device": backend.device, "compare": assert_close}
    assert_parity(dali, graph, IMAGES, means, positions, mirrors, **options)


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        ("CHW", (3, 20, 24)),
        ("FHWC", (4, 20, 24, 3)),
        ("DHWC", (6, 20, 24, 2)),
        ("HWC", (20, 24, 5)),
    ],
)
def test_layouts(dali, backend, layout, shape):
    inputs = list(np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8))
    check(
        dali, backend, "crop", {"crop": (3, 9, 30)[-2 - ("D" in layout) :], **PAD}, inputs, layout
    )
    check(dali, backend, "flip", {"vertical": 1, "depthwise": 1}, inputs, layout)
    moved = {"mirror": 1, "crop": (8, 9), "std": 2, "output_layout": "C" + layout.replace("C", "")}
    check(dali, backend, "crop_mirror_normalize", moved, inputs, layout)


@pytest.mark.parametrize(
    "dtype", ["int16", "uint16", "int32", "uint32", "int64", "float32", "float64"]
)
def test_values_are_moved_exactly(backend, dtype):
    rng = np.random.default_rng(0)
    image = (rng.random((9, 11, 3)) * (1 if dtype[0] == "f" else np.iinfo(dtype).max)).astype(dtype)

    def graph(lib, images):
        return lib.fn.crop(lib.fn.flip(images), crop=(11, 11), fill_values=5, **PAD)

    want = np.pad(image[:, ::-1], ((1, 1), (0, 0), (0, 0)), constant_values=5)
    assert_equal(run(graph, [image], device=backend.device), [want])


def test_flip_is_horizontal_by_default(dali, backend):
    check(dali, backend, "flip", {})
    check(dali, backend, "flip", {"vertical": 1})
    check(dali, backend, "flip", {"horizontal": 0})


def test_empty_samples(backend):
    inputs = [np.zeros((0, 5, 3), np.uint8), IMAGES[0]]
    got = run(lambda lib, images: lib.fn.flip(images), inputs, device=backend.device)
    assert_equal(got, [image[:, ::-1] for image in inputs])


@pytest.mark.parametrize(
    "arguments",
    [
        {"ratio": 2.0, "fill_value": (1, 2, 3)},
        {"ratio": 1.37, "fill_value": 9, "paste_x": 0.3, "paste_y": 1.0},
        {"ratio": 1.0, "fill_value": (4, 5, 6), "min_canvas_size": 45.0},
    ],
    ids=str,
)
def test_paste(dali, backend, arguments):
    def graph(lib, images):
        return lib.fn.paste(images, **arguments)

    want = []
    for image in IMAGES:
        size = np.array(image.shape[:2])
        canvas = np.maximum(size * arguments["ratio"], arguments.get("min_canvas_size", 0)).astype(
            int
        )
        position = arguments.get("paste_y", 0.5), arguments.get("paste_x", 0.5)
        top, left = ((canvas - size) * position).astype(int)
        want.append(np.full((*canvas, 3), arguments["fill_value"], np.uint8))
        want[-1][top : top + size[0], left : left + size[1]] = image
    assert_equal(run(graph, IMAGES, device=backend.device), want)
    check(dali, backend, "paste", arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("crop", {"crop": (30, 30)}, r"sample 2.*out of bounds.*out_of_bounds_policy"),
        ("crop", {"crop": 5}, "2 or 3 values"),
        ("crop", {"crop_h": 5}, "together"),
        ("crop", {"crop": (5, 5), "crop_pos_x": 1.5}, r"\[0, 1\]"),
        ("crop", {"crop": (50, 5), "fill_values": [1, 2], **PAD}, "2 values for 3 channels"),
        ("crop_mirror_normalize", {"mean": [1, 2]}, "2 values for 3 channels"),
        ("crop_mirror_normalize", {"std": 0}, "must not be zero"),
        ("crop_mirror_normalize", {"output_layout": "FCHW"}, "not a permutation"),
        ("paste", {"ratio": 0.5, "fill_value": 0}, "at least 1"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises((torchdali.ArgumentError, torchdali.OperatorError), match=message):
        run(lambda lib, images: getattr(lib.fn, name)(images, **arguments), IMAGES)


def clips(layout):
    rng = np.random.default_rng(0)
    extents = [{"F": 5, "H": 6, "W": 7, "C": 3}, {"F": 4, "H": 8, "W": 5, "C": 3}]
    return [rng.integers(256, size=[each[a] for a in layout], dtype="u1") for each in extents]


@pytest.mark.parametrize("layout", ["FHWC", "FCHW", "CFHW"])
def test_a_depth_crops_frames(dali, backend, layout):
    def graph(lib, x, depths):
        crop, normalize = lib.fn.crop, lib.fn.crop_mirror_normalize
        last = {"mean": MEAN, "mirror": 1, "output_layout": layout[::-1]}
        return [
            crop(x, crop=(2, 4, 3)),
            crop(x, crop_d=depths, crop_h=4, crop_w=3, crop_pos_z=1.0, dtype=lib.types.FLOAT),
            crop(x, crop=(7, 4, 9), fill_values=[1, 2, 3], **PAD),
            crop(x, crop=(7, 4, 3), out_of_bounds_policy="reflect"),
            crop(x, crop=(7, 4, 9), out_of_bounds_policy="trim_to_shape"),
            crop(crop(x, crop=(3, 0, 0), crop_pos_z=1.0), crop=(1, 2, 2)),
            normalize(x, crop=(2, 4, 3), crop_pos_z=0.9, **last),
            normalize(x, crop=(7, 4, 3), fill_values=9, **last, **PAD),
        ]

    depths = [np.array(depth, "f4") for depth in (3, 0)]
    options = {"layout": layout, "device": backend.device, "compare": assert_close}
    assert_parity(dali, graph, clips(layout), depths, **options)


def test_a_run_of_frames_stays_with_the_sampler(dali, backend):
    arguments = {"crop": (2, 4, 3), "output_layout": "FCHW"}
    pipe = check(dali, backend, "crop_mirror_normalize", arguments, clips("FHWC"), "FHWC")
    assert paths(pipe) == {backend.sample_path: 2}


def test_a_crop_needs_enough_frames():
    with pytest.raises(torchdali.OperatorError, match=r"sample 1: the window of size \[5, 2, 2\]"):
        run(lambda lib, x: lib.fn.crop(x, crop=(5, 2, 2)), clips("FHWC"), layout="FHWC")


def test_a_crop_to_integers_drops_fractions(dali, backend):
    image = np.float32([-3.7, 0.5, 1.99, 254.6, 300, 7]).reshape(1, 6, 1)
    check(dali, backend, "crop", {"crop": (1, 8), "dtype": "types.UINT8", **PAD}, [image])


def test_empty_lists_are_defaults(dali, backend):
    arguments = {"crop": (41, 9), "mean": [], "std": [], "fill_values": [], **PAD}
    check(dali, backend, "crop_mirror_normalize", arguments)
