"""Reads the index files of TFRecord and RecordIO, and judges whether an index is complete."""

import io

import numpy as np

from torchdali._storage import text


def read_pairs(path: str, expected: str) -> np.ndarray:
    """Two rows with the two whole numbers of each line."""
    try:
        with text.open_text(path) as file, text.decoding(path):
            lines = file.read().replace("\ufeff", "")  # Joined files have it within them.
    except FileNotFoundError:
        raise FileNotFoundError(
            f"the index {path} does not exist; without `index_path` it is built in memory"
        ) from None
    if not lines.strip():
        return np.empty((2, 0), np.int64)
    try:
        table = np.loadtxt(io.StringIO(lines), np.int64, comments=None, ndmin=2)
        if table.shape[1] == 2 and table.min() >= 0:
            return table.T
    except ValueError:
        pass
    # Line by line is slower, but shows which line is wrong.
    pairs = []
    for number, line in text.filled_lines(path, io.StringIO(lines)):
        if not _is_pair(line):
            raise text.bad_line(path, number, expected, line)
        pairs.append([*map(int, line.split())])
    return np.array(pairs, np.int64).T


def _is_pair(line: str) -> bool:
    words = line.split()
    return len(words) == 2 and all(w.isascii() and w.isdigit() and len(w) < 19 for w in words)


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
