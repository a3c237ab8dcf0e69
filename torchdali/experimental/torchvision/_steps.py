"""DALI's arguments around the classes of ``torchdali.transforms``, which do the work."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from torchdali import transforms
from torchdali._dynamic.devices import DeviceLike
from torchdali._engine.settings import as_seed
from torchdali.experimental.torchvision._images import with_device


class _Seeded:
    """Gives a transform random numbers of its own, in place of torch's."""

    def __init__(self, transform: Callable[[Any], Any], seed: int) -> None:
        self._transform, self._seeds = transform, np.random.default_rng(seed)

    def __call__(self, image: Any) -> Any:
        # In every epoch, each worker of a loader starts with the same copy of this object.
        worker = torch.utils.data.get_worker_info()
        seed = int(self._seeds.integers(1 << 63)) ^ (worker.seed if worker else 0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._transform(image)


def seeded(transform: Callable[[Any], Any], seed: int | None) -> Callable[[Any], Any]:
    return transform if (seed := as_seed(seed)) is None else _Seeded(transform, seed)


class Step:
    """A step of a ``Compose``.

    Attributes:
        transforms: what it does.
        gives_pillow: set if it chooses the type of the result.
    """

    transforms: list[Any]
    gives_pillow: bool | None = None

    def _describe(self, steps: list[Any], device: DeviceLike, inner: Sequence["Step"] = ()) -> None:
        """If one step asks for a GPU, all run there."""
        devices = [device, *(step.device for step in inner)]
        self.device: DeviceLike = next((d for d in devices if str(d) != "cpu"), "cpu")
        self.transforms = steps


class _SameArguments(Step):
    """It takes the arguments of the transform with its name, and then ``device``."""

    _kind: ClassVar[type]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        if kind := getattr(transforms, cls.__name__, None):
            cls._kind, cls.__doc__, cls.__signature__ = kind, kind.__doc__, with_device(kind)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        arguments = self.__signature__.bind(*args, **kwargs).arguments
        device = arguments.pop("device", "cpu")
        self._describe([self._kind(**arguments)], device)


def checked(op_list: Sequence[Any]) -> list[Step]:
    for step in (steps := [*op_list]):
        if not isinstance(step, Step):
            raise TypeError(f"{step!r:.80} is not a transform of experimental.torchvision")
    return steps


def chain(steps: Sequence[Step]) -> Any:
    return transforms.Compose([t for s in steps for t in s.transforms] or [transforms.Identity()])


class RandomApply(Step):
    """Applies a list of steps to each sample with probability ``p``."""

    def __init__(self, op_list: Sequence[Step], p: float = 0.5, device: DeviceLike = "cpu") -> None:
        steps = checked(op_list)
        self._describe([transforms.RandomApply([chain(steps)], p)], device, steps)


class GaussianBlur(Step):
    """Blurs with a random ``sigma``."""

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        sigma: float | Sequence[float] = (0.1, 2.0),
        device: DeviceLike = "cpu",
        seed: int = -1,
    ) -> None:
        self._describe([seeded(transforms.GaussianBlur(kernel_size, sigma), seed)], device)


class Normalize(Step):
    """Computes ``(value - mean) / std`` for each channel. Integers become floats, unscaled."""

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        inplace: bool = False,
        device: DeviceLike = "cpu",
    ) -> None:
        if inplace:
            raise NotImplementedError("`inplace` is not supported, as in DALI")
        floats = [transforms.PILToTensor(), transforms.ToDtype(torch.float32)]
        self._describe([*floats, transforms.Normalize(mean, std)], device)


class _Conversion(Step):
    def __init__(self, device: DeviceLike = "cpu") -> None:
        self._describe([], device)


class PILToTensor(_Conversion):
    """Makes the ``Compose`` give a CHW tensor."""

    gives_pillow = False


class ToPureTensor(PILToTensor):
    """The same as ``PILToTensor``."""


class ToPILImage(_Conversion):
    """Makes the ``Compose`` give a Pillow image, or for a batch a list of them."""

    gives_pillow = True


class CenterCrop(_SameArguments): ...


class ColorJitter(_SameArguments): ...


class Grayscale(_SameArguments): ...


class Pad(_SameArguments): ...


class RandomCrop(_SameArguments): ...


class RandomGrayscale(_SameArguments): ...


class RandomHorizontalFlip(_SameArguments): ...


class RandomResizedCrop(_SameArguments): ...


class RandomVerticalFlip(_SameArguments): ...


class Resize(_SameArguments): ...
