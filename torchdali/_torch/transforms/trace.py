"""What transforms know about a batch while they draw, and the edits that they decide on."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from typing_extensions import Self

from torchdali._image.effects import effects
from torchdali._image.view import ImageView
from torchdali._runtime.batch import volumes
from torchdali._runtime.concurrency.shared import Shared
from torchdali._torch.transforms.coordinates import CoordinateMap, Table
from torchdali._torch.transforms.spec import ImageSpec

# The kernels count in 32 bits. Larger images, which `max_pixels` may let in, go to torchvision.
_KERNEL_PIXELS = 1 << 28


class NotBatchable(Exception):
    """The transforms must run on each sample alone. The message says why."""


class Edit(ABC, Shared):
    """One deterministic step, whose arrays have one row of parameters for each sample.

    Attributes:
        active: the samples that it applies to.
        spec, extent: the type and the sizes of the images that it gets.
    """

    # Whether masks, boxes and key points go through `on_sample` too.
    moves_annotations: ClassVar[bool] = False
    active: np.ndarray
    spec: ImageSpec
    extent: np.ndarray

    @abstractmethod
    def extend(self, view: ImageView) -> bool:
        """Add the step to ``view``, or return false if the kernels cannot do it."""

    @abstractmethod
    def on_sample(self, index: int, value: Any) -> Any:
        """Do the step with torchvision. It is the reference, and what rejects bad arguments."""

    def on_stack(self, images: torch.Tensor) -> torch.Tensor | None:
        """Do the step on a whole NCHW batch, if it is the same for all samples."""
        return None

    @property
    def suits_kernels(self) -> bool:
        """Whether ``extend`` may be tried."""
        pixels = volumes(self.extent)
        return self.spec.suits_kernels and 0 < pixels.min() <= pixels.max() <= _KERNEL_PIXELS

    def coordinate_map(self) -> CoordinateMap | None:
        """What boxes and key points follow, unless they need ``on_sample``."""
        return None

    def on_table(self, table: Table) -> bool:
        """Do a step that is no coordinate map on a batch's boxes, or return false."""
        return False

    def for_masks(self) -> Edit | None:
        """The step that gives torchvision's masks when it extends a view of their planes."""
        return None

    def ignores(self, annotation: Any) -> bool:
        """Whether it leaves all annotations of that class and type as they are."""
        return False

    def take(self, samples: np.ndarray) -> Self:
        edit = copy.copy(self)
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        vars(edit).update({name: array[samples] for name, array in arrays.items()})
        return edit

    def start_effect(self, kind: Any, chosen: np.ndarray | None = None) -> effects.Effect:
        """A step for the whole of the active images, or of the ``chosen`` ones."""
        images = np.flatnonzero(self.active if chosen is None else chosen)
        jobs = np.zeros(len(images), effects.JOB)
        jobs["kind"] = kind
        jobs["channels"], jobs["pillow"] = self.spec.channels, self.spec.is_pillow
        jobs["size"] = jobs["source_size"] = self.extent[images]
        return effects.Effect(images, jobs)


@dataclass(eq=False)
class Trace:
    """A batch as it will be after the edits so far.

    Args:
        size: the height and width of each image.
        uniform: gives that many new numbers in [0, 1) for each sample.
        annotated: whether masks, boxes or key points come with the images.
        memo: lives as long as the transforms stay as they are, for what does not depend on draws.
        boxes: the first ``BoundingBoxes`` of each sample, after ``followed`` of the edits.
        image: tells apart the images of one sample, which get the same numbers.
    """

    size: np.ndarray
    spec: ImageSpec
    uniform: Callable[[int], np.ndarray]
    annotated: bool = False
    memo: dict[Any, Any] = field(default_factory=dict)
    boxes: list[Any] = field(default_factory=list)
    followed: int = 0
    image: np.ndarray | int = 0

    def __post_init__(self) -> None:
        self.edits: list[Edit] = []
        self.active = np.ones(len(self.size), bool)
        self._is_conditional = False

    def __len__(self) -> int:
        return len(self.size)

    def between(self, bounds: Any) -> np.ndarray:
        """One number for each sample, drawn uniformly. Like torchvision's, it is a float32."""
        drawn = bounds[0] + (bounds[1] - bounds[0]) * self.uniform(1)[:, 0]
        return drawn.astype(np.float32).astype(np.float64)

    def below(self, limits: np.ndarray) -> np.ndarray:
        """Whole numbers from 0 up to, but without, each of ``limits``."""
        return (self.uniform(limits.shape[1]) * limits).astype(np.int64)

    def seeds(self) -> np.ndarray:
        """One for each sample."""
        return (self.uniform(1)[:, 0] * 2**53).astype(np.int64)

    @contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[None]:
        """Edits that are added in here apply to the ``chosen`` samples alone."""
        outer = self.active, self._is_conditional
        self.active, self._is_conditional = self.active & chosen, True
        yield
        self.active, self._is_conditional = outer

    def with_chance(self, probability: float) -> Any:
        return self.only(self.uniform(1)[:, 0] < probability)

    def add(
        self, edit: Edit, size: np.ndarray | None = None, spec: ImageSpec | None = None
    ) -> None:
        """Append an edit that gives images of ``size`` and ``spec``."""
        edit.active, edit.spec, edit.extent = self.active, self.spec, self.size
        if size is not None and self.active.all():
            self.size = size
        elif size is not None:
            self.size = np.where(self.active[:, None], size, self.size)
        if spec not in (None, self.spec) and self._is_conditional:
            raise NotBatchable("only some samples would change their type or number of channels")
        self.spec = spec or self.spec
        self.edits.append(edit)

    def rows(self, values: Any) -> np.ndarray:
        """The same numbers for each sample."""
        return np.tile(np.array(values, np.int64), (len(self), 1))
