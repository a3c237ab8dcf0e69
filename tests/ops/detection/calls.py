import numpy as np

from examples import IMAGES, Example


def random_boxes(count, seed=0, rank=2, smallest=0.05):
    """Corners, in fractions of the image."""
    random = np.random.default_rng([seed, count])
    extents = random.uniform(smallest, 0.8, (count, rank))
    starts = random.random((count, rank)) * (1 - extents)
    return np.hstack([starts, starts + extents]).astype(np.float32)


BOXES = [random_boxes(count) for count in (2, 5, 3)]
LABELS = [np.arange(1, len(boxes) + 1, dtype=np.int32) for boxes in BOXES]
MASKS = [image[:, :, 0] // 90 for image in IMAGES]
POLYGONS = np.int32([[0, 0, 3], [1, 3, 7], [2, 7, 10]])
VERTICES = np.arange(20, dtype=np.float32).reshape(10, 2)

EXAMPLES = {
    "BbFlip": Example([BOXES], {"vertical": 1}, kernel="points"),
    "BBoxPaste": Example([BOXES], {"ratio": 2.5, "paste_x": 0.2}, kernel="points"),
    "BBoxRotate": Example(
        [BOXES, LABELS], {"angle": 70, "input_shape": [30, 90], "keep_size": True}, emptied=(0, 1)
    ),
    "BoxEncoder": Example(
        [BOXES, LABELS],
        {"anchors": random_boxes(40).ravel().tolist()},
        kernel="box_encoder",
        emptied=(0, 1),
    ),
    "RandomBBoxCrop": Example(
        [BOXES, LABELS],
        {"scaling": [0.3, 1], "thresholds": [0.05, 0.2], "allow_no_crop": False, "seed": 1},
        emptied=(0, 1),
    ),
    "SSDRandomCrop": Example([IMAGES, BOXES, LABELS], {"seed": 1}, "HWC"),
    "segmentation.RandomMaskPixel": Example(
        [MASKS], {"foreground": 1, "seed": 1}, refuses_empty=True
    ),
    "segmentation.RandomObjectBBox": Example([MASKS], {"format": "box", "seed": 1}),
    "segmentation.SelectMasks": Example(
        [[np.int32(ids) for ids in ([2, 0], [1], [0, 1, 2])], [POLYGONS] * 3, [VERTICES] * 3]
    ),
}
