"""Compares torchdali with DALI on the training recipe, in dynamic mode and through the proxy."""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import folders
import torch
from loaders import Case
from measure import measure

# "captured" is dynamic mode with `next_epoch(capture=True)`.
MODES = ["dynamic", "captured", "proxy", "pipeline"]
LIBRARIES = ["dali", "torchdali"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--modes", nargs="+", choices=MODES, default=["dynamic", "proxy"])
    add("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    add("--cpu", action="store_true", help="do not use the GPU")
    add("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--batch-size", type=int, help="256 on the GPU, 64 on the CPU")
    add("--files", type=int, default=6400, help="how many files to read; repeated if need be")
    add("--seconds", type=float, default=1.5, help="for each measurement")
    add("--prefetch", type=int, default=4, help="the pipelines' prefetch_queue_depth")
    add("--dali-loads", type=float, nargs="+", default=[0.65, 0.75, 0.9, 1.0], help="to try")
    options = parser.parse_args()
    gpu = torch.cuda.is_available() and not options.cpu
    print("| mode | library | images/s | ratio | host cores | peak GPU MiB |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        files = folders.photographs(options.data, options.files)
        data = folders.repeat(files, options.files, Path(scratch))
        batch_size = options.batch_size or (256 if gpu else 64)
        case = Case("", data, "train", batch_size, options.threads, gpu)
        for mode in options.modes:
            baseline = 0.0
            for library in options.libraries:
                own = replace(case, library=library, mode=mode, prefetch=options.prefetch)
                loads = options.dali_loads[: None if library == "dali" and gpu else 1]
                tries = (replace(own, hw_decoder_load=load) for load in loads)
                rate, cores, memory = max(measure(each, options.seconds) for each in tries)
                baseline = baseline or rate
                figures = f"{rate:,.0f} | {rate / baseline:.2f} | {cores:.1f} | {memory:,.0f}"
                print(f"| {mode} | {library} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
