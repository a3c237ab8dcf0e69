"""Compares torchdali with DALI and with DataLoader + Pillow on the ImageNet recipes."""

import argparse
import functools
import importlib.util
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import folders
import torch
from loaders import Case
from measure import Result, measure

SCENARIOS = {
    "train": {},
    "val": {"recipe": "val"},
    "rand-augment": {"recipe": "rand-augment"},
    "jitter-blur": {"recipe": "jitter-blur"},
    "4-threads": {"threads": 4},
    "batch-32": {"batch_size": 32},
    "12-megapixel": {"data": "large"},
    "mixed-formats": {"data": "mixed"},
    "all-progressive": {"data": "progressive"},
    "web-mix": {"data": "web"},
    "web-mix-4-threads": {"data": "web", "threads": 4},
    "all-png": {"data": "png"},
    "gpu-cache": {"cache": "gpu"},
    "host-cache": {"cache": "host"},
    "engines": {"nvjpeg_share": 1.0},
    "resnet18": {"model": "resnet18"},
    "resnet50": {"model": "resnet50"},
}
# Not every build of DALI decodes these, so they are compared with its rate on the original JPEGs.
NOT_FOR_DALI = "web", "png"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--scenarios", nargs="+", choices=[*SCENARIOS, "all"], default=["train", "val"])
    add("--libraries", nargs="+", choices=["torchdali", "dali", "pillow"])
    add("--cpu", action="store_true", help="do not use the GPU")
    add("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--batch-size", type=int, help="256 on the GPU, 64 on the CPU")
    add("--files", type=int, default=12800, help="how many files to read; repeated if need be")
    add("--seconds", type=float, default=3.0, help="for each measurement")
    add("--dali-loads", type=float, nargs="+", default=[0.5, 0.65, 0.75, 0.9, 1.0])
    return parser.parse_args()


def has_dali() -> bool:
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))


class Comparison:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.photographs = folders.photographs(options.data, options.files)
        self.measure = functools.cache(functools.partial(measure, seconds=options.seconds))
        self.dataset = functools.cache(self._dataset)

    def _dataset(self, kind: str) -> str:
        files, count = self.photographs, self.options.files
        if kind == "mixed":
            files = folders.with_other_formats(files, self.scratch)
        elif kind == "progressive":
            files = folders.as_progressive(files, self.scratch / "progressive-originals")
        elif kind == "web":
            files = folders.as_web_mix(files, self.scratch / "web-originals")
        elif kind == "png":
            files = folders.as_pngs(files, self.scratch / "png-originals")
        elif kind == "large":
            files, count = folders.twelve_megapixels(files, self.scratch), 512
        return folders.repeat(files, count, self.scratch / kind)

    def best_dali(self, case: Case) -> tuple[Case, Result]:
        """Tries each `hw_decoder_load`, then the best one with preallocation and a deeper queue."""
        best = replace(case, library="dali", cache=None, nvjpeg_share=0.0)
        if case.gpu:
            loads = [replace(best, hw_decoder_load=load) for load in self.options.dali_loads]
            best = max(loads, key=self.measure)
            best = max(best, replace(best, preallocate=True, prefetch=4), key=self.measure)
        return best, self.measure(best)

    def report(self, scenario: str, libraries: list[str]) -> None:
        options, settings = self.options, dict(SCENARIOS[scenario])
        gpu = torch.cuda.is_available() and not options.cpu
        data = self.dataset(kind := settings.pop("data", "plain"))
        batch_size = options.batch_size or (256 if gpu else 64)
        case = Case("torchdali", data, batch_size=batch_size, threads=options.threads, gpu=gpu)
        case = replace(case, **settings)
        rows: dict[str, Result] = {}
        if case.model:
            rows["no loader"] = self.measure(replace(case, library="none"))
        if "dali" in libraries:
            is_yardstick = kind in NOT_FOR_DALI
            best, result = self.best_dali(
                replace(case, data=self.dataset("plain"), threads=options.threads)
                if is_yardstick
                else case
            )
            tuning = f" (load {best.hw_decoder_load}{', tuned' * best.preallocate})"
            rows["DALI" + " on the JPEGs" * is_yardstick + tuning * gpu] = result
        if "pillow" in libraries and scenario in ("train", "val"):
            rows["DataLoader + Pillow"] = self.measure(replace(case, library="pillow"))
        if "torchdali" in libraries:
            rows["torchdali"] = self.measure(case)
        for name, (rate, cores, memory) in rows.items():
            ratio = rate / next(iter(rows.values())).images_per_second
            speed, host = f"{rate:,.0f} | {ratio:.3f}", f"{cores:.1f} | {1e6 * cores / rate:,.0f}"
            print(f"| {scenario} | {name} | {speed} | {host} | {memory:,.0f} |", flush=True)


def main() -> None:
    options = parse_arguments()
    libraries = options.libraries or ["torchdali", "pillow", *["dali"] * has_dali()]
    print("| scenario | loader | images/s | ratio | host cores | host us/image | peak GPU MiB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(options, Path(scratch))
        for scenario in SCENARIOS if "all" in options.scenarios else options.scenarios:
            comparison.report(scenario, libraries)


if __name__ == "__main__":
    main()
