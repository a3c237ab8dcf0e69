import numpy as np

from examples import IMAGES, Example
from torchdali import types

NEGATIVES = [255 - image for image in IMAGES]
SEQUENCES = [np.stack(pair) for pair in zip(IMAGES, NEGATIVES, strict=True)]
LABELS = [image[..., 0] % 5 for image in IMAGES]
BOX = {"anchor": [0.2, 0.3], "shape": [0.5, 0.4], "normalized": True}
OUTSIDE = {"start": [-3, 2], "shape": [40, 30], "out_of_bounds_policy": "pad"}

EXAMPLES = {
    "Cat": Example([IMAGES, NEGATIVES], {"axis": 1}, "HWC", "copy_pieces"),
    "Copy": Example([IMAGES], kernel="copy"),
    "ElementExtract": Example(
        [SEQUENCES], {"element_map": [1, 0]}, "FHWC", "copy_window", refuses_empty=True
    ),
    "Erase": Example([IMAGES], BOX | {"fill_value": [1, 2, 3]}, "HWC", "copy_erased"),
    "ExpandDims": Example([IMAGES], {"axes": 0, "new_axis_names": "F"}, "HWC"),
    "OneHot": Example([LABELS], {"num_classes": 4}, kernel="one_hot"),
    "Pad": Example([IMAGES], {"fill_value": 7}, kernel="copy_window", uses_batch_maxima=True),
    "Pad/fixed": Example([IMAGES], {"axes": [0, 1], "shape": [30, 28], "align": 4}),
    "PermuteBatch": Example([IMAGES], {"indices": [2, 0, 0]}, kernel="copy"),
    "Reinterpret": Example([SEQUENCES], {"dtype": types.INT16, "shape": [-1]}),
    "Reshape": Example([IMAGES], {"shape": [-1, 3]}),
    "SequenceRearrange": Example(
        [SEQUENCES], {"new_order": [1, 1, 0]}, "FHWC", "copy_pieces", refuses_empty=True
    ),
    "Slice": Example([IMAGES], OUTSIDE | {"fill_values": [1, 2, 3]}, "HWC", "copy_window"),
    "Squeeze": Example([[image[..., :1].copy() for image in IMAGES]], {"axis_names": "C"}, "HWC"),
    "Stack": Example([IMAGES, NEGATIVES], {}, "HWC", "copy_pieces", emptied=(0, 1)),
    "Transpose": Example([IMAGES], {"perm": [2, 0, 1]}, "HWC", "copy_channels"),
}
