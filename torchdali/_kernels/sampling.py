"""Runs a sampling plan on the fastest back end that can take it."""

import numpy as np
import torch

from torchdali._core.batch import Batch, starts_of, volumes
from torchdali._core.dtypes import to_dali_type
from torchdali._core.enums import DALIInterpType
from torchdali._core.workspace import Workspace, empty, upload
from torchdali._kernels import cuda, native, sampling_reference
from torchdali._kernels.sampling_plan import Raster, Sampling, column, dense_strides, spatial_axes

_MAX_CHANNELS = 4
_TILE = np.array([16, 32])
_THREADS = 128

# SamplingJob in csrc/sampling.h.
JOB = np.dtype(
    [
        *[("source", "i8"), ("source_stride", "i8", 2), ("source_channel_stride", "i8")],
        *[("target", "i8"), ("target_stride", "i8", 2), ("target_channel_stride", "i8")],
        *[(name, "i4", 2) for name in ("size", "first", "direction", "extent")],
        *[(name, "i4", 2) for name in ("stored_from", "stored", "filter")],
        *[("channels", "i4"), ("target_channels", "i4")],
        *[(name, "f4", 2) for name in ("origin", "step", "radius")],
        *[(name, "f4", _MAX_CHANNELS) for name in ("mean", "gain", "fill")],
        *[("shift", "f4"), ("unused", "f4")],
    ]
)

# The kernels compute in float32, which holds every value of these types.
_EXACT_TYPES = {
    torch.uint8: "u8",
    torch.int8: "signed char",
    torch.uint16: "u16",
    torch.int16: "short",
    torch.float16: "Half",
    torch.float32: "float",
}
_MOVABLE_TYPES = _EXACT_TYPES | {torch.int32: "int", torch.int64: "i64"}
_NATIVE_TARGETS = (torch.uint8, torch.float16, torch.float32)


def sample(
    raster: Raster, start: np.ndarray, stored: np.ndarray, plan: Sampling, workspace: Workspace
) -> Batch:
    """Carry out ``plan`` on a raster that holds ``stored`` source pixels from ``start`` on."""
    source = raster.data
    fits_a_job = (
        plan.size.shape[1] == 2
        and plan.border in ("none", "constant")
        and plan.target_channels.max() <= _MAX_CHANNELS
        and stored.all()
        and _fits_32_bits(raster, stored, plan)
        and plan.channels.all()
    )
    moves_only = plan.resampling is None and plan.normalisation is None
    moves_only = moves_only and plan.dtype == source.dtype and max(map(abs, plan.fill)) < 2**24
    types = _MOVABLE_TYPES if moves_only else _EXACT_TYPES
    typed = source.dtype in types and plan.dtype in types
    if fits_a_job and typed and cuda.is_available(source.device):
        path, run = "cuda", _launch
    elif (
        fits_a_job
        and source.device.type == "cpu"
        and (source.dtype == torch.uint8 and plan.dtype in _NATIVE_TARGETS)
        and native.library()
    ):
        path, run = "native", _run_native
    else:
        workspace.count("sample.torch", len(start))
        return sampling_reference.sample(raster, start, stored, plan)

    shapes = plan.shapes
    sizes = volumes(shapes)
    target = empty(int(sizes.sum()), plan.dtype, source.device)
    if len(target):
        jobs = _describe(raster, start, stored, plan, shapes, starts_of(sizes))
        run(jobs, raster, target, plan, workspace)
    workspace.count(f"sample.{path}", len(start))
    return Batch(target, shapes, plan.layout)


def _fits_32_bits(raster: Raster, stored: np.ndarray, plan: Sampling) -> bool:
    """Whether offsets within each image, in the source and in the output, fit an int."""
    small_source = len(raster.data) < 2**31 or abs(stored * raster.strides).sum(1).max() < 2**31
    frame_size = int(plan.size.max()) ** 2 * _MAX_CHANNELS * int(plan.frames.max())
    return bool(small_source and (frame_size < 2**31 or volumes(plan.shapes).max() < 2**31))


def _describe(
    raster: Raster,
    start: np.ndarray,
    stored: np.ndarray,
    plan: Sampling,
    shapes: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """One job for each image, or for each frame of a sequence."""
    strides = dense_strides(shapes)
    jobs = np.zeros(len(shapes), JOB)
    jobs["source"] = raster.offsets
    jobs["source_stride"] = raster.strides
    jobs["source_channel_stride"] = raster.channel_stride
    jobs["target"] = offsets
    jobs["target_stride"] = strides[:, spatial_axes(plan.layout)]
    jobs["target_channel_stride"] = column(strides, plan.layout, "C", 0)
    jobs["stored_from"], jobs["stored"] = start, stored
    for name in ("size", "first", "direction", "extent", "channels", "target_channels"):
        jobs[name] = getattr(plan, name)
    if plan.resampling is None:
        jobs["step"] = jobs["radius"] = 1
    else:
        for name in ("origin", "step", "radius", "filter"):
            jobs[name] = getattr(plan.resampling, name)
    if plan.normalisation is None:
        jobs["gain"] = 1
    else:
        for name in ("mean", "gain"):
            table = getattr(plan.normalisation, name)[:, :_MAX_CHANNELS]
            jobs[name][:, : table.shape[1] if table.shape[1] > 1 else None] = table
        jobs["shift"] = plan.normalisation.shift
    if any(plan.fill):
        jobs["fill"] = plan.fill_values(_MAX_CHANNELS)
    if "F" in plan.layout:
        owner = np.repeat(np.arange(len(jobs)), plan.frames)
        frame = np.arange(len(owner)) - starts_of(plan.frames)[owner]
        jobs = jobs[owner]
        jobs["source"] += frame * np.broadcast_to(raster.frame_stride, len(shapes))[owner]
        jobs["target"] += frame * column(strides, plan.layout, "F", 0)[owner]
    return jobs


def _launch(
    jobs: np.ndarray, raster: Raster, target: torch.Tensor, plan: Sampling, workspace: Workspace
) -> None:
    source, resampling = raster.data, plan.resampling
    quantise = resampling is not None and resampling.quantise
    if resampling is None:
        filters = 0
    else:
        filters = 1 if (resampling.filter == DALIInterpType.INTERP_LINEAR.value).all() else 2
    converts = plan.normalisation is not None or plan.dtype != source.dtype
    defines = (
        ("SOURCE", _MOVABLE_TYPES[source.dtype]),
        ("TARGET", _MOVABLE_TYPES[plan.dtype]),
        ("CHANNELS", int(plan.target_channels.max())),
        ("RESAMPLE", filters),
        ("QUANTISE", int(quantise and not source.dtype.is_floating_point)),
        ("CONVERT", int(converts)),
        ("WORD_PIXELS", int(raster.word_pixels)),
    )
    tiles = volumes((jobs["size"] + (_TILE - 1)) // _TILE)
    _memory, tables = upload([jobs, starts_of(tiles)], source.device)
    cuda.load("sampling.cu", defines, source.device).launch(
        [("sample", int(tiles.sum()), _THREADS, 0)],
        [*tables, len(jobs), source.data_ptr(), target.data_ptr()],
    )


def _run_native(
    jobs: np.ndarray, raster: Raster, target: torch.Tensor, plan: Sampling, workspace: Workspace
) -> None:
    helper = native.library()
    assert helper is not None
    quantise = plan.resampling is None or plan.resampling.quantise
    buffers = raster.data.data_ptr(), target.data_ptr(), to_dali_type(plan.dtype), quantise

    def run(part: np.ndarray) -> None:
        if not helper.sample_images(part.ctypes.data, len(part), *buffers):
            raise MemoryError("out of memory while resampling")

    parts = np.array_split(jobs, min(len(jobs), 2 * workspace.num_threads))
    workspace.finish(workspace.start(run, parts))
