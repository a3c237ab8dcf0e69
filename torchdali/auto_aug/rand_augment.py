"""RandAugment (Cubuk and others, arXiv 1909.13719)."""

from collections.abc import Sequence
from typing import Any

from torchdali import types
from torchdali._graph.node import DataNode
from torchdali._runtime.errors import ArgumentError
from torchdali.auto_aug import _suites
from torchdali.auto_aug._suites import Limit
from torchdali.auto_aug.core import _Augmentation, _selection, select


def rand_augment(
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    shape: DataNode | tuple[int, int] | None = None,
    fill_value: int | None = 128,
    interp_type: types.DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    monotonic_mag: bool = True,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Put each sample through ``n`` of fourteen operations, all at the magnitude bin ``m``.

    Args:
        shape: each image's height and width, which makes translations relative to them.
        fill_value: for what warps uncover; ``None`` repeats the edge.
        max_translate_abs: in pixels, without ``shape``; by default 100.
        max_translate_rel: as a share of ``shape``; by default 100/224.
        monotonic_mag: if false, use the ranges of AutoAugment.
        excluded: the names of operations to leave out.
    """
    get_suite = get_rand_augment_suite if monotonic_mag else get_rand_augment_non_monotonic_suite
    suite = get_suite(shape is not None, max_translate_abs, max_translate_rel)
    suite = _suites.without(suite, excluded)
    options = _suites.options_for(
        suite, shape=shape, fill_value=fill_value, interp_type=interp_type
    )
    return apply_rand_augment(suite, data, n, m, num_magnitude_bins, seed, **options)


def apply_rand_augment(
    augmentations: Sequence[_Augmentation],
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """The same with your own operations. Each gets those of ``kwargs`` that it takes."""
    if not isinstance(n, int) or n < 0:
        raise ArgumentError(f"`n` must be a whole number, at least 0, but is {n!r}")
    if n == 0:
        return data
    _selection.check_scheme(augmentations, num_magnitude_bins, kwargs)
    if not isinstance(m, DataNode) and m not in range(num_magnitude_bins):
        raise ArgumentError(f"`m` must be a whole number below {num_magnitude_bins}, but is {m!r}")
    seeds = _selection.seeds_from(seed)
    for _ in range(n):
        chosen = _selection.draw_below(len(augmentations), next(seeds))
        bins = {"magnitude_bin": _selection.with_sign(augmentations, m, next(seeds))}
        data = select(
            augmentations, chosen, data, num_magnitude_bins=num_magnitude_bins, **bins, **kwargs
        )
    return data


def get_rand_augment_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[_Augmentation]:
    """The operations of ``rand_augment``."""
    moves = _suites.translations(use_shape, max_translate_abs, max_translate_rel, (100, 100 / 224))
    return _suites.monotonic_suite(moves, shear=0.3, angle=30, change=(0, 0.9), bits=4)


def get_rand_augment_non_monotonic_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[_Augmentation]:
    """The operations of ``rand_augment(monotonic_mag=False)``."""
    suite = get_rand_augment_suite(use_shape, max_translate_abs, max_translate_rel)
    return _suites.with_original_ranges(suite)
