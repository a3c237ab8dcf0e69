"""Describes the features of TensorFlow's Examples, and picks them from a batch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch

from torchdali._data.containers.protobuf import ABSENT, Messages
from torchdali._data.containers.records import join_ranges
from torchdali._runtime.batch import Batch, ragged_batch, starts_of
from torchdali._runtime.errors import require


class FeatureType(IntEnum):
    int64, string, float32 = range(3)


# By the number of the field of a Feature that holds the list.
_STORED_TYPES = {1: FeatureType.string, 2: FeatureType.float32, 3: FeatureType.int64}
_LIST_FIELDS = {dtype: number for number, dtype in _STORED_TYPES.items()}


@dataclass(frozen=True, eq=False)
class Feature:
    """What ``FixedLenFeature`` and ``VarLenFeature`` give.

    Attributes:
        shape: of a sample, or if the length is not fixed, of each of its rows.
        default: the elements of a sample of fixed length that lacks the feature.
    """

    dtype: FeatureType
    shape: tuple[int, ...]
    is_fixed: bool
    default: np.ndarray


def entries_of(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, field: int = 1) -> Messages:
    """The pairs of a name and a feature in some Examples. Field 2 has a SequenceExample's lists."""
    examples = Messages(data, starts, sizes, "tf.train.Example")
    maps = examples.nested(examples.every(field), expected_fields=32)
    return maps.nested(maps.every(1), expected_fields=2)


def names_of(entries: Messages) -> list[str]:
    keys = entries.last(1)
    places = zip(entries.starts[keys].tolist(), entries.sizes[keys].tolist(), strict=True)
    return [entries.data[at : at + size].tobytes().decode(errors="replace") for at, size in places]


def parse_examples(
    data: torch.Tensor, starts: np.ndarray, sizes: np.ndarray, features: Mapping[str, Feature]
) -> list[Batch]:
    """A batch for each feature. Strings are views of ``data``."""
    entries = entries_of(data.numpy(), starts, sizes)
    keys, values = entries.last(1), entries.last(2)
    outputs = []
    for name, feature in features.items():
        named = entries.equal_to(keys, name.encode())
        fields = np.full(len(starts), ABSENT)
        fields[entries.samples[named]] = values[named]
        lists = _lists(entries.nested(fields), name, feature.dtype)
        if feature.dtype == FeatureType.string:
            outputs.append(_strings(data, lists, name, feature.default))
        else:
            outputs.append(_numbers(lists, name, feature))
    return outputs


def _lists(stored: Messages, name: str, dtype: FeatureType) -> Messages:
    fields = stored.one_each(np.sort(np.concatenate([*map(stored.every, _STORED_TYPES)])))
    numbers = stored.numbers_of(fields)
    require(
        (numbers == _LIST_FIELDS[dtype]) | (stored.sizes[fields] == 0),
        lambda i: f"the feature {name!r} is {_STORED_TYPES[numbers[i]].name}, not {dtype.name}",
    )
    return stored.nested(fields)


def _strings(data: torch.Tensor, lists: Messages, name: str, default: np.ndarray) -> Batch:
    counts = lists.counts(1)
    require(counts <= 1, lambda i: f"the feature {name!r} has {counts[i]} strings, not one")
    fields = lists.last(1)
    starts, sizes, missing = lists.starts[fields], lists.sizes[fields], fields == ABSENT
    if len(default) and missing.any():
        joined = join_ranges(lists.data, starts, sizes)
        data = torch.from_numpy(np.concatenate([joined, default]))
        starts = np.where(missing, len(joined), starts_of(sizes))
        sizes = np.where(missing, len(default), sizes)
    return Batch(data, sizes[:, None], "", None, starts)


def _numbers(lists: Messages, name: str, feature: Feature) -> Batch:
    values, counts = lists.floats(1) if feature.dtype == FeatureType.float32 else lists.integers(1)
    volume = math.prod(feature.shape)

    def misfit(index: int) -> str:
        shape = [*feature.shape] if feature.is_fixed else [-1, *feature.shape]
        return f"the feature {name!r} has {counts[index]} values, which do not fit {shape}"

    if not feature.is_fixed:
        require(counts % volume == 0, misfit)
        return ragged_batch(values.reshape(-1, *feature.shape), counts // volume)
    if not (present := counts == volume).all():
        require(present | (counts == 0), misfit)
        rows = np.empty((len(counts), volume), values.dtype)
        rows[present], rows[~present] = values.reshape(-1, volume), feature.default
        values = rows
    return Batch.from_numpy(values.reshape(len(counts), *feature.shape))
