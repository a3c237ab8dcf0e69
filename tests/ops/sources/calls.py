import numpy as np

from examples import IMAGES, Example

COLOURS = [image[0, 0].copy() for image in IMAGES]
SHAPES = [np.array(image.shape) for image in IMAGES]

EXAMPLES = {
    "BatchPermutation": Example([], {"seed": 1}),
    "Constant": Example([], {"idata": [1, 2]}),
    "Full": Example([COLOURS], {"shape": (19, 11, 3)}, kernel="expression", refuses_empty=True),
    "FullLike": Example([IMAGES, COLOURS], kernel="expression"),
    "Ones": Example([], {"shape": (2, 3)}),
    "OnesLike": Example([IMAGES]),
    "ROIRandomCrop": Example(
        [IMAGES],
        {"crop_shape": (9, 11, 3), "roi_start": (5, 6, 0), "roi_shape": (3, 15, 3), "seed": 1},
        refuses_empty=True,
    ),
    "RandomCropGenerator": Example([SHAPES], {"seed": 1}, refuses_empty=True),
    "Zeros": Example([]),
    "ZerosLike": Example([IMAGES]),
    "random.Beta": Example([IMAGES], {"seed": 1}),
    "random.Choice": Example([IMAGES], {"seed": 1}, refuses_empty=True),
    "random.CoinFlip": Example([IMAGES], {"seed": 1}),
    "random.Normal": Example([IMAGES], {"seed": 1}),
    "random.Uniform": Example([IMAGES], {"seed": 1}),
}
