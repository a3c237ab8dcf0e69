"""Graph nodes."""

from torchdali._graph.node import DataNode
from torchdali._ops.structure.subscript import newaxis

__all__ = ["DataNode", "newaxis"]
