"""Keeps what each node gave the first time that it ran, for explanations."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torchdali._graph.node import Node
from torchdali._image.view import ImageView
from torchdali._kernels.chain import Chain
from torchdali._runtime.deferred import Deferred


class Route(NamedTuple):
    """
    Attributes:
        result: the class of the node's first output, which may be a deferred one.
        passes: for a view, the back end of each pass of the sampler that was planned for it. There
            are none if later steps extended it.
    """

    result: type
    passes: list[str]

    @classmethod
    def of(cls, result: Any) -> "Route":
        """Call it before the result is computed."""
        if isinstance(result, Chain) and not (result.has_kernels and len(result.steps) > 1):
            return cls(Deferred, [])  # It only wraps another result, and launches nothing.
        route = cls(type(result), [])
        if isinstance(result, ImageView):
            result.passes = route.passes
        return route


routes: WeakKeyDictionary[Node, Route] = WeakKeyDictionary()
