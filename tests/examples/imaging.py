import numpy as np

from examples import IMAGES, Example

MOSAICS = [image[: len(image) // 2 * 2, :20, 0].copy() for image in IMAGES]
VOLUMES = [np.stack([image, 255 - image, image // 2]) for image in IMAGES]
WINDOW = {"size": 20, "crop": (9, 11), "mirror": 1}

EXAMPLES = {
    "Clahe": Example([IMAGES], {"tiles_x": 2, "tiles_y": 1, "clip_limit": 3.0}, "HWC", "clahe"),
    "CropCastPermute": Example([IMAGES], {"crop": 9}, "HWC", refuses_empty=True),
    "Debayer": Example(
        [MOSAICS], {"blue_position": (0, 1), "algorithm": "default_npp"}, "HW", "debayer"
    ),
    "DumpImage": Example([IMAGES], {}, "HWC"),
    "FastResizeCropMirror": Example([IMAGES], WINDOW, "HWC", tolerance=1, refuses_empty=True),
    "GridMask": Example([IMAGES], {"tile": 7, "angle": 0.4}, "HWC", "grid_mask"),
    "JpegCompressionDistortion": Example([IMAGES], {"quality": 30}, "HWC", "jpeg_distortion"),
    "MultiPaste": Example(
        [IMAGES, IMAGES[::-1]],
        {"output_size": (50, 45), "out_anchors": [[0, 2], [11, 9]]},
        "HWC",
        "multi_paste",
    ),
    "NormalizePermute": Example(
        [[image[:9, :8].copy() for image in IMAGES]],
        {"height": 9, "width": 8, "mean": 100, "std": 4},
        "HWC",
        refuses_empty=True,
    ),
    "Resize/volumes": Example([VOLUMES], {"size": (4, 9, 12)}, "DHWC", "axis_resampling", 1),
    "TensorResize": Example([IMAGES], {"scales": (0.5, 1.2, 2)}, None, "axis_resampling", 1),
}
