"""Users' own steps, for which they have written a version that takes a batch."""

import inspect
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch

from torchdali._image.view import ImageView
from torchdali._runtime.batch import Batch
from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.capture.pillow.core import DeferredCore, around, record_of
from torchdali._torch.capture.steps.column import Column
from torchdali._torch.capture.tensors.expression import Images
from torchdali._torch.capture.tensors.tensor import Buffer, DeferredTensor, view_of
from torchdali._torch.transforms.spec import ImageSpec, planes_of
from torchdali._torch.transforms.trace import Edit, Trace

_Function = TypeVar("_Function", bound=Callable[..., torch.Tensor])
_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}
# By the step's name, which is the same in every process: the step, and its batched version.
_registered: dict[str, tuple[Callable[..., Any], Callable[..., torch.Tensor]]] = {}


@dataclass(frozen=True)
class _Call:
    """All of a call but its image and its numbers.

    Attributes:
        pickled: the arguments before the image and after it, with its type in place of a number.
    """

    name: str
    pickled: bytes
    spec: ImageSpec

    def arguments(self, image: Any, numbers: Callable[[int, type], Any]) -> list[Any]:
        before, after = pickle.loads(self.pickled)
        places = iter(range(len(after)))
        given = (numbers(next(places), kind) if kind else value for kind, value in after)
        return [*before, image, *given]

    def on_image(self, image: Any, numbers: list[float]) -> Any:
        arguments = self.arguments(image, lambda at, kind: kind(numbers[at]))
        return _registered[self.name][0](*arguments)

    def on_stack(self, images: torch.Tensor, numbers: np.ndarray) -> torch.Tensor:
        def column(at: int, kind: type) -> torch.Tensor:
            return torch.tensor(numbers[:, at], dtype=_TYPES[kind], device=images.device)

        with torch.no_grad():
            result = _registered[self.name][1](*self.arguments(images, column))
        found = getattr(result, "shape", None), getattr(result, "dtype", type(result))
        if found != (images.shape, images.dtype):
            raise TypeError(
                f"the batched version of {self.name} must keep the images' shape and type, "
                f"{[*images.shape]} and {images.dtype}, but gave {found[0]} and {found[1]}"
            )
        return result


@dataclass
class _Registered(Edit):
    call: _Call
    numbers: np.ndarray

    def extend(self, view: ImageView) -> bool:
        view.change_planes(self._change)
        return True

    def _change(self, batch: Batch, first: int) -> Batch:
        """The batch is the view's own, and holds the samples from number ``first`` on."""
        samples, sizes = batch.samples(), dict[Any, list[int]]()
        for row in np.flatnonzero(self.active[first : first + len(batch)]).tolist():
            sizes.setdefault(samples[row].shape, []).append(row)
        channels = self.call.spec.channels
        for rows in sizes.values():
            stack = torch.stack([samples[row][:channels] for row in rows])
            result = self.call.on_stack(stack, self.numbers[first:][rows]).expand(-1, 3, -1, -1)
            torch._foreach_copy_([samples[row] for row in rows], [*result.unbind()])
        return batch

    def on_sample(self, index: int, value: Any) -> Any:
        image = self.call.spec.wrap(value[: self.call.spec.channels].clone())
        return planes_of(self.call.on_image(image, self.numbers[index].tolist())).expand(
            value.shape
        )


def _replay(trace: Trace, column: Column, call: _Call) -> None:
    trace.add(_Registered(call, column.numbers))


def _redo(call: _Call, numbers: list[float], value: Any) -> Any:
    """The step may work in place, or return its input."""
    if isinstance(value, torch.Tensor):
        return planes_of(call.on_image(call.spec.wrap(value.clone()), numbers))
    return call.on_image(around(value.copy()), numbers).im


def _number_type(value: Any) -> type | None:
    value = value.item() if isinstance(value, np.generic) else value
    return type(value) if type(value) in _TYPES and not abs(value) > 2**53 else None


def _record(name: str, before: list[Any], image: Any, after: list[Any]) -> Any:
    images = image.images() if isinstance(image, DeferredTensor) and image.ndim == 3 else None
    if images is not None and image.is_whole:
        record, spec = images.records[0], ImageSpec(image.ordinary, images.channels, images.dtype)
    elif isinstance(image, PIL.Image.Image) and (found := record_of(image)) is not None:
        record, spec = found, ImageSpec.pillow(len(image.mode))
    else:
        return NotImplemented
    kinds = [*map(_number_type, after)]
    numbers = [float(value) for kind, value in zip(kinds, after, strict=True) if kind]
    others = [(kind, None if kind else value) for kind, value in zip(kinds, after, strict=True)]
    try:
        call = _Call(name, pickle.dumps((before, others)), spec)
    except (pickle.PicklingError, TypeError, AttributeError):
        return NotImplemented
    record = record.then(partial(_redo, call, numbers), ((_replay, call), numbers))
    if spec.is_pillow:
        return image._new(DeferredCore(image.mode, image.size, record))
    content, layout = Images((record,), spec.channels, spec.dtype), image.placement
    return view_of(Buffer(content, layout, spec.dtype), layout, spec.kind is not torch.Tensor)


def _function_of(step: Any) -> Any:
    if not isinstance(step, type):
        return step
    return vars(step).get("forward" if issubclass(step, torch.nn.Module) else "__call__")


def register_batched(step: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Give one of your own steps a version for whole batches, so that it need not force a decode.

    While a ``DataLoader`` captures a dataset, a call of ``step`` on a deferred image is only
    recorded. The decorated function does the work later, on the loader's device. Everywhere else,
    ``step`` runs as it always has.

    The step must return a new image of the same kind, size and type, and leave its input alone.
    It must not draw random numbers; draw them outside, and pass them as arguments.

    The decorated function has the step's parameters. In place of the image it gets an NCHW tensor,
    which is uint8 for Pillow's images. In place of each bool, int or float it gets a tensor with
    one value for each image. Other arguments, and ``self``, come as pickled copies.

    Args:
        step: a function whose first parameter is the image, a method, or a class that defines
            ``__call__`` or, for a module, ``forward``.
    """
    if not isinstance(function := _function_of(step), FunctionType):
        raise TypeError(f"{step!r:.200} is not a Python function, or a class that defines one")
    plain, signature = original_of(function), inspect.signature(function, follow_wrapped=False)
    at = int(isinstance(step, type) or [*signature.parameters][:1] == ["self"])
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if len(kinds) <= at or max(kinds) > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise TypeError(f"{function.__qualname__} must take an image, and only plain parameters")
    # Closures of one function share a name. A spawned worker registers them in the same order.
    count = sum(name.startswith(function.__qualname__) for name in _registered)
    name = function.__qualname__ + f" (number {count + 1})" * bool(count)

    def hook(*arguments: Any, **settings: Any) -> Any:
        if current.fetch is None:
            return NotImplemented
        (bound := signature.bind(*arguments, **settings)).apply_defaults()
        return _record(name, [*bound.args[:at]], bound.args[at], [*bound.args[at + 1 :]])

    def register(batched: _Function) -> _Function:
        _registered[name] = plain, batched
        intercepts(function)(hook)
        return batched

    return register
