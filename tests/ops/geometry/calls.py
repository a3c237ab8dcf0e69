import numpy as np

from examples import IMAGES, Example
from torchdali import types

_random = np.random.default_rng(0)
MATRICES = list(np.float32(np.eye(2, 3) + _random.uniform(-0.3, 0.3, (3, 2, 3))))
MAPS = [list(np.float32(_random.uniform(-3, 35, (3, 9, 11)))) for _ in "xy"]
POINTS = [np.float32(_random.random((count, 2))) for count in (3, 9, 1)]


def warp(*inputs, **arguments):
    # The kernel interpolates bytes to 1/256 of a level, so a half may round the other way.
    tolerance = arguments.get("interp_type") != types.INTERP_NN
    return Example([IMAGES, *inputs], arguments, "HWC", "warp", tolerance=int(tolerance))


def transform(**arguments):
    return Example([MATRICES], arguments, refuses_empty=True)


EXAMPLES = {
    "CoordFlip": Example([POINTS], {"flip_y": 1, "center_y": 2}, kernel="points"),
    "CoordTransform": Example([POINTS], {"MT": [1.5, 2, 3, 4, 5, 6]}, kernel="points"),
    "Jitter": warp(nDegree=5, seed=1, interp_type=types.INTERP_NN),
    "Remap": warp(*MAPS),
    "Rotate": warp(angle=25, fill_value=7),
    "Sphere": warp(interp_type=types.INTERP_NN),
    "WarpAffine": warp(MATRICES, inverse_map=False),
    "WarpPerspective": warp(matrix=[1, 0.1, 2, -0.2, 0.9, 1, 0.004, 0.002, 1]),
    "Water": warp(ampl_x=3, freq_y=0.3, interp_type=types.INTERP_NN),
    "transforms.Combine": Example([MATRICES, MATRICES[::-1]], refuses_empty=True),
    "transforms.Crop": transform(from_start=[1, 2], from_end=[5, 4]),
    "transforms.Rotation": transform(angle=20, center=[3, 4]),
    "transforms.Scale": transform(scale=[2, 3]),
    "transforms.Shear": transform(angles=[10, -20]),
    "transforms.Translation": transform(offset=[1, 2]),
}
