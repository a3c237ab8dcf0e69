"""Changes images in place, each in its own way: colours, warps, blurs and erasing."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch

from torchdali._image.sampler.sampling_plan import Sampling, column, spatial_axes
from torchdali._kernels import cuda, native
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel, struct_type
from torchdali._kernels.schedule import OUTPUT, Schedule, as_rows, shared_work
from torchdali._runtime.batch import dense_strides, volumes, wave_offsets
from torchdali._runtime.workspace import Workspace

# All as in effects.h and effects.cu.
Kind = IntEnum(
    "Kind",
    "ERASE NOISE BOX_BLUR PERMUTE GRAY SATURATION HUE BRIGHTNESS SOLARIZE POSTERIZE INVERT POINT "
    "CONTRAST AUTOCONTRAST CUT_AUTOCONTRAST EQUALIZE BLUR SHARPNESS FILTER AFFINE PERSPECTIVE QUAD",
    start=0,
)
INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
MAX_BLUR_RADIUS = 127
MAX_BOX_BLUR_SIDE, BOX_WEIGHT = 4096, 1 << 24
JOB = struct_type("effects.h", "EffectJob")
_TABLE_BYTES = 3 * 256 * 4
_ENTRIES = Entry("measure", 0), Entry("stage", 1024), Entry("apply_effect", 1024)
_BOX_ENTRIES = Entry("blur_rows", 3584), Entry("blur_columns", 3584)
_CUDA_TYPES = (torch.uint8, torch.float16, torch.float32)

# Applies the effects to one wave's images.
Runner = Callable[[int, torch.Tensor], None]


@dataclass
class Effect:
    """One step for some images of a batch.

    Attributes:
        images: their indices, in ascending order.
        jobs: one for each, complete except for the layout of its image.
        corner: where in its image the job's ``size`` pixels start.
        tables: for the kinds that have a table, a row for each job.
    """

    images: np.ndarray
    jobs: np.ndarray
    corner: np.ndarray | None = None
    tables: np.ndarray | None = None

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
    steps: list[Effect], plan: Sampling, waves: int, device: torch.device, workspace: Workspace
) -> Runner:
    """Get ready to do ``steps`` on the outputs of ``plan``, which come in equal ``waves``."""
    jobs = np.concatenate([as_rows(step.jobs) for step in steps]).view(JOB).ravel()
    images, shapes = np.concatenate([step.images for step in steps]), plan.shapes
    strides, per_wave = dense_strides(shapes), len(shapes) // waves
    jobs["stride"] = spatial = strides[:, spatial_axes(plan.layout)].take(images, axis=0)
    jobs["channel_stride"] = column(strides, plan.layout, "C", 0)[images]
    offsets, rounds = wave_offsets(shapes, waves)[images], np.empty_like(images)
    done, end = np.zeros(len(shapes), np.int64), 0
    tables = []
    for step in steps:
        own = slice(end, end := end + len(step.images))
        if step.corner is not None:
            offsets[own] += (step.corner * spatial[own]).sum(axis=1)
        if step.tables is not None:
            tables.append((own, np.ascontiguousarray(step.tables)))
        rounds[own] = done[step.images]
        done[step.images] = rounds[own] + 1
    offsets *= plan.dtype.itemsize
    if not cuda.is_available(device):
        _point_to_rows(jobs, tables, lambda table: table.ctypes.data)
        jobs["target"], order = offsets, images.argsort(kind="stable")
        bounds = images[order].searchsorted(np.arange(len(shapes) + 1))
        return _native_runner(as_rows(jobs)[order], bounds, per_wave, workspace, tables)

    kinds, pixels = jobs["kind"].copy(), volumes(jobs["source_size"])
    is_measured, is_staged = (kinds >= Kind.CONTRAST) & (kinds <= Kind.BLUR), kinds >= Kind.BLUR
    jobs["source"] = jobs["target"] = offsets + OUTPUT
    jobs["scratch"] = _TABLE_BYTES * is_measured + 4 * pixels * jobs["channels"] * is_staged
    work, most = shared_work(np.maximum(volumes(jobs["size"]), pixels)), int(done.max())
    entries: tuple[Entry, ...] = _ENTRIES
    needs = {"measure": is_measured, "stage": is_staged}
    if (is_boxed := kinds == Kind.BOX_BLUR).any():
        entries += _BOX_ENTRIES
        needs |= {"apply_effect": ~is_boxed, "blur_rows": is_boxed, "blur_columns": is_boxed}
    element = C_TYPES[plan.dtype]
    kernel = Kernel("effects.cu", entries, (("SOURCE", element), ("TARGET", element)))
    schedule, slots = Schedule(most, [0] * waves), images // per_wave * most + rounds
    _point_to_rows(jobs, tables, schedule.add_table)
    schedule.add(kernel, as_rows(jobs), slots, work, **needs)
    run = schedule.upload(device, workspace)
    return lambda wave, images: run(wave, images, images)


def _point_to_rows(
    jobs: np.ndarray, tables: list[tuple[slice, np.ndarray]], place: Callable[[np.ndarray], int]
) -> None:
    for own, table in tables:
        jobs["table"][own] = place(table) + table[0].nbytes * np.arange(len(table))


def _native_runner(
    jobs: np.ndarray, bounds: np.ndarray, per_wave: int, workspace: Workspace, keep: object
) -> Runner:
    """A thread does all the jobs of an image in a row, while that is in its cache.

    ``keep`` owns the memory that the jobs point into.
    """
    helper = native.library()

    def run(wave: int, images: torch.Tensor, kept: object = keep) -> None:
        def run_part(part: np.ndarray) -> None:
            target = images.data_ptr(), images.is_floating_point()
            if not helper.apply_effects(part.ctypes.data, len(part), *target):
                raise MemoryError("out of memory while applying effects")

        own = bounds[wave * per_wave : (wave + 1) * per_wave + 1].tolist()
        cuts = [*own[: -1 : -(-per_wave // (4 * workspace.workers.count))], own[-1]]
        parts = [jobs[begin:end] for begin, end in itertools.pairwise(cuts) if begin < end]
        workspace.workers.run(run_part, parts)
        workspace.paths.add("effects.native", own[-1] - own[0])

    return run
