"""Changes images in place, each in its own way: colours, warps, blurs and erasing.

A batch takes one round of launches for each step of its longest list, however the lists differ.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch

from torchdali._image.sampler.sampling_plan import Sampling, column, spatial_axes
from torchdali._kernels import cuda, native
from torchdali._runtime.batch import dense_strides, starts_of, volumes, wave_offsets
from torchdali._runtime.workspace import Workspace, scratch, upload

# All as in retouch.h and retouch.cu.
Kind = IntEnum(
    "Kind",
    "ERASE NOISE GRAY SATURATION HUE BRIGHTNESS SOLARIZE POSTERIZE INVERT CONTRAST AUTOCONTRAST "
    "EQUALIZE BLUR SHARPNESS AFFINE PERSPECTIVE",
    start=0,
)
INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
MAX_BLUR_RADIUS = 127
JOB = np.dtype(
    [
        *[("image", "i8"), ("stride", "i8", 2), ("channel_stride", "i8"), ("staged", "i8")],
        *[("seed", "u8"), ("value", "f8"), ("matrix", "f8", 8)],
        *[(name, "i4") for name in ("kind", "pillow", "channels", "interpolation")],
        *[(name, "i4", 2) for name in ("size", "source_size", "radius")],
        *[("fill", "f4", 3), ("fades", "i2"), ("fixed_point", "i2")],
    ]
)
_THREADS, _TILE_PIXELS, _TABLE_BYTES = 256, 1024, 3 * 256 * 4
_CUDA_TYPES = {torch.uint8: "u8", torch.float16: "Half", torch.float32: "float"}

# Retouches one wave's images.
Runner = Callable[[int, torch.Tensor], None]


@dataclass
class Retouch:
    """One step for some images of a batch.

    Attributes:
        images: their indices, in ascending order.
        jobs: one for each, complete except for the layout of its image.
        corner: where in its image the job's ``size`` pixels start.
    """

    images: np.ndarray
    jobs: np.ndarray
    corner: np.ndarray | None = None

    @property
    def staged_values(self) -> np.ndarray:
        """The scratch floats that each job needs."""
        jobs = self.jobs
        return volumes(jobs["source_size"]) * jobs["channels"] * (jobs["kind"] >= Kind.BLUR)


def is_available(dtype: torch.dtype, device: torch.device) -> bool:
    if cuda.is_available(device):
        return dtype in _CUDA_TYPES
    return dtype in (torch.uint8, torch.float32) and device.type == "cpu"


def prepare(
    steps: list[Retouch], plan: Sampling, waves: int, device: torch.device, workspace: Workspace
) -> Runner:
    """Get ready to do ``steps`` on the outputs of ``plan``, which come in equal ``waves``."""
    shapes = plan.shapes
    strides, offsets = dense_strides(shapes), wave_offsets(shapes, waves)
    spatial = strides[:, spatial_axes(plan.layout)]
    across_channels = column(strides, plan.layout, "C", 0)
    done, rounds = np.zeros(len(shapes), np.int64), []
    for step in steps:
        jobs, own = step.jobs, spatial[step.images]
        skipped = 0 if step.corner is None else (step.corner * own).sum(axis=1)
        jobs["image"], jobs["stride"] = offsets[step.images] + skipped, own
        jobs["channel_stride"], jobs["staged"] = across_channels[step.images], step.staged_values
        rounds.append(done[step.images])
        done[step.images] += 1
    # NumPy copies records field by field, and plain rows much faster.
    rows = np.concatenate([step.jobs.view(np.uint8).reshape(-1, JOB.itemsize) for step in steps])
    images, per_wave = np.concatenate([step.images for step in steps]), len(shapes) // waves

    def sorted_by(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The jobs, and where those of each of ``count`` keys begin and end."""
        order = keys.argsort(kind="stable")
        return rows[order].view(JOB).ravel(), np.searchsorted(keys[order], np.arange(count + 1))

    if cuda.is_available(device):
        most = int(done.max())
        keys = images // per_wave * most + np.concatenate(rounds)
        return _cuda_runner(*sorted_by(keys, waves * most), most, plan.dtype, device, workspace)
    return _native_runner(*sorted_by(images, len(shapes)), per_wave, workspace)


def _cuda_runner(
    jobs: np.ndarray,
    bounds: np.ndarray,
    rounds: int,
    dtype: torch.dtype,
    device: torch.device,
    workspace: Workspace,
) -> Runner:
    def running_total(values: np.ndarray) -> np.ndarray:
        return starts_of(np.append(values, 0))

    pixels = np.maximum(volumes(jobs["size"]), volumes(jobs["source_size"]))
    first_tiles = running_total((pixels - 1) // _TILE_PIXELS + 1)
    staged = running_total(jobs["staged"])
    jobs["staged"] = staged[:-1] - staged[bounds[:-1]].repeat(np.diff(bounds))
    measured = running_total((jobs["kind"] >= Kind.CONTRAST) & (jobs["kind"] <= Kind.BLUR))
    totals = np.stack([bounds, first_tiles[bounds], staged[bounds], measured[bounds]], axis=1)
    starts, amounts = totals.tolist(), np.diff(totals, axis=0).tolist()
    module = cuda.load("retouch.cu", (("ELEMENT", _CUDA_TYPES[dtype]),), device)
    tables = upload([jobs, first_tiles], device)

    def run(wave: int, images: torch.Tensor) -> None:
        _memory, (jobs_at, first_tiles_at) = tables
        own = slice(wave * rounds, (wave + 1) * rounds)
        room = scratch(
            max(n * _TABLE_BYTES + 4 * values for n, _, values, _ in amounts[own]), device
        )
        for (first, first_tile, _, _), amount in zip(starts[own], amounts[own], strict=True):
            count, tiles, values, measures = amount
            fields = [jobs_at + first * JOB.itemsize, first_tiles_at + 8 * first, first_tile, count]
            fields += [images.data_ptr(), room.data_ptr(), room.data_ptr() + count * _TABLE_BYTES]
            grids = {"measure": measures and count, "stage": values and tiles, "retouch": tiles}
            module.launch([(name, blocks, _THREADS, 0) for name, blocks in grids.items()], fields)
            workspace.count("retouch.cuda", count)

    return run


def _native_runner(
    jobs: np.ndarray, bounds: np.ndarray, per_wave: int, workspace: Workspace
) -> Runner:
    helper = native.library()

    def run(wave: int, images: torch.Tensor) -> None:
        def run_part(part: np.ndarray) -> None:
            target = images.data_ptr(), images.is_floating_point()
            if not helper.retouch_images(part.ctypes.data, len(part), *target):
                raise MemoryError("out of memory while retouching")

        own = bounds[wave * per_wave : (wave + 1) * per_wave + 1].tolist()
        cuts = [*own[: -1 : -(-per_wave // (4 * workspace.num_threads))], own[-1]]
        parts = [jobs[begin:end] for begin, end in itertools.pairwise(cuts) if begin < end]
        workspace.run(run_part, parts)
        workspace.count("retouch.native", own[-1] - own[0])

    return run
