"""Drops the labels of the boxes that a trace drops."""

from typing import Any

from torch.utils._pytree import tree_leaves

from torchdali._torch.transforms.drawers.boxes import DropBoxes
from torchdali._torch.transforms.spec import is_annotation
from torchdali._torch.transforms.structure import Structure
from torchdali._torch.transforms.trace import Edit


def follow(edits: list[Edit], index: int, parts: Structure, sample: int) -> dict[int, Any]:
    """The labels of a sample after the edits' row ``index``, by their positions in ``parts``."""
    if not (drops := [e for e in edits if isinstance(e, DropBoxes) and e.active[index]]):
        return {}
    given = parts.sample(sample)
    labels = {id(drop): {*map(id, drop.labels_in(given))} for drop in drops}
    wanted, results = set().union(*labels.values()), {}
    for at, leaf in zip(parts.positions(sample), tree_leaves(given), strict=True):
        if id(leaf) not in wanted:
            continue
        if parts.owners[at] is None and at not in parts.stacks:
            raise TypeError(f"the batch has {parts.count} images, so it needs labels for each")
        value = leaf
        for edit in edits:
            if isinstance(edit, DropBoxes) and id(leaf) in labels.get(id(edit), ()):
                value = edit.on_label(index, value)
            # A getter may name key points too.
            elif edit.moves_annotations and edit.active[index] and is_annotation(value):
                value = edit.on_sample(index, value)
        results[at] = value
    return results
