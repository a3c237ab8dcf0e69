"""Runs the helper's functions that take one job for each sample or frame; see host_jobs.h."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali._kernels import cuda, native
from torchdali._kernels.broadcasting import is_small_on_host
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import struct_type
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert
from torchdali._runtime.memory import empty
from torchdali._runtime.workspace import CPU

TYPES = torch.uint8, torch.float32
# Fewer elements take less time than handing them to a thread.
_LEAST_SHARE = 1 << 17


def suits(data: Batch | Deferred) -> bool:
    """For operators that also have a route in torch: whether these samples gain from the helper."""
    is_on_host = data.device.type == "cpu" and not cuda.is_available(data.device)
    return is_on_host and data.dtype in TYPES and not is_small_on_host(data.device, data.sizes)


@dataclass(frozen=True)
class HostKernel:
    """A function of a ``.c`` file. It stands in for a kernel where CUDA cannot run."""

    source: str
    function: str

    def jobs(self, count: int) -> np.ndarray:
        """Blank records of the file's ``Job``."""
        return np.zeros(count, struct_type(self.source, "Job"))

    def apply(
        self,
        chain: Chain,
        jobs: np.ndarray,
        shapes: np.ndarray,
        dtype: torch.dtype,
        outer: int = 0,
        table: np.ndarray | None = None,
        keep: Any = None,
    ) -> Chain:
        """As ``Chain.then``. Elements that are not of ``TYPES`` pass through float32."""
        workers = chain.workspace.workers
        chain.workspace.paths.add(f"{self.source.removesuffix('.c')}.native", len(chain))

        def run_rows(batch: Batch, start: int, kept: Any = keep) -> Batch:
            source, own = batch.to(CPU), shapes[start:][: len(batch)]
            if source.dtype not in TYPES:
                source = source.with_data(source.data.float())
            made = dtype if dtype in TYPES else torch.float32
            target = Batch(empty(int(volumes(own).sum()), made, CPU), own, chain.layout)
            addresses = source.frames(outer).addresses
            due = jobs[int(volumes(shapes[:start, :outer]).sum()) :][: len(addresses)].copy()
            due["source"], due["target"] = addresses, target.frames(outer).addresses
            if table is not None:
                due["table"] += table.ctypes.data
            function = getattr(native.library(), self.function)
            are_floats = source.dtype.is_floating_point, made.is_floating_point

            def run(part: np.ndarray) -> None:
                if not function(part.ctypes.data, len(part), *are_floats):
                    raise MemoryError(f"out of memory in {self.function}")

            shares = max(len(source.data), len(target.data)) // _LEAST_SHARE
            workers.run(run, np.array_split(due, max(min(shares, len(due), 2 * workers.count), 1)))
            return target.with_data(convert(target.data, dtype)).to(chain.device)

        return chain.then_map(run_rows, shapes, chain.layout, dtype)
