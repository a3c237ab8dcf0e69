"""Sequences with known motion. As a script, it runs awkward ones for the memory checkers."""

import numpy as np
import shim
import torch

from support.images import picture
from torchdali import fn
from torchdali._graph.eager import shared_workspace

# Frames, height and width.
AWKWARD = [(2, 1, 1), (3, 1, 40), (2, 37, 2), (2, 0, 9), (2, 5, 4), (4, 17, 23), (2, 70, 33)]


def panning(frames, height, width, step=(2, 1), seed=0):
    """Its flow is `step`, as x and y."""
    (x, y), margin = step, frames * max(map(abs, step)) + 1
    scene = picture(height + 2 * margin, width + 2 * margin, seed=seed)
    return np.stack(
        [scene[margin + i * y :, margin + i * x :][:height, :width] for i in range(frames)]
    )


def wild_hints(shape, grid):
    frames, height, width = shape
    values = np.float32([0, 1.3, -2.7, 9, -40, 65536, -1e9, 3e38, np.inf, np.nan])
    size = frames - 1, -(-height // grid), -(-width // grid), 2
    return np.random.default_rng(0).choice(values, size, p=[0.19] * 5 + [0.01] * 5)


if __name__ == "__main__":
    shim.install(setattr, sanitize=True)
    # Alone, a sequence has memory of its own, whose ends the checker knows.
    for shape in AWKWARD:
        for preset, output_grid, hint_grid in (0, 1, 8), (0.5, 2, 4), (1, 4, 1):
            fn.optical_flow(
                torch.tensor(panning(*shape)),
                torch.tensor(wild_hints(shape, hint_grid)),
                preset=preset,
                output_grid=output_grid,
                hint_grid=hint_grid,
                enable_external_hints=True,
                enable_temporal_hints=preset > 0,
            )
    print(*shared_workspace(torch.device("cpu")).paths)
