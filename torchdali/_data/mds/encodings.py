"""Turns the cells of an MDS shard into outputs."""

import math
import struct
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from torchdali._data.stream.blocks import Cells

# Takes a shard's bytes, and the start and the size of a cell in each sample.
Decode = Callable[[np.ndarray, np.ndarray, np.ndarray], Cells]
# Takes one cell. Gives its type, its shape, and how many bytes come before its values.
_Describe = Callable[[memoryview], tuple[np.dtype, tuple[int, ...], int]]

_KINDS = "uint", "int", "float"
# An array names its type by its bits, plus the number of its kind.
_TYPES = {
    bits + code: np.dtype(f"{kind}{bits}")
    for bits in (8, 16, 32, 64)
    for code, kind in enumerate(_KINDS)
    if (kind, bits) != ("float", 8)
}
_NUMBERS = {dtype.name: dtype for dtype in _TYPES.values()} | {"int": np.dtype(np.int64)}
# The format does not keep a palette, so such an image is its indices.
_CHANNELS = {b"L": 1, b"P": 1, b"LA": 2, b"RGB": 3, b"RGBA": 4}
_FAULTS = ValueError, LookupError, OverflowError, struct.error


def _bytes(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Cells:
    return Cells.within(data, starts, sizes[:, None])


def _fixed(
    dtype: np.dtype, shape: tuple[int, ...], data: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> Cells:
    cells = Cells.within(data, starts, np.tile(np.array(shape, np.int64), (len(starts), 1)), dtype)
    cells.blame(sizes != math.prod(shape) * dtype.itemsize, "a cell has the wrong size")
    return cells


def _spelt(kind: type, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Cells:
    cells = Cells.scalars(values := np.zeros(len(starts), np.int64 if kind is int else np.float64))
    for row, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
        try:
            values[row] = kind(data[start : start + size].tobytes())
        except _FAULTS as error:
            cells.faults[row] = f"a cell is no 64-bit {kind.__name__}: {error}"[:200]
    return cells


def _describe_array(dtype: np.dtype | None, cell: memoryview) -> tuple[np.dtype, tuple, int]:
    at = int(dtype is None)
    rank, code = cell[at] >> 2, "BHIQ"[cell[at] & 3]
    shape = struct.unpack_from(form := f"<{rank}{code}", cell, at + 1)
    return _TYPES[cell[0]] if dtype is None else dtype, shape, at + 1 + struct.calcsize(form)


def _describe_image(cell: memoryview) -> tuple[np.dtype, tuple, int]:
    width, height, length = struct.unpack_from("<3I", cell)
    if (mode := bytes(cell[12 : 12 + min(length, 16)])) not in _CHANNELS:
        raise ValueError(f"images of the mode {mode.decode()} are not supported")
    return np.dtype(np.uint8), (height, width, _CHANNELS[mode]), 12 + length


def _described(
    describe: _Describe, layout: str, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> Cells:
    """For cells that start with their own shapes."""
    found, faults = {}, {}
    for row, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
        try:
            dtype, shape, skipped = describe(data.data[start : start + size])
            if skipped + math.prod(shape) * dtype.itemsize != size or max((0, *shape)) >> 32:
                raise ValueError("its shape does not fit its size")
            found[row] = dtype, shape, skipped
        except _FAULTS as error:
            faults[row] = f"a cell cannot be read: {error}"
    kinds = Counter((dtype, len(shape)) for dtype, shape, _ in found.values())
    if not kinds:
        raise ValueError(faults[0])
    (usual, rank), _ = kinds.most_common(1)[0]
    shapes, starts = np.zeros((len(starts), rank), np.int64), starts.copy()
    for row, (dtype, shape, skipped) in found.items():
        if (dtype, len(shape)) == (usual, rank):
            shapes[row], starts[row] = shape, starts[row] + skipped
        else:
            faults[row] = f"an array is {len(shape)}-D {dtype}, but the others {rank}-D {usual}"
    cells = Cells.within(data, starts, shapes, usual)
    cells.layout, cells.faults = layout, faults
    return cells


def decoder_of(encoding: str) -> Decode | None:
    """None if it is not supported. A pickle never is, for it can run any code."""
    name, _, rest = encoding.partition(":")
    kind, _, extents = rest.partition(":")
    if encoding in ("bytes", "str", "json", "jpeg", "png", "str_decimal"):
        return _bytes
    if encoding in _NUMBERS:
        return partial(_fixed, _NUMBERS[encoding], ())
    if encoding in ("str_int", "str_float"):
        return partial(_spelt, int if encoding == "str_int" else float)
    if encoding == "pil":
        return partial(_described, _describe_image, "HWC")
    if name != "ndarray" or (kind and kind not in _NUMBERS):
        return None
    if not extents:
        return partial(_described, partial(_describe_array, _NUMBERS.get(kind)), "")
    shape = [extent.strip() for extent in extents.split(",")]
    is_shape = kind and all(extent.isdecimal() and len(extent) < 10 for extent in shape)
    return partial(_fixed, _NUMBERS[kind], tuple(map(int, shape))) if is_shape else None
