"""One output of a batch, and what is known of its meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(eq=False)
class Output:
    samples: Sequence[Any] = ()
    layout: str = ""
    # The gain and offset that reverse each normalisation, the last one first.
    undo: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    colours: str = "RGB"
    is_mask: bool = False
    # Such as "xyXY", "xyWH" or "cdWH" (centred); "?" for any form, and "-" for offsets.
    boxes: str = ""
    # What an encoder gives where there is no box.
    anchors: Any = None
    classes: Sequence[str] | None = None


def on_host(sample: Any) -> np.ndarray:
    if not isinstance(sample, torch.Tensor):
        return np.asarray(sample)
    sample = sample.detach().cpu()
    return (sample.float() if sample.is_floating_point() else sample).numpy()
