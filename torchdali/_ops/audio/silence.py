"""Finds where sound begins and ends, by a running sum of squares.

The rounding of that sum moves the ends by a few elements. So it is done in DALI's order: in runs
that each start afresh, adding the new square before the oldest is taken away.
"""

from typing import Annotated

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from torchdali._graph.arguments import POSITIVE, Count, Number, Rule
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._ops.audio.signals import SignalOperator, require_one_channel
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import to_numpy_type

_INTERVAL = Rule(lambda interval: interval > 0 or interval == -1, "positive or -1")
_KERNEL = Kernel("audio_silence.cu", (Entry("find_region", 0),))
_EXACT_RUN, _LONGEST = 1024, 2**31


def _powers(values: np.ndarray, window: int, run: int) -> np.ndarray:
    """The mean square of the window that ends at each element."""
    lag, runs = window - 1, -(-len(values) // run)
    squares = np.zeros(lag + runs * run, values.dtype)
    np.square(values, out=squares[lag : lag + len(values)])
    spans = sliding_window_view(squares, lag + run)[::run]
    terms = np.empty((runs, lag + 2 * run), values.dtype)
    terms[:, :lag], terms[:, lag::2] = spans[:, :lag], spans[:, lag:]
    np.negative(spans[:, :run], out=terms[:, lag + 1 :: 2])
    sums = terms.cumsum(axis=1)[:, lag::2].astype(np.float32).ravel()[: len(values)]
    return sums * (1 / np.float32(window))


class NonsilentRegion(SignalOperator, path="NonsilentRegion"):
    """Returns the start and the length, as int32, of what lies between the silence at both ends.

    The region covers every window that is not silent. If there is none, both results are 0.

    Args:
        window_length: over how many elements the power is averaged.
        cutoff_db: a window is silent if its power, relative to the reference, is below this.
        reference_power: by default the power of the sample's loudest window.
        reset_interval: for floats, the running sum starts afresh after this many elements, which
            limits its drift; -1 means never.
    """

    cutoff_db: Number = -60.0
    reference_power: Annotated[float, POSITIVE] | None = None
    window_length: Count = 2048
    reset_interval: Annotated[int, _INTERVAL] = 8192

    outputs = ("start", "length")

    def transform(self, call: Call, signal: Chain) -> tuple[Batch, Batch]:
        require_one_channel(signal.shapes)
        require_int_offsets(signal.shapes)
        total, window, run = torch.float32, self.window_length, self.reset_interval
        if not signal.dtype.is_floating_point:
            total, run = (torch.int64, _EXACT_RUN) if signal.dtype.itemsize <= 2 else (total, -1)
        jobs, lengths = _KERNEL.jobs(len(signal)), signal.sizes
        limits = np.maximum(lengths, 1)
        jobs["length"], jobs["ratio"] = lengths, 10 ** min(self.cutoff_db / 10, 38)
        jobs["reference"] = self.reference_power or 0
        jobs["window"] = np.minimum(min(window, _LONGEST), limits)
        jobs["run"] = limits if run < 0 else np.minimum(min(max(run, window), _LONGEST), limits)

        def in_torch(index: int, sample: torch.Tensor) -> torch.Tensor:
            job, region = jobs[index], [0, 0]
            if sample.numel():
                values = sample.cpu().numpy().ravel().astype(to_numpy_type(total), copy=False)
                with np.errstate(all="ignore"):
                    powers = _powers(values, int(job["window"]), int(job["run"]))
                    reference = job["reference"] or np.fmax.reduce(powers, initial=0)
                    threshold = reference * job["ratio"]
                if len(loud := np.flatnonzero(powers >= threshold)):
                    begin = max(loud[0] - job["window"] + 1, 0)
                    region = [begin, loud[-1] + 1 - begin]
            return torch.tensor(region, dtype=torch.int32, device=sample.device)

        kernel, shapes = _KERNEL.variant(SUM=C_TYPES[total]), np.full((len(signal), 1), 2)
        regions = signal.then(kernel, jobs, in_torch, shapes=shapes, dtype=torch.int32, layout="")
        begins, extents = regions.compute().dense().unbind(1)
        return Batch.from_dense(begins), Batch.from_dense(extents)
