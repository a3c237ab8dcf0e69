"""From spectra to the features that speech models take."""

import functools
import math
from typing import Literal

import numpy as np

from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._ops.audio import levels_kernel
from torchdali._ops.audio.bands_kernel import Bands, multiply
from torchdali._ops.audio.signals import SignalOperator
from torchdali._ops.audio.spectra import check_size
from torchdali._ops.structure.axes import axis_index
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require

# Slaney's scale has 15 even steps up to 1 kHz, and from there 27 for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


def _mel_edges(low: float, high: float, count: int, formula: str) -> np.ndarray:
    """Frequencies that are evenly spaced in mels."""
    if formula == "htk":
        return np.geomspace(700 + low, 700 + high, count) - 700
    ends = np.array([low, high]) / _KNEE_HERTZ
    ends = np.minimum(ends, 1) * _KNEE_MELS + np.log(np.maximum(ends, 1)) / _LOG_STEP
    mels = np.linspace(ends[0], ends[1], count)
    growth = np.exp(np.maximum(mels - _KNEE_MELS, 0) * _LOG_STEP)
    return _KNEE_HERTZ * np.minimum(mels / _KNEE_MELS, 1) * growth


@functools.lru_cache(64)
def _mel_filters(
    count: int, rate: float, low: float, high: float, formula: str, normalize: bool, bins: int
) -> Bands:
    edges = _mel_edges(low, high, count + 2, formula)[:, None]
    left, middle, right = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, rate / 2, bins)
    slopes = (hertz - left) / (middle - left), (right - hertz) / (right - middle)
    triangles = np.minimum(*slopes).clip(min=0)
    return Bands(triangles * 2 / (right - left) if normalize else triangles)


class MelFilterBank(SignalOperator, path="MelFilterBank"):
    """Sums the bins of a spectrogram under triangles that are evenly spaced in mels.

    The bins lie along the layout's "f". Without a layout that is the last axis but one.

    Args:
        nfilter: how many triangles there are.
        sample_rate: of the sound. The last bin is taken to be at half of it.
        freq_low, freq_high: the outer corners of the triangles; by default the whole range.
        mel_formula: "slaney" is linear up to 1 kHz and logarithmic above; "htk" is
            ``2595 * log10(1 + f / 700)``.
        normalize: give each triangle an area of 1, and not a height of 1.
    """

    nfilter: int = 128
    sample_rate: float = 44100.0
    freq_low: float = 0.0
    freq_high: float = 0.0
    mel_formula: Literal["slaney", "htk"] = "slaney"
    normalize: bool = True

    @property
    def _range(self) -> tuple[float, float]:
        return self.freq_low, self.sample_rate / 2 if self.freq_high <= 0 else self.freq_high

    def check(self) -> None:
        check_size("nfilter", self.nfilter)
        low, high = self._range
        if not 0 <= low < high <= self.sample_rate < math.inf:
            raise ValueError(
                "expected 0 <= `freq_low` < `freq_high` <= `sample_rate`, but they are "
                f"{low}, {high} and {self.sample_rate}"
            )

    def run(self, call: Call, spectra: Batch | Deferred) -> Chain:
        if not spectra.ndim or "f" not in (spectra.layout or "f"):
            found = f"the layout {spectra.layout!r}" if spectra.ndim else "scalars"
            raise ValueError(f"expected an axis of frequencies, named 'f', but got {found}")
        axis = spectra.layout.index("f") if spectra.layout else max(spectra.ndim - 2, 0)
        require(spectra.shapes[:, axis] > 0, lambda i: "the spectrum has no bins")
        settings = self.nfilter, self.sample_rate, *self._range, self.mel_formula, self.normalize
        return multiply(self.chain(call, spectra), axis, functools.partial(_mel_filters, *settings))


class ToDecibels(SignalOperator, path="ToDecibels"):
    """``multiplier * log10(x / reference)``, but at least ``cutoff_db``.

    Args:
        multiplier: 10 for powers, 20 for magnitudes.
        reference: by default each sample's maximum.
    """

    multiplier: float = 10.0
    reference: float | None = None
    cutoff_db: float = -200.0

    def check(self) -> None:
        for name in filter(self.has, ("multiplier", "reference")):
            if not 1e-45 <= abs(value := getattr(self, name)) < 3e38:
                raise ValueError(f"`{name}` must be finite and not 0, but is {value}")
        if math.isnan(self.cutoff_db):
            raise ValueError("`cutoff_db` is not a number")

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        chain = self.chain(call, data)
        return levels_kernel.to_decibels(chain, self.reference, self.multiplier, self.cutoff_db)


@functools.lru_cache(64)
def _cosines(count: int, kind: int, normalize: bool, lifter: float, length: int) -> Bands:
    rows = np.arange(min(count, length))[:, None]
    frequencies, places = rows + 0.5 * (kind > 2), np.arange(length) + 0.5 * (kind % 2 == 0)
    matrix = np.cos(np.pi * frequencies * places / (length - (kind == 1)))
    if kind == 1:
        matrix[:, [0, -1]] /= 2
    elif kind == 3:
        matrix[:, 0] *= math.sqrt(0.5) if normalize else 0.5
    elif kind == 2 and normalize:
        matrix[0] *= math.sqrt(0.5)
    if normalize:
        matrix *= math.sqrt(2 / length)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * (rows + 1) / lifter)
    return Bands(matrix)


class MFCC(SignalOperator, path="MFCC"):
    """Mel-frequency cepstral coefficients: the cosine transform of a mel spectrogram in decibels.

    Args:
        n_mfcc: how many coefficients to keep, if the axis has that many.
        dct_type: 1, 2, 3 or 4. Without ``normalize`` the results are half of SciPy's.
        normalize: make the transform orthonormal. Not for type 1.
        lifter: scales coefficient ``i`` by ``1 + lifter / 2 * sin(pi * (i + 1) / lifter)``.
    """

    n_mfcc: int = 20
    axis: int = 0
    dct_type: int = 2
    normalize: bool = False
    lifter: float = 0.0

    def check(self) -> None:
        check_size("n_mfcc", self.n_mfcc)
        if self.dct_type not in (1, 2, 3, 4):
            raise ValueError(f"`dct_type` must be 1, 2, 3 or 4, but is {self.dct_type}")
        if self.dct_type == 1 and self.normalize:
            raise ValueError("`normalize` does not go with dct_type=1")
        if not math.isfinite(self.lifter):
            raise ValueError(f"`lifter` must be finite, but is {self.lifter}")

    def run(self, call: Call, spectra: Batch | Deferred) -> Chain:
        axis, least = axis_index(self.axis, spectra.ndim), 1 + (self.dct_type == 1)
        lengths = spectra.shapes[:, axis]
        require(
            lengths >= least,
            lambda i: f"axis {axis} has {lengths[i]} elements, but the transform needs {least}",
        )
        settings = self.n_mfcc, self.dct_type, self.normalize, self.lifter
        return multiply(self.chain(call, spectra), axis, functools.partial(_cosines, *settings))
