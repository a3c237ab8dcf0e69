"""The base class of operators on sound, and changing its rate."""

from typing import Annotated

import numpy as np

from torchdali._graph.arguments import DType, between
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type
from torchdali._ops.audio.decode.waveforms import Waveforms
from torchdali._ops.audio.resampling_kernel import resample, resampled_shapes
from torchdali._ops.chained import ChainOperator
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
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
    quality: Annotated[float, between(0, 100)] = 50.0
    dtype: DType | None = None

    exactly_one_of = (("scale", "out_length", "in_rate"),)
    all_or_none_of = (("in_rate", "out_rate"),)

    def transform(self, call: Call, sound: Chain) -> Chain:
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
        shapes = resampled_shapes(sound.shapes, old, new, dtype, call.workspace.limits)
        return resample(sound, shapes, steps, self.quality, dtype)
