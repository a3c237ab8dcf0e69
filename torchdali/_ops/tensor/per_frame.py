"""Marking arguments as having a value for each frame."""

from typing import ClassVar

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch


class PerFrame(Operator, path="PerFrame"):
    """Names the first axis F, so that an operator on sequences takes one entry for each frame.

    Args:
        replace: rename the axis if it has another name, which is otherwise an error.
    """

    replace: bool = False

    samplewise: ClassVar[bool] = True

    def run(self, call: Call, batch: Batch) -> Batch:
        if not batch.ndim:
            raise ValueError("a scalar has no axis for the frames")
        if batch.layout[:1] not in ("", "F") and not self.replace:
            raise ValueError(f"the layout {batch.layout!r} does not start with F; see `replace`")
        return batch.with_layout("F" + (batch.layout[1:] or "*" * (batch.ndim - 1)))
