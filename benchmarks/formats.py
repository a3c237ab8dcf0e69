"""Compares torchdali with DALI on whole pipelines that read other data formats."""

import argparse
import functools
import importlib
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import folders
import format_cases
from imagenet import has_dali
from loaders import PACKAGES
from measure import PROCESSES, steps_per_second

CASES = format_cases.collect()


def _rate(
    name: str, folder: Path, options: Any, package: str, depth: int, **decoding: Any
) -> float:
    case, library, gpu = CASES[name], importlib.import_module(package), not options.cpu
    batch_size = options.batch_size or case.batch_size
    settings = {"device_id": 0 if gpu else None, "prefetch_queue_depth": depth, "seed": 1}
    with library.Pipeline(batch_size, options.threads, **settings) as pipe:
        decoding["device"] = "mixed" if gpu else "cpu"
        pipe.set_outputs(*case.graph(library, folder, gpu, decoding))

    def run(seconds: float) -> float:
        return batch_size * steps_per_second(pipe.run, seconds, 2 * depth, gpu)

    run(0)
    run(min(options.seconds, 1.5))
    return run(options.seconds)


def rate(*arguments: Any, **decoding: Any) -> float:
    """Samples per second, in a process of its own."""
    with ProcessPoolExecutor(1, PROCESSES) as process:
        return process.submit(_rate, *arguments, **decoding).result()


def report(name: str, folder: Path, options: argparse.Namespace) -> None:
    case, measure = CASES[name], functools.partial(rate, name, folder, options)
    samples = options.samples or case.samples
    case.write(folder, folders.photographs(options.data, samples), samples)
    ours, theirs = measure(PACKAGES["torchdali"], 2), 0.0
    if "dali" in options.libraries and name != "parquet":  # DALI has no such reader.
        is_tuned = case.decodes_images and not options.cpu
        loads = [{"hw_decoder_load": load} for load in options.dali_loads] if is_tuned else [{}]
        settings = [(depth, load) for depth in options.dali_depths for load in loads]
        theirs = max(measure(PACKAGES["dali"], depth, **load) for depth, load in settings)
    peer = f"{theirs:,.0f} | {ours / theirs:.2f}" if theirs else " | "
    print(f"| {name} | {ours:,.0f} | {peer} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--cases", nargs="+", choices=CASES, default=[*CASES])
    add("--libraries", nargs="*", default=["dali"] * has_dali(), help="to compare with")
    add("--cpu", action="store_true", help="do not use the GPU")
    add("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--batch-size", type=int, help="by default the case's own")
    add("--samples", type=int, help="in the data set; by default the case's own")
    add("--seconds", type=float, default=2.0, help="for each measurement")
    add("--dali-loads", type=float, nargs="+", default=[0.65, 0.75, 0.9])
    add("--dali-depths", type=int, nargs="+", default=[2, 4])
    options = parser.parse_args()
    print("| pipeline | torchdali, samples/s | DALI | ratio |\n|---|--:|--:|--:|")
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            report(name, Path(folder), options)


if __name__ == "__main__":
    main()
