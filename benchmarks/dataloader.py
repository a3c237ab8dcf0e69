"""Compares torchdali.DataLoader with torch's on unchanged torchvision recipes."""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import folders
import torch
from loaders import Case
from measure import measure

RECIPES = ["train", "val", "augment", "jitter", "cifar"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    add("--cpu", action="store_true", help="do not use the GPU")
    add("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--batch-size", type=int, help="256 on the GPU, 64 on the CPU")
    add("--files", type=int, default=12800, help="how many files to read; repeated if need be")
    add("--epoch", type=int, default=128000, help="samples in an epoch; files repeat to fill it")
    add("--seconds", type=float, default=3.0, help="for each measurement")
    options = parser.parse_args()
    gpu = torch.cuda.is_available() and not options.cpu
    print("| recipe | loader | images/s | ratio | host cores | peak GPU MiB |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        files = folders.photographs(options.data, options.files)
        data = folders.repeat(files, options.files, Path(scratch))
        batch_size = options.batch_size or (256 if gpu else 64)
        for recipe in options.recipes:
            case = Case("torch-loader", data, recipe, batch_size, options.threads, gpu)
            case = replace(case, half=False, epoch=options.epoch)
            libraries = {"torch": "torch-loader", "torchdali.DataLoader": "torchdali-loader"}
            if recipe in ("train", "val"):
                libraries["hand-written pipeline"] = "torchdali"
            baseline = 0.0
            for name, library in libraries.items():
                rate, cores, memory = measure(replace(case, library=library), options.seconds)
                baseline = baseline or rate
                figures = f"{rate:,.0f} | {rate / baseline:.2f} | {cores:.1f} | {memory:,.0f}"
                print(f"| {recipe} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
