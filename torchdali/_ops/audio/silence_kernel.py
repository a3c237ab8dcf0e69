"""Finds where sound begins and ends, by a running sum of squares.

The rounding of that sum moves the ends by a few elements. So it is done in DALI's order: in runs
that each start afresh, adding the new square before the oldest is taken away.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._kernels.limits import require_int_offsets
from torchdali._runtime.dtypes import to_numpy_type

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


def find_sound(signal: Chain, window: int, run: int, ratio: float, reference: float) -> Chain:
    """The start and length of what the windows with at least ``ratio * reference`` power cover.

    A reference of 0 stands for the loudest window, and a ``run`` of -1 for the whole signal.
    """
    require_int_offsets(signal.shapes)
    total = torch.float32
    if not signal.dtype.is_floating_point:
        total, run = (torch.int64, _EXACT_RUN) if signal.dtype.itemsize <= 2 else (total, -1)
    jobs, lengths = _KERNEL.jobs(len(signal)), signal.sizes
    limits = np.maximum(lengths, 1)
    jobs["length"], jobs["ratio"], jobs["reference"] = lengths, ratio, reference
    jobs["window"] = np.minimum(min(window, _LONGEST), limits)
    jobs["run"] = limits if run < 0 else np.minimum(min(max(run, window), _LONGEST), limits)

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        job, region = jobs[index], [0, 0]
        if sample.numel():
            values = sample.cpu().numpy().ravel().astype(to_numpy_type(total), copy=False)
            with np.errstate(all="ignore"):
                powers = _powers(values, int(job["window"]), int(job["run"]))
                threshold = (job["reference"] or np.fmax.reduce(powers, initial=0)) * job["ratio"]
            if len(loud := np.flatnonzero(powers >= threshold)):
                begin = max(loud[0] - job["window"] + 1, 0)
                region = [begin, loud[-1] + 1 - begin]
        return torch.tensor(region, dtype=torch.int32, device=sample.device)

    kernel, shapes = _KERNEL.variant(SUM=C_TYPES[total]), np.full((len(signal), 1), 2)
    return signal.then(kernel, jobs, twin, shapes=shapes, dtype=torch.int32, layout="")
