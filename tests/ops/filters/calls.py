import numpy as np

from examples import IMAGES, Example

FILTERS = [np.random.default_rng(n).random((n, 3), np.float32) / n / 2 for n in (3, 4, 5)]

# The kernels fuse their products and sums, so a value at a half may round the other way.
EXAMPLES = {
    "Dilate": Example([IMAGES], {"mask_size": (4, 3), "anchor": (0, 1)}, "HWC", "separable"),
    "Erode": Example([IMAGES], {"iterations": 2, "border_mode": "wrap"}, "HWC", "separable"),
    "Filter": Example([IMAGES, FILTERS], {"anchor": (1, 0)}, "HWC", "filter", tolerance=1),
    "GaussianBlur": Example([IMAGES], {"sigma": (1.2, 0.7)}, "HWC", "separable", tolerance=1),
    "Laplacian": Example([IMAGES], {"window_size": 5, "smoothing_size": 3}, "HWC", "filter"),
    "MedianBlur": Example([IMAGES], {"window_size": 5}, "HWC", "median"),
}
