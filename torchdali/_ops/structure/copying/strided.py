"""Copies in which each axis of the target steps through the source: subscripts and transposes."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying import common
from torchdali._runtime.batch import volumes

WINDOW = Kernel("copy_window.cu", (Entry("copy_window", 32768),))
_ELEMENTS = Kernel("copy_strided.cu", (Entry("copy_strided", 16384),))
_TILES = Kernel("copy_tiles.cu", (Entry("copy_tiles", 12288),))
_CHANNELS = Kernel("copy_channels.cu", (Entry("copy_channels", 24576),))
_MAX_CHANNELS = 8
# Fewer are not worth compiling a variant.
_MIN_PIXELS = 256
# Shorter rows, in bytes, are faster element by element.
_MIN_ROW = 32
# All the threads of a job take one frame after the other, so frames must keep them busy.
_MIN_FRAME_PIXELS = 16384
_MIN_TILED_SIDE, _MAX_TILED_UNIT = 16, 4

# The size and the stride of one axis in each sample.
Axis = tuple[np.ndarray, np.ndarray]
Launchable = tuple[Kernel, np.ndarray]


def copy_strided(
    chain: Chain, shapes: np.ndarray, strides: np.ndarray, offsets: np.ndarray
) -> Chain:
    """New samples without a layout. ``strides`` and ``offsets`` count the elements of a sample."""
    sizes, itemsize = volumes(shapes), chain.dtype.itemsize
    if common.is_made_at_once(chain, sizes):
        return _gather(chain, shapes, strides, offsets)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        size, stride = shapes[index], strides[index]
        lowest = sample.storage_offset() + offsets[index] + np.minimum(stride, 0) @ (size - 1)
        view = common.bits(sample).as_strided(size.tolist(), abs(stride).tolist(), int(lowest))
        backwards = np.flatnonzero(stride < 0).tolist()
        return (view.flip(backwards) if backwards else view).view(sample.dtype)

    axes, source_sizes = _merged(shapes, strides), chain.sizes
    is_contiguous = bool((axes[0][1] == 1).all())
    if is_contiguous and len(axes) == 1 and (sizes == source_sizes).all():
        return chain.reshape(shapes, "")
    if len(axes) > common.MAX_RANK or not common.fits_kernels(itemsize, sizes, source_sizes):
        return chain.then(None, sizes, reference, shapes=shapes, layout="")
    if is_contiguous and (len(axes) == 1 or axes[0][0].max() * itemsize >= _MIN_ROW):
        kernel, jobs = _row_jobs(axes, offsets, sizes, source_sizes, itemsize)
        sizes = sizes * itemsize
    else:
        kernel, jobs = (
            _tile_jobs(axes, offsets, is_contiguous, itemsize)
            or _channel_jobs(axes, offsets, itemsize)
            or _element_jobs(axes, offsets, sizes, itemsize)
        )
    return chain.then(kernel, jobs, reference, shapes=shapes, layout="", work=sizes)


def _gather(chain: Chain, shapes: np.ndarray, strides: np.ndarray, offsets: np.ndarray) -> Chain:
    batch = chain.compute()
    owners, coordinates = common.grid(shapes)
    places = (batch.offsets + offsets)[owners]
    for coordinate, stride in zip(coordinates, strides.T, strict=True):
        places = places + coordinate * stride[owners]
    result, output = common.host_output(chain, shapes, chain.dtype)
    output[:] = common.bits(batch.data).numpy()[places.ravel()]
    return result


def _merged(shapes: np.ndarray, strides: np.ndarray) -> list[Axis]:
    """The fewest axes that describe the copy in all samples, the innermost first."""
    axes: list[Axis] = []
    for size, stride in zip(shapes.T[::-1], strides.T[::-1], strict=True):
        if (size == 1).all():
            continue
        if axes and (stride == axes[-1][0] * axes[-1][1]).all():
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        else:
            axes.append((size, stride))
    return axes or [(np.ones(len(shapes), np.int64),) * 2]


def _row_jobs(
    axes: list[Axis], offsets: np.ndarray, sizes: np.ndarray, source_sizes: np.ndarray, item: int
) -> Launchable:
    jobs = WINDOW.jobs(len(sizes))
    jobs["bytes"], jobs["source_bytes"] = sizes * item, source_sizes * item
    jobs["offset"], jobs["size"][:, 0] = offsets * item, axes[0][0] * item
    for axis, (size, stride) in enumerate(axes[1:], 1):
        jobs["size"][:, axis], jobs["stride"][:, axis] = size, stride * item
    return common.of_size(WINDOW, 1, RANK=max(len(axes), 2), BORDER="INSIDE"), jobs


def _element_jobs(
    axes: list[Axis], offsets: np.ndarray, sizes: np.ndarray, itemsize: int
) -> Launchable:
    jobs = _ELEMENTS.jobs(len(sizes))
    jobs["count"], jobs["offset"] = sizes, offsets
    for axis, (size, stride) in enumerate(axes):
        jobs["size"][:, axis], jobs["stride"][:, axis] = size, stride
    return common.of_size(_ELEMENTS, itemsize, RANK=max(len(axes), 3)), jobs


def are_channels(channels: np.ndarray, pixels: np.ndarray) -> bool:
    count = channels[0]
    return bool(
        0 < count <= _MAX_CHANNELS and pixels.max() >= _MIN_PIXELS and (channels == count).all()
    )


def channel_jobs(
    addresses: np.ndarray, steps: np.ndarray, pixels: np.ndarray, itemsize: int, planar: bool
) -> Launchable:
    """They regroup one frame each. The first two arguments have a column for each channel."""
    count = addresses.shape[1]
    jobs = _CHANNELS.jobs(len(pixels))
    jobs["address"][:, :count], jobs["step"][:, :count] = addresses, steps
    jobs["frames"], jobs["pixels"] = 1, pixels
    return common.of_size(_CHANNELS, itemsize, CHANNELS=count, PLANAR=int(planar)), jobs


def _channel_jobs(axes: list[Axis], offsets: np.ndarray, itemsize: int) -> Launchable | None:
    """If one of the two inner axes is short and the other long."""
    if len(axes) == 1:
        axes = [*axes, (np.ones_like(offsets), offsets)]
    planar = not are_channels(axes[0][0], axes[1][0])
    (channels, channel_step), (pixels, step) = axes[1::-1] if planar else axes[:2]
    if len(axes) > 3 or (len(axes) == 3 and pixels.max() < _MIN_FRAME_PIXELS):
        return None
    if planar and not are_channels(channels, pixels):
        return None
    starts = offsets[:, None] + channel_step[:, None] * np.arange(channels[0])
    kernel, jobs = channel_jobs(~(starts * itemsize), step[:, None], pixels, itemsize, planar)
    if len(axes) == 3:
        jobs["frames"], jobs["frame_step"] = axes[2]
    return kernel, jobs


def _tile_jobs(
    axes: list[Axis], offsets: np.ndarray, is_contiguous: bool, itemsize: int
) -> Launchable | None:
    """If two long axes change places, with at most a pixel's channels inside them."""
    unit = 1
    if is_contiguous:
        unit = int(axes[0][0][0])
        if not 0 < unit <= _MAX_TILED_UNIT or (axes[0][0] != unit).any():
            return None
        axes = axes[1:]
    if len(axes) not in (2, 3) or (axes[1][1] != unit).any():
        return None
    if min(axes[0][0].max(), axes[1][0].max()) < _MIN_TILED_SIDE:
        return None
    jobs = _TILES.jobs(len(offsets))
    jobs["offset"], jobs["rows"] = offsets, axes[1][0]
    jobs["columns"], jobs["column_step"] = axes[0]
    jobs["frames"], jobs["frame_step"] = axes[2] if len(axes) == 3 else (1, 0)
    return common.of_size(_TILES, itemsize, UNIT=unit), jobs
