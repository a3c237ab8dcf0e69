"""Operators on sound as a function of time."""

from typing import Literal

import numpy as np

from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.limits import number_type
from torchdali._ops.audio import levels_kernel, resampling_kernel, silence_kernel
from torchdali._ops.audio.decode.waveforms import Waveforms
from torchdali._ops.chained import ChainOperator
from torchdali._ops.media_faults import require_room
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require


class SignalOperator(ChainOperator):
    inputs = ("input",)
    sample_rank = None

    def chain(self, call: Call, data: Batch | Deferred) -> Chain:
        number_type(data.dtype)
        return super().chain(call, data.pending() if isinstance(data, Waveforms) else data)


def require_one_channel(shapes: np.ndarray) -> None:
    require(
        (shapes != 1).sum(axis=1) <= 1,
        lambda i: (
            f"expected a signal with one channel, but the shape is {shapes[i].tolist()}; "
            "decode it with downmix=True"
        ),
    )


def _amounts(call: Call, name: str, may_be_zero: bool, dtype: type = np.float32) -> np.ndarray:
    values = call.scalars(name, dtype).astype(np.float64)
    bound = "not negative" if may_be_zero else "positive"
    require(
        np.isfinite(values) & (values >= 0 if may_be_zero else values > 0),
        lambda i: f"`{name}` must be finite and {bound}, but is {values[i]:g}",
    )
    return values


class AudioResample(SignalOperator, path="AudioResample", aliases=("experimental.AudioResample",)):
    """Resamples (time,) or (time, channels) arrays. Lengths are rounded up.

    Lowering the rate removes the frequencies that no longer fit.

    Args:
        in_rate, out_rate: the present and the new rate, in any one unit.
        scale: in their place, the new rate divided by the present one.
        out_length: in their place, the length of the result.
        quality: from 0 to 100. The sinc filter has 3 lobes at 0, 16 at 50 and 64 at 100,
            and 5 more where it lowers the rate.
        dtype: by default the input's. Values are scaled from one type's range to the other's,
            which is [-1, 1] for floats.
    """

    in_rate: float | DataNode | None = None
    out_rate: float | DataNode | None = None
    scale: float | DataNode | None = None
    out_length: int | DataNode | None = None
    quality: float = 50.0
    dtype: DType | None = None

    def check(self) -> None:
        resampling_kernel.lobes_of(self.quality)
        if self.has("in_rate") != self.has("out_rate"):
            raise ValueError("`in_rate` and `out_rate` must be given together")
        if sum(map(self.has, ("in_rate", "scale", "out_length"))) != 1:
            raise ValueError("give one of `scale`, `out_length`, or `in_rate` with `out_rate`")

    def run(self, call: Call, sound: Batch | Deferred) -> Chain:
        if sound.ndim not in (1, 2):
            raise ValueError(f"expected (time,) or (time, channels), got {sound.ndim}-D samples")
        lengths = sound.shapes[:, 0]
        if self.has("in_rate"):
            old, new = _amounts(call, "in_rate", False), _amounts(call, "out_rate", False)
        elif self.has("scale"):
            old, new = np.ones(len(sound)), _amounts(call, "scale", True)
        else:
            old, new = np.maximum(lengths, 1), _amounts(call, "out_length", True, np.int64)
            require((lengths > 0) | (new == 0), lambda i: "an empty signal cannot be made longer")
        steps, dtype = old / np.where(new > 0, new, 1), number_type(sound.dtype, self.dtype)
        wanted = resampling_kernel.resampled_shapes(sound.shapes, old, new)
        # The rate is usually a file's claim. What does not grow has had its room already.
        growing = wanted * (new > old)[:, None]
        require_room("resampled sound", growing, dtype.itemsize, call.workspace.limits)
        shapes = resampling_kernel.usable_shapes(sound.shapes, wanted)
        return resampling_kernel.resample(
            self.chain(call, sound), shapes, steps, self.quality, dtype
        )


class PreemphasisFilter(SignalOperator, path="PreemphasisFilter"):
    """``y[t] = x[t] - preemph_coeff * x[t - 1]``, over a sample's elements in their stored order.

    Args:
        border: ``x[-1]`` is 0 for "zero", ``x[0]`` for "clamp" and ``x[1]`` for "reflect".
        dtype: integers are rounded and saturate. Nothing is rescaled.
    """

    preemph_coeff: float | DataNode = 0.97
    border: Literal["zero", "clamp", "reflect"] = "clamp"
    dtype: DType = DALIDataType.FLOAT

    def run(self, call: Call, signal: Batch | Deferred) -> Chain:
        before = {"zero": -1, "clamp": 0, "reflect": 1}[self.border]
        coefficients, dtype = call.scalars("preemph_coeff"), number_type(signal.dtype, self.dtype)
        return levels_kernel.preemphasise(self.chain(call, signal), coefficients, before, dtype)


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

    cutoff_db: float = -60.0
    reference_power: float | None = None
    window_length: int = 2048
    reset_interval: int = 8192

    outputs = ("start", "length")

    def check(self) -> None:
        if self.window_length < 1:
            raise ValueError(f"`window_length` must be positive, but is {self.window_length}")
        if self.reset_interval < 1 and self.reset_interval != -1:
            raise ValueError(f"`reset_interval` must be positive or -1, not {self.reset_interval}")
        if self.reference_power is not None and not self.reference_power > 0:
            raise ValueError(f"`reference_power` must be positive, but is {self.reference_power}")
        if np.isnan(self.cutoff_db):
            raise ValueError("`cutoff_db` is not a number")

    def run(self, call: Call, signal: Batch | Deferred) -> tuple[Batch, Batch]:
        require_one_channel(signal.shapes)
        ratio, reference = 10 ** min(self.cutoff_db / 10, 38), self.reference_power or 0
        chain, window = self.chain(call, signal), self.window_length
        regions = silence_kernel.find_sound(chain, window, self.reset_interval, ratio, reference)
        begins, lengths = regions.compute().dense().unbind(1)
        return Batch.from_dense(begins), Batch.from_dense(lengths)
