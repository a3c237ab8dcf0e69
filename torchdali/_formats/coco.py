"""Reads a COCO annotation file."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from torchdali._core.strings import StringTable
from torchdali._formats.coco_index import CocoIndex, Lists
from torchdali._formats.coco_masks import decode_run_lengths
from torchdali._formats.text import open_text

_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class Options:
    """Named as the arguments of ``readers.coco``."""

    images: Sequence[str]
    ltrb: bool
    ratio: bool
    skip_empty: bool
    size_threshold: float
    include_iscrowd: bool
    avoid_class_remapping: bool
    image_ids: bool
    polygon_masks: bool
    pixelwise_masks: bool


class _Image(NamedTuple):
    id: int
    name: str
    size: tuple[int, int]


class _Object(NamedTuple):
    image_id: int
    category: int
    box: Sequence[float]
    is_unwanted: bool
    polygons: list[np.ndarray]
    run_lengths: np.ndarray | None


def _integer(value: Any, name: str, bits: int = 32) -> int:
    if not isinstance(value, int | float) or value % 1 or abs(value) >= 1 << bits - 1:
        raise ValueError(f"`{name}` must be an integer of up to {bits} bits, but is {value!r:.80}")
    return int(value)


def _joined(parts: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype, casting="unsafe")


class AnnotationFile:
    def __init__(self, path: str, options: Options) -> None:
        self._path, self._options = path, options
        self._has_masks = options.polygon_masks or options.pixelwise_masks
        self._sizes: dict[int, tuple[int, int]] = {}

    def index(self) -> CocoIndex:
        try:
            with open_text(self._path) as text:
                content = json.load(text, object_hook=self._slim)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self._path} is not valid JSON: {error}") from None
        if not isinstance(content, dict) or "images" not in content:
            raise ValueError(f'{self._path} is not a COCO annotation file: it has no "images"')
        images = self._parse(content, "images", self._image)
        self._sizes = {image.id: image.size for image in images}
        categories = self._parse(content, "categories", lambda c: _integer(c["id"], "id"))
        objects = defaultdict(list)
        least = np.float32(self._options.size_threshold)
        found = self._parse(content, "annotations", self._object)
        extents = np.array([item.box for item in found], np.float32).reshape(-1, 4)[:, 2:]
        for item, is_large in zip(found, extents.min(axis=1) >= least, strict=True):
            if is_large and not item.is_unwanted:
                objects[item.image_id].append(item)
        images = self._selected(images)
        if self._options.skip_empty:
            images = [image for image in images if objects[image.id]]
        if not images:
            raise ValueError(f"{self._path} has no images to read")
        return self._arrays(images, [objects[image.id] for image in images], categories)

    def _slim(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Outlines are most of a file, and as Python numbers would take gigabytes."""
        outlines = entry.get("segmentation")
        if outlines and not self._has_masks:
            del entry["segmentation"]
        elif isinstance(outlines, list):
            try:
                entry["segmentation"] = [np.array(points, np.float32) for points in outlines]
            except (TypeError, ValueError, OverflowError):
                return entry  # It is reported later, with its place.
        return entry

    def _parse(
        self, content: dict[str, Any], section: str, parse: Callable[[Any], _Parsed]
    ) -> list[_Parsed]:
        entries, parsed = content.pop(section, None) or [], list[_Parsed]()
        if not isinstance(entries, list):
            raise ValueError(f'{self._path}: "{section}" must be a list')
        try:
            for entry in entries:
                if not isinstance(entry, dict):
                    raise TypeError(f"expected an object, but got {entry!r:.80}")
                parsed.append(parse(entry))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{self._path}, {section}[{len(parsed)}]: {reason}") from None
        return parsed

    def _image(self, entry: dict[str, Any]) -> _Image:
        options, name, size = self._options, entry["file_name"], (0, 0)
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"`file_name` must be a name, but is {name!r:.80}")
        if options.ratio or options.pixelwise_masks:
            size = _integer(entry["height"], "height"), _integer(entry["width"], "width")
            if min(size) < 1:
                raise ValueError(f"`height` and `width` must be positive, but are {size}")
        return _Image(_integer(entry["id"], "id", 32 if options.image_ids else 128), name, size)

    def _object(self, entry: dict[str, Any]) -> _Object:
        image_id, box = _integer(entry["image_id"], "image_id", 128), entry.get("bbox")
        if not box and "category_id" not in entry:  # Such as a caption, which is always dropped.
            return _Object(image_id, 0, (0, 0, -np.inf, -np.inf), False, [], None)
        box = box or (0, 0, 0, 0)  # `size_threshold=0` keeps an object that only has a mask.
        if len(box) != 4 or not all(type(v) in (int, float) and abs(v) < 1e38 for v in box):
            raise ValueError(f"`bbox` must be four numbers, but is {box!r:.80}")
        outlines, polygons, run_lengths = entry.get("segmentation"), [], None
        if isinstance(outlines, dict):
            if self._options.pixelwise_masks and image_id in self._sizes:
                run_lengths = self._run_lengths(outlines, self._sizes[image_id])
        elif outlines:
            polygons = outlines
            if not all(isinstance(p, np.ndarray) and p.ndim == 1 and ~len(p) & 1 for p in polygons):
                raise ValueError("`segmentation` must be lists of x, y, x, y, ..., or run lengths")
        category = _integer(entry["category_id"], "category_id")
        crowd = 0 if self._options.include_iscrowd else entry.get("iscrowd") or 0
        is_unwanted = _integer(crowd, "iscrowd") != 0
        return _Object(image_id, category, box, is_unwanted, polygons, run_lengths)

    @staticmethod
    def _run_lengths(mask: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
        if tuple(mask["size"]) != size:
            raise ValueError(f"its mask has the size {mask['size']}, but its image {list(size)}")
        counts, pixels = mask["counts"], size[0] * size[1]
        lengths = decode_run_lengths(counts) if isinstance(counts, str) else np.array(counts, int)
        if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum(dtype=float) > pixels:
            raise ValueError(f"the `counts` of its mask do not fit the image's {pixels} pixels")
        return lengths.astype(np.uint32)

    def _selected(self, images: list[_Image]) -> list[_Image]:
        if not (names := self._options.images):
            return sorted(images, key=lambda image: image.id)
        by_name = {image.name: image for image in images}
        if missing := [name for name in names if name not in by_name]:
            message = f"{self._path} lacks {len(missing)} of the `images`, such as {missing[0]!r}"
            if len(missing) == len(names):
                raise ValueError(message)
            warnings.warn(f"{message}; they are left out", stacklevel=1)
        return [by_name[name] for name in names if name in by_name]

    def _labels(self, used: list[int], categories: list[int]) -> list[int]:
        if self._options.avoid_class_remapping:
            return used
        labels = {category: label for label, category in reversed([*enumerate(categories, 1)])}
        if unknown := sorted(set(used) - set(labels)):
            message = (
                f'{self._path}: {unknown[:10]} are not among its "categories", and get label 0'
            )
            warnings.warn(message, stacklevel=1)
        return [labels.get(category, 0) for category in used]

    def _arrays(
        self, images: list[_Image], objects: list[list[_Object]], categories: list[int]
    ) -> CocoIndex:
        options, counts = self._options, [*map(len, objects)]
        sizes = np.array([image.size for image in images], np.int32)
        units = sizes[:, ::-1].astype(np.float32)
        boxes = np.array([item.box for own in objects for item in own], np.float32).reshape(-1, 4)
        if options.ltrb:
            boxes[:, 2:] += boxes[:, :2]
        if options.ratio:
            boxes /= np.tile(units, 2).repeat(counts, axis=0)
        labels = self._labels([item.category for own in objects for item in own], categories)
        index = CocoIndex(
            StringTable.of(image.name for image in images),
            Lists.of(boxes, counts),
            Lists.of(np.array(labels, np.int32), counts),
        )
        if options.image_ids:
            index.ids = np.array([image.id for image in images], np.int32)
        if self._has_masks:
            index.polygons, index.vertices = _polygons(objects)
            if options.ratio and options.polygon_masks:
                index.vertices.rows /= units.repeat(index.vertices.counts, axis=0)
        if options.pixelwise_masks:
            index.sizes = sizes
            index.encoded_objects, index.run_lengths = _encoded_masks(objects)
        return index


def _polygons(objects: list[list[_Object]]) -> tuple[Lists, Lists]:
    rows, outlines, polygon_counts, vertex_counts = [], [], [], []
    for own in objects:
        end = 0
        for number, item in enumerate(own):
            for points in item.polygons:
                rows.append((number, end, end := end + len(points) // 2))
                outlines.append(points)
        polygon_counts.append(sum(len(item.polygons) for item in own))
        vertex_counts.append(end)
    polygons = Lists.of(np.array(rows, np.int32).reshape(-1, 3), polygon_counts)
    return polygons, Lists.of(_joined(outlines, np.float32).reshape(-1, 2), vertex_counts)


def _encoded_masks(objects: list[list[_Object]]) -> tuple[Lists, Lists]:
    numbers = [[n for n, item in enumerate(own) if item.run_lengths is not None] for own in objects]
    masks = [item.run_lengths for own in objects for item in own if item.run_lengths is not None]
    return (
        Lists.of(np.array([n for own in numbers for n in own], np.int32), [*map(len, numbers)]),
        Lists.of(_joined(masks, np.uint32), [*map(len, masks)]),
    )
