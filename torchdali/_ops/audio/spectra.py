"""From sound to its frequencies: one kernel cuts rows, torch.fft takes all, and one finishes."""

import functools
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from torch.nn import functional

from torchdali._graph.arguments import Floats, Rule, as_tuple, between, one_of
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.audio.signals import SignalOperator, require_one_channel
from torchdali._ops.structure.axes import axis_index
from torchdali._runtime.batch import Batch, starts_of, volumes
from torchdali._runtime.errors import require
from torchdali._runtime.memory import empty

_WINDOWS = Kernel("audio_windows.cu", (Entry("cut_windows", 16384),))
_MAGNITUDES = Kernel("audio_magnitudes.cu", (Entry("take_magnitudes", 8192),))
_LEAST_ELEMENTS = 1 << 17
# The kernels index with ints, and a reflection's period is twice the length.
_MOST_ELEMENTS = 2**30
_SIZE = between(1, 2**29)
_TRANSFORM_SIZE = Rule(lambda size: size == -1 or _SIZE.holds(size), f"-1 or {_SIZE.words}")
Size = Annotated[int, _SIZE]


@dataclass
class _Windows:
    """Where the inputs of the transforms lie. Arrays have a value for each sample.

    Attributes:
        slabs, lengths, counts: a sample is ``slabs`` signals of that length, each with ``counts``
            windows. Without ``weights`` it has the shape (slabs, lengths, counts) instead, and
            each column is one window.
        sizes: of the transforms. Windows are cut off or filled with zeros to fit.
        step, lead: window ``i`` starts at ``i * step - lead``.
        reflects: whether the signal is mirrored at its ends, or is zero beyond them.
    """

    slabs: np.ndarray
    lengths: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray | None = None
    step: int = 0
    lead: int = 0
    reflects: bool = False

    def cut(self, index: int, sample: torch.Tensor) -> torch.Tensor:
        """One sample's windows, with the shape (slabs, counts, length of a window)."""
        length, count = int(self.lengths[index]), int(self.counts[index])
        if self.weights is None:
            return sample.float().reshape(int(self.slabs[index]), length, count).transpose(1, 2)
        signal, window = sample.float().reshape(-1), len(self.weights)
        trail = max((count - 1) * self.step - self.lead + window - length, 0)
        if self.reflects:
            period = max(2 * length - 2, 1)
            outside = np.append(np.arange(-self.lead, 0), length + np.arange(trail)) % period
            edges = signal[torch.from_numpy(np.minimum(outside, period - outside))]
            signal = torch.cat([edges[: self.lead], signal, edges[self.lead :]])
        else:
            signal = functional.pad(signal, (self.lead, trail))
        weights = torch.tensor(self.weights, device=sample.device)
        return signal.unfold(0, window, self.step)[None, :count] * weights


def _magnitudes(
    data: Chain, windows: _Windows, power: int, shapes: np.ndarray, layout: str, bins_last: bool
) -> Chain:
    """``shapes`` amount to (slabs, bins, counts), or with ``bins_last`` (slabs, counts, bins)."""
    rows, bins = windows.slabs * windows.counts, windows.sizes // 2 + 1
    require(
        np.maximum(rows * (windows.sizes + 2.0), data.sizes) < _MOST_ELEMENTS,
        lambda i: (
            f"{rows[i]} transforms of size {windows.sizes[i]} over {data.sizes[i]} elements are "
            "too much for one sample; the limit is 1e9 elements"
        ),
    )
    jobs = _MAGNITUDES.jobs(len(data))

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        # This hands torch's thread count to MKL on a new thread; its rounding depends on the count.
        torch.get_num_threads()
        spectra = torch.fft.rfft(windows.cut(index, sample), int(windows.sizes[index]))
        squares = torch.view_as_real(spectra).square_()
        result = squares[..., 0] + squares[..., 1]
        result = result.sqrt_() if power == 1 else result
        return result if bins_last else result.transpose(1, 2)

    if data.has_kernels:
        data = Chain.of(_transform(_rows(data, windows, rows), bins), data.workspace)
        jobs["slabs"], jobs["columns"] = (rows, 1) if bins_last else (windows.slabs, windows.counts)
        jobs["bins"], jobs["takes_root"] = bins, power == 1
    return data.then(
        _MAGNITUDES, jobs, reference, shapes=shapes, dtype=torch.float32, layout=layout
    )


def _rows(data: Chain, windows: _Windows, rows: np.ndarray) -> Chain:
    jobs, weights = _WINDOWS.jobs(len(data)), windows.weights
    jobs["rows"], jobs["size"], jobs["length"] = rows, windows.sizes, windows.lengths
    jobs["per_signal"] = windows.counts
    if weights is None:
        jobs["window"], jobs["is_interleaved"] = windows.lengths, 1
    else:
        jobs["window"], jobs["is_weighted"] = len(weights), 1
        jobs["step"], jobs["lead"], jobs["reflects"] = windows.step, windows.lead, windows.reflects
    shapes = np.stack([rows, windows.sizes], axis=1)
    return data.then(
        _WINDOWS, jobs, windows.cut, shapes=shapes, dtype=torch.float32, layout="", table=weights
    )


def _transform(rows: Chain, bins: np.ndarray) -> Batch:
    """The spectra as pairs of floats, from one call for each size of transform."""
    counts, sizes = rows.shapes.T
    shapes = (2 * counts * bins)[:, None]
    rows.workspace.memory.observe(rows.device, rows.nbytes // len(rows))
    if (sizes == sizes[0]).all():
        return Batch(_transform_alike(rows), shapes, "", rows.sources)
    whole, parts, offsets = Chain.of(rows.compute(), rows.workspace), [], np.empty_like(counts)
    done = 0
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        offsets[members] = done + starts_of(shapes[members, 0])
        parts.append(_transform_alike(whole.take(members))[: shapes[members].sum()])
        done += len(parts[-1])
    return Batch(torch.cat(parts), shapes, "", rows.sources, offsets)


def _transform_alike(rows: Chain) -> torch.Tensor:
    """cuFFT makes a plan for each number of rows, slowly. So that is rounded up to a few values."""
    count, size = int(rows.shapes[:, 0].sum()), int(rows.shapes[0, 1])
    step = 1 << max(count.bit_length() - 3, 0)
    room = max(-(-count // step) * step, _LEAST_ELEMENTS // size, 1)
    matrix = empty(room * size, torch.float32, rows.device)
    matrix[count * size :].zero_()
    rows.prepare(1, lambda total, dtype, device: matrix[:total])(0)
    rows.workspace.paths.add("fft.batched", len(rows))
    return torch.view_as_real(torch.fft.rfft(matrix.view(room, size))).reshape(-1)


class _Fourier(SignalOperator):
    nfft: Annotated[int, _TRANSFORM_SIZE] | None = None
    power: Annotated[int, one_of(1, 2)] = 2

    @property
    def _size(self) -> int:
        """0 if it is left to the data."""
        return max(self.nfft or 0, 0)


class PowerSpectrum(_Fourier, path="PowerSpectrum"):
    """The squared magnitudes of the Fourier transform along an axis, in ``nfft // 2 + 1`` bins.

    Args:
        nfft: the signal is cut off or filled with zeros to this length. By default it is whole.
        power: 1 gives the magnitudes themselves.
    """

    axis: int = -1

    def transform(self, call: Call, signal: Chain) -> Chain:
        axis, shapes = axis_index(self.axis, signal.ndim), signal.shapes.copy()
        lengths = signal.shapes[:, axis]
        require(lengths > 0, lambda i: "the signal is empty")
        sizes = np.full(len(signal), self._size) if self._size else lengths
        windows = _Windows(
            volumes(shapes[:, :axis]), lengths, volumes(shapes[:, axis + 1 :]), sizes
        )
        shapes[:, axis] = sizes // 2 + 1
        return _magnitudes(signal, windows, self.power, shapes, signal.layout, bins_last=False)


@functools.lru_cache(16)
def _window(length: int, given: tuple[float, ...]) -> np.ndarray:
    values = given or 0.5 - 0.5 * np.cos(2 * np.pi * (np.arange(length) + 0.5) / length)
    return np.array(values, np.float32)


class Spectrogram(_Fourier, path="Spectrogram"):
    """The power spectra of windows that slide along a signal with one channel.

    Args:
        window_length, window_step: the length of the windows, and the distance between them.
        window_fn: the weights within a window; by default ``sin(pi * (i + 0.5) / length) ** 2``.
        nfft: windows are filled with zeros to this length. There are ``nfft // 2 + 1`` bins.
        center_windows: centre the windows on the multiples of the step, up to and including the
            signal's length. Otherwise they start there, as long as they fit.
        reflect_padding: centred windows see the signal mirrored at its ends, and not zeros.
        power: 1 gives magnitudes, 2 their squares.
        layout: "ft" for (frequency, time), or "tf".
    """

    window_length: Size = 512
    window_step: Size = 256
    window_fn: Floats | None = None
    center_windows: bool = True
    reflect_padding: bool = True
    layout: Literal["ft", "tf"] = "ft"

    def check(self) -> None:
        super().check()
        if 0 < self._size < self.window_length:
            raise ValueError(
                f"`nfft` ({self.nfft}) is below `window_length` ({self.window_length})"
            )
        if self.has("window_fn") and (count := len(as_tuple(self.window_fn))) != self.window_length:
            raise ValueError(
                f"`window_fn` has {count} values, but `window_length` is {self.window_length}"
            )

    def transform(self, call: Call, signal: Chain) -> Chain:
        require_one_channel(signal.shapes)
        lengths, window, step = signal.sizes, self.window_length, self.window_step
        is_centred = self.center_windows
        # As in DALI, a signal that is less than a step too short still gets one window.
        least = 1 if is_centred else max(window - step + 1, 1)
        require(
            lengths >= least,
            lambda i: f"the signal is too short: it has {lengths[i]} elements and needs {least}",
        )
        counts = (lengths if is_centred else np.maximum(lengths - window, 0)) // step + 1
        sizes = np.full(len(signal), self._size or window)
        weights = _window(window, as_tuple(self.window_fn) if self.has("window_fn") else ())
        edges = is_centred * (window // 2), is_centred and self.reflect_padding
        windows = _Windows(np.ones_like(counts), lengths, counts, sizes, weights, step, *edges)
        extents = {"f": sizes // 2 + 1, "t": counts}
        shapes = np.stack([extents[axis] for axis in self.layout], axis=1)
        return _magnitudes(signal, windows, self.power, shapes, self.layout, self.layout == "tf")
