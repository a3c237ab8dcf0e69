"""Reads a COCO annotation file."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from torchdali._data.coco.index import CocoIndex, Lists
from torchdali._data.coco.masks import box_of_polygons, box_of_runs, decode_run_lengths
from torchdali._graph.arguments import Path, as_tuple
from torchdali._graph.operator import Operator
from torchdali._runtime.strings import StringTable
from torchdali._storage.text import open_text

_Parsed = TypeVar("_Parsed")
_Id = int | str
_NUMBERS = frozenset([int, float])
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]*)?")
_DIGITS = re.compile(r"-?[0-9]{1,100}")


class Options(Operator):
    """The arguments of ``readers.coco`` that say what is made of the annotations."""

    images: Path | Sequence[Path] = ()
    ltrb: bool = False
    ratio: bool = False
    size_threshold: float = 0.1
    include_iscrowd: bool = True
    skip_empty: bool = False
    avoid_class_remapping: bool = False
    polygon_masks: bool = False
    masks: bool = False
    pixelwise_masks: bool = False
    image_ids: bool = False

    @property
    def has_polygons(self) -> bool:
        return self.polygon_masks or self.masks


class _Image(NamedTuple):
    id: _Id
    name: str
    size: tuple[int, int]


class _Object(NamedTuple):
    place: int
    image_id: _Id
    category: _Id
    box: Sequence[float]
    is_unwanted: bool
    polygons: list[np.ndarray]
    run_lengths: np.ndarray | None


def _integer(value: Any, name: str, bits: int = 32) -> int:
    if not isinstance(value, int | float) or value % 1 or abs(value) >= 1 << bits - 1:
        raise ValueError(f"`{name}` must be an integer of up to {bits} bits, but is {value!r:.80}")
    return int(value)


def _unquoted(value: Any) -> Any:
    """Converters from XML leave numbers in quotes."""
    return float(value) if isinstance(value, str) and _DECIMAL.fullmatch(value) else value


def _id(entry: dict[str, Any], name: str, must_be_integer: bool = False) -> _Id:
    """Tools differ in whether they put numbers in quotes, even within one file."""
    if isinstance(value := entry[name], str):
        if _DIGITS.fullmatch(value):
            value = int(value)
        elif not must_be_integer:
            return value
    return _integer(value, name, 32 if must_be_integer else 384)


def _box(value: Any) -> Sequence[float] | None:
    """None if there is none. Converters write zeros for an object that only has a mask."""
    if not value:
        return None
    box = value if isinstance(value, list) else []
    if not _NUMBERS.issuperset(map(type, box)):
        box = [*map(_unquoted, box)]
    if len(box) != 4 or not all(type(v) in _NUMBERS and abs(v) < 1e38 for v in box):
        raise ValueError(f"`bbox` must be four numbers, but is {value!r:.80}")
    if box[2] < 0 or box[3] < 0:
        raise ValueError(f"`bbox` is [x, y, width, height], so {box} has a negative size")
    return box if any(box) else None


class AnnotationFile:
    def __init__(self, path: str, options: Options) -> None:
        self._path, self._options = path, options
        self._has_masks = options.has_polygons or options.pixelwise_masks
        self._images: dict[_Id, _Image] = {}
        self._categories: dict[_Id, tuple[int, Any]] = {}

    def index(self) -> CocoIndex:
        try:
            with open_text(self._path) as text:
                content = json.load(text, object_hook=self._slim)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self._path} is not valid JSON: {error}") from None
        if not isinstance(content, dict) or "images" not in content:
            raise ValueError(f'{self._path} is not a COCO annotation file: it has no "images"')
        self._parse(content, "images", self._add_image)
        self._parse(content, "categories", self._add_category)
        found = [*filter(None, self._parse(content, "annotations", self._object))]
        objects = defaultdict(list)
        for item, is_large in zip(found, self._are_large(found), strict=True):
            if is_large and not item.is_unwanted:
                objects[item.image_id].append(item)
        images = self._selected()
        if self._options.skip_empty:
            images = [image for image in images if objects[image.id]]
        if not images:
            raise ValueError(f"{self._path} has no images to read")
        return self._arrays(images, [objects[image.id] for image in images])

    def _slim(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Outlines are most of a file, and as Python numbers would take gigabytes."""
        outlines = entry.get("segmentation")
        if outlines and not self._has_masks and entry.get("bbox") not in (None, [], [0, 0, 0, 0]):
            del entry["segmentation"]
        elif isinstance(outlines, list):
            try:
                entry["segmentation"] = [np.array(points, np.float32) for points in outlines]
            except (TypeError, ValueError, OverflowError):
                return entry  # It is reported later, with its place.
        return entry

    def _parse(
        self, content: dict[str, Any], section: str, parse: Callable[[int, Any], _Parsed]
    ) -> list[_Parsed]:
        entries, parsed = content.pop(section, None) or [], list[_Parsed]()
        if not isinstance(entries, list):
            raise ValueError(f'{self._path}: "{section}" must be a list')
        try:
            for entry in entries:
                if not isinstance(entry, dict):
                    raise TypeError(f"expected an object, but got {entry!r:.80}")
                parsed.append(parse(len(parsed), entry))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{self._path}, {section}[{len(parsed)}]: {reason}") from None
        return parsed

    def _add_image(self, place: int, entry: dict[str, Any]) -> None:
        options, name, size = self._options, entry["file_name"], (0, 0)
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"`file_name` must be a name, but is {name!r:.80}")
        if options.ratio or options.pixelwise_masks:
            height, width = _unquoted(entry["height"]), _unquoted(entry["width"])
            size = _integer(height, "height"), _integer(width, "width")
            if min(size) < 1:
                raise ValueError(f"`height` and `width` must be positive, but are {size}")
        image = _Image(_id(entry, "id", options.image_ids), name, size)
        if (first := self._images.setdefault(image.id, image)) != image:
            raise ValueError(f"its `id` {image.id!r:.80} is also that of {first.name!r:.200}")

    def _add_category(self, place: int, entry: dict[str, Any]) -> None:
        category, name = _id(entry, "id"), entry.get("name")
        _, first = self._categories.setdefault(category, (place + 1, name))
        if first != name:
            raise ValueError(f"its `id` {category!r:.80} is also that of {first!r:.80}")

    def _object(self, place: int, entry: dict[str, Any]) -> _Object | None:
        options, image_id, box = self._options, _id(entry, "image_id"), _box(entry.get("bbox"))
        if "caption" in entry and "category_id" not in entry and not box:
            return None
        if "segments_info" in entry:
            raise ValueError("panoptic annotations are not supported; use the file of instances")
        if image_id not in self._images:
            raise ValueError(
                f'its `image_id` {entry["image_id"]!r:.80} is the `id` of none of the "images". To '
                "read a part of a data set, keep the whole file and give the reader `images`"
            )
        category = _id(entry, "category_id", options.avoid_class_remapping)
        crowd = entry.get("iscrowd") or 0
        is_unwanted = not options.include_iscrowd and _integer(crowd, "iscrowd") != 0
        outlines, polygons, run_lengths = entry.get("segmentation"), [], None
        if isinstance(outlines, dict):
            if options.has_polygons and crowd in (0, "0"):
                raise ValueError("its mask has run lengths, not polygons; use `pixelwise_masks`")
            if options.pixelwise_masks:
                run_lengths = self._run_lengths(outlines, self._images[image_id].size)
            if not box:
                size = tuple(_integer(extent, "size") for extent in outlines["size"])
                box = box_of_runs(self._run_lengths(outlines, size), size[0])
        elif outlines:
            polygons = outlines
            if not all(isinstance(p, np.ndarray) and p.ndim == 1 and ~len(p) & 1 for p in polygons):
                raise ValueError("`segmentation` must be lists of x, y, x, y, ..., or run lengths")
            box = box or _box(box_of_polygons(polygons))
        elif not entry.get("bbox") and options.size_threshold > 0 and not is_unwanted:
            raise ValueError(
                "it has no `bbox` and no `segmentation`; `size_threshold=0` gives it an empty box"
            )
        box = box or (0, 0, 0, 0)
        return _Object(place, image_id, category, box, is_unwanted, polygons, run_lengths)

    def _are_large(self, objects: list[_Object]) -> np.ndarray:
        boxes = np.array([item.box for item in objects], np.float32).reshape(-1, 4)
        sides = boxes[:, 2:].min(axis=1)
        are_large = sides >= np.float32(self._options.size_threshold)
        if (lost := ~are_large & (sides > 0)).any() and boxes.max() <= 1 and (boxes % 1).any():
            raise ValueError(
                f"{self._path}, annotations[{objects[lost.argmax()].place}]: its `bbox` is below "
                "`size_threshold`, which counts pixels, but all boxes are fractions of the image. "
                "Save them in pixels, or give `size_threshold=0`"
            )
        return are_large

    @staticmethod
    def _run_lengths(mask: dict[str, Any], size: tuple[int, ...]) -> np.ndarray:
        if tuple(mask["size"]) != size or len(size) != 2 or min(size) < 1:
            raise ValueError(f"its mask has the size {mask['size']}, but its image {list(size)}")
        counts, pixels = mask["counts"], size[0] * size[1]
        lengths = decode_run_lengths(counts) if isinstance(counts, str) else np.array(counts, int)
        if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum(dtype=float) > pixels:
            raise ValueError(f"the `counts` of its mask do not fit the image's {pixels} pixels")
        return lengths.astype(np.uint32)

    def _selected(self) -> list[_Image]:
        if not (names := [*map(os.fspath, as_tuple(self._options.images))]):
            return sorted(self._images.values(), key=lambda i: (isinstance(i.id, str), i.id))
        by_name = defaultdict(list)
        for image in self._images.values():
            by_name[image.name].append(image)
        if missing := [name for name in names if name not in by_name]:
            raise ValueError(
                f"{self._path} lacks {len(missing)} of the `images`, such as {missing[0]!r}"
            )
        return [image for name in names for image in by_name[name]]

    def _label(self, item: _Object) -> _Id:
        if self._options.avoid_class_remapping:
            return item.category
        if item.category not in self._categories:
            raise ValueError(
                f"{self._path}, annotations[{item.place}]: its `category_id` {item.category!r:.80} "
                'is not among the "categories"; list it, or give `avoid_class_remapping=True`'
            )
        return self._categories[item.category][0]

    def _arrays(self, images: list[_Image], objects: list[list[_Object]]) -> CocoIndex:
        options, counts = self._options, [*map(len, objects)]
        sizes = np.array([image.size for image in images], np.int32)
        units = sizes[:, ::-1].astype(np.float32)
        boxes = np.array([item.box for own in objects for item in own], np.float32).reshape(-1, 4)
        if options.ltrb:
            boxes[:, 2:] += boxes[:, :2]
        if options.ratio:
            boxes /= np.tile(units, 2).repeat(counts, axis=0)
        labels = [self._label(item) for own in objects for item in own]
        index = CocoIndex(
            StringTable.of(image.name for image in images),
            Lists.of(boxes, counts),
            Lists.of(np.array(labels, np.int32), counts),
        )
        if options.image_ids:
            index.ids = np.array([image.id for image in images], np.int32)
        if self._has_masks:
            index.polygons, index.vertices = _polygons(objects)
            if options.ratio and options.has_polygons:
                index.vertices.rows /= units.repeat(index.vertices.counts, axis=0)
        if options.pixelwise_masks:
            index.sizes = sizes
            masks = [[item.run_lengths for item in own] for own in objects]
            numbers = [[n for n, mask in enumerate(own) if mask is not None] for own in masks]
            encoded = [mask for own in masks for mask in own if mask is not None]
            index.encoded_objects = Lists.joined(numbers, np.int32)
            index.run_lengths = Lists.joined(encoded, np.uint32)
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
    return polygons, Lists.of(Lists.joined(outlines, np.float32).rows.reshape(-1, 2), vertex_counts)
