"""Carries out transforms on the engine's image views, so that they fuse like any operator."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchdali._graph.call import Call
from torchdali._image.view import ImageOperator, ImageView
from torchdali._kernels import cuda
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Lazy
from torchdali._runtime.errors import SampleError, require_alike
from torchdali._runtime.parts import is_large
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.own.postponed import PostponedBatch
from torchdali._torch.transforms.spec import ImageSpec, planes_of
from torchdali._torch.transforms.trace import Edit, Trace

_PILLOW_TO_TENSOR = v1.ToTensor, v1.PILToTensor, v2.ToTensor, v2.PILToTensor, v2.ToImage


def expects_pillow(steps: Sequence[Any]) -> bool:
    """Whether a list turns Pillow's images into tensors, and so was written for them."""
    return any(isinstance(step, _PILLOW_TO_TENSOR) for step in steps)


def streams(call: Call) -> Callable[[int], np.ndarray]:
    """``call.uniform``, with a new stream of random numbers for each use."""
    seeds = itertools.count(call.key[0] << 32)
    return lambda count: replace(call, key=(next(seeds), call.key[1])).uniform(count)


def exact_device(device: torch.device) -> torch.device:
    """Where images for ``device`` are made. Only our kernels and the helper match Pillow."""
    return device if device.type == "cuda" and cuda.is_available(device) else CPU


def carry_out(
    trace: Trace, view: ImageView, workspace: Workspace, with_kernels: bool = True
) -> ImageView:
    """Add the trace's edits to the view. torchvision does what the kernels cannot."""
    results = [*((edit.extent, edit.spec) for edit in trace.edits), (trace.size, trace.spec)]
    for edit, (size, spec) in zip(trace.edits, results[1:], strict=True):
        if edit.active.any() and not (with_kernels and edit.suits_kernels and edit.extend(view)):
            layout = view.layout
            view.transpose("CHW")
            change = partial(_with_torchvision, edit, workspace=workspace)
            # A small batch goes through torchvision at once, which saves a copy.
            if is_large(view.nbytes, view.device) and (size > 0).all():
                shapes = np.insert(size, 0, spec.channels, axis=1)
                edited: Batch | Lazy = view.mapped(change, shapes, "CHW", spec.dtype)
            else:
                edited = change(view.compute(), 0)
            view = ImageView.of(edited, "CHW", workspace)
            view.transpose(layout)
    return view


def _with_torchvision(edit: Edit, batch: Batch, first: int, workspace: Workspace) -> Batch:
    """The batch holds the edit's samples from number ``first`` on."""
    own = edit.take(np.arange(first, first + len(batch)))
    if batch.is_uniform and (stack := own.on_stack(batch.dense())) is not None:
        return Batch.from_dense(stack, "CHW", batch.sources)
    samples = batch.samples()

    def edit_sample(index: int) -> None:
        try:
            edited = edit.on_sample(first + index, edit.spec.wrap(samples[index]))
        except (ValueError, RuntimeError) as error:
            # The host's allocator raises a plain RuntimeError.
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise
            raise SampleError(first + index, str(error)) from error
        samples[index] = planes_of(edited).to(batch.device)

    chosen = np.flatnonzero(own.active).tolist()
    if batch.data.is_cuda:  # Other threads would use another stream.
        for index in chosen:
            edit_sample(index)
    else:
        workspace.workers.run(edit_sample, chosen)
    workspace.paths.add("transform.torchvision", len(chosen))
    return Batch.from_samples(samples, "CHW", batch.sources)


class Transform(ImageOperator):
    """Applies a list of transforms.

    Args:
        as_pillow: whether images of bytes stand for Pillow's.
        output_layout: by default the input's, or CHW if the steps make tensors of Pillow's images.
        parts: for each of some lists, the transforms that come first for the samples whose
            ``part`` is its position.
        image: tells apart the images of one sample, if their operators have the same seed.
        postpones: whether large results are left as a ``PostponedBatch``.
    """

    steps: Any = ()
    as_pillow: bool
    output_layout: str = ""
    parts: Any = ()
    image: int = 0
    postpones: bool = False

    optional_inputs: ClassVar[tuple[str, ...]] = ("part",)
    moves_inputs = False
    is_random = True

    def title(self) -> str:
        steps = [*itertools.chain(*self.parts), *self.steps]
        return f"the transforms [{', '.join(map(catalogue.name_of, steps))}]"

    def can_divide(self, input_count: int) -> bool:
        return not self.postpones  # Postponed batches have no values to join.

    def draw(self, trace: Trace, part: np.ndarray) -> None:
        for index, steps in enumerate(self.parts):
            with trace.only(part == index):
                catalogue.draw(steps, trace)
        catalogue.draw(self.steps, trace)

    def run(
        self, call: Call, images: Batch | ImageView, part: Batch | None = None
    ) -> Batch | ImageView:
        view = self.view(call, images.to(call.device) if isinstance(images, Batch) else images)
        if view.layout not in ("HWC", "CHW"):
            raise ValueError(f"expected HWC or CHW images, but the layout is {view.layout!r}")
        channels = view.channels
        require_alike(channels, "it has {} channels, but others have {}".format)
        spec = ImageSpec(torch.Tensor, int(channels[0]), view.dtype)
        if self.as_pillow and spec.suits_kernels and view.dtype == torch.uint8:
            spec = ImageSpec.pillow(spec.channels)
        memo = vars(self).setdefault("_memo", {})
        trace = Trace(view.size, spec, streams(call), memo=memo, image=self.image)
        self.draw(trace, np.zeros(len(trace)) if part is None else part.data.numpy())
        view = carry_out(trace, view, call.workspace)
        view.transpose(self.output_layout or ("CHW" if self.as_pillow else view.layout))
        return PostponedBatch(view) if self.postpones and PostponedBatch.suits(view) else view
