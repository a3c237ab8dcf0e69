import numpy as np
from support.images import encode

from examples import IMAGES, Example

FILES = [np.frombuffer(encode(image), np.uint8).copy() for image in IMAGES]
VOLUMES = [np.stack([image, 255 - image, image // 2]) for image in IMAGES]
WINDOW = {"size": 20, "crop": (9, 11), "mirror": 1}


def of_files(**arguments):
    return Example([FILES], arguments, refuses_empty=True)


def sampled(tolerance=0, refuses_empty=False, **arguments):
    return Example([IMAGES], arguments, "HWC", "sample", tolerance, refuses_empty)


EXAMPLES = {
    "CropCastPermute": Example([IMAGES], {"crop": 9}, "HWC", refuses_empty=True),
    "DumpImage": Example([IMAGES], {}, "HWC"),
    "FastResizeCropMirror": Example([IMAGES], WINDOW, "HWC", tolerance=1, refuses_empty=True),
    "GridMask": Example([IMAGES], {"tile": 7, "angle": 0.4}, "HWC", "grid_mask"),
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
    "Crop": sampled(0, True, crop=(9, 11), crop_pos_x=0.2),
    "CropMirrorNormalize": sampled(1e-6, mean=[1, 2, 3], std=50, mirror=1),
    "Flip": sampled(vertical=1),
    "Paste": sampled(ratio=1.5, fill_value=7),
    "PeekImageShape": of_files(),
    "RandomResizedCrop": sampled(1, True, size=12, seed=1),
    "Resize": sampled(1, resize_x=17),
    "ResizeCropMirror": sampled(1, True, size=20, crop=(9, 11), mirror=1),
    "decoders.Image": of_files(),
    "decoders.ImageCrop": of_files(crop=(9, 11)),
    "decoders.ImageRandomCrop": of_files(seed=1),
    "decoders.ImageSlice": of_files(start=[2, 3], shape=[9, 11]),
}
