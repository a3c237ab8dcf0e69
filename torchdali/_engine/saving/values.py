"""Writes the arguments of operators as JSON, and reads them back. Only data is allowed."""

import base64
import dataclasses
import os
import re
from enum import Enum
from typing import Any

import numpy as np
import torch

from torchdali._data.tfrecord.features import Feature, FeatureType
from torchdali._graph.constants import ScalarConstant
from torchdali._ops.structure.subscript import _Input, _NewAxis
from torchdali._runtime.dtypes import to_dali_type, to_numpy_type
from torchdali._runtime.enums import DALIDataType, DALIImageType, DALIInterpType
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.redaction import redact

# The keys are part of the stored format.
_ENUMS: dict[str, type[Enum]] = {
    "data type": DALIDataType,
    "image type": DALIImageType,
    "filter": DALIInterpType,
    "feature type": FeatureType,
}
_RECORDS: dict[str, type] = {"feature": Feature, "new axis": _NewAxis, "input": _Input}
_TAGS = {kind: tag for tag, kind in (_ENUMS | _RECORDS).items()}
# `io.file.read` takes its URLs as arrays. Other bytes, such as an image's, may quote one by chance.
_URL = re.compile(rb"[\w+:]{2,40}:/")


def _require_no_secret(text: str) -> None:
    if (shown := redact(text)) != text:
        raise ValueError(f"the URL {shown:.200}, whose login or query may be a secret")


def encode(value: Any) -> Any:
    """What JSON lacks becomes an object with one key, which names its kind.

    Raises:
        ValueError: says what the value is that cannot be stored.
    """
    if isinstance(value, str | os.PathLike):
        _require_no_secret(text := os.fsdecode(value))
        return text
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, list):
        return [*map(encode, value)]
    tag, contents = _tagged(value)
    return {tag: contents}


def _tagged(value: Any) -> tuple[str, Any]:
    if (tag := _TAGS.get(type(value))) in _ENUMS:
        return tag, value.name
    if tag is not None:
        return tag, [encode(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | range):
        return "tuple", encode([*value])
    if isinstance(value, dict):
        return "dict", encode([[*pair] for pair in value.items()])
    if isinstance(value, slice):
        return "slice", encode([value.start, value.stop, value.step])
    if value is ...:
        return "ellipsis", None
    if isinstance(value, bytes):
        if _URL.match(value):
            _require_no_secret(os.fsdecode(value))
        return "bytes", base64.b64encode(value).decode()
    if isinstance(value, ScalarConstant):
        return "constant", encode([value.value, value.dtype])
    if isinstance(value, np.generic):
        return "scalar", encode(np.asarray(value))
    if isinstance(value, torch.dtype | np.dtype) or np.generic in getattr(value, "__mro__", ()):
        return _tagged(to_dali_type(value))
    if hasattr(value, "__dlpack__"):
        array = as_tensor(value).cpu().numpy()
        return "array", encode([to_dali_type(array.dtype), [*array.shape], array.tobytes()])
    raise ValueError(f"a Python object ({type(value).__name__}), and only data can be stored")


def decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return [*map(decode, stored)]
    if not isinstance(stored, dict):
        return stored
    ((tag, contents),) = stored.items()
    if tag in _ENUMS:
        return _ENUMS[tag][contents]
    if tag in _RECORDS:
        return _RECORDS[tag](*decode(contents))
    return _DECODERS[tag](decode(contents))


def _array(dtype: DALIDataType, shape: list[int], elements: bytes) -> np.ndarray:
    return np.frombuffer(elements, to_numpy_type(dtype)).reshape(shape).copy()


_DECODERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "slice": lambda ends: slice(*ends),
    "ellipsis": lambda _: ...,
    "bytes": base64.b64decode,
    "constant": lambda parts: ScalarConstant(*parts),
    "scalar": lambda array: array[()],
    "array": lambda parts: _array(*parts),
}
