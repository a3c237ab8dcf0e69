# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
import torch
from torchdali.types import DALIDataType
from torchdali.types import DALIImageType
from . import decoders as decoders

def peek_image_shape(
    encoded: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT64,
    image_type: DALIImageType = DALIImageType.RGB,
    adjust_orientation: bool = True,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """The height, width and channels that ``decoders.image`` would give, from the header alone.
    """
