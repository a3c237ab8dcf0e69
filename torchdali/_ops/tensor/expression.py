"""Element-wise functions of operands that broadcast."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from torchdali._kernels import cuda
from torchdali._kernels.broadcasting import (
    broadcast_indices,
    broadcast_strides,
    is_small_on_host,
    with_rank,
)
from torchdali._kernels.chain import Chain, Reference
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred, computed
from torchdali._runtime.dtypes import convert
from torchdali._runtime.parts import is_large
from torchdali._runtime.workspace import Workspace

# A tensor is one number for all samples: it has the shape (1,), and is on the host.
Operand = Batch | Deferred | torch.Tensor

_KERNEL = Kernel("expression.cu", (Entry("evaluate_expression", 16384),))
# As in expression.cu.
_DENSE, _STRIDED = 0, -1
_AT_ADDRESS, _IN_SOURCE, _IN_TABLE, _IN_JOB = range(4)
_LONGEST_PERIOD = 4


@dataclass(frozen=True)
class Function:
    """
    Attributes:
        name: in functions.cuh, after ``apply_``.
        common: the C type that the operands are converted to.
        dtype: of the result.
        reference: the same for tensors that broadcast. Its result is converted to ``dtype``.
    """

    name: str
    common: str
    dtype: torch.dtype
    reference: Callable[..., torch.Tensor]


def copying(source: torch.dtype, target: torch.dtype) -> Function:
    return Function("copy", C_TYPES[source], target, lambda values: values)


def apply(
    function: Function,
    operands: Sequence[Operand],
    shapes: np.ndarray,
    layout: str,
    device: torch.device,
    workspace: Workspace,
) -> Batch | Chain:
    """The operands must broadcast to ``shapes``. They may be on the host, unless deferred.

    The largest deferred one is extended, and any others are computed.
    """
    sizes = volumes(shapes)
    is_small = is_small_on_host(device, sizes)
    is_pending = any(isinstance(x, Deferred) and is_large(x.nbytes, x.device) for x in operands)
    if is_small or not (cuda.is_available(device) or is_pending):
        operands = [x if isinstance(x, torch.Tensor) else computed(x).to(device) for x in operands]
        moved = [x.to(device) for x in operands]  # A plan needs its constants on the host.
        tensors = _flattened(moved, shapes, sizes, is_small) or _stacked(moved, shapes)
        if tensors:
            workspace.paths.add("expression.torch", len(shapes))
            data = convert(function.reference(*tensors), function.dtype)
            if data.ndim > 1:
                data = data.expand(len(shapes), *shapes[0].tolist()).contiguous().view(-1)
            return Batch(data, shapes, layout)
    batches = {i: x for i, x in enumerate(operands) if not isinstance(x, torch.Tensor)}
    lead = max(batches, key=lambda i: _merit_as_source(batches[i], device))
    source = batches[lead]
    chain = Chain.of(source.to(device) if isinstance(source, Batch) else source, workspace)
    operands = [
        chain if i == lead else computed(x) if isinstance(x, Deferred) else x
        for i, x in enumerate(operands)
    ]
    plan = _Plan(function, operands, shapes, sizes, device)
    return chain.then(
        plan.kernel,
        plan.jobs,
        _reference(function, operands, shapes, device),
        shapes=shapes,
        dtype=function.dtype,
        layout=layout,
        table=np.concatenate(plan.table) if plan.table else None,
        keep=plan.keep,
    )


def _merit_as_source(batch: Batch | Deferred, device: torch.device) -> tuple[bool, int]:
    return batch.device == device, int(batch.sizes.sum()) if isinstance(batch, Deferred) else -1


def _flattened(
    operands: Sequence[Operand], shapes: np.ndarray, sizes: np.ndarray, is_small: bool
) -> list[torch.Tensor] | None:
    """Flat tensors with an element for each of the result, unless they cost more than a loop."""
    tensors = []
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            tensors.append(operand)
            continue
        batch = computed(operand)
        if batch.shapes is shapes or not shapes.shape[1] or (batch.sizes == sizes).all():
            tensors.append(batch.packed().data)
        elif is_small:
            indices = broadcast_indices(batch.shapes, batch.offsets, shapes)
            tensors.append(torch.from_numpy(batch.data.numpy()[indices]))
        else:
            return None
    return tensors


def _stacked(operands: Sequence[Operand], shapes: np.ndarray) -> list[torch.Tensor] | None:
    """Tensors with the samples along their first axis, if none of them is ragged."""
    if (shapes != shapes[0]).any():
        return None
    tensors = []
    for operand in operands:
        if not isinstance(operand, torch.Tensor):
            if not (batch := computed(operand)).is_uniform:
                return None
            operand = batch.reshape(with_rank(batch.shapes, shapes.shape[1]), "").dense()
        tensors.append(operand)
    return tensors


def _reference(
    function: Function, operands: Sequence[Operand], shapes: np.ndarray, device: torch.device
) -> Reference:
    @functools.cache
    def samples(place: int) -> list[torch.Tensor]:
        operand = operands[place]
        if isinstance(operand, torch.Tensor):
            return [operand.reshape(()).to(device)] * len(shapes)
        return computed(operand).to(device).samples()

    def reference(index: int, source: torch.Tensor) -> torch.Tensor:
        tensors = [
            source if isinstance(operand, Chain) else samples(place)[index]
            for place, operand in enumerate(operands)
        ]
        return function.reference(*tensors).expand(shapes[index].tolist())

    return reference


def _walk(operand: Operand, sizes: np.ndarray) -> int:
    if isinstance(operand, torch.Tensor) or not operand.ndim:
        return 1
    own = operand.sizes
    if (own == sizes).all():
        return _DENSE
    period = int(own[0])
    repeats = 0 < period <= _LONGEST_PERIOD and (own == period).all()
    return period if repeats and (operand.shapes[:, -1] == period).all() else _STRIDED


def _stride_table(operands: Sequence[Operand], walks: list[int], shapes: np.ndarray) -> np.ndarray:
    """For each sample its extents and each operand's strides, with as few axes as will do."""
    rank = shapes.shape[1]
    table = np.zeros((len(shapes), 1 + len(operands), rank), np.int64)
    table[:, 0] = shapes
    for place, operand in enumerate(operands):
        if walks[place] == _STRIDED and not isinstance(operand, torch.Tensor):
            table[:, 1 + place] = broadcast_strides(operand.shapes, rank)
    kept = [rank - 1]
    for axis in range(rank - 2, -1, -1):
        outer, inner = table[..., axis], table[..., kept[0]]
        if ((outer[:, 1:] == inner[:, 1:] * inner[:, :1]) | (outer[:, :1] == 1)).all():
            inner[:, 0] *= outer[:, 0]
        else:
            kept.insert(0, axis)
    return table[..., kept].astype(np.uint32, order="C")


class _Plan:
    """The kernel and its jobs. The operand that is a ``Chain`` is their source."""

    def __init__(
        self,
        function: Function,
        operands: Sequence[Operand],
        shapes: np.ndarray,
        sizes: np.ndarray,
        device: torch.device,
    ) -> None:
        self.jobs = _KERNEL.jobs(len(shapes))
        self.jobs["size"] = sizes
        self.table: list[np.ndarray] = []
        self.keep: list[Batch] = []
        self.kernel: Kernel | None = None
        walks, rank = [_walk(operand, sizes) for operand in operands], 1
        if _STRIDED in walks:
            if sizes.max() >= 2**32:  # Strides have 32 bits.
                return
            strides = _stride_table(operands, walks, shapes)
            self.jobs["table"] = np.arange(len(shapes)) * strides[0].nbytes
            self._add_to_table(strides)
            rank = strides.shape[2]
        defines: dict[str, str | int] = {"ARITY": len(operands), "RANK": rank}
        for place, (operand, walk) in enumerate(zip(operands, walks, strict=True)):
            defines |= {f"TYPE{place}": C_TYPES[operand.dtype], f"WALK{place}": walk}
            self.jobs["places"][:, place] = self._locate(place, operand, walk, device)
        name = f"apply_{function.name}"
        self.kernel = _KERNEL.variant(FUNCTION=name, COMMON=function.common, **defines)

    def _add_to_table(self, values: np.ndarray) -> int:
        start = sum(part.nbytes for part in self.table)
        self.table += [values.reshape(-1).view(np.uint8), np.zeros(-values.nbytes % 16, np.uint8)]
        return start

    def _locate(self, place: int, operand: Operand, walk: int, device: torch.device) -> int:
        """Small operands on the host travel with the jobs, and need no upload of their own."""
        fields = self.jobs["operands"]
        if isinstance(operand, Deferred):
            return _IN_SOURCE
        if isinstance(operand, Batch) and not is_small_on_host(operand.device, operand.sizes):
            self.keep.append(operand.to(device))
            fields[:, place] = self.keep[-1].addresses
            return _AT_ADDRESS
        if isinstance(operand, torch.Tensor):
            values = operand.numpy()
        else:
            operand = operand.packed()
            values = operand.data.numpy()
            if walk != 1:
                start = self._add_to_table(values)
                fields[:, place] = start + operand.offsets * values.itemsize - self.jobs["table"]
                return _IN_TABLE
        fields.view(values.dtype)[:, place * 8 // values.itemsize] = values
        return _IN_JOB
