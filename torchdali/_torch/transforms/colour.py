"""Transforms that change values and leave positions alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torchvision.transforms.v2 import functional

from torchdali._image.effects import effects
from torchdali._image.effects.effects import Kind
from torchdali._image.sampler.sampling import has_kernels
from torchdali._image.view import ImageView
from torchdali._torch.transforms.catalogue import draws
from torchdali._torch.transforms.geometry import random_windows
from torchdali._torch.transforms.spec import ImageSpec, fill_values
from torchdali._torch.transforms.trace import Edit, Trace

_FUNCTIONS: dict[int, Callable[[Any, float], Any]] = {
    Kind.BRIGHTNESS: functional.adjust_brightness,
    Kind.CONTRAST: functional.adjust_contrast,
    Kind.SATURATION: functional.adjust_saturation,
    Kind.HUE: functional.adjust_hue,
    Kind.SHARPNESS: functional.adjust_sharpness,
    Kind.SOLARIZE: functional.solarize,
    Kind.POSTERIZE: lambda image, bits: functional.posterize(image, int(bits)),
    Kind.AUTOCONTRAST: lambda image, _: functional.autocontrast(image),
    Kind.EQUALIZE: lambda image, _: functional.equalize(image),
    Kind.INVERT: lambda image, _: functional.invert(image),
    Kind.GRAY: lambda image, _: functional.rgb_to_grayscale(image, ImageSpec.of(image).channels),
}
# A Gaussian's weights further out are too small for float32 to add them to the others.
_BLUR_SIGMAS = 6


@dataclass
class Adjust(Edit):
    """Each sample has its own ``Kind`` of adjustment, and a value for it."""

    kind: np.ndarray
    value: np.ndarray

    def extend(self, view: ImageView) -> bool:
        kind, value = self.kind, self.value
        highest = np.full(len(Kind), np.inf)
        full_scale = 1 if self.spec.dtype.is_floating_point else 255
        highest[[Kind.HUE, Kind.POSTERIZE]] = 0.5, 8
        if not self.spec.is_pillow:
            highest[Kind.SOLARIZE] = full_scale
        valid = (np.where(kind == Kind.HUE, abs(value), value) <= highest[kind]) & (
            (value >= 0) | (kind == Kind.HUE)
        )
        if not (effects.is_available(view.dtype, view.device) and valid[self.active].all()):
            return False
        chosen = self.active & ((kind > Kind.HUE) | (self.spec.channels == 3))
        if self.spec.is_pillow:  # It compares in double precision.
            value = np.where(kind == Kind.SOLARIZE, np.ceil(value), value)
        if chosen.any():
            step = self.start_effect(kind[chosen], chosen)
            step.jobs["value"] = value[chosen]
            view.add_effect(step)
        return True

    def on_sample(self, index: int, value: Any) -> Any:
        return _FUNCTIONS[self.kind[index]](value, float(self.value[index]))


@dataclass
class SpreadFirstChannel(Edit):
    """For gray images, whose channels are all the same."""

    channels: int

    def extend(self, view: ImageView) -> bool:
        if not has_kernels(view.dtype, view.device):
            return False
        view.spread_first_channel(self.channels)
        return True

    def on_sample(self, index: int, value: Any) -> Any:
        if self.spec.is_pillow:
            return functional.rgb_to_grayscale(value, self.channels)
        repeats = [*[1] * (max(value.ndim, 3) - 3), self.channels, 1, 1]
        first = value[..., :1, :, :] if value.ndim > 2 else value
        return self.spec.wrap(first.repeat(repeats))


@dataclass
class Blur(Edit):
    kernel_size: list[int]  # (x, y)
    sigma: np.ndarray

    def extend(self, view: ImageView) -> bool:
        radius = np.array(self.kernel_size[::-1]) // 2
        fits = (radius < self.extent[self.active]).all() and radius.max() <= effects.MAX_BLUR_RADIUS
        if not (fits and effects.is_available(view.dtype, view.device)):
            return False
        step = self.start_effect(Kind.BLUR)
        step.jobs["value"] = sigma = self.sigma[step.images]
        step.jobs["radius"] = np.minimum(radius, _BLUR_SIGMAS * sigma[:, None])
        view.add_effect(step)
        return True

    def on_sample(self, index: int, value: Any) -> Any:
        return functional.gaussian_blur(value, self.kernel_size, [float(self.sigma[index])] * 2)


@dataclass
class Erase(Edit):
    """Without a ``value``, windows get the normal noise that ``seeds`` stand for."""

    start: np.ndarray
    size: np.ndarray
    value: list[float] | None
    seeds: np.ndarray

    def extend(self, view: ImageView) -> bool:
        fill, noisy = fill_values(self.value, self.spec), self.value is None
        typed = not self.spec.is_pillow and (view.dtype.is_floating_point or not noisy)
        if fill is None or not (typed and effects.is_available(view.dtype, view.device)):
            return False
        step = self.start_effect(Kind.NOISE if noisy else Kind.ERASE)
        step.corner, jobs = self.start[step.images], step.jobs
        jobs["size"] = jobs["source_size"] = self.size[step.images]
        jobs["fill"][:, : len(fill)], jobs["seed"] = fill, self.seeds[step.images]
        view.add_effect(step)
        return True

    def on_sample(self, index: int, value: Any) -> Any:
        size = self.size[index].tolist()
        if self.value is None:
            generator = torch.Generator().manual_seed(int(self.seeds[index]))
            patch = torch.randn(self.spec.channels, *size, generator=generator, device="cpu")
        else:
            patch = torch.tensor(self.value, device="cpu")[:, None, None]
        return functional.erase(value, *self.start[index].tolist(), *size, patch)


def _adjust(trace: Trace, kind: Kind, value: float) -> None:
    trace.add(Adjust(np.full(len(trace), kind), np.full(len(trace), float(value))))


def _sometimes(name: str, kind: Kind, argument: str = "") -> None:
    @draws(name)
    def adjust(transform: Any, trace: Trace) -> None:
        with trace.with_chance(transform.p):
            _adjust(trace, kind, getattr(transform, argument) if argument else 0)


_sometimes("RandomSolarize", Kind.SOLARIZE, "threshold")
_sometimes("RandomPosterize", Kind.POSTERIZE, "bits")
_sometimes("RandomAdjustSharpness", Kind.SHARPNESS, "sharpness_factor")
_sometimes("RandomEqualize", Kind.EQUALIZE)
_sometimes("RandomAutocontrast", Kind.AUTOCONTRAST)
_sometimes("RandomInvert", Kind.INVERT)
_sometimes("RandomGrayscale", Kind.GRAY)


@draws("ColorJitter")
def _color_jitter(transform: Any, trace: Trace) -> None:
    names = "brightness", "contrast", "saturation", "hue"
    ranges = {Kind[n.upper()]: bounds for n in names if (bounds := getattr(transform, n))}
    if not ranges:
        return
    kinds, samples = np.array(list(ranges)), np.arange(len(trace))
    factors = np.stack([trace.between(bounds) for bounds in ranges.values()])
    for turn in trace.uniform(len(ranges)).argsort(axis=1).T:
        trace.add(Adjust(kinds[turn], factors[turn, samples]))


@draws("Grayscale")
def _grayscale(transform: Any, trace: Trace) -> None:
    channels, spec = transform.num_output_channels, trace.spec
    if channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, but is {channels}")
    if spec.suits_kernels or not spec.is_pillow:
        _adjust(trace, Kind.GRAY, 0)
    wanted = ImageSpec.pillow(channels) if spec.is_pillow else spec._replace(channels=channels)
    if wanted != spec:
        trace.add(SpreadFirstChannel(channels), spec=wanted)


@draws("GaussianBlur")
def _gaussian_blur(transform: Any, trace: Trace) -> None:
    trace.add(Blur(list(transform.kernel_size), trace.between(transform.sigma)))


@draws("RandomErasing")
def _random_erasing(transform: Any, trace: Trace) -> None:
    value = None
    if not isinstance(transform.value, str | None):
        value = np.ravel(transform.value).astype(float).tolist()
    if value is not None and len(value) not in (1, trace.spec.channels):
        raise ValueError(f"`value` has {len(value)} numbers for {trace.spec.channels} channels")
    ratio = 1 / np.array(transform.ratio)  # Here it is the height over the width.
    size, found = random_windows(trace, transform.scale, ratio, trace.size - 1, least=0)
    start = trace.below(trace.size - size + 1)
    seeds = (trace.uniform(1)[:, 0] * 2**53).astype(np.int64)
    with trace.with_chance(transform.p), trace.only(found & size.all(axis=1)):
        trace.add(Erase(start, size, value, seeds))
