"""The sampler in plain torch operations: the reference for the kernels, and their fallback."""

import numpy as np
import torch

from torchdali._image.sampler.sampling_plan import Raster, Resampling, Sampling
from torchdali._kernels.borders import Border, brought_inside
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import convert
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.workspace import CPU

# torch can move its wider unsigned types only in disguise.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def sample(
    data: torch.Tensor,
    raster: Raster,
    start: np.ndarray,
    stored: np.ndarray,
    plan: Sampling,
    indices: range,
) -> Batch:
    images = ((i, _view(data, raster, stored[i], plan, i)) for i in indices)
    samples = [_sample_one(image, start[i], plan, i) for i, image in images]
    batch = Batch.from_samples(samples, plan.layout)
    return batch.with_data(batch.data.view(plan.dtype))


def _movable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_SIGNED.get(tensor.dtype, tensor.dtype))


def _view(
    data: torch.Tensor, raster: Raster, stored: np.ndarray, plan: Sampling, index: int
) -> torch.Tensor:
    """One sample's stored pixels, as frames, spatial axes, channels."""
    count = len(raster.offsets)
    shape = np.array([plan.frames[index], *stored, plan.channels[index]])
    frame_stride = np.broadcast_to(raster.frame_stride, count)[index]
    channel_stride = np.broadcast_to(raster.channel_stride, count)[index]
    strides = np.array([frame_stride, *raster.strides[index], channel_stride])
    if not shape.all():
        return data.new_zeros(np.maximum(shape, [0, *[1] * len(stored), 0]).tolist())
    backwards = strides < 0
    offset = raster.offsets[index] + ((shape - 1) * strides)[backwards].sum()
    view = data[int(offset) :].as_strided(shape.tolist(), abs(strides).tolist())
    if backwards.any():
        view = _movable(view).flip(np.flatnonzero(backwards).tolist()).view(view.dtype)
    return view


def _weights(filter_type: int, x: np.ndarray) -> np.ndarray:
    """Unnormalised weights at ``x`` radii from the centre."""
    x = abs(x)
    match filter_type:
        case DALIInterpType.INTERP_LINEAR:
            return np.maximum(1 - x, 0)
        case DALIInterpType.INTERP_GAUSSIAN:
            return np.where(x <= 1, np.exp(-4 * x * x), np.maximum(33 - 32 * x, 0) * np.exp(-4))
        case DALIInterpType.INTERP_CUBIC:
            x = 2 * x
            near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
            return np.where(x < 1, near, far) * (x < 2)
    return np.sinc(3 * x) * np.sinc(x) * (x < 1)


def filter_taps(
    plan: Resampling, where: tuple[int, int], indices: np.ndarray, is_last_axis: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The source indices and weights of each of ``indices``, with the kernels' rounding."""
    origin, step, radius = (np.float32(a[where]) for a in (plan.origin, plan.step, plan.radius))
    centre = (indices[:, None] + 0.5).astype(np.float32) * step + origin
    if plan.filter[where] == DALIInterpType.INTERP_NN:
        nearest, edge = np.floor(centre), np.rint(centre)
        if not is_last_axis:  # See nearest_row in sampling.h.
            steps = np.full(indices.max(initial=0) + 1, step)
            steps[0] = 0.5 * float(step) + float(origin)
            below = steps.cumsum()[indices, None] < edge
            nearest = np.where(abs(centre - edge) > np.float32(0.01), nearest, edge - below)
        return nearest.astype(np.int64), np.ones_like(centre)
    half = np.float32(0.5)
    edge = indices[:, None].astype(np.float32) * step + (origin + (half * step - half - radius))
    taps = np.ceil(edge) + np.arange(np.ceil(2 * float(radius)))
    weights = _weights(plan.filter[where], (taps + 0.5 - centre) / radius)
    return taps.astype(np.int64), (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _sample_one(image: torch.Tensor, start: np.ndarray, plan: Sampling, index: int) -> torch.Tensor:
    source_type, device = image.dtype, image.device
    image = _movable(image) if plan.resampling is None else image.to(torch.float32)
    # A constant border is filled in at the end.
    border, outside = max(plan.border_code, Border.CLAMP), []
    for axis, (size, extent) in enumerate(zip(plan.size[index], plan.extent[index], strict=True)):
        wanted = plan.first[index, axis] + plan.direction[index, axis] * np.arange(size)
        indices = brought_inside(
            torch.tensor(wanted, device=CPU), max(int(extent), 1), border
        ).numpy()
        outside.append((wanted < 0) | (wanted >= extent))
        if plan.resampling is None:
            taps, weights = indices[:, None], None
        else:
            is_last = axis == plan.size.shape[1] - 1
            taps, weights = filter_taps(plan.resampling, (index, axis), indices, is_last)
        taps = (taps - start[axis]).clip(0, image.shape[axis + 1] - 1)
        lines = image.movedim(axis + 1, 0)[torch.from_numpy(taps).to(device)]
        if weights is None:
            image = lines[:, 0]
        else:
            # Not a matrix product, which autocast and the program's matmul precision would coarsen.
            spread = weights.reshape(*weights.shape, *[1] * (lines.ndim - 2))
            image = lines.mul_(torch.from_numpy(spread).to(device)).sum(1)
        image = image.movedim(0, axis + 1)

    if plan.resampling is None:
        image = image.view(source_type)
    elif plan.resampling.quantise:
        image = convert(image if source_type.is_floating_point else image.round(), source_type)
    channels = image.shape[-1]
    if (step := plan.normalisation) is not None:
        mean, gain = (
            torch.tensor(table[index % len(table), :channels], dtype=torch.float32, device=device)
            for table in (step.mean, step.gain)
        )
        image = (image.to(torch.float32) - mean) * gain + step.shift
    image = _movable(convert(image, plan.dtype))

    if plan.border == "constant" or plan.target_channels[index] > channels:
        values = torch.tensor(plan.fill_values(int(plan.target_channels[index])), device=device)
        fill = _movable(convert(values, plan.dtype))
        image = torch.cat([image, fill[channels:].expand(*image.shape[:-1], -1)], dim=-1)
        for axis, mask in enumerate(outside if plan.border == "constant" else []):
            image.movedim(axis + 1, 0)[torch.from_numpy(mask).to(device)] = fill
    letters = "F" + "".join(letter for letter in "DHW" if letter in plan.layout) + "C"
    absent = [axis for axis, letter in enumerate(letters) if letter not in plan.layout]
    order = absent + [letters.index(letter) for letter in plan.layout]
    return image.permute(order)[(0,) * len(absent)]
