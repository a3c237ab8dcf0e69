"""From sound to its frequencies."""

import functools
from typing import Literal

import numpy as np

from torchdali._graph.arguments import Floats, as_tuple
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._ops.audio.signals import SignalOperator, require_one_channel
from torchdali._ops.audio.spectra_kernel import Windows, magnitudes
from torchdali._ops.structure.axes import axis_index
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require

_LARGEST_SIZE = 2**29


def check_size(name: str, value: int) -> None:
    if not 0 < value <= _LARGEST_SIZE:
        raise ValueError(f"`{name}` must be between 1 and {_LARGEST_SIZE}, but is {value}")


class _Fourier(SignalOperator):
    nfft: int | None = None
    power: int = 2

    def check(self) -> None:
        if self.power not in (1, 2):
            raise ValueError(f"`power` must be 1 or 2, but is {self.power}")
        if self.nfft is not None and self.nfft != -1:
            check_size("nfft", self.nfft)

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

    def run(self, call: Call, signal: Batch | Deferred) -> Chain:
        axis, shapes = axis_index(self.axis, signal.ndim), signal.shapes.copy()
        lengths = signal.shapes[:, axis]
        require(lengths > 0, lambda i: "the signal is empty")
        sizes = np.full(len(signal), self._size) if self._size else lengths
        windows = Windows(volumes(shapes[:, :axis]), lengths, volumes(shapes[:, axis + 1 :]), sizes)
        shapes[:, axis] = sizes // 2 + 1
        chain = self.chain(call, signal)
        return magnitudes(chain, windows, self.power, shapes, signal.layout, bins_last=False)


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

    window_length: int = 512
    window_step: int = 256
    window_fn: Floats | None = None
    center_windows: bool = True
    reflect_padding: bool = True
    layout: Literal["ft", "tf"] = "ft"

    def check(self) -> None:
        super().check()
        check_size("window_length", self.window_length)
        check_size("window_step", self.window_step)
        if 0 < self._size < self.window_length:
            raise ValueError(
                f"`nfft` ({self.nfft}) is below `window_length` ({self.window_length})"
            )
        if self.has("window_fn") and (count := len(as_tuple(self.window_fn))) != self.window_length:
            raise ValueError(
                f"`window_fn` has {count} values, but `window_length` is {self.window_length}"
            )

    def run(self, call: Call, signal: Batch | Deferred) -> Chain:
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
        windows = Windows(np.ones_like(counts), lengths, counts, sizes, weights, step, *edges)
        extents = {"f": sizes // 2 + 1, "t": counts}
        shapes = np.stack([extents[axis] for axis in self.layout], axis=1)
        chain = self.chain(call, signal)
        return magnitudes(chain, windows, self.power, shapes, self.layout, self.layout == "tf")
