# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
import torch
from torchdali.data_node import DataNode
from torchdali.types import DALIDataType
from torchdali.types import DALIImageType
from torchdali.types import DALIInterpType
from . import decoders as decoders
from . import inputs as inputs
from . import readers as readers

def audio_resample(
    input: Any,
    /,
    *,
    in_rate: float | DataNode | None = None,
    out_rate: float | DataNode | None = None,
    scale: float | DataNode | None = None,
    out_length: int | DataNode | None = None,
    quality: float = 50.0,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Resamples (time,) or (time, channels) arrays. Lengths are rounded up.

    As in DALI, lowering the rate does not remove the frequencies that no longer fit.

    Args:
        in_rate, out_rate: the present and the new rate, in any one unit.
        scale: in their place, the new rate divided by the present one.
        out_length: in their place, the length of the result.
        quality: from 0 to 100. The sinc filter has 3 lobes at 0, 16 at 50 and 64 at 100.
        dtype: by default the input's. Values are scaled from one type's range to the other's,
            which is [-1, 1] for floats.
    """

def debayer(
    images: Any,
    /,
    *,
    blue_position: int | Sequence[int] | DataNode,
    algorithm: Literal["bilinear_ocv", "default_npp", "edgeaware_ocv", "vng_ocv", "gray_ocv"] | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Turns uint8 or uint16 Bayer mosaics of even height and width into RGB images.

    Args:
        blue_position: the row and column of blue in the 2x2 tile that starts at pixel (1, 1),
            which is where red is in the first tile.
        algorithm: each runs on any device. As in DALI, the default depends on the device.
            "bilinear_ocv", the default on the CPU, averages the nearest pixels of each colour.
            "default_npp", the default on a GPU, takes green from the axis along which the
            pixel's own colour changes less, and "edgeaware_ocv" from the one along which green
            does. "vng_ocv", for uint8, uses a variable number of gradients. "gray_ocv" gives
            the bilinear result's luma, in one channel.
    """

def dilate(
    images: Any,
    /,
    *,
    mask_size: int | Sequence[int] | DataNode = (3, 3),
    anchor: int | Sequence[int] | DataNode = (-1, -1),
    iterations: int = 1,
    border_mode: str = 'constant',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Replaces each value by the greatest in a rectangle of its channel.

    Args:
        mask_size: (width, height), or one number for both.
        anchor: the (x, y) in the rectangle that lies on the pixel; -1 means ``size // 2``.
        iterations: the rectangle reaches this many times as far in each direction.
        border_mode: what lies beyond ``abcd``: ``"constant"`` (nothing that counts),
            ``"replicate"`` (ddd), ``"reflect"`` (dcb), ``"reflect_101"`` (cba) or ``"wrap"`` (abc).
    """

def equalize(
    images: Any,
    /,
    *,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Flattens the histogram of each channel of uint8 images or frames, as OpenCV does.
    """

def erode(
    images: Any,
    /,
    *,
    mask_size: int | Sequence[int] | DataNode = (3, 3),
    anchor: int | Sequence[int] | DataNode = (-1, -1),
    iterations: int = 1,
    border_mode: str = 'constant',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Replaces each value by the least in a rectangle. The arguments are those of ``dilate``.
    """

def filter(
    data: Any,
    filter: Any,
    fill_value: Any = None,
    /,
    *,
    anchor: int | Sequence[int] | DataNode = -1,
    border: str = 'reflect_101',
    mode: str = 'same',
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Correlates images or volumes with ``filter``, which is not flipped. Sums are float32.

    The filter has an axis for each axis of the data but F and C. It and ``fill_value``, the number
    that a constant border holds, may be on either device, and may be marked by ``fn.per_frame``.
    A still image with a filter for each frame becomes a sequence.

    Args:
        anchor: the filter's element that lies on the pixel, in the order of its axes; -1 means
            ``extent // 2``.
        border: what lies beyond ``abcd``: ``"reflect_101"`` (cba), ``"reflect_1001"`` (dcb),
            ``"wrap"`` (abc), ``"clamp"`` (ddd) or ``"constant"``.
        mode: ``"same"`` keeps the size. ``"valid"`` keeps the places where the whole filter lies
            on the image, so that the anchor and the border do not matter.
        dtype: of the result; by default the input's.
    """

def inflate(
    input: Any,
    /,
    *,
    shape: int | Sequence[int] | DataNode,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    layout: str = '',
    chunk_offsets: int | Sequence[int] | DataNode | None = None,
    chunk_sizes: int | Sequence[int] | DataNode | None = None,
    sequence_axis_name: str = 'F',
    algorithm: str = 'LZ4',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Decompresses LZ4 blocks, as ``lz4.block.compress(data, store_size=False)`` makes them.

    It runs on host threads, and needs the extra "lz4". A chunk that inflates to more than ``shape``
    is an error; a shorter one is followed by zeros.

    Args:
        shape, dtype, layout: of one inflated chunk.
        chunk_offsets, chunk_sizes: where the chunks lie in a sample that has several. With only one
            of the two, they lie end to end. The output gets an outer axis that numbers them.
        sequence_axis_name: that axis's letter, if there is a ``layout``.
    """

def median_blur(
    images: Any,
    /,
    *,
    window_size: int | Sequence[int] | DataNode = (3, 3),
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Replaces each value by the median of a window in its channel. Edge pixels are repeated.

    Args:
        window_size: (width, height), or one number for both; odd, and at most 255.
    """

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

def remap(
    images: Any,
    mapx: Any,
    mapy: Any,
    /,
    *,
    interp: DALIInterpType = DALIInterpType.INTERP_LINEAR,
    pixel_origin: Literal["corner", "center"] = 'corner',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Gives each pixel the value that the image has at (``mapx``, ``mapy``), or 0 outside it.

    The output has the maps' height and width. Mark maps with ``per_frame`` to vary them by frame.

    Args:
        interp: nearest, linear or cubic.
        pixel_origin: the part of the first pixel that is at (0, 0). OpenCV's is "center".
    """

def resize(
    images: Any,
    /,
    *,
    save_attrs: bool = False,
    size: float | Sequence[float] | DataNode | None = None,
    resize_x: float | DataNode = 0.0,
    resize_y: float | DataNode = 0.0,
    resize_z: float | DataNode = 0.0,
    resize_shorter: float | DataNode | None = None,
    resize_longer: float | DataNode | None = None,
    mode: Literal["default", "stretch", "not_larger", "not_smaller"] = 'default',
    max_size: float | Sequence[float] | None = None,
    roi_start: float | Sequence[float] | DataNode | None = None,
    roi_end: float | Sequence[float] | DataNode | None = None,
    roi_relative: bool = False,
    subpixel_scale: bool = True,
    interp_type: DALIInterpType | DataNode = DALIInterpType.INTERP_LINEAR,
    min_filter: DALIInterpType | DataNode | None = None,
    mag_filter: DALIInterpType | DataNode | None = None,
    antialias: bool = True,
    dtype: DALIDataType | torch.dtype | None = None,
    minibatch_size: int = 32,
    temp_buffer_hint: int = 0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Resizes images, sequences or volumes. Filter taps outside the image repeat its edge.

    Args:
        size: the (depth,) height and width, or one number for all. An extent of 0 follows from
            the others, and a negative one flips the axis.
        resize_x, resize_y, resize_z: the same, one axis at a time.
        resize_shorter, resize_longer: the length of that side; the aspect ratio is kept.
        mode: "stretch" leaves missing extents unscaled. "not_larger" and "not_smaller" keep the
            aspect ratio and treat the size as a bound.
        max_size: an upper limit, for all axes or for each.
        roi_start, roi_end: resize only this region, in pixels or, with ``roi_relative``, fractions.
        subpixel_scale: scale by the size before it is rounded.
        interp_type: the filter; ``min_filter`` and ``mag_filter`` override it for shrinking and
            enlarging.
        antialias: widen the filter when shrinking.
        dtype: the input's type, or float32 for unrounded values on the input's scale.
        save_attrs: also return each input's size.
    """

def tensor_resize(
    data: Any,
    /,
    *,
    sizes: float | Sequence[float] | DataNode | None = None,
    scales: float | Sequence[float] | DataNode | None = None,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    size_rounding: Literal["round", "truncate", "ceil"] = 'round',
    alignment: float | Sequence[float] | DataNode = 0.5,
    mode: Literal["default", "stretch", "not_larger", "not_smaller"] = 'default',
    max_size: float | Sequence[float] | None = None,
    roi_start: float | Sequence[float] | DataNode | None = None,
    roi_end: float | Sequence[float] | DataNode | None = None,
    roi_relative: bool = False,
    subpixel_scale: bool = True,
    interp_type: DALIInterpType | DataNode = DALIInterpType.INTERP_LINEAR,
    min_filter: DALIInterpType | DataNode | None = None,
    mag_filter: DALIInterpType | DataNode | None = None,
    antialias: bool = True,
    dtype: DALIDataType | torch.dtype | None = None,
    minibatch_size: int = 32,
    temp_buffer_hint: int = 0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Resizes any axes of tensors. The filters, ``mode`` and the region are as in ``resize``.

    Args:
        sizes: the new extents. One of 0 follows from the others, and a negative one flips.
        scales: the same as multiples of the whole input's extents, even if there is a region.
        axes, axis_names: the axes that the other arguments refer to; by default all. The rest
            ask for their present extents, which "not_larger" and "not_smaller" may overrule.
        size_rounding: how an extent becomes whole.
        alignment: the point of the region, from 0 (start) to 1 (end), that stays in its place
            when ``subpixel_scale`` fits the region to the rounded size.
    """

def warp_perspective(
    images: Any,
    matrices: Any = None,
    /,
    *,
    border_mode: Literal["constant", "replicate", "reflect", "reflect_101", "wrap"] = 'constant',
    fill_value: float | Sequence[float] = (),
    interp_type: DALIInterpType = DALIInterpType.INTERP_LINEAR,
    pixel_origin: Literal["corner", "center"] = 'corner',
    matrix: float | Sequence[float] | DataNode | None = None,
    inverse_map: bool = True,
    size: float | Sequence[float] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Warps images by 3x3 matrices that act on (x, y, 1).

    A second input can take the place of ``matrix``. If it is on the GPU it stays there, and its
    values are not checked.

    Args:
        matrix: takes points of the output to the input, or the other way without ``inverse_map``.
        size: of the output, as (height, width); by default the input's.
        border_mode: how the input goes on beyond its edges.
        fill_value: of a constant border: one value, or one for each of up to 4 channels.
        interp_type: nearest, linear or cubic.
        pixel_origin: the part of the first pixel that is at (0, 0). OpenCV's is "center".
    """
