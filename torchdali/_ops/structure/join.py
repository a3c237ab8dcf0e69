"""Joining several inputs into one."""

import numpy as np

from torchdali._graph.arguments import Letter
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.axes import axis_index, named_axes
from torchdali._ops.structure.base import Structural, with_new_axes
from torchdali._ops.structure.copying.pieces import join_rows
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import require


class _Join(Structural):
    axis: int = 0
    axis_name: Letter | None = None

    variadic = True

    def plan(self, layout: str, inputs: np.ndarray) -> tuple[np.ndarray, str, int, np.ndarray]:
        """The output's shapes and layout, the joined axis, and each input's extent along it.

        Args:
            inputs: shapes, by sample and then by input.
        """
        raise NotImplementedError

    def run(self, call: Call, first: Batch | Deferred, *others: Batch) -> Chain:
        for index, other in enumerate(others, 1):
            if (other.dtype, other.ndim, len(other)) != (first.dtype, first.ndim, len(first)):
                raise ValueError(
                    "the inputs must have the same type, number of dimensions and batch size, but "
                    f"input 0 has {_describe(first)} and input {index} has {_describe(other)}"
                )
        inputs = np.stack([first.shapes, *(other.shapes for other in others)], axis=1)
        shapes, layout, axis, extents = self.plan(first.layout, inputs)
        chain = Chain.of(first, call.workspace)
        if others:
            widths = extents * volumes(shapes[:, axis + 1 :])[:, None]
            chain = join_rows(chain, others, volumes(shapes[:, :axis]), widths, shapes)
        return chain.reshape(shapes, layout)


def _describe(data: Batch | Deferred) -> str:
    return f"{len(data)} {data.ndim}-D samples of {type_name(data.dtype)}"


class Cat(_Join, path="Cat"):
    """Joins its inputs along an axis. Their other extents must agree, unless a sample is empty.

    Args:
        axis, axis_name: the axis, by its index or by its letter in the first input's layout.
    """

    at_most_one_of = (("axis", "axis_name"),)

    def plan(self, layout: str, inputs: np.ndarray) -> tuple[np.ndarray, str, int, np.ndarray]:
        if self.axis_name is None:
            axis = axis_index(self.axis, inputs.shape[2])
        else:
            (axis,) = named_axes(self.axis_name, layout)
        extents, rest = inputs[:, :, axis], np.delete(inputs, axis, axis=2)
        shapes = inputs[:, 0].copy()
        if (rest != rest[:, :1]).any():
            is_filled = inputs.all(axis=2)
            first_filled = np.arange(len(inputs)), is_filled.argmax(axis=1)
            fits = (rest == rest[first_filled][:, None]).all(axis=2)
            require(
                fits | ~is_filled,
                lambda i: f"the shapes {inputs[i].tolist()} may only differ in axis {axis}",
            )
            shapes, extents = inputs[first_filled], extents * fits
        shapes[:, axis] = extents.sum(axis=1)
        return shapes, layout, axis, extents


class Stack(_Join, path="Stack"):
    """Joins inputs of the same shape along a new axis.

    Args:
        axis: the index of the new axis in the output.
        axis_name: its letter. Without one the output has no layout.
    """

    def plan(self, layout: str, inputs: np.ndarray) -> tuple[np.ndarray, str, int, np.ndarray]:
        _, count, rank = inputs.shape
        axis = axis_index(self.axis, rank + 1)
        require(
            inputs == inputs[:, :1], lambda i: f"the shapes {inputs[i].tolist()} must be the same"
        )
        layout = with_new_axes(layout, rank, [axis], self.axis_name or "")
        shapes = np.insert(inputs[:, 0], axis, count, axis=1)
        return shapes, layout, axis, np.ones((1, count), np.int64)
