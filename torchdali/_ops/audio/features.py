"""Mel spectra and cepstra: the products of spectra with a matrix along one axis."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from torch.nn import functional

from torchdali._graph.arguments import Rule, between
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.audio.signals import SignalOperator
from torchdali._ops.audio.spectra import Size
from torchdali._ops.structure.axes import axis_index
from torchdali._runtime.batch import starts_of, volumes
from torchdali._runtime.errors import require

_KERNEL = Kernel("audio_bands.cu", (Entry("sum_bands", 2048),))
# Slaney's scale has 15 even steps up to 1 kHz, and from there 27 for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


class _Bands:
    """A matrix without the zeros at the ends of its rows."""

    def __init__(self, matrix: np.ndarray) -> None:
        is_used = matrix != 0
        has_begun = np.logical_or.accumulate(is_used, axis=1)
        inside = has_begun & np.logical_or.accumulate(is_used[:, ::-1], axis=1)[:, ::-1]
        lengths, weights = inside.sum(axis=1), matrix[inside].astype(np.float32)
        firsts, starts = (~has_begun).sum(axis=1), starts_of(lengths)
        rows = np.stack([firsts, lengths, 3 * len(matrix) + starts], axis=1).astype(np.int32)
        self.outputs = len(matrix)
        self.table = np.append(rows, weights.view(np.int32))
        self._bags = [
            torch.tensor(part, device="cpu") for part in (inside.nonzero()[1], starts, weights)
        ]

    def times(self, columns: torch.Tensor) -> torch.Tensor:
        indices, starts, weights = (part.to(columns.device) for part in self._bags)
        return functional.embedding_bag(
            indices, columns, starts, mode="sum", per_sample_weights=weights
        )


def _multiply(data: Chain, axis: int, bands_for: Callable[[int], _Bands]) -> Chain:
    """In float32, whatever torch's settings. ``bands_for`` gives the matrix for an extent."""
    jobs, inputs = _KERNEL.jobs(len(data)), data.shapes[:, axis]
    extents, kinds = inputs[:1], np.zeros(len(inputs), np.int64)
    if (inputs != extents).any():
        extents, kinds = np.unique(inputs, return_inverse=True)
    matrices = [*map(bands_for, extents.tolist())]
    shapes = data.shapes.copy()
    shapes[:, axis] = jobs["outputs"] = np.array([bands.outputs for bands in matrices])[kinds]
    require_int_offsets(np.maximum(shapes, data.shapes))
    jobs["count"], jobs["inputs"] = volumes(shapes), inputs
    jobs["columns"] = volumes(shapes[:, axis + 1 :])
    if len(matrices) > 1:
        jobs["table"] = starts_of(np.array([bands.table.nbytes for bands in matrices]))[kinds]

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        moved = sample.float().movedim(axis, 0)
        result = matrices[kinds[index]].times(moved[..., None].flatten(1).contiguous())
        return result.reshape(-1, *moved.shape[1:]).movedim(0, axis)

    table = np.concatenate([bands.table for bands in matrices])
    return data.then(_KERNEL, jobs, reference, shapes=shapes, dtype=torch.float32, table=table)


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
) -> _Bands:
    edges = _mel_edges(low, high, count + 2, formula)[:, None]
    left, middle, right = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, rate / 2, bins)
    slopes = (hertz - left) / (middle - left), (right - hertz) / (right - middle)
    triangles = np.minimum(*slopes).clip(min=0)
    return _Bands(triangles * 2 / (right - left) if normalize else triangles)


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

    nfilter: Size = 128
    sample_rate: float = 44100.0
    freq_low: float = 0.0
    freq_high: float = 0.0
    mel_formula: Literal["slaney", "htk"] = "slaney"
    normalize: bool = True

    @property
    def _range(self) -> tuple[float, float]:
        return self.freq_low, self.sample_rate / 2 if self.freq_high <= 0 else self.freq_high

    def check(self) -> None:
        low, high = self._range
        if not 0 <= low < high <= self.sample_rate < math.inf:
            raise ValueError(
                "expected 0 <= `freq_low` < `freq_high` <= `sample_rate`, but they are "
                f"{low}, {high} and {self.sample_rate}"
            )

    def transform(self, call: Call, spectra: Chain) -> Chain:
        if not spectra.ndim or "f" not in (spectra.layout or "f"):
            found = f"the layout {spectra.layout!r}" if spectra.ndim else "scalars"
            raise ValueError(f"expected an axis of frequencies, named 'f', but got {found}")
        axis = spectra.layout.index("f") if spectra.layout else max(spectra.ndim - 2, 0)
        require(spectra.shapes[:, axis] > 0, lambda i: "the spectrum has no bins")
        settings = self.nfilter, self.sample_rate, *self._range, self.mel_formula, self.normalize
        filters = functools.partial(_mel_filters, *settings)
        return _multiply(spectra, axis, filters)


@functools.lru_cache(64)
def _cosines(count: int, kind: int, normalize: bool, lifter: float, length: int) -> _Bands:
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
    return _Bands(matrix)


class MFCC(SignalOperator, path="MFCC"):
    """Mel-frequency cepstral coefficients: the cosine transform of a mel spectrogram in decibels.

    Args:
        n_mfcc: how many coefficients to keep, if the axis has that many.
        dct_type: 1, 2, 3 or 4. Without ``normalize`` the results are half of SciPy's.
        normalize: make the transform orthonormal. Not for type 1.
        lifter: scales coefficient ``i`` by ``1 + lifter / 2 * sin(pi * (i + 1) / lifter)``.
    """

    n_mfcc: Size = 20
    axis: int = 0
    dct_type: Annotated[int, between(1, 4)] = 2
    normalize: bool = False
    lifter: Annotated[float, Rule(math.isfinite, "finite")] = 0.0

    def check(self) -> None:
        if self.dct_type == 1 and self.normalize:
            raise ValueError("`normalize` does not go with dct_type=1")

    def transform(self, call: Call, spectra: Chain) -> Chain:
        axis, least = axis_index(self.axis, spectra.ndim), 1 + (self.dct_type == 1)
        lengths = spectra.shapes[:, axis]
        require(
            lengths >= least,
            lambda i: f"axis {axis} has {lengths[i]} elements, but the transform needs {least}",
        )
        settings = self.n_mfcc, self.dct_type, self.normalize, self.lifter
        return _multiply(spectra, axis, functools.partial(_cosines, *settings))
