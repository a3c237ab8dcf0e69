"""Operators on bounding boxes."""

import numpy as np
import pytest
import torch
from ops.detection.calls import random_boxes
from support.pipelines import arrays, assert_alike, assert_equal, assert_parity, build, run

import torchdali
from torchdali import OperatorError, fn, ops

pytestmark = pytest.mark.filterwarnings("ignore:.*ssd_random_crop.*deprecated")

BOXES = [random_boxes(count, seed) for seed, count in enumerate([3, 0, 1, 9, 2, 6])]
LABELS = [np.arange(10, 10 + len(boxes), dtype=np.int32) for boxes in BOXES]
FREE = {"scaling": [0.3, 1], "aspect_ratio": [0.5, 2]}
ALWAYS = {"allow_no_crop": False}
SSD = FREE | {"thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9]}


def each(values, dtype=np.float32):
    return [np.array(value, dtype) for value in values]


def outputs(library, graph, *inputs, **options):
    return [arrays(batch) for batch in build(library, graph, *inputs, **options).run()]


@pytest.mark.parametrize("ltrb", [False, True])
def test_flip_and_paste_equal_dali(dali, backend, ltrb):
    def graph(lib, boxes, flips, ratios):
        return [
            lib.fn.bb_flip(boxes, ltrb=ltrb, horizontal=flips, vertical=1),
            lib.fn.bb_flip(lib.fn.reshape(boxes, shape=[-1]), ltrb=ltrb),
            lib.fn.bbox_paste(boxes, ltrb=ltrb, ratio=ratios, paste_x=0.2, paste_y=1),
            lib.fn.bbox_paste(boxes, ltrb=ltrb, ratio=ratios - 0.5, paste_x=1.5, paste_y=-0.5),
        ]

    inputs = BOXES, each([0, 1, 1, 1, 0, 1], np.int32), each([1, 2, 3, 1.5, 4, 2.2])
    pipe = assert_parity(dali, graph, *inputs, compare=assert_alike, device=backend.device)
    if backend.name != "native":
        backend.assert_ran(pipe, "points")


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"keep_size": True, "remove_threshold": 0.8, "mode": "fixed"},
        {"size": [70, 50], "mode": "halfway", "shape_layout": "WH", "bbox_layout": "xyWH"},
        {"bbox_normalized": False},
    ],
)
def test_rotation_equals_dali(dali, device, arguments):
    def graph(lib, boxes, labels, angles, shapes):
        return lib.fn.bbox_rotate(boxes, labels, angle=angles, input_shape=shapes, **arguments)

    shapes = each([[60 + 7 * row, 121 - 9 * row] for row in range(6)], np.int32)
    boxes = BOXES if arguments.get("bbox_normalized", True) else [b * 60 for b in BOXES]
    inputs = boxes, LABELS, each([30, 0, 90, -110, 200, 65]), shapes
    assert_parity(dali, graph, *inputs, compare=assert_alike, device=device)


@pytest.mark.parametrize(
    "arguments",
    [
        {"criteria": 0.3},
        {"offset": True, "scale": 300, "means": [0.1, 0, 0, 0.2], "stds": [0.1, 0.1, 0.2, 0.2]},
    ],
)
def test_the_encoder_equals_dali_even_in_ties(dali, backend, arguments):
    anchors = random_boxes(600).ravel().tolist() * 2
    boxes = [*BOXES, np.float32([[0.1, 0.1, 0.5, 0.5]] * 2 + [[2, 2, 3, 3]])]
    labels = [*LABELS, np.int32([1, 2, 3])]

    def graph(lib, boxes, labels):
        return lib.fn.box_encoder(boxes, labels, anchors=anchors, **arguments)

    pipe = build(torchdali, graph, boxes, labels, device=backend.device)
    got, want = [*map(arrays, pipe.run())], outputs(dali, graph, boxes, labels)
    (assert_alike if "offset" in arguments else assert_equal)(got[0], want[0])
    assert_equal(got[1], want[1])
    backend.assert_ran(pipe, "box_encoder")


def assert_same_distribution(got, want):
    stats = pytest.importorskip("scipy.stats")
    for ours, theirs in zip(np.round(got, 4).T, np.round(want, 4).T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize(
    ("count", "rank", "arguments"),
    [
        (0, 2, SSD),
        (1, 2, SSD),
        (4, 2, SSD | ALWAYS | {"scaling": [0.7, 1]}),
        (3, 2, SSD | {"num_attempts": 20, "input_shape": [50, 80], "shape_layout": "HW"}),
        (3, 2, SSD | {"threshold_type": "overlap", "all_boxes_above_threshold": False}),
        (2, 2, FREE | ALWAYS | {"thresholds": [0.9], "total_num_attempts": 9, "quiet": True}),
        (3, 2, ALWAYS | {"scaling": [0.1, 0.5], "bbox_prune_threshold": 0.1}),
        (2, 2, {"crop_shape": [30, 120], "input_shape": [100, 100]}),
        (2, 2, ALWAYS | {"scaling": [0.3, 1], "aspect_ratio": [0, 0.8, 2, 3, 4, 5]}),
        (2, 3, ALWAYS | {"scaling": [0.3, 1], "aspect_ratio": [2, 2, 0.5, 2, 0.1, 5]}),
    ],
)
def test_crops_are_distributed_as_in_dali(dali, count, rank, arguments):
    def features(library):
        boxes = [random_boxes(count, rank=rank, smallest=0.3)] * 1000
        results = outputs(library, lambda lib, b: lib.fn.random_bbox_crop(b, **arguments), boxes)
        return [[*a, *shape, len(b), b.sum()] for a, shape, b in zip(*results, strict=True)]

    assert_same_distribution(features(torchdali), features(dali))


def test_the_x_anchor_goes_with_an_exact_ratio_as_in_dali(dali):
    arguments = ALWAYS | {"scaling": [0.3, 0.9], "aspect_ratio": [2, 2, 0.1, 10, 0.1, 10]}

    def graph(lib):
        boxes = lib.types.Constant(np.zeros((0, 6), np.float32), device="cpu")
        return lib.fn.random_bbox_crop(boxes, **arguments)[:2]

    def shapes_by_anchor(library):
        anchors, shapes = map(np.array, outputs(library, graph, batch_size=12000))
        sixths = (6 * anchors[:, 0] / (1 - shapes[:, 0])).astype(int)
        return [shapes[sixths == sixth] for sixth in range(6)]

    for got, want in zip(shapes_by_anchor(torchdali), shapes_by_anchor(dali), strict=True):
        assert_same_distribution(got, want)


@pytest.mark.parametrize("stretch", [1, 1.3])
def test_ssd_crops_are_distributed_as_in_dali(dali, stretch):
    image = np.moveaxis(np.indices((1, 30, 40), np.uint8)[:, 0], 0, -1).copy()
    inputs = [[sample] * 1000 for sample in (image, BOXES[4] * stretch, LABELS[4])]

    def features(library):
        results = outputs(library, lambda lib, *n: lib.fn.ssd_random_crop(*n), *inputs)
        rows = zip(*results, strict=True)
        return [[*i.shape, *i[0, 0], b.sum(), labels.sum()] for i, b, labels in rows]

    assert_same_distribution(features(torchdali), features(dali))


@pytest.mark.parametrize("layout", ["xyXY", "xyWH", "yxHW"])
def test_boxes_labels_and_indices_follow_the_window(device, layout):
    def written(boxes):
        x, y, right, bottom = boxes.T
        columns = {"x": x, "y": y, "X": right, "Y": bottom, "W": right - x, "H": bottom - y}
        return np.stack([columns[letter] for letter in layout], axis=1)

    def graph(lib, boxes, labels):
        crop = ops.RandomBBoxCrop(bbox_layout=layout, output_bbox_indices=True, **FREE, **ALWAYS)
        return crop(boxes, labels)

    labels = [np.stack([own, -own], axis=1) for own in LABELS]
    results = outputs(torchdali, graph, [*map(written, BOXES)], labels, device=device)
    for given, own, anchor, shape, boxes, kept, indices in zip(
        BOXES, labels, *results, strict=True
    ):
        centres = (given[:, :2] + given[:, 2:]) / 2
        inside = np.flatnonzero(((centres >= anchor) & (centres < anchor + shape)).all(axis=1))
        assert_equal([indices, kept], [inside.astype(np.int32), own[inside]])
        moved = ((given[inside] - np.tile(anchor, 2)) / np.tile(shape, 2)).clip(0, 1)
        np.testing.assert_allclose(boxes, written(moved), atol=1e-6)
    assert 0 < sum(map(len, results[2])) < sum(map(len, BOXES))


def test_a_search_that_runs_out_warns_and_a_hopeless_one_ends(monkeypatch):
    hopeless = FREE | ALWAYS | {"scaling": [0.1, 0.2], "thresholds": [0.99]}
    with pytest.warns(UserWarning, match="no valid window in 5 attempts"):
        assert len(fn.random_bbox_crop(BOXES[0], total_num_attempts=5, **hopeless)) == 3
    monkeypatch.setattr("torchdali._ops.detection.window_search._MOST_ATTEMPTS", 9000)
    with pytest.raises(OperatorError, match=r"sample 1: none of 9000 .*`total_num_attempts`"):
        fn.random_bbox_crop([BOXES[1], np.float32([[0, 0, 1, 1]])], **hopeless)
    with pytest.raises(OperatorError, match="sample 1: the boxes are too small"):
        fn.random_bbox_crop([BOXES[1], np.float32([[0, 0, 0.01, 0.01]])], **hopeless)


def test_one_sample_is_cropped_eagerly():
    anchor, shape, boxes, labels = fn.random_bbox_crop(torch.tensor(BOXES[0]), LABELS[0])
    assert (anchor.tolist(), shape.tolist(), labels.tolist()) == ([0, 0], [1, 1], [10, 11, 12])
    assert_equal([boxes.numpy()], BOXES[:1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, n: fn.random_bbox_crop(b * 100), r"sample 0: the box .* out of bounds"),
        (lambda b, n: fn.random_bbox_crop(b, n[1:]), "sample 0: there are 2 labels for 3 boxes"),
        (lambda b, n: fn.random_bbox_crop(b, crop_shape=[1, 1]), "needs `input_shape`"),
        (
            lambda b, n: fn.random_bbox_crop(
                b, crop_shape=[1, 1], input_shape=[2, 2], allow_no_crop=True
            ),
            "excludes `allow_no_crop=True`",
        ),
        (lambda b, n: fn.ssd_random_crop(b[:, :, None], b * 100, n), "out of bounds"),
        (lambda b, n: fn.random_bbox_crop(b, bbox_layout="xyXH"), "`bbox_layout` must"),
        (lambda b, n: fn.random_bbox_crop(b, thresholds=[2]), "`thresholds` needs"),
        (lambda b, n: fn.bb_flip(b[:, :3]), r"4 coordinates, got shape \[3, 3\]"),
        (lambda b, n: fn.bb_flip(n), "must be float32"),
        (lambda b, n: fn.bbox_paste(b, ratio=0), "`ratio` must be positive"),
        (lambda b, n: fn.bbox_rotate(b, angle=1, input_shape=[5]), "too short"),
        (lambda b, n: fn.box_encoder(b, n[1:], anchors=[0, 0, 1, 1]), "2 labels for 3 boxes"),
        (lambda b, n: fn.box_encoder(b, n, anchors=[0, 0, 1]), "four values for each"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda lib, *nodes: call(*nodes), BOXES[:1], LABELS[:1])
