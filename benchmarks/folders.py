"""Makes the benchmark's data sets from a folder of photographs."""

import itertools
import math
import multiprocessing
import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

CLASSES = 100


def photographs(folder: Path, limit: int) -> list[Path]:
    found = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not found:
        raise SystemExit(f"no JPEG files in {folder}")
    return found[:: max(len(found) // limit, 1)][:limit]


def repeat(files: list[Path], count: int, root: Path) -> str:
    """An image folder of `count` real copies, so that every file has its own pages."""
    for index, file in zip(range(count), itertools.cycle(files)):
        folder = root / f"{index * CLASSES // count:03}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / f"{index:06}{file.suffix}")
    return str(root)


def with_other_formats(files: list[Path], folder: Path) -> list[Path]:
    """Of every 100 files, 10 become progressive JPEGs, with their own tables, and 2 PNGs."""
    mixed = []
    for index, file in enumerate(files):
        if index % 10 == 5:
            mixed.append(folder / f"progressive{index}.jpg")
            Image.open(file).save(mixed[-1], progressive=True, quality="keep")
        elif index % 50 == 20:
            mixed.append(folder / f"lossless{index}.png")
            Image.open(file).convert("RGB").save(mixed[-1])
        else:
            mixed.append(file)
    return mixed


def _save_again(file: Path, path: Path, options: dict[str, Any]) -> None:
    image = Image.open(file)
    (image if options.get("quality") == "keep" else image.convert("RGB")).save(path, **options)


def _saved_again(files: list[Path], folder: Path, options: list[dict[str, Any]]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index}.{each['format']}" for index, each in enumerate(options)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as processes:
        [*processes.map(_save_again, itertools.cycle(files), paths, options)]
    return paths


def as_progressive(files: list[Path], folder: Path) -> list[Path]:
    options = {"format": "jpeg", "progressive": True, "quality": "keep"}
    return _saved_again(files, folder, [options] * len(files))


def as_pngs(files: list[Path], folder: Path) -> list[Path]:
    return _saved_again(files, folder, [{"format": "png"}] * len(files))


def as_web_mix(files: list[Path], folder: Path) -> list[Path]:
    """Of every 100 files, 65 are sequential JPEGs, 25 progressive JPEGs, 8 PNGs and 2 WebPs."""
    jpeg = {"format": "jpeg", "subsampling": "4:2:0", "optimize": True}
    hundred = [jpeg] * 65 + [jpeg | {"progressive": True}] * 25
    hundred += [{"format": "png"}] * 8 + [{"format": "webp"}] * 2
    rng, options = random.Random(0), hundred * math.ceil(len(files) / 100)
    rng.shuffle(options)
    return _saved_again(files, folder, [o | {"quality": rng.randint(75, 95)} for o in options])


def twelve_megapixels(files: list[Path], folder: Path, count: int = 8) -> list[Path]:
    """4000x3000 4:2:0 mosaics. Enlarged photographs would have too little detail to decode."""
    tiles = itertools.cycle(files)
    paths = [folder / f"large{index}.jpg" for index in range(count)]
    for path in paths:
        mosaic = Image.new("RGB", (4000, 3000))
        for corner in itertools.product(range(0, 4000, 500), range(0, 3000, 375)):
            mosaic.paste(Image.open(next(tiles)).convert("RGB").resize((500, 375)), corner)
        mosaic.save(path, quality=90, subsampling="4:2:0")
    return paths
