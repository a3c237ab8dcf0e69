"""Describes the features that ``fn.readers.tfrecord`` is to read."""

import math
import operator
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from torchdali._data.tfrecord.features import Feature, FeatureType
from torchdali._runtime.errors import ArgumentError

__all__ = ["Feature", "FixedLenFeature", "VarLenFeature", "float32", "int64", "string"]

int64, string, float32 = FeatureType.int64, FeatureType.string, FeatureType.float32


def FixedLenFeature(shape: Sequence[int], dtype: int, default_value: Any) -> Feature:
    """Numbers of one shape, or one string, which is read as a 1-D array of bytes.

    A record that lacks the feature gets ``default_value``: one value, or one for each element.
    """
    kind, extents = _type(dtype), _extents(shape, least=0)
    volume = math.prod(extents)
    if kind == string:
        if volume != 1:
            raise ArgumentError(f"a string feature has the shape [] or [1], not {[*extents]}")
        text = default_value.encode() if isinstance(default_value, str) else default_value
        if not isinstance(text, bytes):
            raise ArgumentError(f"the default of a string feature cannot be {default_value!r}")
        return Feature(kind, extents, True, np.frombuffer(text, np.uint8))
    default = np.ravel(default_value)
    kinds = "iub" if kind == int64 else "iubf"
    if default.dtype.kind not in kinds or len(default) not in (1, volume):
        raise ArgumentError(
            f"the default of a feature of {kind.name} with the shape {[*extents]} cannot be "
            f"{default_value!r}"
        )
    return Feature(kind, extents, True, default.astype(kind.name))


@overload
def VarLenFeature(dtype: int, default_value: Any, /) -> Feature: ...
@overload
def VarLenFeature(partial_shape: Sequence[int], dtype: int, default_value: Any, /) -> Feature: ...
def VarLenFeature(*arguments: Any) -> Feature:
    """Any count of numbers, or of rows of numbers that each have ``partial_shape``.

    A record that lacks the feature has none, so ``default_value`` is never needed.
    """
    if len(arguments) not in (2, 3):
        raise TypeError("VarLenFeature takes ([partial_shape,] dtype, default_value)")
    shape, dtype = ((), *arguments)[-3:-1]
    if _type(dtype) == string:
        raise ArgumentError("a string feature is one string; use FixedLenFeature((), string, '')")
    return Feature(_type(dtype), _extents(shape, least=1), False, np.empty(0))


def _type(dtype: Any) -> FeatureType:
    # The members of `types` are integers too, but mean something else.
    if type(dtype) not in (int, FeatureType) or dtype not in [*FeatureType]:
        raise ArgumentError(f"a feature is tfrecord.string, int64 or float32, not {dtype!r}")
    return FeatureType(dtype)


def _extents(shape: Sequence[int], least: int) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape))
    if min(extents, default=least) < least:
        raise ArgumentError(f"a feature cannot have the shape {[*extents]}")
    return extents
