"""Writing images to files, for debugging."""

import threading
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._kernels.checks import require_channels, require_type
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import CPU

# Batches that are in flight together write to the same names.
_writing = threading.Lock()


class DumpImage(Operator, path="DumpImage"):
    """Writes uint8 HWC images as plain-text PPM or PGM, and returns them unchanged.

    Sample ``i`` goes to ``{i}-{suffix}-0.ppm`` in the working directory, so each batch replaces
    the files of the one before, and a pipeline's files are of a batch that it has prefetched.
    It runs even if nothing uses its output.
    """

    suffix: str = ""
    input_layout: Literal["HWC"] = "HWC"
    preserve: bool = True

    inputs = ("images",)
    sample_rank = 3

    def run(self, call: Call, images: Batch) -> Batch:
        require_type(images.dtype, torch.uint8)
        if images.ndim != 3:
            raise ValueError(f"expected HWC images, but got {images.ndim}-D samples")
        require_channels(images.shapes, 1, 3)
        samples = images.to(CPU).samples()
        with _writing:
            for index, image in enumerate(samples):
                height, width, count = image.shape
                with Path(f"{index}-{self.suffix}-0.ppm").open("w", newline="\n") as file:
                    file.write(f"P{2 if count == 1 else 3}\n{width} {height}\n255\n")
                    np.savetxt(file, image.flatten(1).numpy(), "%d", newline=" \n")
        return images
