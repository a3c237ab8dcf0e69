"""Compares builds of the C helper, by the processor time that each spends on some recipes.

python benchmarks/helper_builds.py --data DIR torchdali/_kernels/_host.so OTHER/_host_avx2.so
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import torchdali
from torchdali import fn, types
from torchdali._kernels import native

COUNT, TURNS = 32, 9


class Timed:
    """Stands in for the helper, and notes how long each call takes."""

    def __init__(self, path: Path) -> None:
        self.helper, self.seconds = native.load(path.resolve()), list[float]()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            result = getattr(self.helper, name)(*arguments)
            self.seconds.append(time.thread_time() - start)
            return result

        return call


def encoded(image: Image.Image) -> np.ndarray:
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return np.frombuffer(file.getvalue(), np.uint8)


def pipeline(samples: list[np.ndarray], step: Callable[[Any], Any]) -> Callable[[], Any]:
    @torchdali.pipeline_def(
        batch_size=COUNT, num_threads=1, seed=0, exec_pipelined=False, exec_async=False
    )
    def graph() -> Any:
        return step(fn.external_source(lambda: samples, layout="HWC" * (samples[0].ndim == 3)))

    return lambda: graph().run()


def loader(paths: list[Path], *steps: Any) -> Callable[[], Any]:
    recipe = v2.Compose([v2.RandomResizedCrop(224), *steps, v2.ToImage()])
    dataset = ImageFolder(paths[0].parents[1], recipe)
    dataset.samples = [(str(path), 0) for path in paths]

    def run() -> Any:
        torch.manual_seed(0)
        return [*torchdali.DataLoader(dataset, COUNT, device="cpu", require_fast=True)]

    return run


def recipes(paths: list[Path]) -> dict[str, Callable[[], Any]]:
    images = [Image.open(path).convert("RGB") for path in paths]
    pixels = [*map(np.array, images)]
    return {
        "JPEG decoding": pipeline([*map(encoded, images)], fn.decoders.image),
        "resize": pipeline(pixels, lambda x: fn.resize(x, size=[224, 224])),
        "crop_mirror_normalize": pipeline(pixels, lambda x: fn.crop_mirror_normalize(x, std=58)),
        "rotate": pipeline(pixels, lambda x: fn.rotate(x, angle=20)),
        "gaussian_blur": pipeline(pixels, lambda x: fn.gaussian_blur(x, sigma=2)),
        "color_twist": pipeline(pixels, lambda x: fn.color_twist(x, hue=20)),
        "normalize": pipeline(pixels, fn.normalize),
        "cast": pipeline(pixels, lambda x: fn.cast(x, dtype=types.FLOAT)),
        "RandomResizedCrop": loader(paths),
        "with ColorJitter": loader(paths, v2.ColorJitter(0.4, 0.4, 0.4, 0.1)),
        "with RandAugment": loader(paths, v2.RandAugment(4, interpolation=Image.BILINEAR)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="class folders of JPEGs")
    parser.add_argument("builds", type=Path, nargs="+")
    options = parser.parse_args()
    builds = [*map(Timed, options.builds)]
    paths = (sorted(options.data.glob("*/*.[jJ][pP]*")) * COUNT)[:COUNT]
    print("| recipe |", " | ".join(f"{path}, µs per image" for path in options.builds), "|")
    print("|---" * (1 + len(builds)) + "|")
    for name, run in recipes(paths).items():
        times = np.zeros((TURNS, len(builds)))
        for turn, column in np.ndindex(times.shape):
            native.library = lambda build=builds[column]: build
            builds[column].seconds.clear()
            run()
            times[turn, column] = sum(builds[column].seconds) / COUNT
        print(f"| {name} |", " | ".join(f"{1e6 * best:.0f}" for best in times.min(axis=0)), "|")


if __name__ == "__main__":
    main()
