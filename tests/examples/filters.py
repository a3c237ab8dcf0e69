import numpy as np

from examples import IMAGES, Example

FILTERS = [
    np.random.default_rng(size).random((size, 3), np.float32) / size / 2 for size in (3, 4, 5)
]

# The kernels fuse their products and sums, so a value at a half may round the other way.
EXAMPLES = {
    "Filter": Example([IMAGES, FILTERS], {"anchor": (1, 0)}, "HWC", "filter", tolerance=1),
    "GaussianBlur": Example([IMAGES], {"sigma": (1.2, 0.7)}, "HWC", "separable", tolerance=1),
}
