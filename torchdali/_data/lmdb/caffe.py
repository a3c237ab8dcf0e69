"""The records of Caffe, which are Datums, and of Caffe2, which are lists of tensors."""

from enum import IntEnum

import numpy as np

from torchdali._data.containers.protobuf import ABSENT, FIXED32, VARINT, Messages
from torchdali._runtime.batch import Batch, owners_of, ragged_batch, starts_of
from torchdali._runtime.errors import require, require_alike, require_each

# The numbers of a Datum's fields.
_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _FLOATS, _ENCODED = range(1, 8)
# Those of a TensorProto's, and its types.
_DIMS, _TYPE, _FLOAT_DATA, _INT32_DATA, _BYTE_DATA, _STRING_DATA, _INT64_DATA = *range(1, 7), 10
_FLOAT, _INT32, _BYTE, _STRING, _INT64 = 1, 2, 3, 4, 10


class LabelType(IntEnum):
    SINGLE, SPARSE, DENSE, WEIGHTED_SPARSE, NONE = range(5)


def _encoded(contents: Batch, messages: Messages, fields: np.ndarray) -> Batch:
    return Batch(contents.data, messages.sizes[fields, None], "", None, messages.starts[fields])


def _as_pixels(images: Batch, shapes: np.ndarray) -> Batch:
    sizes = images.sizes
    require(
        (shapes >= 0).all(axis=1) & (shapes.prod(axis=1, dtype=float) == sizes),
        lambda i: f"the raw image has {sizes[i]} bytes, but the shape {shapes[i].tolist()}",
    )
    return images.reshape(shapes, "")


def _all_or_none(is_raw: np.ndarray) -> bool:
    require_alike(is_raw.tolist(), lambda *_: "a batch cannot hold both raw and encoded images")
    return bool(is_raw[0])


def _as_planes(images: Batch, datums: Messages) -> Batch:
    """Caffe stores one channel after another. With only one, that is also HWC."""
    shapes = np.stack([datums.integer(number) for number in (_CHANNELS, _HEIGHT, _WIDTH)], axis=1)
    pixels, is_grey = _as_pixels(images, shapes), shapes[:, 0] == 1
    require_alike(is_grey, lambda *_: "a batch cannot hold both grey and coloured raw images")
    return pixels.reshape(shapes[:, [1, 2, 0]], "") if is_grey[0] else pixels.reshape(shapes, "CHW")


def parse_datums(contents: Batch, has_image: bool, has_label: bool) -> list[Batch]:
    datums = Messages(contents.data.numpy(), contents.offsets, contents.sizes, "Caffe Datum")
    outputs = []
    has_data, labelled = datums.last(_DATA) != ABSENT, datums.last(_LABEL, VARINT) != ABSENT
    if has_image:
        images = _encoded(contents, datums, datums.last(_DATA))
        if not (filled := images.sizes > 0).all():
            lacks_floats = (datums.last(_FLOATS, FIXED32) == ABSENT) & (datums.counts(_FLOATS) == 0)
            require(filled | lacks_floats, lambda _: "a Datum's `float_data` is not supported")
            require(has_data, lambda _: "the record has no image, or is not a Caffe Datum")
        # As in DALI, a Datum that does not say whether it is encoded counts as encoded.
        is_raw = _all_or_none(datums.integer(_ENCODED, default=1) == 0)
        outputs.append(_as_planes(images, datums) if is_raw else images)
    if has_label:
        require(labelled | has_data, lambda _: "the record has no label, or is not a Caffe Datum")
        labels = datums.integer(_LABEL)[labelled].astype(np.int32)
        outputs.append(ragged_batch(labels, labelled.astype(np.int64)))
    return outputs


class TensorLists:
    """A batch of Caffe2's TensorProtos, whose tensors are taken one after another."""

    def __init__(self, contents: Batch) -> None:
        self._contents = contents
        where = contents.data.numpy(), contents.offsets, contents.sizes
        self._lists = Messages(*where, "Caffe2 TensorProtos")
        self._fields = self._lists.every(1)
        self._counts = self._lists.counts(1)
        self._taken = 0

    def _next(self, role: str, *allowed: int) -> tuple[Messages, np.ndarray]:
        counts = self._counts
        require(
            counts > self._taken,
            lambda i: f"the record has {counts[i]} tensor(s), which leaves none for the {role}",
        )
        tensors = self._lists.nested(self._fields[starts_of(counts) + self._taken])
        self._taken += 1
        types = tensors.integer(_TYPE, default=_FLOAT)
        require(
            (types[:, None] == allowed).any(axis=1),
            lambda i: f"the {role} has the Caffe2 type {types[i]}, but needs one of {allowed}",
        )
        return tensors, types

    def images(self) -> Batch:
        tensors, types = self._next("image", _STRING, _BYTE)
        if not _all_or_none(types == _BYTE):
            counts = tensors.counts(_STRING_DATA)
            require(counts == 1, lambda i: f"the image tensor has {counts[i]} strings, not one")
            return _encoded(self._contents, tensors, tensors.last(_STRING_DATA))
        extents, ranks = tensors.integers(_DIMS)
        require(ranks >> 1 == 1, lambda i: f"a raw image has 2 or 3 dimensions, not {ranks[i]}")
        shapes = np.ones((len(ranks), 3), np.int64)
        shapes[np.arange(3) < ranks[:, None]] = extents
        return _as_pixels(_encoded(self._contents, tensors, tensors.last(_BYTE_DATA)), shapes)

    def _values(self, role: str, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        tensors, types = self._next(role, _FLOAT, _INT32, _INT64)
        require_alike(types.tolist(), lambda *_: f"the type of the {role} differs between records")
        if types[0] == _FLOAT:
            values, counts = tensors.floats(_FLOAT_DATA)
        else:
            values, counts = tensors.integers(_INT32_DATA if types[0] == _INT32 else _INT64_DATA)
            values = values.astype(np.int32) if types[0] == _INT32 else values
        if count is not None:
            require(counts == count, lambda i: f"the {role} has {counts[i]} values, not {count}")
        return values, counts

    def vectors(self, role: str, count: int | None = None) -> Batch:
        return ragged_batch(*self._values(role, count))

    def labels(self, kind: LabelType, classes: int) -> Batch:
        if kind in (LabelType.SINGLE, LabelType.DENSE):
            return self.vectors("label", 1 if kind == LabelType.SINGLE else None)
        indices, counts = self._values("label")
        owners = owners_of(counts)
        known = (indices >= 0) & (indices < classes) & (indices == np.floor(indices))
        reason = f"is not one of `num_labels` ({classes})"
        require_each(known, owners, lambda i: f"the label {indices[i]} {reason}")
        weights = np.ones(len(indices), np.float32)
        if kind == LabelType.WEIGHTED_SPARSE:
            weights, weighted = self._values("label's weights")
            require(counts == weighted, lambda i: f"{counts[i]} labels have {weighted[i]} weights")
        dense = np.zeros((len(counts), classes), np.float32)
        dense[owners, indices.astype(np.int64)] = weights
        return Batch.from_numpy(dense)

    def finish(self) -> None:
        counts = self._counts
        require(
            counts == self._taken,
            lambda i: (
                f"the record has {counts[i]} tensors, but `image_available`, `label_type`, "
                f"`additional_inputs` and `bbox` account for {self._taken}"
            ),
        )
