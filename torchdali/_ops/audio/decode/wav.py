"""Finds the samples in a batch of plain WAV files, without a loop over the files."""

import numpy as np

from torchdali._ops.audio.decode.sound_length import is_placeholder
from torchdali._ops.audio.decode.waveforms import FORMAT
from torchdali._runtime.batch import Batch

_START = np.dtype([("magic", "S4"), ("size", "<u4"), ("form", "S4")])
_CHUNK = np.dtype([("name", "S4"), ("size", "<u4")])
_DESCRIPTION = np.dtype(
    [
        *[("name", "S4"), ("size", "<u4"), ("coding", "<u2"), ("channels", "<u2")],
        *[("rate", "<i4"), ("byte_rate", "<u4"), ("frame_bytes", "<u2"), ("bits", "<u2")],
        *[("extension", "V8"), ("true_coding", "<u2"), ("family", "S14")],
    ]
)
_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_STANDARD_FAMILY = bytes.fromhex("000000001000800000aa00389b71")
_MOST_CHUNKS = 16


class WavHeaders:
    """What the headers say. The other attributes only have a meaning where ``is_plain``.

    Attributes:
        is_plain: whether it is a RIFF file of integers or of float32.
        starts, sizes: the offset of the samples in the file, and the size of their whole frames.
        is_cut_off: whether the header states more.
    """

    def __init__(self, files: Batch) -> None:
        ends, offsets = files.shapes[:, 0], files.offsets
        data = files.data.numpy() if len(files.data) else np.zeros(1, np.uint8)

        def read(places: np.ndarray | int, record: np.dtype) -> np.ndarray:
            indices = (offsets + places)[:, None] + np.arange(record.itemsize)
            return data.take(indices, mode="clip").view(record)[:, 0]

        start = read(0, _START)
        searching = (start["magic"] == b"RIFF") & (start["form"] == b"WAVE")
        places, described_at = np.full(len(files), _START.itemsize), np.zeros_like(ends)
        for _ in range(_MOST_CHUNKS):
            chunk = read(places, _CHUNK)
            claimed = chunk["size"].astype(np.int64)
            self.starts = places + _CHUNK.itemsize
            is_inside, is_data = self.starts <= ends, chunk["name"] == b"data"
            searching &= is_inside & ~is_data
            if not searching.any():
                break
            described_at = np.where(searching & (chunk["name"] == b"fmt "), places, described_at)
            places = np.where(searching, self.starts + (claimed + 1 & -2), places)
        self.formats, is_known = _formats(read(described_at, _DESCRIPTION))
        self.is_plain = is_inside & is_data & (described_at > 0) & is_known
        present, is_open = ends - self.starts, (claimed == 0) | is_placeholder(claimed)
        if is_open.any():  # The size was never filled in, unless another chunk follows.
            following = read(self.starts + claimed, _CHUNK)
            letters = following["name"].copy().view(np.uint8).reshape(-1, 4)
            is_named = ((letters >= ord(" ")) & (letters <= ord("~"))).all(axis=1)
            is_open &= ~is_named | (claimed + _CHUNK.itemsize + following["size"] > present)
        sizes = np.where(is_open, present, claimed)
        self.is_cut_off = sizes > present
        self.sizes = sizes - sizes % np.maximum(self.formats["width"] * self.formats["channels"], 1)


def _formats(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    coding, bits = found["coding"], found["bits"]
    if (is_extended := coding == _EXTENSIBLE).any():
        is_extended &= (found["size"] >= 40) & (found["family"] == _STANDARD_FAMILY)
        coding = np.where(is_extended, found["true_coding"], coding)
    formats = np.empty(len(found), FORMAT)
    formats["width"], formats["is_float"] = bits >> 3, (coding == _FLOATS) & (bits == 32)
    formats["channels"], formats["rate"] = found["channels"], found["rate"]
    is_known = (coding == _INTEGERS) & (bits <= 32) & (bits & 7 == 0) | (formats["is_float"] == 1)
    is_known &= (found["size"] >= 16) & (found["rate"] > 0) & (found["frame_bytes"] > 0)
    return formats, is_known & (found["frame_bytes"] == formats["width"] * formats["channels"])
