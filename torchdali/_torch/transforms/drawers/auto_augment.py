"""AutoAugment, RandAugment and TrivialAugment. A round is a few edits, whatever was drawn."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._image.effects.effects import Kind
from torchdali._torch.transforms.catalogue import draws, is_v1, name_of
from torchdali._torch.transforms.colour import Adjust
from torchdali._torch.transforms.spec import interpolation_of
from torchdali._torch.transforms.trace import Trace
from torchdali._torch.transforms.warps import Affine, Rotate

_WARPS = ("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ADJUSTMENTS = {
    "Brightness": Kind.BRIGHTNESS,
    "Color": Kind.SATURATION,
    "Contrast": Kind.CONTRAST,
    "Sharpness": Kind.SHARPNESS,
    "Posterize": Kind.POSTERIZE,
    "Solarize": Kind.SOLARIZE,
    "AutoContrast": Kind.AUTOCONTRAST,
    "Equalize": Kind.EQUALIZE,
    "Invert": Kind.INVERT,  # AutoAugment's alone
}
_NUMBERS = {name: number for number, name in enumerate((*_WARPS, *_ADJUSTMENTS))}
_KINDS = np.array([*[0] * len(_WARPS), *_ADJUSTMENTS.values()])
_POLICY_BINS = 10


class _Space(NamedTuple):
    """The strongest setting of each operation. A shift below 1 is a share of the image."""

    shear: float
    shift: float
    degrees: float
    enhancement: float
    bits_lost: int


_USUAL, _WIDE = _Space(0.3, 150 / 331, 30, 0.9, 4), _Space(0.99, 32, 135, 0.99, 6)


@functools.cache
def _magnitudes(space: _Space, bins: int, scales_threshold: bool) -> np.ndarray:
    """By operation and bin, rounded as torchvision's are. Shifts are shares of the strongest."""

    def ramp(first: float, last: float) -> np.ndarray:
        return torch.linspace(first, last, bins, dtype=torch.float32, device="cpu").double().numpy()

    table = np.zeros((len(_NUMBERS), bins))
    table[_NUMBERS["ShearX"] : _NUMBERS["ShearY"] + 1] = ramp(0, space.shear)
    table[_NUMBERS["TranslateX"] : _NUMBERS["TranslateY"] + 1] = np.linspace(0, 1, bins)
    table[_NUMBERS["Rotate"]] = ramp(0, space.degrees)
    table[_NUMBERS["Brightness"] : _NUMBERS["Sharpness"] + 1] = ramp(0, space.enhancement)
    table[_NUMBERS["Posterize"]] = np.rint(8 - np.linspace(0, space.bits_lost, bins))
    table[_NUMBERS["Solarize"]] = ramp(1, 0) if scales_threshold else ramp(255, 0)
    return table


def _add_round(
    transform: Any, trace: Trace, space: _Space, bins: int, operation: np.ndarray, level: np.ndarray
) -> None:
    if trace.annotated:
        raise TypeError(f"{name_of(transform)} does not support masks, boxes or key points")

    def is_any(*names: str) -> np.ndarray:
        return (operation >= _NUMBERS[names[0]]) & (operation <= _NUMBERS[names[-1]])

    scales = not is_v1(transform)
    magnitude = _magnitudes(space, bins, scales)[operation, level]
    signed = np.where(trace.uniform(1)[:, 0] < 0.5, -magnitude, magnitude)
    settings = interpolation_of(transform), transform.fill
    zeros, pairs = np.zeros(len(trace)), np.zeros((len(trace), 2))

    def along(x: str, y: str) -> np.ndarray:
        return np.stack([is_any(x), is_any(y)], axis=1) * signed[:, None]

    with trace.only(is_any("ShearX", "ShearY")):
        shear = np.degrees(np.arctan(along("ShearX", "ShearY")))
        trace.add(Affine(*settings, zeros, pairs, zeros + 1, shear, [0.0, 0.0]))
    with trace.only(is_any("TranslateX", "TranslateY")):
        reach = space.shift * (trace.size[:, ::-1] if space.shift < 1 else 1)
        shift = np.trunc((along("TranslateX", "TranslateY") * reach).astype(np.float32))
        trace.add(Affine(*settings, zeros, shift.astype(np.float64), zeros + 1, pairs, None))
    with trace.only(is_any("Rotate")):
        trace.add(Rotate(*settings, signed))
    with trace.only(is_any("Brightness", "Invert")):
        value = np.where(is_any("Brightness", "Sharpness"), 1 + signed, magnitude)
        if scales and not trace.spec.dtype.is_floating_point:
            value[is_any("Solarize")] *= torch.iinfo(trace.spec.dtype).max
        trace.add(Adjust(_KINDS[operation], value))


def _any_but_invert(trace: Trace) -> np.ndarray:
    return trace.below(trace.rows([_NUMBERS["Invert"]]))[:, 0]


@draws("RandAugment")
def _rand_augment(transform: Any, trace: Trace) -> None:
    bins, level = transform.num_magnitude_bins, trace.rows([transform.magnitude])[:, 0]
    for _ in range(transform.num_ops):
        _add_round(transform, trace, _USUAL, bins, _any_but_invert(trace), level)


@draws("TrivialAugmentWide")
def _trivial_augment(transform: Any, trace: Trace) -> None:
    bins = transform.num_magnitude_bins
    level = trace.below(trace.rows([bins]))[:, 0]
    _add_round(transform, trace, _WIDE, bins, _any_but_invert(trace), level)


@draws("AutoAugment")
def _auto_augment(transform: Any, trace: Trace) -> None:
    policies = transform.policies if is_v1(transform) else transform._policies
    table = np.zeros((max(map(len, policies)), 3, len(policies)))
    for column, policy in enumerate(policies):
        for row, (name, probability, level) in enumerate(policy):
            table[row, :, column] = _NUMBERS[name], probability, level or 0
    chosen = trace.below(trace.rows([len(policies)]))[:, 0]
    for operation, probability, level in table[..., chosen]:
        with trace.only(trace.uniform(1)[:, 0] < probability):
            drawn = operation.astype(np.int64), level.astype(np.int64)
            _add_round(transform, trace, _USUAL, _POLICY_BINS, *drawn)
