"""The public data sets in $TORCHDALI_TEST_DATA, and the stand-ins that are used without them."""

import functools
import itertools
import os
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FOLDER = os.environ.get("TORCHDALI_TEST_DATA")
# The fewest files that each pattern must match.
CONTENTS = {
    "imagenet/*.JPEG": 100,
    "jpegsuite/baseline/*.jpg": 38,
    "jpegsuite/extended_huffman/*.jpg": 45,
    "jpegsuite/progressive_huffman/*.jpg": 50,
    "pngsuite/[!x]*.png": 161,
}
UNTESTED = (
    "ImageNet's photographs, the PNG suite and the JPEG suite: $TORCHDALI_TEST_DATA is not set. "
    "Two other photographs and generated PNGs stood in for the first two."
)


def shortfalls(folder):
    counts = {pattern: len([*Path(folder).glob(pattern)]) for pattern in CONTENTS}
    return [
        f"{counts[pattern]} of the {fewest} files {pattern}"
        for pattern, fewest in CONTENTS.items()
        if counts[pattern] < fewest
    ]


def shared_files(pattern):
    """The files of a data set, or else of its stand-in."""
    name = pattern.partition("/")[0]
    if not FOLDER and name not in STAND_INS:
        pytest.skip(f"needs {name} in $TORCHDALI_TEST_DATA")
    paths = sorted(Path(FOLDER or _stand_in(name).name).glob(pattern))
    assert paths, f"no file matches {pattern}"
    return paths


@functools.cache  # The folder lasts as long as the process.
def _stand_in(name):
    root = tempfile.TemporaryDirectory()
    (folder := Path(root.name, name)).mkdir()
    STAND_INS[name](folder)
    return root


def _write_photographs(folder):
    """scikit-learn's two, as they are and saved again in other ways."""
    source = Path(pytest.importorskip("sklearn").__file__).parent / "datasets/images"
    for name in "china", "flower":
        (folder / f"{name}.JPEG").write_bytes((source / f"{name}.jpg").read_bytes())
        with Image.open(source / f"{name}.jpg") as photo:
            variants = {
                "coarse": (photo.resize((500, 333)), {"quality": 40, "optimize": True}),
                "fine": (photo.crop((3, 1, 602, 426)), {"quality": 100, "subsampling": "4:2:2"}),
                "gray": (photo.convert("L"), {}),
                "restarts": (photo.resize((213, 143)), {"restart_marker_rows": 1}),
                "tall": (photo.crop((90, 0, 451, 427)), {"quality": 92}),
            }
        for word, (image, options) in variants.items():
            image.save(folder / f"{name}_{word}.JPEG", **options)


# For each colour type: its name in the PNG suite, its channels and its depths.
_PNG_TYPES = {
    0: ("0g", 1, (1, 2, 4, 8, 16)),
    2: ("2c", 3, (8, 16)),
    3: ("3p", 1, (1, 2, 4, 8)),
    4: ("4a", 2, (8, 16)),
    6: ("6a", 4, (8, 16)),
}
# The first row, the first column and the two steps of each pass of an interlaced file.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
_ADAM7 += [(1, 0, 2, 1)]


def _write_pngs(folder):
    """Every colour type and depth, interlaced or not, with and without a transparent colour."""
    rng = np.random.default_rng(0)
    for colour_type, (name, channels, depths) in _PNG_TYPES.items():
        for depth, interlaced, height in itertools.product(depths, (0, 1), (3, 19)):
            levels = rng.integers(2**depth, size=(height, height + 2, channels))
            chunks = [
                struct.pack(
                    ">4s2I2B2xB", b"IHDR", height + 2, height, depth, colour_type, interlaced
                )
            ]
            if colour_type == 3:
                chunks += [b"PLTE" + rng.bytes(3 * 2**depth)]
            if colour_type < 4 and height > 3:
                transparent = levels[0, 0].astype(">u2").tobytes()
                chunks += [b"tRNS" + (rng.bytes(2) if colour_type == 3 else transparent)]
            passes = [levels[y::dy, x::dx] for y, x, dy, dx in _ADAM7] if interlaced else [levels]
            rows = b"".join(_filtered_rows(part, depth) for part in passes if part.size)
            chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
            file = b"\x89PNG\r\n\x1a\n" + b"".join(map(_framed, chunks))
            (folder / f"s{height:02}{'ni'[interlaced]}{name}{depth:02}.png").write_bytes(file)


def _filtered_rows(levels, depth):
    """The rows take PNG's five filters in turn."""
    bits = levels[..., None] >> np.arange(depth)[::-1] & 1
    rows = np.packbits(bits.reshape(len(levels), -1), axis=1).astype(int)
    step = max(1, depth * levels.shape[2] // 8)
    padded = np.pad(rows, [(1, 0), (step, 0)])
    left, above, corner = around = np.stack(
        [padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]]
    )
    paeth = abs(left + above - corner - around).argmin(0).choose(around)
    guesses = [0 * rows, left, above, (left + above) // 2, paeth]
    return b"".join(bytes([y % 5, *(row - guesses[y % 5][y]) % 256]) for y, row in enumerate(rows))


def _framed(chunk):
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


STAND_INS = {"imagenet": _write_photographs, "pngsuite": _write_pngs}
