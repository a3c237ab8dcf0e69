"""Colour operators against DALI."""

import itertools

import numpy as np
import pytest
from support.images import picture
from support.pipelines import (
    alike,
    assert_alike,
    assert_equal,
    assert_parity,
    assert_within,
    resolve,
    run,
)

from torchdali import OperatorError, types

IMAGES = [picture(9 + 7 * seed, 23 - 4 * seed, seed=seed) for seed in range(3)]
SEQUENCES = [np.stack([image, 255 - image, image // 2][: i + 1]) for i, image in enumerate(IMAGES)]
ADJUSTMENTS = [
    ("brightness", {"brightness": 1.3, "brightness_shift": -0.1}),
    ("contrast", {"contrast": 1.7, "contrast_center": 90}),
    ("brightness_contrast", {"brightness": 0.8, "contrast": 1.4, "brightness_shift": 0.05}),
    ("hue", {"hue": -410}),
    ("saturation", {"saturation": 1.6}),
    ("hsv", {"hue": 120, "saturation": 0.5, "value": 1.1}),
    ("color_twist", {"hue": 30, "saturation": 1.2, "contrast": 0.7, "brightness": 1.2}),
]


def check(dali, backend, kernel, graph, *inputs, compare=assert_alike, **options):
    pipe = assert_parity(dali, graph, *inputs, compare=compare, device=backend.device, **options)
    backend.assert_ran(pipe, kernel, "colour" if kernel == "colour" else None)


def adjustment(name, arguments, **more):
    return lambda lib, x: getattr(lib.fn, name)(x, **resolve(lib, arguments | more))


@pytest.mark.parametrize("name, arguments", ADJUSTMENTS)
def test_adjustments(dali, backend, name, arguments):
    check(dali, backend, "colour", adjustment(name, arguments), IMAGES)


@pytest.mark.parametrize("name, arguments", ADJUSTMENTS)
@pytest.mark.parametrize("source, target", [("f4", "types.UINT8"), ("i2", "types.FLOAT")])
def test_adjustments_of_other_types(dali, device, name, arguments, source, target):
    images, graph = [i.astype(source) for i in IMAGES], adjustment(name, arguments, dtype=target)
    # A result near 0 keeps the roundings of terms of several hundred.
    assert_parity(dali, graph, images, compare=alike(atol=1e-4), device=device)


def test_the_kernel_converts_types(dali, kernels):
    graph = adjustment("hue", {"hue": 50}, dtype="types.FLOAT")
    check(dali, kernels, "colour", graph, [image.astype("i2") for image in IMAGES])


@pytest.mark.parametrize("name, arguments", ADJUSTMENTS)
def test_adjustments_per_sample_and_per_frame(dali, backend, name, arguments):
    def graph(lib, x, of_frames, of_samples):
        nodes = itertools.cycle([lib.fn.per_frame(of_frames), of_samples])
        return getattr(lib.fn, name)(x, **dict(zip(arguments, nodes, strict=False)))

    of_frames = [np.float32([0.5]), np.float32([1.2, 0.3]), np.float32([0.7])]
    of_samples = [np.array(value, np.float32) for value in (0.2, 0.9, 0.4)]
    check(dali, backend, "colour", graph, SEQUENCES, of_frames, of_samples, layout="FHWC")


def test_adjustments_of_volumes(dali, backend):
    def graph(lib, x):
        return lib.fn.hue(lib.fn.brightness(x, brightness=1), hue=50)

    check(dali, backend, "colour", graph, SEQUENCES, layout="DHWC")


@pytest.mark.parametrize("spaces", [*itertools.permutations(["RGB", "BGR", "YCbCr", "GRAY"], 2)])
def test_colour_spaces(dali, backend, spaces):
    def graph(lib, x):
        source, target = (getattr(lib.types, space) for space in spaces)
        return lib.fn.color_space_conversion(x, image_type=source, output_type=target)

    channels = 1 if spaces[0] == "GRAY" else 3
    check(dali, backend, "colour", graph, [s[..., :channels].copy() for s in SEQUENCES])


def test_a_wrong_number_of_frames_names_the_sample():
    def graph(lib, x, hue):
        return lib.fn.hue(x, hue=lib.fn.per_frame(hue))

    hues = [np.zeros(count, np.float32) for count in (1, 2, 2)]
    with pytest.raises(OperatorError, match="sample 2: `hue` has 2 frames, but the sequence has 3"):
        run(graph, SEQUENCES, hues)


def test_hue_needs_three_channels():
    with pytest.raises(OperatorError, match=r"sample 1: expected 3 channel.*, but the image has 1"):
        run(lambda lib, x: lib.fn.hue(x), [IMAGES[0], IMAGES[1][..., :1]])


@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW", "FHWC", "FCHW"])
def test_equalize(dali, backend, layout):
    flat = np.full((2, 5, 6, 3), 7, np.uint8)
    cut = {"HW": np.s_[0, ..., 0], "HWC": 0, "CHW": 0}.get(layout, ...)
    samples = [np.ascontiguousarray(s[cut]) for s in (SEQUENCES[1] // 3 + 20, flat, SEQUENCES[2])]

    def graph(lib, x):
        return lib.fn.equalize(x), lib.fn.experimental.equalize(x)

    check(dali, backend, "histogram", graph, samples, layout=layout, compare=assert_equal)


@pytest.mark.parametrize("source, target", [("u1", "UINT8"), ("i4", "FLOAT")])
def test_lookup_table(dali, backend, source, target):
    def graph(lib, x):
        table = {"keys": [1, 3, 2, 200, 3, 900], "values": [2.5, 300, -1.5, 8, 9, 10]}
        return lib.fn.lookup_table(x, **table, default_value=7.5, dtype=getattr(lib.types, target))

    samples = [np.arange(-5, end).astype(source) for end in (1000, 4, -5)]
    check(dali, backend, "look_up", graph, samples, compare=assert_equal)


@pytest.mark.parametrize("space, tolerance", [("BGR", 1), ("YCbCr", 2)])
def test_a_twist_reads_images_in_their_colour_space(backend, space, tolerance):
    """YCbCr rounds once more on each side."""
    twist = {"hue": 40, "saturation": 0.5, "contrast": 0.8, "brightness": 0.9}
    spaces = {"image_type": types.RGB, "output_type": getattr(types, space)}

    def before(lib, x):
        converted = lib.fn.color_space_conversion(x, **spaces)
        return lib.fn.color_twist(converted, image_type=spaces["output_type"], **twist)

    def after(lib, x):
        return lib.fn.color_space_conversion(lib.fn.color_twist(x, **twist), **spaces)

    muted = [image // 2 + 64 for image in IMAGES]  # So that no result leaves RGB's range.
    got, want = (run(graph, muted, device=backend.device) for graph in (before, after))
    assert_within(got, want, tolerance)
