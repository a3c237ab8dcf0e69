"""TrivialAugment (Müller and Hutter, arXiv 2103.10158)."""

from collections.abc import Sequence
from typing import Any

from torchdali import types
from torchdali._graph.node import DataNode
from torchdali.auto_aug import _suites
from torchdali.auto_aug._suites import Limit
from torchdali.auto_aug.core import _Augmentation, _selection, select


def trivial_augment_wide(
    data: DataNode,
    num_magnitude_bins: int = 31,
    shape: DataNode | tuple[int, int] | None = None,
    fill_value: int | None = 128,
    interp_type: types.DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Put each sample through one of fourteen operations, at a random magnitude.

    The arguments are those of ``rand_augment``. Translations reach 32 pixels, or all of ``shape``.
    """
    suite = get_trivial_augment_wide_suite(shape is not None, max_translate_abs, max_translate_rel)
    suite = _suites.without(suite, excluded)
    options = _suites.options_for(
        suite, shape=shape, fill_value=fill_value, interp_type=interp_type
    )
    return apply_trivial_augment(suite, data, num_magnitude_bins, seed, **options)


def apply_trivial_augment(
    augmentations: Sequence[_Augmentation],
    data: DataNode,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """The same with your own operations. Each gets those of ``kwargs`` that it takes."""
    _selection.check_scheme(augmentations, num_magnitude_bins, kwargs)
    seeds = _selection.seeds_from(seed)
    chosen = _selection.draw_below(len(augmentations), next(seeds))
    index = _selection.draw_below(num_magnitude_bins, next(seeds))
    index = _selection.with_sign(augmentations, index, next(seeds))
    bins = {"magnitude_bin": index, "num_magnitude_bins": num_magnitude_bins}
    return select(augmentations, chosen, data, **bins, **kwargs)


def get_trivial_augment_wide_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[_Augmentation]:
    """The operations of ``trivial_augment_wide``."""
    moves = _suites.translations(use_shape, max_translate_abs, max_translate_rel, (32, 1.0))
    return _suites.monotonic_suite(moves, shear=0.99, angle=135, change=(0.01, 0.99), bits=2)
