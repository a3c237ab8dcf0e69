"""The arguments of ``optical_flow``, and the checks of its inputs."""

from typing import Annotated, ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import Fraction, one_of
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets, require_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.flow.kernel import add_flow, grid_size
from torchdali._ops.flow.reference import Effort, Settings
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.errors import require

# The shares of the channels in the brightness, out of 256.
_LUMA = {
    DALIImageType.RGB: (77, 150, 29),
    DALIImageType.BGR: (29, 150, 77),
    DALIImageType.GRAY: (256,),
}
_SLOW, _MEDIUM, _FAST = Effort(0, 2, 8), Effort(0, 1, 8), Effort(1, 2, 4)


class OpticalFlow(ChainOperator, path="OpticalFlow"):
    """Estimates the motion between each frame of uint8 sequences and the frame before it.

    F frames give F - 1 fields of float32 vectors (x, y), in pixels of the input. As in DALI, a
    vector points back in time: from a place in the later frame to where it was in the earlier one.

    Args:
        preset: 0 is the most accurate, 0.5 is faster, and 1 is the fastest.
        output_grid: the side of the square of pixels that each vector stands for.
        hint_grid: the same for the vectors in ``external_hints``.
        enable_temporal_hints: also try each pair's result as a guess for the next pair.
        enable_external_hints: also try the float32 vectors in ``external_hints``, which is
            otherwise unused. It has a field for each pair, or one for each frame, of which the
            first is unused.
        image_type: the channels of the frames. A fourth channel of RGB or BGR is unused.
    """

    preset: Fraction = 0.0
    output_grid: Annotated[int, one_of(1, 2, 4)] = 4
    hint_grid: Annotated[int, one_of(1, 2, 4, 8)] = 4
    enable_temporal_hints: bool = False
    enable_external_hints: bool = False
    image_type: Annotated[DALIImageType, one_of(*_LUMA)] = DALIImageType.RGB

    inputs = ("frames",)
    optional_inputs = ("external_hints",)
    former_arguments: ClassVar[dict[str, str | None]] = {"output_format": "output_grid"}
    layouts = ("FHWC",)
    sample_rank = 4

    def transform(self, call: Call, frames: Chain, hints: Batch | None = None) -> Chain:
        require_type(frames.dtype, torch.uint8)
        shapes, luma = frames.shapes, _LUMA[self.image_type]
        require(
            shapes[:, 0] > 1,
            lambda i: f"a sequence needs at least 2 frames, but this one has {shapes[i, 0]}",
        )
        allowed = (1,) if len(luma) == 1 else (3, 4)
        require(
            np.isin(shapes[:, 3], allowed),
            lambda i: (
                f"`image_type` is {self.image_type.name}, "
                f"but the frames have {shapes[i, 3]} channel(s)"
            ),
        )
        require_int_offsets(shapes[:, 1:])
        if self.enable_external_hints:
            self._check_hints(shapes, hints)
        # DALI divides the presets at these values.
        effort = _SLOW if self.preset < 0.375 else _MEDIUM if self.preset < 0.75 else _FAST
        grids = self.output_grid, self.hint_grid
        settings = Settings(effort, luma, *grids, self.enable_temporal_hints)
        return add_flow(frames, hints if self.enable_external_hints else None, settings)

    def _check_hints(self, shapes: np.ndarray, hints: Batch | None) -> None:
        if hints is None:
            raise ValueError("`enable_external_hints` needs the hints as a second input")
        if hints.dtype != torch.float32:
            raise TypeError(f"expected float32 hints, but got {type_name(hints.dtype)}")
        if hints.ndim != 4 or hints.layout not in ("", "FHWC") or len(hints) != len(shapes):
            raise ValueError(
                f"expected {len(shapes)} FHWC sequences of hints, but got {len(hints)} "
                f"with {hints.ndim} axes and the layout {hints.layout!r}"
            )
        size = grid_size(shapes[:, 1:3], self.hint_grid)
        wanted = np.column_stack([shapes[:, 0] - 1, size, [2] * len(shapes)])
        extra = hints.shapes - wanted
        require(
            np.isin(extra[:, 0], (0, 1)) & ~extra[:, 1:].any(axis=1),
            lambda i: (
                f"with `hint_grid={self.hint_grid}` the hints need the shape {wanted[i].tolist()}, "
                f"or one more frame, but have {hints.shapes[i].tolist()}"
            ),
        )
