"""Compares this checkout with another one, such as the last release, on the GPU benchmarks.

A shared machine's speed drifts by more than the differences that matter here. So each checkout
keeps a loader alive in a process of its own, and the two take many short turns.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import folders
import format_cases
import torch
from loaders import Case, steps
from measure import steps_per_second

_LOADER = {"library": "torchdali-loader", "half": False, "epoch": 128_000}
SCENARIOS: dict[str, dict[str, Any]] = {
    "train": {},
    "val": {"recipe": "val"},
    "rand-augment": {"recipe": "rand-augment"},
    "jitter-blur": {"recipe": "jitter-blur"},
    "gpu-cache": {"cache": "gpu"},
    "loader": _LOADER,
    "loader-augment": {**_LOADER, "recipe": "augment"},
    "tfrecord": {},
    "web-mix": {},
    "all-progressive": {},
    "all-png": {},
}
SAVED_AGAIN = {
    "web-mix": folders.as_web_mix,
    "all-progressive": folders.as_progressive,
    "all-png": folders.as_pngs,
}
WITH_OWN_DATA = "tfrecord", *SAVED_AGAIN
# In each of the two processes.
_batches: Iterator[Any]


def _open(name: str, case: Case) -> None:
    global _batches
    if name == "tfrecord":
        import torchdali

        decoding = {"device": "mixed" if case.gpu else "cpu"}
        graph = format_cases.collect()[name].graph
        with torchdali.Pipeline(case.batch_size, case.threads, seed=1) as pipe:
            pipe.set_outputs(*graph(torchdali, Path(case.data), case.gpu, decoding))
        _batches = iter(pipe.run, None)
    else:
        _batches = steps(case)
    _run(0)  # This compiles the kernels.
    _run(1.5)


def _run(seconds: float) -> float:
    """Batches per second."""
    return steps_per_second(_batches.__next__, seconds, 2, torch.cuda.is_initialized())


def _turn(seconds: float) -> float:
    _run(seconds / 3)  # This uses up what was prefetched during the other's turn.
    return _run(seconds)


def _use(checkout: Path) -> None:
    sys.path.insert(0, str(checkout.resolve()))
    import torchdali

    if checkout.resolve() not in Path(torchdali.__file__).parents:
        raise RuntimeError(f"{checkout} has no torchdali")


def write(kind: str, photographs: list[Path], count: int, folder: Path) -> str:
    folder.mkdir()
    if kind == "tfrecord":
        format_cases.collect()[kind].write(folder, photographs, count)
        return str(folder)
    if kind in SAVED_AGAIN:
        photographs = SAVED_AGAIN[kind](photographs, folder / "originals")
    return folders.repeat(photographs, count, folder / "copies")


def report(name: str, case: Case, pair: list[ProcessPoolExecutor], options: Any) -> None:
    for opening in [process.submit(_open, name, case) for process in pair]:
        opening.result()
    rates: list[list[float]] = [[], []]
    for turn in range(options.turns):
        for side in (0, 1) if turn % 2 else (1, 0):
            rates[side].append(pair[side].submit(_turn, options.seconds).result())
    other, this = (statistics.mean(own) * case.batch_size for own in rates)
    error = statistics.stdev(b / a for a, b in zip(*rates, strict=True)) / options.turns**0.5
    print(f"| {name} | {other:,.0f} | {this:,.0f} | {this / other:.3f} ± {error:.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("other", type=Path, help="the other checkout, with its C helper built")
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--scenarios", nargs="+", choices=SCENARIOS, default=[*SCENARIOS])
    add("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--batch-size", type=int, default=256)
    add("--files", type=int, default=12800, help="how many files to read; repeated if need be")
    add("--turns", type=int, default=16, help="for each checkout; at least 2")
    add("--seconds", type=float, default=0.4, help="for each turn")
    options = parser.parse_args()
    spawn, here = multiprocessing.get_context("spawn"), Path(__file__).parents[1]
    pair = [ProcessPoolExecutor(1, spawn, _use, (root,)) for root in (options.other, here)]
    photographs = folders.photographs(options.data, options.files)
    common = {"batch_size": options.batch_size, "threads": options.threads}
    common |= {"library": "torchdali", "gpu": torch.cuda.is_available()}
    print("| scenario | other, images/s | this | ratio and its standard error |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, pair[0], pair[1]:
        kinds = {name: name if name in WITH_OWN_DATA else "jpeg" for name in options.scenarios}
        data = {
            kind: write(kind, photographs, options.files, Path(scratch, kind))
            for kind in set(kinds.values())
        }
        for name, kind in kinds.items():
            report(name, Case(data=data[kind], **common | SCENARIOS[name]), pair, options)


if __name__ == "__main__":
    main()
