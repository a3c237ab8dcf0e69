"""Slicing, padding, erasing, joining and reordering, against DALI."""

import numpy as np
import pytest
from support.images import encode, picture
from support.pipelines import arrays, assert_equal, assert_parity, build, paths, run
from support.profiles import tune

import torchdali
from torchdali import OperatorError, fn
from torchdali._engine import executor
from torchdali._ops.structure.copying import common

IMAGES = [picture(37 + 7 * seed, 45 - 4 * seed, seed=seed) for seed in range(3)]
PAIRS = [image[..., :2].copy() for image in IMAGES]
PLANES = [image.transpose(2, 0, 1).astype(np.float32, order="C") for image in IMAGES]
SEQUENCES = [
    np.stack([image, 255 - image, image // 2][: 3 - i % 2]) for i, image in enumerate(IMAGES)
]
SMALL = [image[: 4 - index, : 3 + index].astype(np.int16) for index, image in enumerate(IMAGES)]
JPEGS = [encode(image) for image in IMAGES]
POLICIES = ["pad", "trim_to_shape", "edge", "clamp", "reflect", "reflect_101", "wrap"]


def floats(*rows):
    return [np.array(row, np.float32) for row in rows]


def integers(*rows):
    return [np.array(row, np.int32) for row in rows]


def padded(lib, x, **arguments):
    return lib.fn.slice(x, out_of_bounds_policy="pad", **arguments)


def erased(lib, x):
    boxes = {"anchor": [3, 5, 10, 6.5, -4, 30, 20, 2], "shape": [20, 9, 40, 21.7, 9, 99, 1, 1]}
    return lib.fn.erase(x, fill_value=[9, 8, 7], **boxes)


# The kernel, the input with its layout, and the graph.
KERNEL_CASES = {
    "slice": (
        "copy_window",
        (IMAGES, "HWC"),
        lambda lib, x: lib.fn.slice(x, rel_start=[0.1, 0.3], rel_shape=[0.75, 0.6]),
    ),
    "slice outside": (
        "copy_window",
        (IMAGES, "HWC"),
        lambda lib, x: padded(lib, x, start=[-7, -2], shape=[51, 47], fill_values=[1, 2, 3]),
    ),
    "slice outside planes": (
        "copy_window",
        (PLANES, "CHW"),
        lambda lib, x: padded(lib, x, start=[5, -2], end=[43, 40], fill_values=[0.5, -2, 3]),
    ),
    "slice mirrored": (
        "copy_window",
        (IMAGES, "HWC"),
        lambda lib, x: lib.fn.slice(
            x, start=[-90, -5], shape=[150, 60], out_of_bounds_policy="reflect_101"
        ),
    ),
    "pad": (
        "copy_window",
        (IMAGES, "HWC"),
        lambda lib, x: lib.fn.pad(x, fill_value=-1, align=[8, 5, 1]),
    ),
    "pad channels": (
        "copy_channels",
        (PAIRS, "HWC"),
        lambda lib, x: lib.fn.pad(x, axis_names="C", shape=3, fill_value=255),
    ),
    "erase": ("copy_erased", (IMAGES, "HWC"), erased),
    "erase planes": ("copy_erased", (PLANES, "CHW"), erased),
    "cat rows": (
        "copy_pieces",
        (IMAGES, "HWC"),
        lambda lib, x: lib.fn.cat(x, x[:, 3:4], x, axis=1),
    ),
    "cat channels": (
        "copy_channels",
        (PAIRS, "HWC"),
        lambda lib, x: lib.fn.cat(x, x[:, :, :1], axis_name="C"),
    ),
    "stack": (
        "copy_pieces",
        (PLANES, "CHW"),
        lambda lib, x: lib.fn.stack(x, x[::-1], axis_name="F"),
    ),
    "to planes": (
        "copy_channels",
        (IMAGES, "HWC"),
        lambda lib, x: lib.fn.transpose(x, perm=[2, 0, 1]),
    ),
    "frames to planes": (
        "copy_channels",
        ([np.stack([picture(127, 131, seed=seed) for seed in range(2)])], "FHWC"),
        lambda lib, x: lib.fn.transpose(x, perm=[0, 3, 1, 2]),
    ),
    "from planes": (
        "copy_channels",
        ([planes.astype(np.uint8) for planes in PLANES], "CHW"),
        lambda lib, x: lib.fn.transpose(x, perm=[1, 2, 0]),
    ),
    "swap sides": (
        "copy_tiles",
        ([np.tile(SEQUENCES[1], (1, 2, 2, 1)), SEQUENCES[0]], "FHWC"),
        lambda lib, x: lib.fn.transpose(x, perm=[0, 2, 1, 3]),
    ),
    "reverse axes": ("copy_strided", (IMAGES, "HWC"), lambda lib, x: lib.fn.transpose(x)),
    "rearrange": (
        "copy_pieces",
        (SEQUENCES, "FHWC"),
        lambda lib, x: lib.fn.sequence_rearrange(x, new_order=[1, 1, 0, 1]),
    ),
    "extract": (
        "copy_window",
        (SEQUENCES, "FHWC"),
        lambda lib, x: lib.fn.element_extract(x, element_map=[1, 0]),
    ),
    "permute": ("copy", (IMAGES, "HWC"), lambda lib, x: lib.fn.permute_batch(x, indices=[2, 2, 0])),
}


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_kernels(dali, backend, name):
    kernel, (samples, layout), graph = KERNEL_CASES[name]
    pipe = assert_parity(dali, graph, samples, layout=layout, device=backend.device)
    in_helper = {"to planes": "sample", "from planes": "sample", "copy_erased": "erase"}
    backend.assert_ran(pipe, kernel, in_helper.get(name) or in_helper.get(kernel))


def test_slice_drops_fractions(dali, backend):
    def graph(lib, x):
        return lib.fn.slice(x, start=1, axes=0, dtype=lib.types.UINT8)

    samples = [planes * 1.7 - 50 for planes in PLANES]
    pipe = assert_parity(dali, graph, samples, device=backend.device)
    assert paths(pipe)["copy_truncated.cuda"] == (backend.name != "native") * 3


def test_one_hot_of_label_maps(dali, kernels):
    def graph(lib, x):
        return lib.fn.one_hot(x, num_classes=5, axis=1, axis_name="C", on_value=0.9, off_value=-1)

    labels = [image[..., 0] % 7 for image in IMAGES]
    kernels.assert_ran(
        assert_parity(dali, graph, labels, layout="HW", device=kernels.device), "one_hot"
    )


def test_samples_too_large_for_the_kernels_take_the_torch_code(dali, kernels, monkeypatch):
    def graph(lib, x):
        labels = lib.fn.one_hot(x, num_classes=3, axis=0, dtype=lib.types.UINT16)
        return x[::-1, 2:], lib.fn.pad(x), erased(lib, x), lib.fn.cat(x, x), labels

    monkeypatch.setattr(common, "MAX_BYTES", 100)
    samples = [image.astype(np.uint32) // 64 for image in IMAGES]
    pipe = assert_parity(dali, graph, samples, layout="HWC", device=kernels.device)
    assert paths(pipe) == {"other.torch": 5 * 3}


@pytest.mark.parametrize("samples", [SMALL, IMAGES], ids=["small", "large"])
def test_slice_policies(dali, samples):
    def graph(lib, x, start):
        window = {"start": start, "end": [19, 61], "fill_values": [-7.5, 300, 2]}
        return [lib.fn.slice(x, out_of_bounds_policy=policy, **window) for policy in POLICIES]

    assert_parity(dali, graph, samples, integers([-9, 1], [2, -70], [0, 60]))


def test_slice_rounds_like_dali(dali):
    def graph(lib, x, start, size, count):
        windows = [
            {"rel_start": start, "rel_shape": size},
            {"rel_start": start, "rel_end": start + size},
            {"rel_start": start, "shape": count},
            {"start": count, "rel_shape": size},
        ]
        options = {"axes": [0], "out_of_bounds_policy": "wrap"}
        by_inputs = lib.fn.slice(x, start, size, **options)
        return [by_inputs, *(lib.fn.slice(x, **window, **options) for window in windows)]

    steps = np.random.default_rng(0).integers(1, 20, (4, 200, 1))
    samples = [np.arange(5 * length, dtype=np.int32) for length in steps[0, :, 0]]
    assert_parity(
        dali, graph, samples, *(floats(*part / 20) for part in steps[1:3]), integers(*steps[3])
    )


def test_slice_forms(dali):
    def graph(lib, x, axes, start):
        fn = lib.fn
        return (
            fn.slice(x, axes=axes, start=start),
            fn.slice(x, start, start, axes=axes),
            fn.slice(x, axes=[], shape=[2, 1, 2], dtype=lib.types.FLOAT16),
            fn.slice(
                x, [0.5], [1.2], axis_names="C", normalized_anchor=False, normalized_shape=False
            ),
            padded(lib, x, axes=2, start=-1, shape=5, fill_values=[0.5] * 5, dtype=lib.types.FLOAT),
        )

    axes, start = integers([0], [-1, 1], [1]), integers([2], [1, 1], [0])
    assert_parity(dali, graph, SMALL, axes, start, layout="HWC")


def test_slice_is_exact_far_into_a_long_signal():
    signal = np.zeros(2**24 + 3, np.uint8)
    signal[-2:] = 1, 2
    got = run(lambda lib, x: lib.fn.slice(x, start=2**24 + 1, axes=0), [signal])
    assert_equal(got, [signal[-2:]])


@pytest.mark.parametrize("samples", [SMALL, IMAGES], ids=["small", "large"])
def test_arguments_for_each_sample(dali, samples):
    def graph(lib, x, axes, extents, value, anchor, fill, order):
        fn = lib.fn
        boxes = {"anchor": anchor, "shape": anchor, "fill_value": fill}
        return (
            fn.pad(x, axes=axes, fill_value=value),
            fn.pad(x, axis_names="WH", shape=extents, align=extents * extents + 1),
            fn.erase(x, normalized=True, centered_anchor=True, **boxes),
            fn.erase(x, anchor=[0.5], shape=[1.5], axes=[2], normalized_anchor=True),
            fn.erase(x, shape=[2, 1], axis_names="WH", fill_value=value),
            fn.sequence_rearrange(fn.reshape(x, layout="FWC"), new_order=order),
            fn.permute_batch(fn.copy(x), indices=order[0]),
        )

    arguments = [
        integers([0], [], [-2, 0]),
        integers([-1, 6], [1, 0], [2, -1]),
        floats(2.7, -3, 300),
        floats([0.5, 0.4], [], [0.3, 0.3, 0.9, 0.6]),
        floats([1, 2, 3], [4, 5, 6], [7, 8, 9]),
        integers([2, 0, 2], [1], [0, 1]),
    ]
    assert_parity(dali, graph, samples, *arguments, layout="HWC")


@pytest.mark.parametrize("samples", [SMALL, [SMALL[0]] * 3], ids=["ragged", "uniform"])
def test_small_samples_are_made_all_at_once(dali, samples):
    def graph(lib, x):
        fn = lib.fn
        return (
            fn.cat(x, x[:0], x[1:], axis=-3),
            fn.stack(x, x, axis=-1),
            fn.stack(x[0, 0, 0], x[1, 1, 1], axis_name="C"),
            fn.transpose(x, perm=[1, 2, 0], transpose_layout=False),
            fn.transpose(x, output_layout="ABC"),
            fn.pad(x, shape=[5, 6, 3]),
            fn.erase(x, anchor=[1, 1], shape=[2, 1]),
            fn.one_hot(x, num_classes=200, axis=2, dtype=lib.types.INT8, off_value=-1),
        )

    assert set(paths(assert_parity(dali, graph, samples, layout="HWC"))) == {"structure.batched"}


def test_cat_skips_empty_samples_of_any_shape(dali):
    boxes, others = floats(np.ones((2, 4)), np.ones((1, 4))), floats(*np.ones((2, 0, 1)))
    assert_parity(dali, lambda lib, x, y: lib.fn.cat(x, y), boxes, others)


@pytest.mark.parametrize("labels", [integers([1], [2]), integers(0, 7), floats([1.7, -0.5], [-1])])
def test_one_hot_of_single_labels_has_one_axis(dali, labels):
    assert_parity(dali, lambda lib, x: lib.fn.one_hot(x, num_classes=3), labels)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_one_hot_does_not_depend_on_grouping(photo_folder, monkeypatch, is_ragged):
    def graph(lib):
        labels = fn.cast(fn.readers.file(file_root=photo_folder)[1] + 1, dtype=lib.types.UINT8)
        if is_ragged:  # Only the last class has two labels, and no batch mixes classes.
            labels = fn.cat(labels, labels)[: 1 + labels[0] // 3]
        return fn.one_hot(labels, num_classes=4)

    def batches(groups):
        monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: groups)
        pipe = build(torchdali, graph, batch_size=2)
        samples = [sample for _ in range(12) for sample in arrays(pipe.run()[0])]
        assert bool(paths(pipe)["wave.retried"]) == (groups and is_ragged)
        return samples

    tune(monkeypatch, wave_samples=6)
    tune(monkeypatch, group_samples=12)
    assert_equal(batches(True), batches(False))


@pytest.mark.parametrize("layout", ["FHWC", "DHWC"])
def test_sequences_and_volumes_with_constants_of_every_form(dali, layout):
    def graph(lib, x):
        names, constant = layout[:3], lib.types.Constant
        boxes = np.float32([[0, 1, 2], [1, 20, 9]])
        return (
            lib.fn.slice(x, np.array([0, 0.1, 0.2]), (0.7, 0.5, 0.5), axis_names=names),
            lib.fn.slice(x, start=constant([1, 2]), shape=np.array([9, 20])),
            lib.ops.Slice(axes=0)(x, 1, constant(1)),
            lib.ops.Pad(axis_names=names, align=[4, 1, 8])(x, fill_value=constant(3.0)),
            lib.fn.erase(x, anchor=boxes, shape=constant(boxes + 1), fill_value=(1, 2, 3)),
            lib.ops.Erase(anchor=(3, 4), shape=(9, 20), axis_names="WH")(x),
        )

    assert_parity(dali, graph, SEQUENCES, layout=layout)


def test_axis_names_need_no_layout():
    def graph(lib, x):
        return fn.pad(fn.erase(x, anchor=1, shape=2, axis_names="W"), axis_names="H", align=8)

    assert_equal(run(graph, SMALL), run(graph, SMALL, layout="HWC"))


def test_windows_and_transposes_join_the_plan_of_decoded_images(dali):
    def graph(lib, x):
        images = lib.fn.slice(lib.fn.decoders.image(x), [0.3, 0.2], [0.5, 0.7])
        return lib.fn.flip(lib.fn.transpose(images, perm=[2, 0, 1]))[:, 1:]

    ran = paths(assert_parity(dali, graph, JPEGS))
    assert ran["decode.host"] and not [path for path in ran if path.startswith(("copy", "struct"))]


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("slice", {}, "give an anchor and a shape"),
        ("slice", {"end": [3, 4]}, "sample 1: the slice of shape .* is out of bounds"),
        ("slice", {"rel_start": float("nan")}, "sample 0: .* no valid size"),
        ("slice", {"start": 0, "axes": [0, -3]}, "occurs more than once"),
        ("slice", {"start": [0, 0, 0]}, "`start` needs 1 or 2 values, but has 3"),
        ("slice", {"shape": 2**40, "out_of_bounds_policy": "pad"}, "too large"),
        ("slice", {"end": 9, "out_of_bounds_policy": "pad", "fill_values": [1, 2]}, "3 channels"),
        ("pad", {"align": 0}, "`align` must be positive"),
        ("pad", {"axes": 3}, r"the axes \[3\] do not exist"),
        ("erase", {"anchor": [1, 1], "shape": [1]}, "need 2 values for each box"),
        ("erase", {"anchor": [1, float("nan")], "shape": [1, 1]}, "not a number"),
        ("erase", {"axis_names": "D"}, "do not exist in the layout"),
        ("transpose", {"perm": [1, 0]}, "2 values for 3-D"),
        ("element_extract", {"element_map": 0}, "first axis is F"),
        ("permute_batch", {"indices": [0, 3, 1]}, "sample 1: the index 3 is out of range"),
        ("permute_batch", {"indices": [0]}, "1 values for a batch of 3"),
    ],
)
def test_wrong_arguments(name, arguments, message):
    with pytest.raises(OperatorError, match=message):
        run(lambda lib, x: getattr(lib.fn, name)(x, **arguments), SMALL, layout="HWC")


@pytest.mark.parametrize(
    "graph, message",
    [
        (lambda fn, x: fn.cat(x, x[:, :3]), "sample 1: the shapes .* may only differ in axis 0"),
        (lambda fn, x: fn.stack(x, x[:3]), "sample 0: the shapes .* must be the same"),
        (lambda fn, x: fn.cat(x, x * 1.0), "input 1 has 3 3-D samples of float32"),
        (lambda fn, x: fn.sequence_rearrange(x, new_order=[2]), "sample 2: `new_order`"),
        (
            lambda fn, x: fn.slice(x[:0], shape=2, axes=0, out_of_bounds_policy="wrap"),
            "sample 0: the sample is empty",
        ),
    ],
)
def test_inputs_that_do_not_fit(graph, message):
    with pytest.raises(OperatorError, match=message):
        run(lambda lib, x: graph(lib.fn, x), SMALL)
