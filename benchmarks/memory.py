"""Runs the training recipe on the web mix for a long time, and shows whether memory stays flat."""

import argparse
import collections
import itertools
import os
import tempfile
from pathlib import Path

import folders
from loaders import Case, steps
from soak import levels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--images", type=int, default=20_000_000)
    add("--files", type=int, default=12800, help="how many files to read; repeated if need be")
    add("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--rows", type=int, default=20, help="how often to report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = folders.photographs(options.data, options.files)
        files = folders.as_web_mix(files, Path(folder, "originals"))
        data = folders.repeat(files, options.files, Path(folder, "copies"))
        case = Case("torchdali", data, threads=options.threads)
        loader, batches = steps(case), -(-options.images // case.batch_size // options.rows)
        print("| images |", " | ".join(levels()), "|\n" + "|--:" * 6 + "|")
        for row in range(1, options.rows + 1):
            collections.deque(itertools.islice(loader, batches), maxlen=0)
            cells = row * batches * case.batch_size, *levels().values()
            print("|", " | ".join(f"{cell:,}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
