"""Iterators that give a pipeline's outputs as torch tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from torchdali._engine.epochs import LastBatchPolicy
from torchdali._engine.pipeline import Pipeline
from torchdali._ops.control.functions import TorchPythonFunction
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import TORCH_TYPES
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.interop import as_stream, as_tensor
from torchdali._runtime.tensors import Tensor, TensorList
from torchdali.plugin.base_iterator import _DaliBaseIterator
from torchdali.plugin.pytorch import fn

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "LastBatchPolicy",
    "TorchPythonFunction",
    "feed_ndarray",
    "fn",
    "to_torch_type",
]

to_torch_type = dict(TORCH_TYPES)


def feed_ndarray(
    dali_tensor: Tensor | TensorList, arr: torch.Tensor, cuda_stream: Any = None
) -> torch.Tensor:
    """Copy a tensor or a dense batch into ``arr``, which must have its shape and type."""
    source = as_tensor(
        dali_tensor.as_tensor() if isinstance(dali_tensor, TensorList) else dali_tensor
    )
    if (source.dtype, source.shape) != (arr.dtype, arr.shape):
        raise ArgumentError(
            f"cannot copy {source.dtype} of shape {list(source.shape)} into "
            f"{arr.dtype} of shape {list(arr.shape)}"
        )
    if not source.is_cuda:
        return arr.copy_(source)
    stream = as_stream(cuda_stream, source.device)
    source.record_stream(stream)
    with torch.cuda.stream(stream):
        return arr.copy_(source)


class DALIGenericIterator(_DaliBaseIterator):
    """Gives each step as a list with one dict of tensors per pipeline. Nothing is copied.

    Args:
        pipelines: one or several, with the same batch size.
        output_map: a name for each output.
        size: the samples per epoch, over all pipelines. Without it or ``reader_name``, an epoch
            lasts until an external source ends.
        reader_name: the reader that sets the length of an epoch.
        auto_reset: start the next epoch without a call of ``reset``.
        fill_last_batch: the old form of ``last_batch_policy``: FILL if true, else PARTIAL.
        dynamic_shape: has no effect.
        last_batch_padded: with ``size``, whether the reader has ``pad_last_batch``.
        last_batch_policy: what to do when an epoch does not end on a whole batch.
        prepare_first_batch: wait for the first batch here instead of in the first step.
        source_info: a key under which each dict also lists the samples' file names.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        *,
        source_info: str | None = None,
    ) -> None:
        names, self._source_info = list(output_map), source_info
        if source_info in names:
            raise ArgumentError(f"`output_map` and `source_info` repeat a name: {source_info!r}")
        super().__init__(
            pipelines,
            size,
            reader_name,
            auto_reset,
            fill_last_batch,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
        )
        self._name_outputs(names)

    def __next__(self) -> list[dict[str, Any]]:
        steps = []
        for pipe, (made, count) in zip(self._pipes, self._next_step(), strict=False):
            batches = pipe._placed(made)
            step = {
                name: self._convert(index, batch, count)
                for index, (name, batch) in enumerate(zip(self.output_map, batches, strict=True))
            }
            if self._source_info is not None:
                sources = next((b.sources for b in batches if b.sources is not None), None)
                if sources is None:
                    raise RuntimeError("`source_info` is set, but no output comes from a file")
                step[self._source_info] = list(sources)[:count]
            steps.append(step)
        return steps

    def _convert(self, index: int, batch: Batch, count: int) -> Any:
        try:
            tensor = batch.dense()
        except RuntimeError as error:
            raise RuntimeError(
                f"output {self.output_map[index]!r} cannot be one tensor, because {error}. "
                "Resize or crop it, or use DALIRaggedIterator"
            ) from None
        return tensor if count >= len(batch) else tensor[:count]


class DALIClassificationIterator(DALIGenericIterator):
    """A ``DALIGenericIterator`` whose two outputs are named "data" and "label"."""

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        *,
        source_info: str | None = None,
    ) -> None:
        ending = fill_last_batch, dynamic_shape, last_batch_padded, last_batch_policy
        super().__init__(
            pipelines,
            ["data", "label"],
            size,
            reader_name,
            auto_reset,
            *ending,
            prepare_first_batch,
            source_info=source_info,
        )


class DALIRaggedIterator(DALIGenericIterator):
    """A ``DALIGenericIterator`` for outputs whose samples differ in shape.

    Args:
        output_types: for each output, ``DENSE_TAG`` for one tensor (the default),
            ``SPARSE_LIST_TAG`` for a list of tensors, or ``SPARSE_COO_TAG`` for a sparse tensor.
    """

    DENSE_TAG = "dense"
    SPARSE_LIST_TAG = "sparse_list"
    SPARSE_COO_TAG = "sparse_coo"

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        output_types: Sequence[str] | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        *,
        source_info: str | None = None,
    ) -> None:
        self._tags = list(output_types or [self.DENSE_TAG] * len(output_map))
        known = self.DENSE_TAG, self.SPARSE_LIST_TAG, self.SPARSE_COO_TAG
        if len(self._tags) != len(output_map) or not set(self._tags) <= set(known):
            raise ArgumentError(f"`output_types` needs one of {known} for each output")
        ending = fill_last_batch, dynamic_shape, last_batch_padded, last_batch_policy
        super().__init__(
            pipelines,
            output_map,
            size,
            reader_name,
            auto_reset,
            *ending,
            prepare_first_batch,
            source_info=source_info,
        )

    def _convert(self, index: int, batch: Batch, count: int) -> Any:
        if self._tags[index] == self.DENSE_TAG:
            return super()._convert(index, batch, count)
        if self._tags[index] == self.SPARSE_LIST_TAG:
            return batch.samples()[:count]
        shapes = batch.shapes[:count]
        extents = shapes.max(axis=0, initial=0).tolist()
        present = torch.zeros(len(shapes), *extents, dtype=torch.bool, device="cpu")
        for sample, shape in zip(present, shapes.tolist(), strict=True):
            sample[tuple(map(slice, shape))] = True
        indices = present.nonzero().T.to(batch.device)
        values = batch.data[: indices.shape[1]]
        return torch.sparse_coo_tensor(indices, values, present.shape, check_invariants=False)
