"""Tells whether a saved state is from the same data set and the same transforms."""

import itertools
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import DatasetFolder

from torchdali._data.fingerprint import difference, fingerprint, head_of
from torchdali._engine.saving.spelling import settings_of, spelt
from torchdali._engine.trainers import called_by_lightning
from torchdali._ops.sources.replay import checksum, excerpt
from torchdali._runtime.strings import StringTable
from torchdali._torch.capture.packed import Packed
from torchdali._torch.loader.batches import leaves_of
from torchdali._torch.loader.datasets import ARRAYS, as_labels
from torchdali._torch.loader.workers.collating import encoded_rows, unwrapped
from torchdali._torch.transforms import catalogue


def _checksum(values: Any) -> int:
    labels = as_labels(values)
    return zlib.crc32(spelt(values).encode() if labels is None else labels.tobytes())


def checksum_of_batch(batch: Any) -> int | None:
    """Of its labels, names and files if it has any, since its other values may be augmented."""
    if isinstance(batch := unwrapped(batch), Packed):
        return batch.checksum
    leaves = leaves_of(batch)
    files = (getattr(image, "source", image) for row in encoded_rows(batch) for image in row)
    leaves += [file if isinstance(file, str) else zlib.crc32(file) for file in files]
    arrays = (torch.tensor(x, device="cpu") if _is_numeric(x) else x for x in leaves)
    tensors = [x for x in arrays if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    names = [leaf for leaf in leaves if isinstance(leaf, str | bytes | int)]
    labels = [t for t in tensors if t.ndim < 3 and t.dtype in (torch.int32, torch.int64)]
    chosen = labels if labels or names else tensors
    return zlib.crc32(repr(names).encode(), checksum([*map(excerpt, chosen)]))


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" and leaf.flags.c_contiguous


def _parts(dataset: Any) -> Iterator[Any]:
    yield dataset
    inner = [dataset.dataset] if isinstance(dataset, Subset) else []
    for part in dataset.datasets if isinstance(dataset, ConcatDataset) else inner:
        yield from _parts(part)


def _of_data(dataset: Any) -> dict[str, Any] | None:
    """It never runs the user's code, which might draw random numbers."""
    names: Any = []
    rows: Any = []
    labels: Any = []
    targets = [key for kind, (_, key, _) in ARRAYS.items() if isinstance(dataset, kind)]
    if isinstance(dataset, DatasetFolder) and len(getattr(dataset, "samples", ())):
        paths = [str(sample[0]) for sample in dataset.samples]
        found = fingerprint(StringTable.of(paths), (), lambda record: head_of(paths[record]))
        return found | {"labels": _checksum([sample[-1] for sample in dataset.samples])}
    if isinstance(dataset, Subset):
        names = np.asarray(dataset.indices)
    elif isinstance(dataset, TensorDataset):
        rows, labels = dataset.tensors[0], [_checksum(t) for t in dataset.tensors if t.ndim == 1]
    elif targets:
        rows, labels = getattr(dataset, "data", []), getattr(dataset, targets[0], None)
    else:
        return None
    return {
        "samples": len(dataset),
        "names": _checksum(names),
        "labels": _checksum(labels),
        "contents": [*map(_checksum, rows[:: len(rows) // 8 + 1])],
    }


def _of_step(step: Any) -> list[Any]:
    """The attributes of a user's transform may be counters, so only its name is taken."""
    settings = {} if catalogue.first_unknown(step) is step else settings_of(step)
    return [catalogue.name_of(step), {name: spelt(value) for name, value in settings.items()}]


def identity_of(dataset: Any, transform: Any) -> dict[str, Any]:
    parts = [*_parts(dataset)]
    names = "transform", "target_transform"
    lists = [*(getattr(part, name, None) for part in parts for name in names), transform]
    steps = [step for listed in filter(callable, lists) for step in catalogue.flatten(listed)]
    return {
        "data": [*filter(None, map(_of_data, parts))],
        "transforms": [_of_step(inner) for step in steps for inner in catalogue.walk(step)],
    }


def has_same_data(state: dict[str, Any], found: dict[str, Any], has_begun: bool) -> bool:
    """A difference raises. But between epochs, transforms and a trainer's data may change."""
    of_data = next(filter(None, map(difference, state["data"], found["data"])), None)
    reason = of_data and f"another data set: it {of_data}"
    if reason := reason or _other_steps(state["transforms"], found["transforms"]):
        if has_begun or (of_data and not called_by_lightning()):
            raise ValueError(f"the state is from {reason}")
        warnings.warn(f"the next epoch starts from a state of {reason}", stacklevel=3)
    return not of_data


def _other_steps(saved: list[Any], found: list[Any]) -> str | None:
    nothing: Any = "nothing", {}
    for (was, old), (now, new) in itertools.zip_longest(saved, found, fillvalue=nothing):
        if was != now:
            return f"other transforms: it had {was} where there is now {now}"
        # Another release of torchvision may have other attributes.
        for name in old:
            if new.get(name, old[name]) != old[name]:
                return f"other transforms: `{name}` of {now} was {old[name]}, but is {new[name]}"
    return None
