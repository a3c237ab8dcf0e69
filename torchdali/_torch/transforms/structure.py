"""Finds the images in a transform's arguments, and the sample that each part belongs to."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import PIL.Image
import torch
from torch.utils._pytree import (
    TreeSpec,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_structure,
    tree_unflatten,
)
from torchvision import tv_tensors

from torchdali._torch.transforms.encoded import EncodedImage
from torchdali._torch.transforms.own.postponed import Postponed
from torchdali._torch.transforms.spec import is_annotation

_TYPED_IMAGES = PIL.Image.Image, tv_tensors.Image, tv_tensors.Video, EncodedImage, Postponed
_STACKABLE = torch.Tensor, tv_tensors.Image, tv_tensors.Video, tv_tensors.Mask


def _is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, tv_tensors.TVTensor)


def is_stack(image: Any) -> bool:
    """Whether the first axis of an image counts samples."""
    return getattr(image, "ndim", 0) > 3 + isinstance(image, tv_tensors.Video)


class Column(list[Any]):
    """What would be a stack, if its samples were tensors of one size."""


class Samples(list[Any]):
    """A batch that is not collated yet. Its items are samples, whatever they look like.

    Attributes:
        common: the ids of the tensors in them that belong to the whole batch, and so are no images.
    """

    def __init__(self, samples: Iterable[Any], common: frozenset[int] = frozenset()) -> None:
        super().__init__(samples)
        self.common = common


# It is safe at import: these are our own classes, so no other code's trees change.
register_pytree_node(Column, lambda column: (list(column), None), lambda items, _: Column(items))
register_pytree_node(Samples, lambda batch: (list(batch), batch.common), Samples)


def stacked(samples: list[Any]) -> Any:
    """One tensor of the samples' class, or else a ``Column``."""
    kinds = {(type(s), getattr(s, "shape", None), getattr(s, "dtype", None)) for s in samples}
    if len(kinds) != 1 or type(samples[0]) not in _STACKABLE:
        return Column(samples)
    return torch.stack(samples).as_subclass(type(samples[0]))


def collated(results: list[Any]) -> Any:
    """``stacked``, but within any tuples, lists and dicts that all the results have."""
    leaves, specs = zip(*map(tree_flatten, results), strict=True)
    if any(spec != specs[0] for spec in specs):
        return Column(results)
    return tree_unflatten([stacked([*column]) for column in zip(*leaves, strict=True)], specs[0])


def map_columns(change: Callable[[Column], Any], value: Any) -> Any:
    leaves, spec = tree_flatten(value, is_leaf=lambda part: isinstance(part, Column))
    if not any(isinstance(leaf, Column) for leaf in leaves):
        return value
    return tree_unflatten([change(x) if isinstance(x, Column) else x for x in leaves], spec)


def _children(value: Any) -> tuple[list[Any], TreeSpec] | None:
    if isinstance(value, (torch.Tensor, *_TYPED_IMAGES)):
        return None
    own = id(value)  # torch leaves `is_leaf` in a cycle, which must not keep the images alive.
    children, spec = tree_flatten(value, is_leaf=lambda part: id(part) != own)
    return None if spec.is_leaf() else (children, spec)


class Structure:
    """The arguments of one call, taken apart.

    As in torchvision, the images are all the typed ones, or without any the first plain tensor.
    A batch is a stack of them, or a list with one sample in each item. Other lists of its length,
    and stacks of masks, are matched with it item by item.

    Attributes:
        is_list: whether the arguments are a plain list of samples.
        leaves: may be replaced before ``rebuild``.
        owners: the sample of each leaf, or ``None`` if it is a stack or belongs to none.
        images, annotations: positions in ``leaves``.
    """

    def __init__(self, inputs: Any) -> None:
        self._inputs = inputs
        self.leaves, self._spec = tree_flatten(inputs)
        self._typed = any(isinstance(leaf, _TYPED_IMAGES) for leaf in self.leaves)
        self._common = inputs.common if isinstance(inputs, Samples) else frozenset()
        plain = (leaf for leaf in self.leaves if _is_plain(leaf) and id(leaf) not in self._common)
        ranks = [leaf.ndim for leaf in plain if leaf.ndim > 1]
        # A batch's soft labels may come before its images.
        self._rank = 4 if ranks[:1] == [2] and 4 in ranks else next(iter(ranks), None)
        self._around_batch: list[int] = []
        batch = self._find_batch(inputs)
        self.is_batch, self.count = batch is not None, 1 if batch is None else len(batch)
        self.is_list = batch is inputs and type(inputs) is list
        self.owners: list[int | None] = []
        self._assign(inputs, None if self.is_batch else 0)

        self.annotations = [at for at, leaf in enumerate(self.leaves) if is_annotation(leaf)]
        self.images = [at for at, leaf in enumerate(self.leaves) if self._may_be_image(leaf)]
        if not self._typed:
            firsts = {self.owners[at]: at for at in reversed(self.images)}
            if self.is_batch:  # A stack is the only image. Beside a list, only its items are.
                firsts = {o: at for o, at in firsts.items() if (o is None) == is_stack(batch)}
            self.images = sorted(firsts.values())
        for at in self.images + self.annotations:
            if self.owners[at] is None and not self._is_stack_of_samples(self.leaves[at]):
                if self.count != 1:
                    raise TypeError(
                        f"the batch has {self.count} images, so it needs a list of as many "
                        f"{type(self.leaves[at]).__name__}, one for each"
                    )
                self.owners[at] = 0

    def _may_be_image(self, value: Any) -> bool:
        if self._typed:
            return isinstance(value, _TYPED_IMAGES)
        return _is_plain(value) and value.ndim == self._rank and id(value) not in self._common

    def _first_image(self, value: Any) -> Any:
        leaves = [value] if self._may_be_image(value) else tree_leaves(value)
        return next(filter(self._may_be_image, leaves), None)

    def _is_stack_of_samples(self, leaf: Any) -> bool:
        stack = leaf.ndim > 2 if isinstance(leaf, tv_tensors.Mask) else is_stack(leaf)
        return stack and len(leaf) == self.count

    def _find_batch(self, value: Any) -> Any:
        if isinstance(value, Samples):
            return value
        if isinstance(value, Column) and self._first_image(value) is not None:
            return value
        if (split := _children(value)) is None:
            return value if is_stack(value) and self._may_be_image(value) else None
        images = [self._first_image(child) for child in split[0]]
        # A tuple of arguments is one sample, and lists of images side by side are columns.
        listed = isinstance(value, list) or (type(value) is tuple and value is not self._inputs)
        listed = listed and bool(images) and all(i is not None and not is_stack(i) for i in images)
        if listed and not (isinstance(value[0], list) and all(map(self._may_be_image, value[0]))):
            return value
        self._around_batch.append(id(value))
        holder = next((c for c, i in zip(split[0], images, strict=True) if i is not None), None)
        return self._find_batch(holder)

    def _is_column(self, value: Any) -> bool:
        listed = isinstance(value, list) or type(value) is tuple
        return listed and len(value) == self.count and id(value) not in self._around_batch

    def _assign(self, value: Any, owner: int | None) -> None:
        if (split := _children(value)) is None:
            return self.owners.append(owner)
        is_column = owner is None and self._is_column(value)
        for index, child in enumerate(split[0]):
            self._assign(child, index if is_column else owner)

    def rebuild(self) -> Any:
        return tree_unflatten(self.leaves, self._spec)

    def sample(self, index: int) -> Any:
        """The arguments as they would be for one sample of the batch."""
        if not self.is_batch:
            return self._inputs
        return self._pick(self._inputs, index, [self.leaves[at] for at in self.stacks])

    def positions(self, index: int) -> list[int]:
        """Those of the leaves of a ``sample``."""
        return sorted(self._owned[index] + self._owned[None])

    @property
    def has_columns(self) -> bool:
        """Whether it is a collated batch, or a part of one, with values that are not stacked."""
        nodes = tree_leaves(self._inputs, is_leaf=lambda part: isinstance(part, Column))
        return bool(self._common) or any(isinstance(node, Column) for node in nodes)

    def common(self) -> frozenset[int]:
        """The ids of the leaves that every ``sample`` has whole."""
        return frozenset(id(self.leaves[at]) for at in self._owned[None] if at not in self.stacks)

    @functools.cached_property
    def _owned(self) -> dict[int | None, list[int]]:
        owned = defaultdict(list)
        for at, owner in enumerate(self.owners):
            owned[owner].append(at)
        return owned

    def _pick(self, value: Any, index: int, stacks: list[Any]) -> Any:
        if type(value) in (list, tuple, Column, Samples) and self._is_column(value):
            return value[index]
        if (split := _children(value)) is None:
            is_split = any(value is stack for stack in stacks)
            return value[index].as_subclass(type(value)) if is_split else value
        return tree_unflatten([self._pick(child, index, stacks) for child in split[0]], split[1])

    @functools.cached_property
    def stacks(self) -> list[int]:
        """With annotations come their labels, which a step may have to filter too."""
        labels = [
            at
            for at, leaf in enumerate(self.leaves if self.annotations else ())
            if _is_plain(leaf) and leaf.shape[:1] == (self.count,)
        ]
        return [at for at in {*self.images, *self.annotations, *labels} if self.owners[at] is None]

    def merged(self, samples: list[Any], may_split: bool = False) -> Any:
        """The batch made of changed results of ``sample``.

        ``may_split`` means that one leaf may have become a tuple or a dict of several.
        """
        if isinstance(self._inputs, Samples):
            return Samples(samples, self._common)
        if self.is_list:
            return samples
        stacks: dict[int, list[Any]] = {at: [] for at in self.stacks}
        for index, sample in enumerate(samples):
            positions = self.positions(index)
            leaves = tree_leaves(sample)
            if may_split:
                with suppress(ValueError):  # A step may give a list for a tuple.
                    leaves = tree_structure(self.sample(index)).flatten_up_to(sample)
            if len(leaves) != len(positions):
                raise TypeError("a transform of a batch must give one result for each input")
            for at, leaf in zip(positions, leaves, strict=True):
                if at in stacks:
                    stacks[at].append(leaf)
                elif self.owners[at] is not None:
                    self.leaves[at] = leaf
                elif leaf is not self.leaves[at]:
                    raise TypeError(
                        "a transform that runs on each sample changed something that belongs to "
                        "the whole batch; give it as a list with one item for each sample, or give "
                        "the batch to a v2.Transform with a `forward` of its own"
                    )
        for at, results in stacks.items():
            self.leaves[at] = stacked(results) if results else self.leaves[at]
        return self.rebuild()


def map_images(change: Callable[[Any], Any], value: Any) -> Any:
    parts = Structure(value)
    for at in parts.images:
        parts.leaves[at] = change(parts.leaves[at])
    return parts.rebuild()
