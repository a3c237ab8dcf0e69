"""What the three schemes have in common."""

from collections.abc import Sequence
from typing import Any

from torchdali._graph.arguments import suggestion
from torchdali._runtime.errors import ArgumentError
from torchdali.auto_aug import augmentations as a
from torchdali.auto_aug.core._augmentation import Augmentation

# One limit, or one for the height and one for the width.
Limit = float | tuple[float, float] | None


def translations(
    use_shape: bool, absolute: Limit, relative: Limit, defaults: tuple[float, float]
) -> list[Augmentation]:
    """Along x and along y. ``defaults`` are for ``absolute`` and ``relative``."""
    if (absolute if use_shape else relative) is not None:
        raise ArgumentError(
            "`max_translate_rel` needs `shape`, and `max_translate_abs` excludes it"
        )
    limit = relative if use_shape else absolute
    limit = defaults[use_shape] if limit is None else limit
    height, width = limit if isinstance(limit, tuple | list) else (limit, limit)
    x = a.translate_x if use_shape else a.translate_x_no_shape
    y = a.translate_y if use_shape else a.translate_y_no_shape
    return [x.augmentation((0, width)), y.augmentation((0, height))]


def monotonic_suite(
    moves: list[Augmentation], shear: float, angle: float, change: tuple[float, float], bits: int
) -> list[Augmentation]:
    """Fourteen operations that all grow stronger with the magnitude."""
    return [
        *moves,
        *(op.augmentation((0, shear)) for op in (a.shear_x, a.shear_y)),
        a.rotate.augmentation((0, angle)),
        *(op.augmentation(change) for op in (a.brightness, a.contrast, a.color, a.sharpness)),
        a.posterize.augmentation((8, bits)),
        *(a.solarize, a.equalize, a.auto_contrast, a.identity),
    ]


def with_original_ranges(suite: Sequence[Augmentation]) -> list[Augmentation]:
    """The ranges of the AutoAugment paper, some of which are strongest at the first bin."""
    factors = (0.1, 1.9), False
    changed = [
        *(op.augmentation(*factors, None) for op in (a.brightness, a.contrast, a.color)),
        a.sharpness.augmentation(*factors, a.sharpness_kernel_shifted),
        a.posterize,
        a.solarize.augmentation((0, 256)),
    ]
    by_name = {op.name: op for op in changed}
    return [by_name.get(op.name, op) for op in suite]


def without(suite: list[Augmentation], excluded: Sequence[str] | None) -> list[Augmentation]:
    names = [op.name for op in suite]
    for name in excluded or ():
        if name not in names:
            raise ArgumentError(f"there is no augmentation {name!r}. {suggestion(name, names)}")
    return [op for op in suite if op.name not in (excluded or ())]


def options_for(suite: Sequence[Augmentation], **options: Any) -> dict[str, Any]:
    """Those that one of the operations takes."""
    return {name: value for name, value in options.items() if any(op._takes(name) for op in suite)}
