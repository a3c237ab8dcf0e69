"""Reads torchvision's datasets a batch at a time, without calling their ``__getitem__``."""

import builtins
import contextlib
import io
import operator
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
import torchvision
from PIL import JpegImagePlugin, PngImagePlugin
from torch.utils.data import ConcatDataset, StackDataset, Subset
from torchvision import datasets

from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.files import FileReader, gather
from torchdali._torch.transforms.patches import is_original, patch_of


class NotFusable(Exception):
    """torch's loader has to do the work. The message says why."""


def require_unpatched(patch: str | None) -> None:
    if patch:
        raise NotFusable(f"{patch} has been replaced")


def reads_as(dataset: Any, base: type) -> bool:
    """Whether indexing the dataset does what ``base`` does."""
    own = getattr(type(dataset), "__getitem__", None) if isinstance(dataset, base) else None
    if not is_original(own, base, "__getitem__"):
        return False
    if not hasattr(dataset, "__getitems__"):
        return True
    batched = getattr(dataset.__getitems__, "__func__", None)
    return base in (Subset, StackDataset) and is_original(batched, base, "__getitems__")


def is_plain(dataset: Any, base: Any) -> bool:
    """Whether, besides, what that reads is stored, and not computed anew for each sample."""
    if not reads_as(dataset, base) or type(dataset).__getattribute__ is not object.__getattribute__:
        return False
    require_unpatched(patch_of(base.__getitem__))
    read = (getattr(type(dataset), name, None) for name in base.__getitem__.__code__.co_names)
    return not any(isinstance(attribute, property) for attribute in read)


def as_labels(targets: Any) -> np.ndarray | None:
    """The targets as an array, if collating them would give a vector of int64."""
    if isinstance(targets, torch.Tensor) and targets.dtype == torch.int64:
        targets = targets.numpy(force=True)
    if isinstance(targets, np.ndarray):
        return targets if targets.dtype == np.int64 and targets.ndim == 1 else None
    if isinstance(targets, list | tuple) and targets and type(targets[0]) in (int, np.int64):
        with contextlib.suppress(TypeError, OverflowError):
            return np.frombuffer(array("q", targets), np.int64)
    return None


class Leaf(ABC):
    """A dataset that holds images itself.

    Attributes:
        labels: its targets, if they are plain integers.
    """

    channels = 3
    labels: np.ndarray | None

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    @abstractmethod
    def places(self, indices: np.ndarray) -> np.ndarray:
        """Where the images are, with one item for each."""

    @abstractmethod
    def targets(self, indices: np.ndarray) -> list[Any]:
        """As the dataset would give them to its ``target_transform``."""


def _pillows_readers() -> list[Any]:
    """The code that Pillow would open a file with. JPEGs never reach it on a GPU."""
    opener = PIL.Image.OPEN["JPEG"][0]
    if not is_original(opener, JpegImagePlugin, "jpeg_factory") or "jpeg" in PIL.Image.DECODERS:
        raise NotFusable("Pillow's reader of JPEGs has been replaced")
    return [opener, PngImagePlugin.PngImageFile]


class Folder(Leaf):
    """Files. Listing them takes a while, so an ``earlier`` epoch's list is used if it is valid."""

    def __init__(self, dataset: Any, earlier: Sequence[Leaf]) -> None:
        super().__init__(dataset)
        loader, module = dataset.loader, datasets.folder
        if is_original(loader, module, "default_loader"):
            uses_pillow = torchvision.get_image_backend() == "PIL"
            loader = module.pil_loader if uses_pillow else None
        if not is_original(loader, module, "pil_loader"):
            raise NotFusable(f"the {type(dataset).__name__} has its own `loader`")
        require_unpatched(patch_of(loader, *_pillows_readers()))
        require_unpatched(None if builtins.open is io.open else "open")
        if type(dataset.samples) not in (list, tuple, np.ndarray):
            raise NotFusable(f"the `samples` of the {type(dataset).__name__} are not a list")
        for leaf in earlier:
            if isinstance(leaf, Folder) and leaf._lists(dataset.samples):
                vars(self).update(vars(leaf), dataset=dataset)
                return
        # Any sample that is not a tuple yet is copied, and so is listed anew every time.
        self._samples = list(map(tuple, dataset.samples))
        if set(map(len, self._samples)) != {2}:
            raise NotFusable(f"the {type(dataset).__name__} has no (path, target) pairs")
        self._paths = np.fromiter(map(operator.itemgetter(0), self._samples), object)
        self.labels = as_labels([*map(operator.itemgetter(1), self._samples)])

    def _lists(self, samples: Any) -> bool:
        return len(samples) == len(self._samples) and all(map(operator.is_, samples, self._samples))

    def places(self, indices: np.ndarray) -> np.ndarray:
        return self._paths[indices]

    def targets(self, indices: np.ndarray) -> list[Any]:
        return [self._samples[index][1] for index in indices.tolist()]


class Array(Leaf):
    """Bytes in memory.

    Args:
        layout: of one image in ``data``.
        casts: whether the dataset turns its targets into ``int``.
    """

    def __init__(self, dataset: Any, layout: str, targets: str, casts: bool) -> None:
        super().__init__(dataset)
        data = dataset.data
        data = data.numpy() if isinstance(data, torch.Tensor) and data.is_cpu else data
        if not isinstance(data, np.ndarray) or data.dtype != np.uint8:
            raise NotFusable(f"the data of the {type(dataset).__name__} is not an array of uint8")
        data = data[..., None] if data.ndim == 3 else np.moveaxis(data, 1 + layout.find("C"), -1)
        self.channels = 1 if dataset.data.ndim == 3 else 3
        if data.ndim != 4 or data.shape[3] != self.channels or not data.size:
            raise NotFusable(f"the images of the {type(dataset).__name__} are not gray or RGB")
        self.hwc, self._targets, self._casts = data, getattr(dataset, targets), casts
        labels = self._targets
        if casts and isinstance(labels, np.ndarray) and labels.dtype.kind in "iu":
            labels = labels.astype(np.int64)
        self.labels = as_labels(labels)

    def lay_out(self, layout: str) -> None:
        """It copies only if the images are not stored in that way."""
        data = self.hwc if layout == "HWC" else self.hwc.transpose(0, 3, 1, 2)
        self._data = data if data[0].flags.c_contiguous else np.ascontiguousarray(data)

    def places(self, indices: np.ndarray) -> np.ndarray:
        data = self._data
        places = np.tile([0, *data.shape[1:]], (len(indices), 1))
        places[:, 0] = data.ctypes.data + data.strides[0] * _within(indices, len(data))
        return places

    def targets(self, indices: np.ndarray) -> list[Any]:
        if self._targets is None:
            return [None] * len(indices)
        chosen = [self._targets[index] for index in indices.tolist()]
        return list(map(int, chosen)) if self._casts else chosen


ARRAYS = {
    datasets.CIFAR10: ("HWC", "targets", False),
    datasets.MNIST: ("HW", "targets", True),
    datasets.USPS: ("HW", "targets", True),
    datasets.SVHN: ("CHW", "labels", True),
    datasets.STL10: ("CHW", "labels", True),
}
# Gives the leaf of each index, and the index within that leaf.
_Locator = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _within(indices: np.ndarray, size: int) -> np.ndarray:
    if (outside := (indices < -size) | (indices >= size)).any():
        raise IndexError(f"index {indices[outside][0]} is out of range for {size} samples")
    return np.where(indices < 0, indices + size, indices)


class ImageIndex:
    """The images of a dataset, through any nesting of ``Subset`` and ``ConcatDataset``.

    Attributes:
        layout: of the arrays that ``read`` gives, or empty for encoded files.
    """

    def __init__(self, dataset: Any, earlier: Sequence[Leaf]) -> None:
        self.leaves: list[Leaf] = []
        self._locate = self._visit(dataset, earlier)
        if len({(type(leaf), leaf.channels) for leaf in self.leaves}) > 1:
            raise NotFusable("the concatenated datasets hold different kinds of images")
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, Array)]
        self.layout = "" if not arrays else "HWC" if arrays[0].hwc[0].flags.c_contiguous else "CHW"
        for leaf in arrays:
            leaf.lay_out(self.layout)

    def _visit(self, dataset: Any, earlier: Sequence[Leaf]) -> _Locator:
        if is_plain(dataset, Subset):
            inner, chosen = self._visit(dataset.dataset, earlier), np.asarray(dataset.indices)
            if chosen.ndim != 1 or chosen.dtype.kind not in "iu":
                raise NotFusable("the indices of the Subset are not a list of integers")
            return lambda indices: inner(chosen[indices].astype(np.int64))
        if is_plain(dataset, ConcatDataset):
            parts = [self._visit(part, earlier) for part in dataset.datasets]
            return _concatenated(parts, dataset.cumulative_sizes)
        number = len(self.leaves)
        self.leaves.append(_leaf(dataset, [*earlier, *self.leaves]))
        return lambda indices: (np.full(len(indices), number), indices)

    def _by_leaf(self, indices: np.ndarray) -> tuple[np.ndarray, list[tuple[Leaf, Any]], Any]:
        """The leaf of each index, each leaf with its own indices, and what undoes that sorting."""
        owners, indices = self._locate(indices)
        groups = [np.flatnonzero(owners == number) for number in range(len(self.leaves))]
        parts = [(leaf, indices[own]) for leaf, own in zip(self.leaves, groups, strict=True)]
        return owners, parts, np.concatenate(groups).argsort() if len(parts) > 1 else slice(None)

    def places(self, indices: np.ndarray) -> np.ndarray:
        _, parts, order = self._by_leaf(indices)
        return np.concatenate([leaf.places(own) for leaf, own in parts])[order]

    def look_up(self, indices: np.ndarray, collates: bool) -> tuple[np.ndarray, np.ndarray, Any]:
        """For each index: its leaf, where its image is, and its transformed target.

        The targets are a list, or with ``collates`` an array if they are integers.
        """
        owners, parts, order = self._by_leaf(indices)
        places = np.concatenate([leaf.places(own) for leaf, own in parts])[order]
        plain = [
            leaf.labels[own]
            for leaf, own in parts
            if leaf.labels is not None and leaf.dataset.target_transform is None
        ]
        if collates and len(plain) == len(parts):
            return owners, places, np.concatenate(plain)[order]
        targets = []
        for leaf, own in parts:
            change, given = leaf.dataset.target_transform, leaf.targets(own)
            targets += given if change is None else [change(target) for target in given]
        targets = np.fromiter(targets, object)[order].tolist()
        labels = as_labels(targets) if collates else None
        return owners, places, targets if labels is None else labels

    def read(self, places: np.ndarray, workspace: Workspace) -> Batch:
        if not self.layout:
            return FileReader("").read(StringTable.of(places.tolist()), workspace)
        shapes = places[:, 1:]
        buffer, offsets = gather(places[:, 0], volumes(shapes), workspace)
        return Batch(buffer, shapes, self.layout, None, offsets)


def _leaf(dataset: Any, earlier: Sequence[Leaf]) -> Leaf:
    if is_plain(dataset, datasets.DatasetFolder):
        return Folder(dataset, earlier)
    for base, storage in ARRAYS.items():
        if is_plain(dataset, base):
            return Array(dataset, *storage)
    raise NotFusable(f"{type(dataset).__name__} has its own way to make a sample")


def _concatenated(parts: list[_Locator], ends: list[int]) -> _Locator:
    def locate(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = _within(indices, ends[-1])
        numbers, owners = np.searchsorted(ends, indices, "right"), np.empty_like(indices)
        for number, start in enumerate([0, *ends[:-1]]):
            if (own := numbers == number).any():
                owners[own], indices[own] = parts[number](indices[own] - start)
        return owners, indices

    return locate
