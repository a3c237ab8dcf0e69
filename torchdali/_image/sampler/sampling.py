"""Runs a sampling plan on the fastest back end that can take it."""

from array import array
from collections.abc import Callable

import numpy as np
import torch

from torchdali._image.sampler import sampling_reference
from torchdali._image.sampler.sampling_plan import Raster, Sampling, column, spatial_axes
from torchdali._kernels import cuda, native
from torchdali._kernels.borders import Border
from torchdali._kernels.kernel import C_TYPES, struct_type
from torchdali._kernels.schedule import Runner
from torchdali._runtime.batch import Batch, dense_strides, starts_of, volumes, wave_offsets
from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.memory.pinned import upload
from torchdali._runtime.memory.scratch import scratch
from torchdali._runtime.workspace import Workspace

_MAX_CHANNELS = 4
_TILE_COLUMNS, _THREADS = 32, 128
# By the kernel's RESAMPLE. With tables, a thread's rows each cost a test for every source line.
_TILE_ROWS = [32, 32, 32, 16, 16]
JOB = struct_type("sampling.h", "SamplingJob")

# The kernels compute in float32, which holds every value of these types.
_EXACT_TYPES = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.float16, torch.float32)
_MOVABLE_TYPES = (*_EXACT_TYPES, torch.int32, torch.int64)
_TYPES_BY_SIZE = {1: "u8", 2: "u16", 4: "int", 8: "i64"}
_NATIVE_TARGETS = (torch.uint8, torch.float16, torch.float32)


def prepare(
    raster: Raster,
    start: np.ndarray,
    stored: np.ndarray,
    plan: Sampling,
    waves: int,
    allocate: Callable[[int, torch.dtype, torch.device], torch.Tensor],
    workspace: Workspace,
) -> Callable[[int], Batch]:
    """Get ready to carry out ``plan`` on a raster of ``stored`` source pixels from ``start`` on.

    Returns a function that computes one of ``waves`` equal runs of the samples.
    """
    count, path = len(start) // waves, choose_path(raster, stored, plan)
    if plan.resampling is not None:
        start = start - plan.resampling.anchor
    if path == "torch":
        if plan.needs_kernels:
            raise ValueError("the images are empty, or too large for these transforms")

        def compute_with_torch(wave: int) -> Batch:
            indices = range(wave * count, (wave + 1) * count)
            for data in raster.load(wave):
                batch = sampling_reference.sample(data, raster, start, stored, plan, indices)
            workspace.paths.add("sample.torch", count)
            return batch

        return compute_with_torch

    shapes = plan.shapes
    offsets = wave_offsets(shapes, waves)
    last = slice(count - 1, None, count)
    totals = (offsets[last] + volumes(shapes[last])).tolist()
    jobs = _describe(raster, start, stored, plan, shapes, offsets)
    bounds = [0, *plan.frames.cumsum()[count - 1 :: count].tolist()]
    run = (_cuda_runner if path == "cuda" else _native_runner)(
        jobs, bounds, raster, plan, workspace
    )

    def compute(wave: int) -> Batch:
        target = None
        for data in raster.load(wave):
            target = allocate(totals[wave], plan.dtype, raster.device) if target is None else target
            run(wave, data, target)
        assert target is not None
        workspace.paths.add(f"sample.{path}", count)
        return Batch(target, shapes[wave * count : (wave + 1) * count], plan.layout)

    return compute


def has_kernels(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether plans that need the kernels can run on such images."""
    if cuda.is_available(device):
        return dtype in (torch.uint8, torch.float16, torch.float32)
    return dtype == torch.uint8 and device.type == "cpu"


def choose_path(raster: Raster, stored: np.ndarray, plan: Sampling) -> str:
    fits_a_job = (
        plan.size.shape[1] == 2
        and plan.target_channels.max() <= _MAX_CHANNELS
        and min(stored.min(), plan.size.min(), plan.channels.min(), plan.frames.min()) > 0
        and _fits_32_bits(raster, stored, plan)
    )
    if not fits_a_job:
        return "torch"
    if plan.table is not None:
        return "cuda" if cuda.is_available(raster.device) else "native"
    moves_only = plan.resampling is None and plan.normalisation is None
    moves_only = moves_only and plan.dtype == raster.dtype and max(map(abs, plan.fill)) < 2**24
    types = _MOVABLE_TYPES if moves_only else _EXACT_TYPES
    if raster.dtype in types and plan.dtype in types and cuda.is_available(raster.device):
        return "cuda"
    typed = raster.dtype == torch.uint8 and plan.dtype in _NATIVE_TARGETS
    return "native" if typed and raster.device.type == "cpu" else "torch"


def _fits_32_bits(raster: Raster, stored: np.ndarray, plan: Sampling) -> bool:
    """Whether offsets within each image, in the source and in the output, fit an int."""
    small_source = abs(stored * raster.strides).max() < 2**31 - 2**20
    return bool(small_source and (volumes(plan.size) * plan.frames).max() < 2**31 // _MAX_CHANNELS)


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
        if plan.resampling.source_extent is not None:
            jobs["source_extent"] = extent = plan.resampling.source_extent
            jobs["taps"] = np.minimum(2 * plan.resampling.radius + 2, extent)
            jobs["y_first"] = plan.resampling.y_first
            jobs["short_weights"] = plan.resampling.short_weights
            if plan.resampling.box_size is not None:
                jobs["box_size"] = plan.resampling.box_size
    jobs["border"] = plan.border_code
    if plan.normalisation is None:
        jobs["gain"] = 1
    else:
        for name in ("mean", "gain"):
            table = getattr(plan.normalisation, name)[:, :_MAX_CHANNELS]
            jobs[name][:, : table.shape[1] if table.shape[1] > 1 else None] = table
        jobs["shift"] = plan.normalisation.shift
    if plan.colours is not None:
        jobs["fill"][:, : plan.colours.shape[1]] = plan.colours
    elif any(plan.fill):
        jobs["fill"] = plan.fill_values(_MAX_CHANNELS)
    if "F" in plan.layout:
        owner = np.repeat(np.arange(len(jobs)), plan.frames)
        frame = np.arange(len(owner)) - starts_of(plan.frames)[owner]
        jobs = jobs[owner]
        jobs["source"] += frame * np.broadcast_to(raster.frame_stride, len(shapes))[owner]
        jobs["target"] += frame * column(strides, plan.layout, "F", 0)[owner]
    return jobs


def _cuda_runner(
    jobs: np.ndarray, bounds: list[int], raster: Raster, plan: Sampling, workspace: Workspace
) -> Runner:
    resampling = plan.resampling
    quantise = resampling is not None and resampling.quantise
    if resampling is None:
        filters = 0
    elif plan.resamples_with_tables:
        filters = 3 + plan.averages
    else:
        filters = 1 if (resampling.filter == DALIInterpType.INTERP_LINEAR.value).all() else 2
    table = plan.table
    converts = plan.normalisation is not None or plan.dtype != raster.dtype or table is not None
    defines = (
        ("SOURCE", C_TYPES[raster.dtype]),
        ("TARGET", C_TYPES[plan.dtype] if table is None else _TYPES_BY_SIZE[table.itemsize]),
        ("CHANNELS", int(plan.target_channels.max())),
        ("RESAMPLE", filters),
        ("QUANTISE", int(quantise and not raster.dtype.is_floating_point)),
        ("CONVERT", int(converts)),
        ("TILE_ROWS", _TILE_ROWS[filters]),
        ("WORD_PIXELS", int(raster.word_pixels)),
        ("LOOK_UP", int(table is not None)),
        ("MAY_FOLD", int(plan.border_code != Border.CONSTANT)),
    )
    module = cuda.load("sampling.cu", defines, raster.device)
    height, width = jobs["size"].T
    tiles = ((height - 1) // _TILE_ROWS[filters] + 1) * ((width - 1) // _TILE_COLUMNS + 1)
    first_tiles, wave_tiles = _places(tiles, bounds)
    weight_counts = None
    if filters == 3:  # Each axis of each job has a table.
        sizes = (jobs["size"] * (jobs["taps"] + np.int64(2))).ravel()
        places, weight_counts = _places(sizes, [2 * bound for bound in bounds])
        jobs["tables"] = places.reshape(-1, 2)
    levels = np.zeros(0) if table is None else table.view(torch.uint8).numpy()
    tables = upload([jobs, first_tiles, levels], raster.device)

    def run(wave: int, source: torch.Tensor, target: torch.Tensor) -> None:
        _memory, (jobs_at, first_tiles_at, levels_at) = tables
        first, count = bounds[wave], bounds[wave + 1] - bounds[wave]
        launches = [("sample", wave_tiles[wave], _THREADS, 0)]
        weights = target
        if weight_counts is not None:
            weights = scratch(4 * weight_counts[wave], raster.device)
            launches.insert(0, ("tabulate_weights", 2 * count, _THREADS, 0))
        fields = [jobs_at + first * JOB.itemsize, first_tiles_at + 8 * first, count]
        fields += [source.data_ptr(), target.data_ptr(), levels_at, weights.data_ptr()]
        module.launch(launches, fields)

    return run


def _places(sizes: np.ndarray, bounds: list[int]) -> tuple[np.ndarray, list[int]]:
    """Where each item starts if each wave's are laid end to end, and the room of each wave."""
    starts = starts_of(np.append(sizes, 0))
    wave_starts = starts[bounds]
    return starts[:-1] - wave_starts[:-1].repeat(np.diff(bounds)), np.diff(wave_starts).tolist()


def _native_runner(
    jobs: np.ndarray, bounds: list[int], raster: Raster, plan: Sampling, workspace: Workspace
) -> Runner:
    helper, table = native.library(), plan.table
    method = (plan.resampling is not None) + plan.resamples_with_tables + plan.averages
    quantise = plan.resampling is None or plan.resampling.quantise
    target_type = to_dali_type(plan.dtype) if table is None else -1

    def run(wave: int, source: torch.Tensor, target: torch.Tensor) -> None:
        # Settings in sampling.c.
        buffers = [source.data_ptr(), target.data_ptr(), 0 if table is None else table.data_ptr()]
        settings = array("q", [*buffers, method, quantise, target_type, target.itemsize])

        def run_part(part: np.ndarray) -> None:
            if not helper.sample_images(part.ctypes.data, len(part), settings.buffer_info()[0]):
                raise MemoryError("out of memory while resampling")

        own = jobs[bounds[wave] : bounds[wave + 1]]
        workspace.workers.run(
            run_part, np.array_split(own, min(len(own), 2 * workspace.workers.count))
        )

    return run
