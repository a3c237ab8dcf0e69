import importlib.util
import io
import os

import numpy as np

import torchdali
from examples import IMAGES, Example

PATHS = [np.frombuffer(os.fsencode(m.__file__), np.uint8).copy() for m in (os, np, torchdali)]


def npy_file(array):
    np.save(file := io.BytesIO(), array)
    return np.frombuffer(file.getvalue(), np.uint8).copy()


def lz4_block(text):
    """Up to 14 bytes, as literals."""
    return np.array([len(text) << 4, *text], np.uint8)


EXAMPLES = {
    "decoders.Numpy": Example([[*map(npy_file, IMAGES)]], refuses_empty=True),
    "io.file.Read": Example([PATHS], refuses_empty=True),
}
if importlib.util.find_spec("lz4"):
    EXAMPLES["decoders.Inflate"] = Example(
        [[*map(lz4_block, (b"twelve bytes", b"fewer", b"0123456789ab"))]],
        {"shape": [3, 4], "layout": "HW"},
        refuses_empty=True,
    )
