"""Large images that are only made when the user's own step is about to get them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from torchdali._graph.eager import shared_workspace
from torchdali._image.view import ImageView
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.workers import Workers
from torchdali._runtime.memory import empty
from torchdali._runtime.parts import is_large
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms.spec import ImageSpec


def are_worth_parts(nbytes: int, device: torch.device) -> bool:
    """Postponed images are not decoded ahead, so the limit is twice that of the engine's parts."""
    return is_large(nbytes // 2, device)


class Postponed:
    """In place of one image of a batch.

    Attributes:
        is_stacked: whether the image would have been part of a stack.
        info: for a Pillow image, its metadata.
    """

    def __init__(
        self, make: Callable[[], torch.Tensor], spec: ImageSpec, nbytes: int, is_stacked: bool
    ) -> None:
        self._make, self._spec, self.nbytes, self.is_stacked = make, spec, nbytes, is_stacked
        self.info: dict[Any, Any] = {}

    def load(self) -> Any:
        image = self._spec.wrap(self._make())
        if self._spec.is_pillow:
            image.info = dict(self.info)
        return image


class PostponedBatch(Batch):
    """It has no values, and passes through the engine as an output.

    A bad file must be known before the user's step has had the others. So each is read to its
    last row at once, for one column of pixels.
    """

    def __init__(self, view: ImageView) -> None:
        super().__init__(empty(1, view.dtype, CPU), view.shapes, view.layout, view.sources)
        edge, size = view.copy(), view.size.copy()
        size[:, 1] = 1
        edge.crop(np.zeros_like(size), size)
        edge.compute()
        self._compute = view.prepare(len(view), empty)
        view.workspace.paths.add("transform.postponed", len(view))

    @staticmethod
    def suits(view: ImageView) -> bool:
        nbytes = int(view.sizes.sum()) * view.dtype.itemsize
        return len(view) > 1 and bool(view.size.all()) and are_worth_parts(nbytes, view.device)

    def to(self, device: torch.device) -> Batch:
        """Each image is moved when it is loaded."""
        return self

    def _planes(self, index: int) -> torch.Tensor:
        (image,) = self._compute(index).samples()
        return image.permute(2, 0, 1) if self.layout == "HWC" else image

    def images(self, spec: ImageSpec) -> list[Postponed]:
        is_stacked, sizes = self.is_uniform and not spec.is_pillow, self.sizes * self.dtype.itemsize
        return [
            Postponed(partial(self._planes, index), spec, size, is_stacked)
            for index, size in enumerate(sizes.tolist())
        ]


def start_loading(inputs: Any, device: torch.device) -> Callable[[], Any]:
    """The result waits for ``inputs`` with an image in place of each ``Postponed``."""
    leaves, spec = tree_flatten(inputs)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Postponed)]
    tasks = shared_workspace(CPU).workers.start(Postponed.load, [leaves[at] for at in places])

    def finish() -> Any:
        for at, image in zip(places, Workers.finish(tasks), strict=True):
            leaves[at] = image.to(device) if isinstance(image, torch.Tensor) else image
        return tree_unflatten(leaves, spec)

    return finish
