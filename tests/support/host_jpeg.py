"""Compares the helper's JPEG decoder with Pillow. Also for the memory checker."""

import io

import numpy as np
import torch
from PIL import Image

from support import mutations
from torchdali._image.decode.jpeg import header, sequential
from torchdali._image.decode.levels import Request
from torchdali._runtime.batch import Batch


def decoded(file):
    """Whether the helper took all of the file. Any window that it takes must be Pillow's."""
    data, rng = np.frombuffer(file, np.uint8).copy(), np.random.default_rng(len(file))
    (record,) = header.parse_headers(Batch.from_samples([torch.from_numpy(data)]))
    if record["kind"] != header.CUDA:
        return False
    windows = [
        [slice(*np.sort(rng.choice(extent + 1, 2, replace=False))) for extent in record["size"]]
        for _ in range(3)
    ]
    for (mode, pixel_bytes), window in zip(
        [("L", 1), *[("RGB", 4)] * 3], [*windows, [slice(None)] * 2], strict=True
    ):
        got = sequential.decode_window(data, record, Request(*window), pixel_bytes)
        if got is not None:
            image = Image.open(io.BytesIO(file))
            image.draft(mode, None)
            want = np.atleast_3d(image.convert(mode))[tuple(window)]
            np.testing.assert_array_equal(got[..., :3], want)
    return got is not None


def check_mutants(count):
    return sum(map(decoded, mutations.mutants(count)))
