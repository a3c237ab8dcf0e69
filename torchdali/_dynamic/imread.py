"""Reads and decodes images by their paths."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali._dynamic.devices import Device, DeviceLike
from torchdali._dynamic.lazy.expression import Data, Value
from torchdali._dynamic.operators import call
from torchdali._dynamic.tensors import Operand, wrap
from torchdali._graph.registry import OPERATORS
from torchdali._runtime.batch import ragged_batch


def _encoded(paths: Sequence[Any], size: int | None) -> Operand:
    names = [*map(os.fsencode, paths)]
    letters = np.frombuffer(bytearray().join(names), np.uint8)
    batch = ragged_batch(letters, np.array([*map(len, names)], np.int64))
    return wrap(Value(Data(batch), size, Device.CPU))


def imread(filepaths: Any, /, *, device: DeviceLike = "cpu", **arguments: Any) -> Any:
    """Read and decode one image, or a batch of them. It takes the arguments of ``decoders.image``.

    Args:
        filepaths: a path, a list of paths, or their bytes as a tensor or a batch.
    """
    if isinstance(filepaths, str | os.PathLike):
        filepaths = _encoded([filepaths], None)
    elif isinstance(filepaths, list | tuple):
        filepaths = _encoded(filepaths, len(filepaths))
    contents = call(OPERATORS["io.file.Read"], filepaths)
    return call(OPERATORS["decoders.Image"], contents, device=device, **arguments)
