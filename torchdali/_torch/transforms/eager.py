"""Applies known transforms at once, to images and the annotations that come with them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali._graph.call import Call
from torchdali._graph.eager import seed_from_torch, shared_workspace
from torchdali._image.view import ImageView
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import OperatorError, SampleError
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms import annotations, catalogue, labels
from torchdali._torch.transforms.encoded import (
    EncodedImage,
    is_encoded,
    loaders_reader,
    loaders_workspace,
    read_files,
)
from torchdali._torch.transforms.operator import carry_out, exact_device, expects_pillow
from torchdali._torch.transforms.own.postponed import PostponedBatch
from torchdali._torch.transforms.spec import ImageSpec, planes_of
from torchdali._torch.transforms.structure import Column, Structure, stacked
from torchdali._torch.transforms.trace import NotBatchable, Trace


class Part(NamedTuple):
    """Samples that get the random numbers of their places in a batch of ``total``."""

    first: int
    total: int
    seed: Callable[[], int]


def _size_of(image: Any) -> tuple[int, ...]:
    return image.size[::-1] if isinstance(image, PIL.Image.Image) else tuple(image.shape[-2:])


def _suits_engine(image: Any, rank: int) -> bool:
    if isinstance(image, EncodedImage):
        return True
    if isinstance(image, torch.Tensor):
        plain = image.ndim == rank and not isinstance(image, tv_tensors.Video)
        if not plain or image.requires_grad or image.is_meta:
            return False
    return ImageSpec.of(image).suits_kernels


def _has_own_kernels(value: Any) -> bool:
    is_typed = isinstance(value, tv_tensors.TVTensor)
    return is_typed and not type(value).__module__.startswith("torchvision.")


def _edited(trace: Trace, index: int, image: Any) -> Any:
    """One image after the edits, made by torchvision."""
    for edit in trace.edits:
        if edit.active[index]:
            image = edit.on_sample(index, image)
    return image


class _Application:
    """One call of some steps. All the parts of a sample get the same random numbers."""

    def __init__(
        self,
        steps: Sequence[Any],
        parts: Structure,
        device: torch.device | None,
        part: Part,
        postpones: bool,
    ) -> None:
        self._steps, self._parts, self._device = steps, parts, device
        self._part, self._postpones = part, postpones
        # The trace of each sample's first image, and the sample's index in it.
        self._first_images: dict[int, tuple[Trace, int]] = {}
        self._images_drawn: Counter[int] = Counter()
        self._first_boxes = {
            parts.owners[at]: parts.leaves[at]
            for at in reversed(parts.annotations)
            if isinstance(parts.leaves[at], tv_tensors.BoundingBoxes)
        }

    def _numbers(self, samples: list[int]) -> Callable[[int], np.ndarray]:
        # It must not refer to `self`, or the images would live until the garbage collector runs.
        first, total, seed = self._part
        stream = functools.cache(lambda: np.random.default_rng(seed()))
        return lambda count: stream().random((total, count))[first:][samples]

    def _draw(self, samples: list[int], size: np.ndarray, spec: ImageSpec) -> Trace:
        trace = Trace(size, spec, self._numbers(samples), bool(self._parts.annotations))
        trace.boxes = [*map(self._first_boxes.get, samples)]
        trace.image = np.zeros(len(samples), np.int64)
        for index, sample in enumerate(samples):
            self._first_images.setdefault(sample, (trace, index))
            trace.image[index] = self._images_drawn[sample]
            self._images_drawn[sample] += 1
        catalogue.draw(self._steps, trace)
        return trace

    def run(self) -> Any:
        parts, results = self._parts, {}
        groups: defaultdict[Any, list[int]] = defaultdict(list)
        for at in parts.images:
            image = parts.leaves[at]
            spec = None if isinstance(image, EncodedImage) else ImageSpec.of(image)
            place = at if parts.owners[at] is None else getattr(image, "device", None)
            groups[spec, place, _suits_engine(image, 3 + (parts.owners[at] is None))].append(at)
        for (_, _, suits), positions in groups.items():
            if parts.owners[positions[0]] is None:
                results[positions[0]] = self._stack(parts.leaves[positions[0]], suits)
            else:
                images = [parts.leaves[at] for at in positions]
                samples = [parts.owners[at] or 0 for at in positions]
                results.update(zip(positions, self._list(images, samples, suits), strict=True))
        results.update(self._annotations())
        for at, result in results.items():
            parts.leaves[at] = result
        return parts.rebuild()

    def _annotations(self) -> dict[int, Any]:
        leaves, owners = self._parts.leaves, self._parts.owners
        found: defaultdict[Trace, list[tuple[Any, int, Any]]] = defaultdict(list)
        for at in self._parts.annotations:
            if (owner := owners[at]) is None:
                own = [*enumerate(mask.as_subclass(type(leaves[at])) for mask in leaves[at])]
            else:
                own = [(owner, leaves[at])]
            for sample, value in own:
                trace, index = self._first_images[sample]
                found[trace].append(((at, sample), index, value))
        moved: dict[tuple[int, int], Any] = {}
        for trace, entries in found.items():
            keys, indices, values = zip(*entries, strict=True)
            followed = annotations.follow(trace.edits, np.array(indices), [*values])
            moved.update(zip(keys, followed, strict=True))
        for sample, (trace, index) in self._first_images.items() if self._first_boxes else ():
            for at, label in labels.follow(trace.edits, index, self._parts, sample).items():
                moved[at, sample] = label
        results: defaultdict[int, list[Any]] = defaultdict(list)
        for at, sample in sorted(moved):
            results[at].append(moved[at, sample])
        return {at: stacked(own) if owners[at] is None else own[0] for at, own in results.items()}

    def _stack(self, stack: torch.Tensor, suits: bool) -> Any:
        spec, samples = ImageSpec.of(stack), list(range(len(stack)))
        if not samples:  # torchvision knows the size and the type that the results would have.
            for step in self._steps:
                stack = catalogue.with_torchvision(step, stack)
            return stack
        if not suits:
            return stacked(self._list([spec.wrap(image) for image in stack], samples, False))
        values = planes_of(stack)
        interleaved = not values.is_contiguous() and values.permute(0, 2, 3, 1).is_contiguous()
        layout = "HWC" if interleaved else "CHW"
        batch = Batch.from_dense(values.permute(0, 2, 3, 1) if interleaved else values, layout)
        batch, spec = self._on_engine(batch, samples, spec, layout)
        if not batch.is_uniform:
            return Column(
                spec.wrap(s.permute(2, 0, 1) if interleaved else s) for s in batch.samples()
            )
        return spec.wrap(batch.dense().permute(0, 3, 1, 2) if interleaved else batch.dense())

    def _list(self, images: list[Any], samples: list[int], suits: bool) -> list[Any]:
        if isinstance(images[0], EncodedImage):
            try:
                batch, spec = self._on_engine([image.source for image in images], samples, None)
            except OperatorError as error:
                if error._bad_sample:  # A loader finds the sample by it.
                    vars(error)["_image"] = images[error._bad_sample.position]
                raise
        else:
            spec = ImageSpec.of(images[0])
            # For one image Pillow is quicker to start, and its results are the same.
            if not suits or (spec.is_pillow and len(images) == 1):
                trace = self._draw(samples, np.array([*map(_size_of, images)]), spec)
                return [_edited(trace, index, image) for index, image in enumerate(images)]
            order, layout = ((1, 2, 0), "HWC") if spec.is_pillow else ((0, 1, 2), "CHW")
            batch = Batch.from_samples(
                [planes_of(image).permute(order) for image in images], layout
            )
            batch, spec = self._on_engine(batch, samples, spec)
        results: list[Any] = (
            batch.images(spec)
            if isinstance(batch, PostponedBatch)
            else [spec.wrap(s.permute(2, 0, 1) if spec.is_pillow else s) for s in batch.samples()]
        )
        for result, image in zip(results, images, strict=True) if spec.is_pillow else ():
            result.info = dict(getattr(image, "info", ()))  # A later step may want its EXIF data.
        return results

    def _on_engine(
        self,
        images: Batch | list[str | bytes],
        samples: list[int],
        spec: ImageSpec | None,
        layout: str = "",
    ) -> tuple[Batch, ImageSpec]:
        target = self._device or (images.device if isinstance(images, Batch) else CPU)
        device, workspace = exact_device(target), loaders_workspace.get()
        if isinstance(images, Batch) or workspace is None or workspace.device != device:
            workspace = shared_workspace(device)
        with torch.cuda.device(device if device.type == "cuda" else -1):
            if isinstance(images, Batch):
                view = ImageView.of(images.to(device), images.layout, workspace)
            else:
                call = Call(ImageAsPillow(), len(images), device, workspace, {}, (0, 0))
                with call.reporting():
                    read = (
                        loaders_reader.get() if workspace is loaders_workspace.get() else read_files
                    )
                    files = read(np.fromiter(images, object), workspace)
                (view,) = call.execute([files], defer=True)
            trace = self._draw(samples, view.size, spec or ImageSpec.pillow(3))
            try:
                view = carry_out(trace, view, workspace)
                view.transpose(layout or ("HWC" if trace.spec.is_pillow else "CHW"))
                if self._postpones and isinstance(images, list) and PostponedBatch.suits(view):
                    return PostponedBatch(view), trace.spec
                return view.compute().to(device if trace.spec.is_pillow else target), trace.spec
            except SampleError as error:  # Some damage shows only in the pixels.
                if isinstance(images, Batch):
                    raise
                raise call.explained(error) from error


def fusable_count(steps: list[Any], parts: Structure) -> int:
    """How many of the steps surely find the same images.

    torchvision looks anew at each step. A conversion makes images of arrays, and of several plain
    tensors only the first is still an image.
    """
    owners = [parts.owners[at] for at in parts.images if not is_encoded(parts.leaves[at])]
    has_arrays = any(isinstance(leaf, np.ndarray) for leaf in parts.leaves)
    if len(set(owners)) == len(owners) and not has_arrays:
        return len(steps)
    converts = (expects_pillow([step]) or isinstance(step, v2.ToPureTensor) for step in steps)
    return next((at + (not has_arrays) for at, found in enumerate(converts) if found), len(steps))


def apply_known(
    steps: Sequence[Any],
    parts: Structure,
    device: torch.device | None,
    part: Part | None = None,
    postpones: bool = False,
) -> Any:
    """Images stay on their devices unless there is a ``device``. Raises ``NotBatchable``.

    ``postpones`` lets encoded images become ``Postponed`` if the results are large.
    """
    if steps and any(map(_has_own_kernels, parts.leaves)):
        raise NotBatchable("a class of the user's own may have its own kernels")
    # Only random transforms advance torch's generator.
    part = part or Part(0, parts.count, functools.cache(seed_from_torch))
    return _Application(steps, parts, device, part, postpones).run()
