"""DALI's folder of preprocessed COCO annotations.

Each file but the list of names is a 32-bit count and that many little-endian items. We add
`options.json`, which DALI does not look at, to tell what the other files were saved with.
"""

import json
import os
import struct
import zlib
from typing import Any

import numpy as np

from torchdali._data.coco.index import CocoIndex, Lists
from torchdali._runtime.batch import indices_of
from torchdali._runtime.strings import StringTable
from torchdali._storage import storage, text
from torchdali._storage.batches import regular
from torchdali._storage.saving import replace_file

_ITEMS = {
    **dict.fromkeys(["offsets", "counts", "labels", "original_ids"], "<i4"),
    **dict.fromkeys(["heights", "widths", "masks_rles_idx"], "<i4"),
    **dict.fromkeys(["polygon_offset", "polygons_count", "masks_offset", "mask_count"], "<i8"),
    **dict.fromkeys(["vertices_offset", "vertices_count"], "<i8"),
    "boxes": "<f4",
    "polygon_data": "(3,)<i4",
    "vertices": "(2,)<f4",
}
# For each of the index's lists, the files of its rows, starts and counts.
_LISTS = {
    "labels": ("labels", "offsets", "counts"),
    "polygons": ("polygon_data", "polygon_offset", "polygons_count"),
    "vertices": ("vertices", "vertices_offset", "vertices_count"),
    "encoded_objects": ("masks_rles_idx", "masks_offset", "mask_count"),
}
# Before each run-length mask: its height, its width and the number of its runs.
_MASK_HEADER = struct.Struct("<3Q")


def _path(folder: str, name: str) -> str:
    return storage.join(folder, "options.json" if name == "options" else f"{name}.dat")


def _checksum(index: CocoIndex) -> int:
    """Tells whether `options.json` is about these files, or DALI has since saved over them."""
    labels, boxes = index.labels.rows.astype("<i4"), index.boxes.rows.astype("<f4")
    return zlib.crc32(boxes.tobytes(), zlib.crc32(labels.tobytes()))


def _write(folder: str, name: str, data: bytes) -> None:
    path = _path(folder, name)
    if storage.is_url(path):
        return storage.remotely(path, lambda filesystem, p: filesystem.pipe_file(p, data))
    os.makedirs(folder, exist_ok=True)
    return replace_file(path, data)  # The readers of all shards may be saving at once.


def save(index: CocoIndex, folder: str, options: dict[str, Any]) -> None:
    """``options`` are the arguments that made the index, as far as they are known."""
    names = [*map(os.fsencode, index.names)]
    if broken := [name for name in names if b"\n" in name or b"\r" in name]:
        raise ValueError(f"the name {broken[0]!r} has a line break, so it cannot be saved")
    arrays = {"boxes": index.boxes.rows.ravel()}
    for field, files in _LISTS.items():
        if (lists := getattr(index, field)) is not None:
            arrays.update(zip(files, (lists.rows, lists.starts, lists.counts), strict=True))
    if index.ids is not None:
        arrays["original_ids"] = index.ids
    if index.sizes is not None and index.encoded_objects and index.run_lengths:
        arrays["heights"], arrays["widths"] = index.sizes.T
        sizes = index.sizes.repeat(index.encoded_objects.counts, axis=0).tolist()
        parts = [struct.pack("<I", len(sizes))]
        for number, size in enumerate(sizes):
            lengths = index.run_lengths[number].astype("<u4")
            parts += [_MASK_HEADER.pack(*size, len(lengths)), lengths.tobytes()]
        _write(folder, "masks_rles", b"".join(parts))
    for name, values in arrays.items():
        items = values.astype(np.dtype(_ITEMS[name]).base).tobytes()
        _write(folder, name, struct.pack("<I", len(values)) + items)
    _write(folder, "filenames", b"\n".join([*names, b""]))
    _write(folder, "options", json.dumps(options | {"checksum": _checksum(index)}).encode())


class PreprocessedFolder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def index(self, has_ids: bool, has_polygons: bool, has_pixel_masks: bool) -> CocoIndex:
        listing = self._text("filenames")
        self._require(bool(listing.strip()) and "\0" not in listing, "filenames", "it has no names")
        names = StringTable.of(text.as_path(name) for name in listing.split("\n") if name.strip())
        labels = self._lists("labels", len(names))
        boxes = self._array("boxes", 4 * len(labels.rows)).reshape(-1, 4)
        index = CocoIndex(names, Lists(boxes, labels.starts, labels.counts), labels)
        if has_ids:
            index.ids = self._array("original_ids", len(names))
        if has_polygons or has_pixel_masks:
            index.polygons = polygons = self._lists("polygons", len(names))
            index.vertices = self._lists("vertices", len(names))
            objects, starts, ends = polygons.rows.T
            self._require_below(objects + 1, labels, polygons, "polygon_data")
            self._require_below(ends, index.vertices, polygons, "polygon_data")
            is_sound = (objects >= 0) & (starts >= 0) & (starts <= ends)
            self._require(is_sound.all(), "polygon_data", "it has a negative number or length")
        if has_pixel_masks:
            sizes = np.stack([self._array(name, len(names)) for name in ("heights", "widths")], 1)
            self._require((sizes > 0).all(), "heights", "an image has no height or no width")
            index.encoded_objects = encoded = self._lists("encoded_objects", len(names))
            self._require_below(encoded.rows + 1, labels, encoded, "masks_rles_idx")
            self._require((encoded.rows >= 0).all(), "masks_rles_idx", "it has a negative number")
            index.sizes = sizes
            index.run_lengths = self._run_lengths(sizes.repeat(encoded.counts, axis=0))
        return index

    def options(self, index: CocoIndex) -> dict[str, Any]:
        """The arguments that the folder's ``index`` was saved with. DALI records none."""
        if not storage.exists(self._path("options")):
            return {}
        try:
            options = json.loads(self._text("options"))
        except json.JSONDecodeError as error:
            reason = f"it is not JSON at offset {error.pos}"
            raise ValueError(f"{self._path('options')} is damaged: {reason}") from None
        self._require(isinstance(options, dict), "options", "it is no JSON object")
        return options if options.pop("checksum", None) == _checksum(index) else {}

    def _path(self, name: str) -> str:
        return _path(self._folder, name)

    def _require(self, condition: bool | np.bool_, name: str, reason: str) -> None:
        if not condition:
            raise ValueError(f"{self._path(name)} is damaged: {reason}")

    def _require_below(self, values: np.ndarray, limits: Lists, owner: Lists, name: str) -> None:
        fit = values[indices_of(owner.starts, owner.counts)] <= limits.counts.repeat(owner.counts)
        self._require(fit.all(), name, "it refers to an object or a vertex that does not exist")

    def _existing(self, name: str) -> str:
        if not storage.exists(path := self._path(name)):
            raise FileNotFoundError(
                f"{path} does not exist; `preprocessed_annotations` must have been saved with the "
                "same `image_ids`, `polygon_masks` and `pixelwise_masks`"
            )
        return regular(path)

    def _text(self, name: str) -> str:
        with text.open_text(self._existing(name)) as file:
            return file.read()

    def _bytes(self, name: str, may_lack: bool) -> bytes:
        """DALI writes no file for an empty array."""
        if may_lack and not storage.exists(self._path(name)):
            return bytes(4)
        return storage.read_bytes(self._existing(name))

    def _array(self, name: str, expected: int) -> np.ndarray:
        data, item = self._bytes(name, may_lack=not expected), np.dtype(_ITEMS[name])
        count, size = int.from_bytes(data[:4], "little"), 4 + expected * item.itemsize
        self._require(count == expected, name, f"it has {count} items, but should have {expected}")
        self._require(len(data) == size, name, f"it ends at offset {len(data)}, not at {size}")
        return np.frombuffer(data, item.base, offset=4).reshape(count, *item.shape)

    def _lists(self, field: str, images: int) -> Lists:
        rows_file, starts_file, counts_file = _LISTS[field]
        counts = self._array(counts_file, images)
        self._require(((counts >= 0) & (counts < 2**31)).all(), counts_file, "a count is absurd")
        lists = Lists.of(self._array(rows_file, int(counts.sum(dtype=np.int64))), counts)
        are_right = self._array(starts_file, images) == lists.starts
        self._require(are_right.all(), starts_file, f"it disagrees with {counts_file}.dat")
        return lists

    def _run_lengths(self, sizes: np.ndarray) -> Lists:
        data, masks, offset = self._bytes("masks_rles", may_lack=not len(sizes)), [], 4
        for size in sizes.tolist():
            start, reason = offset + _MASK_HEADER.size, f"the mask at offset {offset}"
            self._require(start <= len(data), "masks_rles", f"{reason} is cut off")
            height, width, count = _MASK_HEADER.unpack_from(data, offset)
            offset = start + 4 * count
            self._require(offset <= len(data), "masks_rles", f"{reason} is cut off")
            masks.append(np.frombuffer(data, "<u4", count, start))
            fits = [height, width] == size and masks[-1].sum(dtype=np.int64) <= height * width
            self._require(fits, "masks_rles", f"{reason} does not fit its image")
        return Lists.joined(masks, np.uint32)
