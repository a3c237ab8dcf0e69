import numpy as np

from examples import IMAGES, Example
from torchdali import types

MEANS = [np.float32([100, 120, 90 + index]) for index in range(3)]


def reduced(*more, tolerance=1e-6, **arguments):
    return Example([IMAGES, *more], arguments, "HWC", "reduction", tolerance)


EXAMPLES = {
    "Cast": Example([IMAGES], {"dtype": types.INT8}, kernel="expression"),
    "CastLike": Example([IMAGES, [np.zeros(1, np.int8)] * 3], kernel="expression"),
    "Normalize": reduced(axis_names="HW", tolerance=1e-5),
    "reductions.Max": reduced(axes=-1, tolerance=0),
    "reductions.Mean": reduced(axis_names="HW", keep_dims=True),
    "reductions.MeanSquare": reduced(axes=1),
    "reductions.Min": reduced(axes=0, tolerance=0),
    "reductions.RMS": reduced(),
    "reductions.StdDev": reduced(MEANS, axes=(0, 1), ddof=1),
    "reductions.Sum": reduced(tolerance=0),
    "reductions.Variance": reduced(MEANS, axes=(0, 1)),
    "PerFrame": Example([IMAGES]),
    "Shapes": Example([IMAGES]),
    "GetProperty": Example([IMAGES], {"key": "layout"}, "HWC"),
}
