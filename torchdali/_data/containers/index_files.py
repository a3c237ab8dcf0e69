"""Reads the index files of TFRecord and RecordIO, and judges whether an index is complete."""

import io
import re
from contextlib import suppress

import numpy as np

from torchdali._storage import text

_PAIR = re.compile(r"[0-9]{1,18}\s+[0-9]{1,18}")


def read_pairs(path: str, expected: str) -> np.ndarray:
    """Two rows with the two whole numbers of each line."""
    try:
        lines = "".join(text.blocks(path))
    except FileNotFoundError:
        raise FileNotFoundError(
            f"the index {path} does not exist; without `index_path` it is built in memory"
        ) from None
    if not lines.strip():
        return np.empty((2, 0), np.int64)
    with suppress(ValueError):
        table = np.loadtxt(io.StringIO(lines), np.int64, comments=None, ndmin=2)
        if table.shape[1] == 2 and table.min() >= 0:
            return table.T
    # NumPy's message does not count blank lines.
    number, line = next(row for row in text.filled_lines([lines]) if not _PAIR.fullmatch(row[1]))
    raise text.bad_line(path, number, expected, line)


def empty(path: str) -> ValueError:
    return ValueError(f"the index {path} is empty; without `index_path` it is built in memory")


def gaps(starts: np.ndarray, ends: np.ndarray, size: int) -> np.ndarray:
    """Where each run of a file's bytes starts that lies in none of these ranges."""
    order = starts.argsort(kind="stable")
    covered = np.append(0, np.maximum.accumulate(ends[order]))
    return covered[covered < np.append(starts[order], size)]


def refuse_lone_gap(index_path: str, path: str, offsets: np.ndarray | list[int]) -> None:
    """An index lacks one run of records if it was cut off, or if its file has grown since.

    Only a selection that was made on purpose has several gaps.
    """
    if len(offsets) == 1:
        raise ValueError(
            f"the index {index_path} leaves out what is at offset {offsets[0]} of {path}, so it "
            "seems to be cut off, out of date or of another file. Leave it out to read everything, "
            "or pass `partial_index=True` to read only what it lists"
        )
