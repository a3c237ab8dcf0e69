"""Operators on segmentation masks."""

from collections import Counter

import numpy as np
import pytest
from ops.detection.calls import POLYGONS, VERTICES
from support.pipelines import arrays, assert_parity, build

import torchdali
from torchdali import fn
from torchdali._ops.detection.blobs import find_blobs

MASK = np.int32([[1, 0, 0, 2, 2], [0, 1, 0, 2, 0], [3, 1, 0, 0, 1]])
DRAWS = 600


def assert_same_choices(dali, graph, mask):
    def tally(library):
        results = [*map(arrays, build(library, graph, [mask] * DRAWS).run())]
        rows = zip(*results, strict=True)
        return Counter(tuple((v.dtype.name, v.shape, *v.ravel().tolist()) for v in r) for r in rows)

    ours, theirs = tally(torchdali), tally(dali)
    assert ours.keys() == theirs.keys()
    for choice, count in theirs.items():
        assert abs(ours[choice] - count) < 4 * np.sqrt(ours[choice] + count)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"foreground": 1},
        {"foreground": 1, "threshold": 1.5},
        {"foreground": 1, "value": 1},
        {"foreground": 1, "value": 9},
    ],
)
def test_pixels_are_chosen_as_in_dali(dali, arguments):
    assert_same_choices(
        dali, lambda lib, m: lib.fn.segmentation.random_mask_pixel(m, **arguments), MASK
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"output_class": True, "cache_objects": True},
        {"format": "box", "background": 2, "foreground_prob": 0.7},
        {"format": "start_end", "classes": [0, 2, 7], "foreground_prob": 0.5, "output_class": True},
        {"class_weights": [1, 5, 0]},
        {"classes": [3, 1], "class_weights": [1, 4], "threshold": [2, 1]},
        {"k_largest": 1},
        {"ignore_class": True},
        {"ignore_class": True, "k_largest": 2},
        {"threshold": [3, 3], "output_class": True},
    ],
)
def test_objects_are_chosen_as_in_dali(dali, arguments):
    assert_same_choices(
        dali, lambda lib, m: lib.fn.segmentation.random_object_bbox(m, **arguments), MASK
    )


def test_classes_may_differ_between_samples(dali, device):
    def graph(lib, masks, classes):
        return lib.fn.segmentation.random_object_bbox(masks, classes=classes, output_class=True)

    classes = [np.int32(labels) for labels in ([2], [3, 8], [9])]
    assert_parity(dali, graph, [MASK.astype(np.uint8)[None]] * 3, classes, device=device)


@pytest.mark.parametrize("shape", [(50,), (60, 70), (9, 14, 12), (4, 1, 5, 6)])
def test_blobs_equal_those_of_scipy(shape):
    ndimage = pytest.importorskip("scipy.ndimage")
    mask = np.random.default_rng(0).choice(np.int16([0, 1, -2]), shape, p=[0.2, 0.55, 0.25])
    want = [
        (label, [axis.start for axis in box], [axis.stop for axis in box])
        for label in (1, -2)
        for box in ndimage.find_objects(ndimage.label(mask == label)[0])
    ]
    got = zip(*(column.tolist() for column in find_blobs(mask, 0)), strict=True)
    assert sorted(got) == sorted(want)


@pytest.mark.parametrize("reindex", [False, True])
def test_selected_masks_equal_dali(dali, device, reindex):
    def graph(lib, *nodes):
        return lib.fn.segmentation.select_masks(*nodes, reindex_masks=reindex)

    ids = [np.int32(chosen) for chosen in ([2, 0], [], [1], [0, 1])]
    polygons, vertices = [POLYGONS] * 3 + [POLYGONS[:2]], [VERTICES + row for row in range(4)]
    assert_parity(dali, graph, ids, polygons, vertices, device=device)


def test_a_mask_keeps_all_its_polygons():
    polygons = np.int32([[1, 0, 3], [0, 3, 7], [1, 7, 10]])
    kept, vertices = fn.segmentation.select_masks([np.int32([1])], [polygons], [VERTICES])
    assert kept[0].tolist() == [[1, 0, 3], [1, 3, 6]]
    assert vertices[0].tolist() == VERTICES[[0, 1, 2, 7, 8, 9]].tolist()


@pytest.mark.parametrize(
    ("ids", "count", "message"),
    [([5], 10, "mask 5 has no polygon"), ([1, 1], 10, "twice"), ([2], 9, "not fit 9 vertices")],
)
def test_a_bad_selection_names_its_sample(ids, count, message):
    with pytest.raises(RuntimeError, match=f"sample 1: .*{message}"):
        fn.segmentation.select_masks(
            [np.int32([0]), np.int32(ids)], [POLYGONS] * 2, [VERTICES, VERTICES[:count]]
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": [1, 2], "background": 2}, "background 2 is one of the `classes`"),
        ({"classes": [1, 2], "class_weights": [1]}, "1 `class_weights` for 2 classes"),
        ({"class_weights": [-1, 1]}, "must be 0 or more"),
        ({"ignore_class": True, "output_class": True}, "`ignore_class` excludes"),
    ],
)
def test_bad_classes_are_explained(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        fn.segmentation.random_object_bbox(MASK, **arguments)
