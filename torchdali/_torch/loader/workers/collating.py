"""The part of a custom dataset's route that runs in torch's workers."""

import copy
import io
from collections import OrderedDict, UserDict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils import collate as torch_collate
from torch.utils.data._utils.pin_memory import pin_memory
from torchvision import tv_tensors
from torchvision.transforms.functional import pil_to_tensor

from torchdali._runtime.cuda import driver
from torchdali._runtime.workspace import CPU
from torchdali._torch.capture.packed import Packed
from torchdali._torch.capture.pillow.core import record_of
from torchdali._torch.capture.recorder import Recorder, Tallied
from torchdali._torch.capture.tensors.assignment import canvases
from torchdali._torch.capture.tensors.tensor import DeferredTensor
from torchdali._torch.loader.batches import is_dense_on_host, leaves_of, map_leaves
from torchdali._torch.loader.guard import Fetched, Padding
from torchdali._torch.loader.state.randomness import Snapshot, global_snapshot
from torchdali._torch.transforms.encoded import EncodedImage, OpenedImage, dataset_has_decoded
from torchdali._torch.transforms.own.in_parts import waiting_bytes
from torchdali._torch.transforms.own.postponed import are_worth_parts
from torchdali._torch.transforms.structure import Column, stacked

_TYPED = tv_tensors.TVTensor, PIL.Image.Image


class EncodedColumn:
    """The ``EncodedImage`` at one place of every sample.

    Their bytes are one tensor, which torch moves between processes much faster than a pickle.
    """

    def __init__(self, images: list[Any], collate_fn_map: Any = None) -> None:
        if other := next((type(i) for i in images if not isinstance(i, EncodedImage)), None):
            raise TypeError(f"one sample has an EncodedImage where another has {other.__name__}")
        sources = [image.source for image in images]
        self._paths_or_sizes = [s if isinstance(s, str) else len(s) for s in sources]
        # torch cannot wrap an empty buffer.
        joined = bytearray().join([*(s for s in sources if isinstance(s, bytes)), b"\0"])
        self._bytes = torch.frombuffer(joined, dtype=torch.uint8)

    def sources(self) -> list[str | np.ndarray]:
        data, at = self._bytes.numpy(), 0
        return [
            item if isinstance(item, str) else data[at : (at := at + item)]
            for item in self._paths_or_sizes
        ]

    def with_metadata(self, images: list[Any]) -> list[Any]:
        """Pillow's images that were made of these files. A later step may want their EXIF data."""
        for image, source in zip(images, self.sources(), strict=True):
            image.info = dict(EncodedImage(source).info)
        return images


def _left_encoded(image: Any) -> Any:
    """An ``OpenedImage``, if capture has put off decoding the image, and nothing has changed it."""
    record = record_of(image) if type(image) is PIL.Image.Image and image.mode == "RGB" else None
    if record is None or record.steps or not isinstance(data := record.source.data, bytes):
        return image
    opened = OpenedImage(data)
    opened.info = image.info
    return opened if data else image  # The loader's cache may have the bytes instead.


class TypedColumn:
    """Images or annotations at one place of every sample. Collating would hide what they are."""

    def __init__(self, values: list[Any], collate_fn_map: Any = None) -> None:
        first = values[0]
        self._kind = first.ordinary if isinstance(first, DeferredTensor) else type(first)
        if self._kind is PIL.Image.Image and are_worth_parts(sum(map(waiting_bytes, values)), CPU):
            values = [*map(_left_encoded, values)]
        self._values = stacked(values)
        if not isinstance(self._values, Column):
            self._values = self._values.as_subclass(torch.Tensor)

    def pin_memory(self) -> "TypedColumn":
        """torch's loader calls it."""
        if is_dense_on_host(self._values):
            self._values = self._values.pin_memory()
        return self

    def opened(self) -> Any:
        values = self._values
        return values if isinstance(values, Column) else values.as_subclass(self._kind)


class Uncollated:
    """Samples that must be decoded before the user's ``collate_fn`` can take them."""

    def __init__(self, samples: list[Any]) -> None:
        self.samples = samples


class Parcel:
    """A batch for torch's pinning thread, which by itself would break the capture of a CUDA graph.

    Args:
        as_torch: whether the user has asked for torch's pinning, which turns tuples into lists.
    """

    def __init__(self, batch: Any, as_torch: bool = False) -> None:
        self.batch, self._as_torch = batch, as_torch

    def pin_memory(self) -> "Parcel":
        driver.ignore_captures()
        if self._as_torch:
            return Parcel(pin_memory(self.batch))

        if isinstance(self.batch, Packed):
            return Parcel(self.batch.pin())

        def pin(leaf: Any) -> Any:
            pins = isinstance(leaf, TypedColumn) or is_dense_on_host(leaf)
            return leaf.pin_memory() if pins else leaf

        return Parcel(map_leaves(pin, self.batch))


def unwrapped(batch: Any) -> Any:
    """A collator's batch, without what takes it through torch's loader."""
    batch = batch.batch if isinstance(batch, Tallied) else batch
    return batch.batch if isinstance(batch, Parcel) else batch


def encoded_rows(batch: Any) -> list[list[Any]]:
    """For each sample of a collator's batch, its encoded images. Empty if there are none."""
    if isinstance(batch := unwrapped(batch), Uncollated):
        return [[x for x in leaves_of(s) if isinstance(x, EncodedImage)] for s in batch.samples]
    columns: list[Any] = []
    for leaf in leaves_of(batch):
        if isinstance(leaf, EncodedColumn):
            columns.append(leaf.sources())
        elif isinstance(leaf, TypedColumn) and leaf._kind is EncodedImage:
            columns.append(leaf.opened())
    return [[*row] for row in zip(*columns, strict=True)]


def take_rows(batch: Any, rows: list[int], is_default: bool = True) -> Any:
    """A batch of those of its samples. ``is_default`` means that torch collated it."""
    if isinstance(batch := unwrapped(batch), Uncollated):  # A `collate_fn` may change its samples.
        return Uncollated([copy.deepcopy(batch.samples[row]) for row in rows])
    if isinstance(batch, EncodedColumn):
        sources = batch.sources()
        return EncodedColumn([EncodedImage(sources[row]) for row in rows])
    if isinstance(batch, TypedColumn):
        batch = copy.copy(batch)
        batch._values = take_rows(batch._values, rows)
    if isinstance(batch, torch.Tensor):
        return batch[rows] if batch.ndim else batch
    if isinstance(batch, Mapping):
        taken = {key: take_rows(item, rows, is_default) for key, item in batch.items()}
        return type(batch)(taken) if isinstance(batch, UserDict | OrderedDict) else taken
    if not isinstance(batch, list | tuple) or not batch:
        return batch
    # torch's own function only leaves strings in lists; its other lists are a sample's parts.
    holds_samples = isinstance(batch[0], str | bytes) if is_default else len(batch) == 1
    if holds_samples or isinstance(batch, Column):
        return type(batch)(batch[row] for row in rows)
    items = [take_rows(item, rows, is_default) for item in batch]
    return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)


@dataclass
class Collator:
    """Stands in for a loader's ``collate_fn``, and calls it unless the loader must act first.

    Attributes:
        batches: whether it gets lists of samples, and not single ones.
        transforms: whether the loader has a ``transform``.
        skips: whether bad samples are replaced.
        pins: whether a thread pins the batches.
        pins_as_torch: whether the user has asked for that.
        recorder: set if the dataset runs with capture on.
    """

    collate: Callable[[Any], Any]
    batches: bool
    transforms: bool
    skips: bool
    pins: bool
    pins_as_torch: bool
    recorder: Recorder | None = field(default=None, compare=False)
    _has_encoded: bool = field(default=False, compare=False)
    _reported: Snapshot = field(default_factory=dict, compare=False)

    def __call__(self, samples: Any) -> Any:
        if samples is Padding:
            return Padding
        if isinstance(samples, Fetched):
            report = samples.report
            batch = None if report.is_all_bad else self(samples.batch)
            if (worker := get_worker_info()) is not None:
                report.worker, report.draws = worker.id, self._new_draws()
            return Fetched(batch, report)
        with nullcontext() if self.collate is default_collate else canvases():
            batch = self._collate(samples)
        if self.recorder is None:
            return self._parcel(batch)
        count = len(samples) if self.batches and isinstance(samples, list) else 0
        # The loader itself collates or transforms what comes with an `EncodedImage`.
        batch, tally = self.recorder.finish(batch, count, may_pack=not self._has_encoded)
        return Tallied(self._parcel(batch), tally)

    def _parcel(self, batch: Any) -> Any:
        return Parcel(batch, self.pins_as_torch) if self.pins else batch

    def _new_draws(self) -> Snapshot:
        before, self._reported = self._reported, global_snapshot()
        return {name: now for name, now in self._reported.items() if now != before.get(name)}

    def _like_encoded(self, leaf: Any) -> Any:
        """What a dataset's transform has made of an ``EncodedImage`` is still treated as one."""
        if not isinstance(leaf, PIL.Image.Image) or isinstance(leaf, EncodedImage):
            return leaf
        if leaf.mode != "RGB":
            return leaf if self.transforms else pil_to_tensor(leaf)
        leaf.save(file := io.BytesIO(), "PPM")  # It is the pixels as they are.
        return EncodedImage(file.getvalue())

    def _finds_encoded(self, leaves: list[Any]) -> bool:
        self._has_encoded = any(isinstance(leaf, EncodedImage) for leaf in leaves)
        return self._has_encoded

    def _collate(self, samples: Any) -> Any:
        if dataset_has_decoded.get():
            samples = map_leaves(self._like_encoded, samples)
            dataset_has_decoded.set(False)
        if not self.batches:
            encoded = self._finds_encoded(leaves_of(samples))
            return Uncollated([samples]) if encoded else self.collate(samples)
        if not isinstance(samples, list):  # A dataset's __getitems__ may have collated them.
            return self.collate(samples)
        is_default = self.collate is default_collate
        # torch's own function needs all samples to be alike, so the first speaks for them.
        leaves = leaves_of(samples[:1] if is_default else samples)
        encoded = self._finds_encoded(leaves)
        if not is_default:
            return Uncollated(samples) if encoded else self.collate(samples)
        functions: dict[Any, Any] = {EncodedImage: EncodedColumn}
        others = (leaf for leaf in leaves if not isinstance(leaf, EncodedImage))
        if self.transforms and any(isinstance(leaf, _TYPED) for leaf in others):
            functions = dict.fromkeys([*_TYPED, EncodedImage], TypedColumn)
        elif not encoded:
            return self.collate(samples)
        functions |= torch_collate.default_collate_fn_map
        return torch_collate.collate(samples, collate_fn_map=functions)
