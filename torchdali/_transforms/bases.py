"""What torchdali's transforms add to the torchvision classes that they derive from."""

from typing import Any

from torch.utils._pytree import tree_leaves
from torchvision.transforms import v2

from torchdali._graph.node import DataNode
from torchdali._transforms import catalogue, dispatch
from torchdali._transforms.mixing import Mixture
from torchdali._transforms.structure import map_columns


class PerSample(catalogue.Batched):
    def forward(self, *inputs: Any) -> Any:
        unpack = len(inputs) > 1
        steps = catalogue.flatten(own := catalogue.unwrapped(self))
        results = dispatch.call(steps, inputs if unpack else inputs[0], unpack, caller=own)
        return map_columns(list, results)


class Mixing(catalogue.Batched):
    """torchvision's ``forward`` finds and checks the labels, and calls these two hooks."""

    def forward(self, *inputs: Any) -> Any:
        if any(isinstance(leaf, DataNode) for leaf in tree_leaves(inputs)):
            return dispatch.call([self], inputs if len(inputs) > 1 else inputs[0])
        return catalogue.with_torchvision(self, *inputs)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"size": v2.query_size(flat_inputs)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if "mixture" not in params:
            params["mixture"] = Mixture(self, params["batch_size"], params["size"])
        if inpt is params["labels"]:
            return params["mixture"].labels(inpt)
        return params["mixture"].images(inpt)
