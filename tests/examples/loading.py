import os

import numpy as np
from support.images import encode

import torchdali
from examples import IMAGES, Example

FILES = [np.frombuffer(encode(image), np.uint8).copy() for image in IMAGES]
PATHS = [np.frombuffer(os.fsencode(m.__file__), np.uint8).copy() for m in (os, np, torchdali)]


def of_files(**arguments):
    return Example([FILES], arguments, refuses_empty=True)


def sampled(tolerance=0, refuses_empty=False, **arguments):
    return Example([IMAGES], arguments, "HWC", "sample", tolerance, refuses_empty)


EXAMPLES = {
    "Crop": sampled(0, True, crop=(9, 11), crop_pos_x=0.2),
    "CropMirrorNormalize": sampled(1e-6, mean=[1, 2, 3], std=50, mirror=1),
    "Flip": sampled(vertical=1),
    "GetProperty": Example([IMAGES], {"key": "layout"}, "HWC"),
    "Paste": sampled(ratio=1.5, fill_value=7),
    "PeekImageShape": of_files(),
    "RandomResizedCrop": sampled(1, True, size=12, seed=1),
    "Resize": sampled(1, resize_x=17),
    "ResizeCropMirror": sampled(1, True, size=20, crop=(9, 11), mirror=1),
    "decoders.Image": of_files(),
    "decoders.ImageCrop": of_files(crop=(9, 11)),
    "decoders.ImageRandomCrop": of_files(seed=1),
    "decoders.ImageSlice": of_files(start=[2, 3], shape=[9, 11]),
    "io.file.Read": Example([PATHS], refuses_empty=True),
    "random.CoinFlip": Example([IMAGES], {"seed": 1}),
    "random.Normal": Example([IMAGES], {"seed": 1}),
    "random.Uniform": Example([IMAGES], {"seed": 1}),
}
