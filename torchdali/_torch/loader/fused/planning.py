"""Decides whether a fused pipeline gives what torch's loader would."""

from typing import Any

import torch
from torch.utils.data import IterableDataset, default_collate
from torch.utils.data._utils import collate as torch_collate
from torchvision import tv_tensors

from torchdali._torch.loader.batches import steps_of
from torchdali._torch.loader.datasets import NotFusable, require_unpatched
from torchdali._torch.loader.fused.tree import SampleTree
from torchdali._torch.loader.fused.worker_init import names_in, seeds_after
from torchdali._torch.loader.graph import Plan
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.transforms.patches import is_original, patch_of


def plan_fusion(loader: Any, runtime: Runtime) -> tuple[SampleTree, list[Plan]]:
    """Raises ``NotFusable`` if torch's loader has to run the dataset."""
    if isinstance(loader.dataset, IterableDataset):
        raise NotFusable("it is an IterableDataset")
    if loader.batch_sampler is None:
        raise NotFusable("`batch_size` is None")
    tree = SampleTree(loader.dataset, runtime.leaves)
    runtime.leaves = tree.leaves
    if loader.num_workers:
        _require_no_need_of_workers(loader, tree)
    steps, collates = steps_of(loader.transform), loader.collate_fn is default_collate
    if steps and not tree.is_pair:
        raise NotFusable("the loader's `transform` has to find the images of a StackDataset")
    if collates:
        _require_usual_collating()
    plans = [
        Plan(Recipe.of(index, steps if collates else []), origin, not index.layout)
        for index, origin in zip(tree.indexes, tree.origins, strict=True)
    ]
    if not collates:
        plans[0].recipe.remaining = steps  # They come after the user's collating.
    return tree, plans


def _require_no_need_of_workers(loader: Any, tree: SampleTree) -> None:
    functions = [loader.collate_fn, *(leaf.dataset.target_transform for leaf in tree.leaves)]
    names = {name for function in filter(None, functions) for name in names_in(function)}
    if "get_worker_info" in names:
        raise NotFusable("`collate_fn` or `target_transform` asks for its worker")
    if loader.worker_init_fn is None:
        return
    if seeds_after(loader.worker_init_fn, loader.num_workers, 0) is None:
        raise NotFusable("`worker_init_fn` does more than seed")
    if any(name.startswith("rand") for name in names):
        raise NotFusable("`collate_fn` or `target_transform` draws what `worker_init_fn` seeds")


def _require_usual_collating() -> None:
    """torch invites programs to change its table of functions."""
    require_unpatched(patch_of(default_collate))
    table = torch_collate.default_collate_fn_map
    usual = {torch.Tensor: "collate_tensor_fn", int: "collate_int_fn"}
    is_usual = all(is_original(table.get(kind), torch_collate, usual[kind]) for kind in usual)
    if not is_usual or any(
        issubclass(tv_tensors.Image, kind) or issubclass(tuple, kind)
        for kind in table.keys() - usual
    ):
        raise NotFusable("`default_collate_fn_map` has been changed")
