"""Graph nodes."""

from torchdali._graph.node import DataNode

__all__ = ["DataNode"]
