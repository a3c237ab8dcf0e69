"""Patches of scanned volumes, as networks for medical segmentation train on them."""

from pathlib import Path
from typing import Any

import numpy as np

from format_cases import FormatCase

# Four modalities, at the size that brain scans have once their background is cut off.
_CHANNELS, _EXTENTS, _PATCH = 4, (140, 170, 140), 128


def _write(folder: Path, photographs: list[Path], samples: int) -> None:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((_CHANNELS, *np.add(_EXTENTS, 16)), np.float32)
    for index in range(samples):
        depth, height, width = _EXTENTS + rng.integers(-8, 16, 3)
        volume = values[:, :depth, :height, :width].copy()
        np.save(folder / f"{index:04}_x.npy", volume)
        np.save(folder / f"{index:04}_y.npy", (volume[:1] > 1).astype(np.uint8))


def _graph(library: Any, folder: Path, gpu: bool, decoding: dict[str, Any]) -> tuple[Any, ...]:
    fn = library.fn
    position = {f"crop_pos_{axis}": fn.random.uniform(range=(0.0, 1.0)) for axis in "xyz"}
    flips = {name: fn.random.coin_flip() for name in ("horizontal", "vertical", "depthwise")}

    def patches(pattern: str, name: str) -> Any:
        files = sorted(map(str, folder.glob(pattern)))
        volumes = fn.readers.numpy(files=files, shuffle_after_epoch=True, seed=1, name=name)
        patch = fn.crop(fn.reshape(volumes, layout="CDHW"), crop=[_PATCH] * 3, **position)
        return fn.flip(patch.gpu() if gpu else patch, **flips)

    images, masks = patches("*_x.npy", "reader"), patches("*_y.npy", "masks")
    images = images * fn.random.uniform(range=(0.7, 1.3))
    return fn.noise.gaussian(images, stddev=fn.random.uniform(range=(0.0, 0.33))), masks


CASES = {"numpy-3d": FormatCase(_write, _graph, batch_size=4, samples=16)}
