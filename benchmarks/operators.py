"""Times each operator beside DALI's, on a ragged batch of photographs that is on the device.

With ``--cpu``, it gives the CPU time of the most used image operators.
"""

import argparse
import functools
import importlib
import itertools
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import folders
import numpy as np
import torch
from imagenet import has_dali
from loaders import PACKAGES
from operator_cases import CASES, GPU_CASES, MOST_USED
from PIL import Image

LAYOUTS = {
    "images": "HWC",
    "mosaics": "HW",
    "sequences": "FHWC",
    "volumes": "DHWC",
    "spectra": "ft",
}


@functools.cache
def pixels_of(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("RGB"))


def sample_of(kind: str, path: Path) -> np.ndarray:
    image = pixels_of(path)
    height, width, _ = image.shape
    rows, columns = (
        np.indices((height, width), np.float32) if kind in ("rows", "columns") else (0, 0)
    )
    makers = {
        "files": lambda: np.fromfile(path, np.uint8),
        "images": lambda: image,
        "mosaics": lambda: image[: height & -2, : width & -2, 1],
        "masks": lambda: image[::4, ::4, 0] >> 5,
        "sequences": lambda: np.stack(
            [image[i::2, j::2][: height // 2, : width // 2] for i in (0, 1) for j in (0, 1)]
        ),
        "volumes": lambda: np.resize(image, (48, 40 + height // 12, 40 + width // 12, 1)),
        "points": lambda: image[:, :20, :2].reshape(-1, 2) / np.float32(255),
        "rows": lambda: rows + np.sin(columns / 20) * 5,
        "lines": lambda: image[0],
        "boxes": lambda: (
            np.sort(image[:8, :2, :2], axis=1).reshape(8, 4) / np.float32(256)
            + np.float32([0, 0, 1e-3, 1e-3])
        ),
        "labels": lambda: image[:8, 0, 0].astype(np.int32) + 1,
        "sounds": lambda: image[::2, ::2, 1].ravel() / np.float32(128) - 1,
        "spectra": lambda: np.resize(image, (257, width)) + np.float32(1),
        "columns": lambda: columns * np.float32(0.9),
    }
    return np.ascontiguousarray(makers[kind]())


class Bench:
    """One library, with its own copy of the inputs."""

    def __init__(self, package: str, files: list[Path], options: argparse.Namespace) -> None:
        self.library, self.files, self.options = importlib.import_module(package), files, options
        # CPU time counts every thread, and other programs on the machine hardly change it.
        self.clock = time.process_time if options.cpu else time.perf_counter
        self.device = "cpu" if options.cpu else "gpu"
        self.batch = functools.cache(self._batch)

    def _pipeline(self, depth: int) -> Any:
        settings = {"device_id": None if self.options.cpu else 0, "prefetch_queue_depth": depth}
        return self.library.Pipeline(len(self.files), self.options.threads, seed=1, **settings)

    def _batch(self, kind: str) -> Any:
        samples = [sample_of(kind, path) for path in self.files]
        with self._pipeline(1) as pipe:
            source = self.library.fn.external_source([samples], layout=LAYOUTS.get(kind))
            pipe.set_outputs(source if self.options.cpu else source.gpu())
        return pipe.run()[0]

    def pipeline(self, name: str, depth: int) -> Any:
        kinds, graph = CASES[name]
        feeds = {kind: itertools.repeat(self.batch(kind)) for kind in kinds}
        with self._pipeline(depth) as pipe:
            source = functools.partial(
                self.library.fn.external_source, device=self.device, no_copy=True
            )
            nodes = {kind: source(feed) for kind, feed in feeds.items()}
            outputs = graph(self.library, *(nodes[kind] for kind in kinds))
            pipe.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
        return pipe

    def _wait(self) -> None:
        if not self.options.cpu:
            torch.cuda.synchronize()

    def _seconds_per_batch(self, pipe: Any, count: int) -> float:
        self._wait()
        start = self.clock()
        for _ in range(count):
            pipe.run()
        self._wait()
        return (self.clock() - start) / count

    def milliseconds(self, name: str) -> float:
        """For one batch, at the best prefetch depth."""
        times = []
        for depth in self.options.depths:
            pipe = self.pipeline(name, depth)
            self._seconds_per_batch(pipe, 2 * depth)
            count = max(int(self.options.seconds / self._seconds_per_batch(pipe, 8)), 8 * depth)
            times.append(self._seconds_per_batch(pipe, count))
        return 1e3 * min(times)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with JPEG photographs, at any depth")
    add("--operators", nargs="+", choices=CASES, metavar="NAME")
    add("--cpu", action="store_true", help="do not use the GPU")
    add("--batch-size", type=int, default=256)
    add("--threads", type=int, default=4)
    add("--depths", type=int, nargs="+", default=[2, 8], help="the prefetch depths to try")
    add("--seconds", type=float, default=0.25, help="for each measurement")
    return parser.parse_args()


def main() -> None:
    options, ratios = parse_arguments(), []
    warnings.simplefilter("ignore", DeprecationWarning)
    files = folders.photographs(options.data, options.batch_size)
    files = [*itertools.islice(itertools.cycle(files), options.batch_size)]
    ours = Bench(PACKAGES["torchdali"], files, options)
    theirs = Bench(PACKAGES["dali"], files, options) if has_dali() else None
    print(f"{len(files)} images, {sum(pixels_of(path).nbytes for path in files) / 1e6:.0f} MB\n")
    print("| operator | DALI, ms | torchdali, ms | ratio |\n|---|--:|--:|--:|")
    for name in options.operators or (MOST_USED if options.cpu else GPU_CASES):
        own = ours.milliseconds(name)
        try:
            other = theirs.milliseconds(name) if theirs else None
        except (RuntimeError, ValueError) as error:
            print(f"| {name} | fails: {str(error).strip()[-200:]!r} | {own:.2f} | |", flush=True)
            continue
        ratios += [other / own] if other else []
        shown = (f"{other:.2f}", f"{other / own:.2f}") if other else ("", "")
        print(f"| {name} | {shown[0]} | {own:.2f} | {shown[1]} |", flush=True)
    if ratios:
        print(f"| geometric mean of {len(ratios)} | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
