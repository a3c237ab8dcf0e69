import importlib.util
import io

import numpy as np

from examples import IMAGES, Example


def npy_file(array):
    np.save(file := io.BytesIO(), array)
    return np.frombuffer(file.getvalue(), np.uint8).copy()


def lz4_block(text):
    """Up to 14 bytes, as literals."""
    return np.array([len(text) << 4, *text], np.uint8)


EXAMPLES = {"decoders.Numpy": Example([[*map(npy_file, IMAGES)]], refuses_empty=True)}
if importlib.util.find_spec("lz4"):
    EXAMPLES["decoders.Inflate"] = Example(
        [[*map(lz4_block, (b"twelve bytes", b"fewer", b"0123456789ab"))]],
        {"shape": [3, 4], "layout": "HW"},
        refuses_empty=True,
    )
