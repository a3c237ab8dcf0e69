"""Parts of a graph that only some samples of a batch go through."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torchdali._graph import scope
from torchdali._graph.node import Branch, DataNode
from torchdali._graph.registry import OPERATORS
from torchdali._runtime.errors import ArgumentError


@contextmanager
def inside(branch: Branch | None) -> Iterator[None]:
    outer = scope.enter_branch(branch)
    try:
        yield
    finally:
        scope.enter_branch(outer)


def split(selector: DataNode, ways: int | None = None) -> list[Branch]:
    """A branch for each number that the selector may have; by default for true and for false."""
    route = OPERATORS["_Route"].create(ways=ways).record(selector)
    return [Branch(scope.branch(), rows) for rows in route]


def narrow(data: DataNode, branch: Branch | None) -> DataNode:
    """The samples of ``data`` that are in ``branch``."""
    if data._source.branch is branch:
        return data
    if branch is None:
        raise ArgumentError(
            "this node was made in a branch of a conditional and is used outside it, where some "
            "samples have no value; assign it to a variable in every branch. It comes from\n  "
            + data._source.location()
        )
    key = data._source.serial, data._index
    if key not in branch._taken:
        whole = narrow(data, branch.parent)
        take = OPERATORS["_Take"].create()
        branch._taken[key] = take.add_node([whole, branch.rows], whole.device, branch)
    return branch._taken[key]


def merge(branches: Sequence[Branch], values: Sequence[DataNode]) -> DataNode:
    """Each sample from the value of its branch. The branches must be those of one ``split``."""
    parts = [narrow(value, branch) for value, branch in zip(values, branches, strict=True)]
    device = "gpu" if any(part.device == "gpu" for part in parts) else "cpu"
    inputs = [*parts, *(branch.rows for branch in branches)]
    return OPERATORS["_Merge"].create().add_node(inputs, device, branches[0].parent)
