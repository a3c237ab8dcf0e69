"""Measures how long a large file list takes to load in each form, and its first checkpoint."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from indexing import FILES_PER_CLASS

from torchdali import Pipeline, fn

# The header of each form, and its line for a row's number, name and label.
FORMS = {
    "plain list": ("", "{1} {2}\n"),
    "CSV": ("path,label\n", "{1},{2}\n"),
    "CSV, quoted, with CRLF": ('"path";"label"\r\n', '"{1}";"{2}"\r\n'),
    "CSV, four columns": (",path,split,label\n", "{0},{1},train,{2}.0\n"),
}


def write(path: Path, form: str, rows: int) -> None:
    """The files need not exist, for none is read."""
    header, line = FORMS[form]
    with path.open("w", newline="") as file:
        file.write(header)
        for row in range(rows):
            label = row // FILES_PER_CLASS
            file.write(line.format(row, f"n{label:08}/n{label:08}_{row}.JPEG", label))


def _seconds(work: Callable[[], object]) -> tuple[float, float]:
    start, cpu_start = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - cpu_start


def _pipeline(**arguments: object) -> Pipeline:
    with Pipeline(256, 4, device_id=None, enable_checkpointing=True) as pipe:
        pipe.set_outputs(*fn.readers.file(name="files", random_shuffle=True, **arguments))
    return pipe


def _start(path: Path, rows: int) -> tuple[float, ...]:
    _pipeline(files=[__file__]).build()  # What is set up once is no part of loading.
    pipe = _pipeline(file_list=path, file_root=path.parent)
    seconds = *_seconds(pipe.build), *_seconds(pipe.checkpoint)
    if (found := pipe.epoch_size("files")) != rows:
        raise RuntimeError(f"{found} of {rows} rows were found")
    return seconds


def measure(path: Path, rows: int) -> tuple[float, ...]:
    """The seconds and CPU seconds of `build()`, and those of `checkpoint()`, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_start, path, rows).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=13_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    print("| form | build, s | build, CPU s | checkpoint, s | checkpoint, CPU s |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for form in FORMS:
            write(path := Path(folder, "list"), form, options.rows)
            runs = [measure(path, options.rows) for _ in range(options.repeats)]
            cells = (f"{statistics.median(column):.2f}" for column in zip(*runs, strict=True))
            print(f"| {form} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
