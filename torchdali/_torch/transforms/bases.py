"""What torchdali's transforms add to the torchvision classes that they derive from."""

from typing import Any

from torch.utils._pytree import tree_leaves

from torchdali._graph.node import DataNode
from torchdali._torch.transforms import catalogue, dispatch
from torchdali._torch.transforms.structure import Structure, map_columns
from torchdali._torch.versions import TRANSFORM


def _holds_nodes(inputs: Any) -> bool:
    return any(isinstance(leaf, DataNode) for leaf in tree_leaves(inputs))


class PerSample(catalogue.Batched):
    def forward(self, *inputs: Any) -> Any:
        unpack = len(inputs) > 1
        steps = catalogue.flatten(own := catalogue.unwrapped(self))
        results = dispatch.call(steps, inputs if unpack else inputs[0], unpack, caller=own)
        return map_columns(list, results)


class Stackwise(catalogue.Batched):
    """It draws nothing, so torchvision takes a whole stack at once, and a list item by item."""

    def forward(self, *inputs: Any) -> Any:
        if _holds_nodes(inputs):
            return dispatch.call([self], inputs)
        parts = Structure(inputs if len(inputs) > 1 else inputs[0])
        for at in parts.annotations + parts.images:
            parts.leaves[at] = catalogue.with_torchvision(self, parts.leaves[at])
        return parts.rebuild()


class Mixing(catalogue.Batched):
    """It is torchvision's own, except in a pipeline."""

    def forward(self, *inputs: Any) -> Any:
        if _holds_nodes(inputs):
            return dispatch.call([self], inputs if len(inputs) > 1 else inputs[0])
        return catalogue.with_torchvision(self, *inputs)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if inpt is params["labels"] and inpt.ndim == 1:  # torchvision refuses DALI's int32.
            params = params | {"labels": (inpt := inpt.long())}
        return getattr(super(), TRANSFORM)(inpt, params)

    _transform = transform  # Its name in torchvision 0.20.
