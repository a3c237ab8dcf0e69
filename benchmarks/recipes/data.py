"""Lays some photographs out on disk in the ways that the recipes expect."""

import csv
import io
import json
import random
import shutil
import tarfile
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = 10


def _link(file: Path, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.hardlink_to(file)
    return path


def _boxes(size: tuple[int, int], seed: int) -> list[list[float]]:
    """Seven on average, as in COCO. Each is its left, top, width and height."""
    draw, boxes = random.Random(seed), []
    for _ in range(draw.randint(1, 13)):
        extent = [side * draw.uniform(0.05, 0.7) for side in size]
        corner = [draw.uniform(0, side - part) for side, part in zip(size, extent, strict=True)]
        boxes.append([round(number, 2) for number in corner + extent])
    return boxes


def _mask(size: tuple[int, int], seed: int) -> Image.Image:
    """As in VOC: a few objects of 20 classes, outlined with 255."""
    mask = Image.new("P", size)
    mask.putpalette(random.Random(0).randbytes(768))
    for number, (left, top, width, height) in enumerate(_boxes(size, seed)[:3]):
        shape = left, top, left + width, top + height
        ImageDraw.Draw(mask).ellipse(shape, 1 + (seed + number) % 20, outline=255, width=4)
    return mask


class Data:
    """``count`` samples. Each layout is written when it is first used.

    Attributes:
        passes: how many times an epoch goes over the samples.
    """

    def __init__(self, photographs: list[Path], root: Path, count: int, passes: int = 1) -> None:
        self.root, self.count, self.passes = root, count, passes
        copies = [root / f"{index}.jpg" for index in range(len(photographs))]
        for photograph, copy in zip(photographs, copies, strict=True):
            shutil.copyfile(photograph, copy)  # Links cannot cross file systems.
        self._files = [copies[index % len(copies)] for index in range(count)]
        self.labels = [index % CLASSES for index in range(count)]
        self.captions = [f"a photograph of thing {index} on a table" for index in range(count)]

    @cached_property
    def _sizes(self) -> dict[Path, tuple[int, int]]:
        sizes = {}
        for file in dict.fromkeys(self._files):
            with Image.open(file) as image:
                sizes[file] = image.size
        return sizes

    def _linked(self, pattern: str) -> list[Path]:
        return [
            _link(file, self.root / pattern.format(number=index + 1, label=self.labels[index]))
            for index, file in enumerate(self._files)
        ]

    @cached_property
    def paths(self) -> list[str]:
        return [*map(str, self._linked("train/class{label}/{number:06}.jpg"))]

    @property
    def folder(self) -> str:
        return str(Path(self.paths[0]).parents[1])

    @cached_property
    def paths_with_bad_files(self) -> list[str]:
        """Of every 200, one is cut short and one is empty."""
        whole, paths = self._files[0].read_bytes(), [*self.paths]
        for first, content in (2, whole[: len(whole) * 3 // 4]), (5, b""):
            (path := self.root / f"bad{first}.jpg").write_bytes(content)
            paths[first::200] = [str(path)] * len(paths[first::200])
        return paths

    @cached_property
    def table(self) -> Path:
        rows = zip(self.paths, self.labels, self.captions, strict=True)
        with (path := self.root / "train.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "caption"), *rows])
        return path

    @cached_property
    def food101(self) -> Path:
        names: dict[str, list[str]] = {}
        for path in self._linked("food-101/images/dish{label}/{number}.jpg"):
            names.setdefault(path.parent.name, []).append(f"{path.parent.name}/{path.stem}")
        (meta := self.root / "food-101/meta").mkdir()
        (meta / "train.json").write_text(json.dumps(names))
        return self.root

    @cached_property
    def flowers102(self) -> Path:
        from scipy.io import savemat

        self._linked("flowers-102/jpg/image_{number:05}.jpg")
        savemat(self.root / "flowers-102/setid.mat", {"trnid": np.arange(self.count) + 1})
        savemat(self.root / "flowers-102/imagelabels.mat", {"labels": np.add(self.labels, 1)})
        return self.root

    @cached_property
    def coco(self) -> tuple[Path, Path]:
        """The folder of images, and the annotations."""
        images, objects = [], []
        for index, path in enumerate(self._linked("coco/{number:012}.jpg")):
            width, height = size = self._sizes[self._files[index]]
            images.append({"id": index, "file_name": path.name, "width": width, "height": height})
            for box in _boxes(size, index):
                ids = {"id": len(objects), "image_id": index, "category_id": 1 + len(objects) % 80}
                objects.append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        categories = [{"id": number, "name": f"thing{number}"} for number in range(1, 81)]
        content = {"images": images, "annotations": objects, "categories": categories}
        (path := self.root / "instances.json").write_text(json.dumps(content))
        return self.root / "coco", path

    @cached_property
    def voc(self) -> Path:
        year = self.root / "VOCdevkit/VOC2012"
        names = [path.stem for path in self._linked("VOCdevkit/VOC2012/JPEGImages/{number}.jpg")]
        for seed, (file, size) in enumerate(self._sizes.items()):
            _mask(size, seed).save(file.with_suffix(".png"))
        for name, file in zip(names, self._files, strict=True):
            _link(file.with_suffix(".png"), year / f"SegmentationClass/{name}.png")
        (splits := year / "ImageSets/Segmentation").mkdir(parents=True)
        (splits / "train.txt").write_text("\n".join(names))
        return self.root

    @cached_property
    def arrow(self) -> str:
        """A Hugging Face data set that holds the files' bytes, like those on the Hub."""
        import datasets

        datasets.disable_progress_bars()
        kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(num_classes=CLASSES)}
        columns = {"image": self.paths, "label": self.labels}
        dataset = datasets.Dataset.from_dict(columns, datasets.Features(kinds))
        dataset.save_to_disk(folder := str(self.root / "arrow"))
        return folder

    @cached_property
    def shards(self) -> list[str]:
        """Tar files with a ``.jpg`` and a ``.txt`` for each sample, listed once for each pass."""
        paths = [str(self.root / f"shard{number}.tar") for number in range(2)]
        for number, path in enumerate(paths):
            with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as shard:
                for index in range(number, self.count, len(paths)):
                    image, caption = self._files[index].read_bytes(), self.captions[index].encode()
                    for suffix, content in ("jpg", image), ("txt", caption):
                        member = tarfile.TarInfo(f"{index:06}.{suffix}")
                        member.size = len(content)
                        shard.addfile(member, io.BytesIO(content))
        return paths * self.passes
