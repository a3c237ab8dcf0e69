"""AutoAugment (Cubuk and others, arXiv 1805.09501)."""

from typing import Any

import numpy as np

from torchdali import fn, types
from torchdali._graph.arguments import suggestion
from torchdali._graph.node import DataNode
from torchdali._ops.control.routing import Pick
from torchdali._runtime.errors import ArgumentError
from torchdali.auto_aug import _published, _suites, augmentations
from torchdali.auto_aug._suites import Limit
from torchdali.auto_aug.core import Policy, _selection, select


def auto_augment(
    data: DataNode,
    policy_name: str = "image_net",
    shape: DataNode | tuple[int, int] | None = None,
    fill_value: int | None = 128,
    interp_type: types.DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """Apply the policy "image_net", "reduced_image_net", "svhn" or "reduced_cifar10".

    The other arguments are those of ``rand_augment``. Translations reach 250 pixels, or all of
    ``shape``.
    """
    if policy_name not in _published.POLICIES:
        hint = suggestion(policy_name, _published.POLICIES)
        raise ArgumentError(f"there is no policy {policy_name!r}. {hint}")
    policy = _policy(policy_name, shape is not None, max_translate_abs, max_translate_rel)
    given = {"shape": shape, "fill_value": fill_value, "interp_type": interp_type}
    options = _suites.options_for([*policy.augmentations.values()], **given)
    return apply_auto_augment(policy, data, seed, **options)


def auto_augment_image_net(
    data: DataNode,
    shape: DataNode | tuple[int, int] | None = None,
    fill_value: int | None = 128,
    interp_type: types.DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """``auto_augment`` with its default policy."""
    limits = max_translate_abs, max_translate_rel
    return auto_augment(data, "image_net", shape, fill_value, interp_type, *limits, seed)


def apply_auto_augment(
    policy: Policy, data: DataNode, seed: int | None = None, **kwargs: Any
) -> DataNode:
    """Apply a policy. Each of its operations gets those of ``kwargs`` that it takes."""
    if not policy.sub_policies:
        raise ArgumentError(f"the policy {policy.name!r} has no sub-policies")
    if used := [*policy.augmentations.values()]:
        _selection.check_scheme(used, policy.num_magnitude_bins, kwargs)
    seeds, nothing = _selection.seeds_from(seed), (augmentations.identity, 0, 0)
    chosen = _selection.draw_below(len(policy.sub_policies), next(seeds))

    def pick(values: list[Any], dtype: type) -> DataNode:
        return Pick(table=np.array(values, dtype))(chosen)

    # All sub-policies take their first step together, then their second.
    for stage in range(max(map(len, policy.sub_policies))):
        steps = [(*entries, *[nothing] * (stage + 1))[stage] for entries in policy.sub_policies]
        ops = [*dict.fromkeys([nothing[0], *(step[0] for step in steps)])]
        chance = pick([step[1] for step in steps], np.float32)
        applies = fn.random.coin_flip(probability=chance, seed=next(seeds))
        numbers = np.array([[0, ops.index(step[0])] for step in steps], np.int32)
        index = _selection.with_sign(
            ops, pick([step[2] or 0 for step in steps], np.int32), next(seeds)
        )
        bins = {"magnitude_bin": index, "num_magnitude_bins": policy.num_magnitude_bins}
        data = select(ops, Pick(table=numbers)(chosen, applies), data, **bins, **kwargs)
    return data


def _policy(key: str, use_shape: bool, absolute: Limit, relative: Limit) -> Policy:
    moves = _suites.translations(use_shape, absolute, relative, (250, 1.0))
    standard = [op for op in vars(augmentations).values() if isinstance(op, type(moves[0]))]
    by_name = {op.name: op for op in [*_suites.with_original_ranges(standard), *moves]}
    name, text = _published.POLICIES[key]
    return Policy(name, 11, _published.parse(text, by_name))


def get_image_net_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    return _policy("image_net", use_shape, max_translate_abs, max_translate_rel)


def get_reduced_cifar10_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    return _policy("reduced_cifar10", use_shape, max_translate_abs, max_translate_rel)


def get_svhn_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    return _policy("svhn", use_shape, max_translate_abs, max_translate_rel)


def get_reduced_image_net_policy() -> Policy:
    return _policy("reduced_image_net", False, None, None)
