"""What transforms know about a batch while they draw, and the edits that they decide on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from torchdali._kernels import retouch
from torchdali._operators.image.view import ImageView

_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


class NotBatchable(Exception):
    """The transforms must run on each sample alone. The message says why."""


class Form(NamedTuple):
    """The type of an image, apart from its size. torchvision's results depend on it.

    Attributes:
        kind: Pillow's image class, ``torch.Tensor``, or one of ``tv_tensors``.
        mode: Pillow's, or empty for a tensor.
    """

    kind: type
    channels: int
    dtype: torch.dtype
    mode: str = ""

    @classmethod
    def of(cls, image: Any) -> Form:
        if isinstance(image, PIL.Image.Image):
            return cls(PIL.Image.Image, len(image.getbands()), torch.uint8, image.mode)
        kind = type(image) if isinstance(image, tv_tensors.TVTensor) else torch.Tensor
        return cls(kind, image.shape[-3] if image.ndim > 2 else 1, image.dtype)

    @classmethod
    def pillow(cls, channels: int) -> Form:
        return cls(PIL.Image.Image, channels, torch.uint8, "L" if channels == 1 else "RGB")

    @property
    def is_pillow(self) -> bool:
        return bool(self.mode)

    @property
    def suits_kernels(self) -> bool:
        return self.channels in (1, 3) and self.mode in ("", "L", "RGB")

    def specimen(self) -> Any:
        """An image of one pixel."""
        if self.is_pillow:
            return PIL.Image.new(self.mode, (1, 1))
        frames = [1] * (self.kind is tv_tensors.Video)
        return self.wrap(torch.zeros(*frames, self.channels, 1, 1, dtype=self.dtype, device="cpu"))

    def wrap(self, planes: torch.Tensor) -> Any:
        """An image of this form, given its CHW values."""
        if self.is_pillow:
            return PIL.Image.fromarray(planes.permute(1, 2, 0).squeeze(2).cpu().numpy())
        return planes if self.kind is torch.Tensor else planes.as_subclass(self.kind)


def planes_of(image: Any) -> torch.Tensor:
    """The CHW values of an image."""
    if isinstance(image, PIL.Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return image.as_subclass(torch.Tensor)


def is_annotation(value: Any) -> bool:
    """Whether it is a mask, boxes or key points."""
    images = tv_tensors.Image | tv_tensors.Video
    return isinstance(value, tv_tensors.TVTensor) and not isinstance(value, images)


def interpolation_of(transform: Any) -> InterpolationMode:
    given = transform.interpolation
    return InterpolationMode(_PILLOW_FILTERS[given] if isinstance(given, int) else given)


def fill_for(fill: Any, kind: type) -> Any:
    """A transform's ``fill`` for one type of input, as torchvision's functions take it."""
    if isinstance(fill, dict):
        fill = fill.get(kind, fill.get("others"))
    return fill if fill is None or isinstance(fill, int | float) else [float(v) for v in fill]


def fill_values(fill: Any, form: Form) -> np.ndarray | None:
    """One value for each channel, or ``None`` if torchvision should judge ``fill``."""
    values = np.array(fill_for(fill, form.kind) or 0, np.float64).reshape(-1)
    if len(values) not in (1, form.channels):
        return None
    if not form.dtype.is_floating_point and (values != values.clip(0, 255).round()).any():
        return None
    return np.broadcast_to(values, form.channels)


class Edit(ABC):
    """One deterministic step, with parameters for each sample.

    Attributes:
        active: the samples that it applies to.
        form, extent: the type and the sizes of the images that it gets.
    """

    # Whether masks, boxes and key points go through `on_sample` too.
    moves_annotations: ClassVar[bool] = False
    active: np.ndarray
    form: Form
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

    def start_retouch(self, kind: Any, chosen: np.ndarray | None = None) -> retouch.Retouch:
        """A step for the whole of the active images, or of the ``chosen`` ones."""
        images = np.flatnonzero(self.active if chosen is None else chosen)
        jobs = np.zeros(len(images), retouch.JOB)
        jobs["kind"], jobs["channels"], jobs["pillow"] = (
            kind,
            self.form.channels,
            self.form.is_pillow,
        )
        jobs["size"] = jobs["source_size"] = self.extent[images]
        return retouch.Retouch(images, jobs)


class Scene:
    """A batch as it will be after the edits so far.

    Args:
        size: the height and width of each image.
        uniform: gives that many new numbers in [0, 1) for each sample.
        annotated: whether masks, boxes or key points come with the images.
        memo: lives as long as the transforms stay as they are, for what does not depend on draws.
    """

    def __init__(
        self,
        size: np.ndarray,
        form: Form,
        uniform: Callable[[int], np.ndarray],
        annotated: bool = False,
        memo: dict[Any, Any] | None = None,
    ) -> None:
        self.size, self.form, self.uniform, self.annotated = size, form, uniform, annotated
        self.memo = {} if memo is None else memo
        self.edits: list[Edit] = []
        self.active = np.ones(len(size), bool)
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

    @contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[None]:
        """Edits that are added in here apply to the ``chosen`` samples alone."""
        outer = self.active, self._is_conditional
        self.active, self._is_conditional = self.active & chosen, True
        yield
        self.active, self._is_conditional = outer

    def with_chance(self, probability: float) -> Any:
        return self.only(self.uniform(1)[:, 0] < probability)

    def add(self, edit: Edit, size: np.ndarray | None = None, form: Form | None = None) -> None:
        """Append an edit that gives images of ``size`` and ``form``."""
        edit.active, edit.form, edit.extent = self.active, self.form, self.size
        if size is not None:
            self.size = (
                size if self.active.all() else np.where(self.active[:, None], size, self.size)
            )
        if form not in (None, self.form) and self._is_conditional:
            raise NotBatchable("only some samples would change their type or number of channels")
        self.form = form or self.form
        self.edits.append(edit)

    def rows(self, values: Any) -> np.ndarray:
        """The same numbers for each sample."""
        return np.tile(np.array(values, np.int64), (len(self), 1))
