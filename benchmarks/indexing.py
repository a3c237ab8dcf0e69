"""Compares how long torchdali and DALI take to index many files, and how much memory they need."""

import argparse
import importlib
import multiprocessing
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from imagenet import has_dali
from loaders import PACKAGES

# As in ImageNet.
FILES_PER_CLASS = 1300


def write(folder: Path, count: int) -> dict[str, dict[str, str]]:
    """Makes empty files and a list of them. Returns the reader's arguments for each."""
    root, listing = folder / "images", folder / "list.txt"
    with listing.open("w") as lines:
        for index in range(count):
            label = index // FILES_PER_CLASS
            name = f"n{label:08}/n{label:08}_{index:07}.JPEG"
            if not index % FILES_PER_CLASS:
                (root / name).parent.mkdir(parents=True)
            (root / name).touch()
            lines.write(f"{name} {label}\n")
    by_folder = {"file_root": str(root)}
    return {"folder": by_folder, "file list": by_folder | {"file_list": str(listing)}}


def _megabytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def _build(package: str, arguments: dict[str, Any], count: int) -> tuple[float, float]:
    library = importlib.import_module(package)

    def pipeline(**arguments: Any) -> Any:
        with library.Pipeline(256, 4, device_id=None) as pipe:
            pipe.set_outputs(*library.fn.readers.file(name="files", **arguments))
        return pipe

    # What a library sets up once is no part of indexing.
    pipeline(files=[__file__]).build()
    pipe = pipeline(random_shuffle=True, **arguments)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _megabytes("VmRSS"), time.perf_counter()
    pipe.build()
    seconds, growth = time.perf_counter() - start, _megabytes("VmHWM") - before
    if (found := pipe.epoch_size("files")) != count:
        raise RuntimeError(f"{package} found {found} of {count} files")
    return seconds, growth


def measure(*arguments: Any) -> tuple[float, float]:
    """The seconds of `build()` and the growth of peak memory in MB, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_build, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--files", type=int, nargs="+", default=[130_000, 1_300_000])
    add("--libraries", nargs="+", choices=PACKAGES, default=["torchdali", *["dali"] * has_dali()])
    add("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    print("| files | from | library | build, s | peak memory, MB |\n|--:|---|---|--:|--:|")
    for count in options.files:
        with tempfile.TemporaryDirectory() as folder:
            for source, arguments in write(Path(folder), count).items():
                for name in options.libraries:
                    case = PACKAGES[name], arguments, count
                    runs = [measure(*case) for _ in range(options.repeats)]
                    seconds, growth = map(statistics.median, zip(*runs, strict=True))
                    row = f"{count:,} | {source} | {name} | {seconds:.3f} | {growth:.0f}"
                    print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
