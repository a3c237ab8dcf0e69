# Written by tools/write_stubs.py.
from collections.abc import Callable
from collections.abc import Sequence
from typing import Any
from typing import Literal
from numpy import ndarray
from torch import Tensor
import torch
from torchdali.data_node import DataNode
from torchdali.types import DALIDataType
from torchdali.types import DALIImageType
from torchdali.types import DALIInterpType
from . import decoders as decoders
from . import experimental as experimental
from . import io as io
from . import noise as noise
from . import random as random
from . import readers as readers
from . import reductions as reductions
from . import segmentation as segmentation
from . import transforms as transforms

from torchdali.fn.decoders import audio as _audio_decoder
audio_decoder = _audio_decoder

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

    Lowering the rate removes the frequencies that no longer fit.

    Args:
        in_rate, out_rate: the present and the new rate, in any one unit.
        scale: in their place, the new rate divided by the present one.
        out_length: in their place, the length of the result.
        quality: from 0 to 100. The sinc filter has 3 lobes at 0, 16 at 50 and 64 at 100,
            and 5 more where it lowers the rate.
        dtype: by default the input's. Values are scaled from one type's range to the other's,
            which is [-1, 1] for floats.
    """

def bbox_paste(
    boxes: Any,
    /,
    *,
    ratio: float | DataNode,
    paste_x: float | DataNode = 0.5,
    paste_y: float | DataNode = 0.5,
    ltrb: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Moves boxes, in fractions of the image, as ``paste`` with the same arguments moves it.

    Args:
        ratio: how many times larger the canvas is.
        paste_x, paste_y: the image's place on it, from 0 (left, top) to 1 (right, bottom).
        ltrb: boxes are [left, top, right, bottom], not [x, y, width, height].
    """

def bbox_rotate(
    bboxes: Any,
    labels: Any = None,
    /,
    *,
    angle: float | DataNode,
    input_shape: int | Sequence[int] | DataNode,
    shape_layout: str = 'HW',
    size: float | Sequence[float] | DataNode = (),
    keep_size: bool = False,
    bbox_layout: Literal["xyXY", "xyWH"] = 'xyXY',
    bbox_normalized: bool = True,
    mode: Literal["expand", "fixed", "halfway"] = 'expand',
    remove_threshold: float = 0.1,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Moves boxes as ``rotate`` moves their image. Returns them, and the labels if given.

    Args:
        angle, keep_size, size: as given to ``rotate``.
        input_shape: of the image before it is turned, in the order of ``shape_layout``.
        bbox_layout: corners, or a corner and the extents.
        bbox_normalized: coordinates are fractions of the image, not pixels.
        mode: "expand" encloses the turned box; "fixed" keeps its extents, which swap when it lies
            nearer to its side; "halfway" is the mean of the two.
        remove_threshold: a box is dropped if less than this share of it stays on the canvas.
    """

def batch_permutation(
    *,
    allow_repetitions: bool = False,
    no_fixed_points: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """For each sample the index of a random sample of the batch, as ``permute_batch`` takes it.

    Args:
        allow_repetitions: draw each index on its own, so that some repeat and some are missing.
        no_fixed_points: give no sample its own index, unless it is the only one.
    """

def bb_flip(
    boxes: Any,
    /,
    *,
    horizontal: int | DataNode = 1,
    vertical: int | DataNode = 0,
    ltrb: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Mirrors boxes whose coordinates are fractions of the image.

    Args:
        horizontal, vertical: which ways. ``horizontal`` is on unless it is set to 0.
        ltrb: boxes are [left, top, right, bottom], not [x, y, width, height].
    """

def box_encoder(
    boxes: Any,
    labels: Any,
    /,
    *,
    anchors: float | Sequence[float],
    criteria: float = 0.5,
    offset: bool = False,
    scale: float = 1.0,
    means: float | Sequence[float] = (0.0, 0.0, 0.0, 0.0),
    stds: float | Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Gives each anchor a box, as [centre x, centre y, width, height], and an int32 label.

    Each box goes to its best anchor, and each other anchor takes its best box if their IoU is
    above ``criteria``. The rest get label 0 and their own place, or zeros with ``offset``.

    Args:
        anchors: one flat list of [left, top, right, bottom], which is the boxes' form too.
        offset: give the shift of the centre in units of the anchor's extents, and the logarithm
            of the ratio of the extents; each less its value in ``means``, over that in ``stds``.
        scale: multiplies boxes and anchors before offsets are taken.
    """

def brightness(
    images: Any,
    /,
    *,
    brightness: float | DataNode = 1.0,
    brightness_shift: float | DataNode = 0.0,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Computes ``brightness * value + brightness_shift * range``.

    The range is the output type's largest value, or 1 for floats. ``dtype`` does not rescale.
    """

def brightness_contrast(
    images: Any,
    /,
    *,
    brightness: float | DataNode = 1.0,
    brightness_shift: float | DataNode = 0.0,
    contrast: float | DataNode = 1.0,
    contrast_center: float | DataNode | None = None,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``contrast`` and then ``brightness``, with the arguments of both and one rounding.
    """

from torchdali.fn.readers import coco as _coco_reader
coco_reader = _coco_reader

from torchdali.fn.readers import caffe2 as _caffe2_reader
caffe2_reader = _caffe2_reader

from torchdali.fn.readers import caffe as _caffe_reader
caffe_reader = _caffe_reader

def cast(
    input: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Converts to another type. Unlike torch, it rounds half away from zero, and saturates.
    """

def cast_like(
    input: Any,
    like: Any,
    /,
    *,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Converts the first input to the type of the second, as ``cast`` does.
    """

def cat(
    input: Any,
    /,
    *more: Any,
    axis: int = 0,
    axis_name: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Joins its inputs along an axis. Their other extents must agree, unless a sample is empty.

    Args:
        axis, axis_name: the axis, by its index or by its letter in the first input's layout.
    """

def clahe(
    images: Any,
    /,
    *,
    tiles_x: int,
    tiles_y: int,
    clip_limit: float,
    luma_only: bool = True,
    bins: int = 256,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Equalises the histogram of each tile of uint8 images, and blends between the tiles.

    Args:
        tiles_x, tiles_y: how many tiles span the width and the height.
        clip_limit: the most that a level may count, as a multiple of the mean; 0 for no limit.
        luma_only: equalise the CIELAB lightness of RGB images, and not each channel.
        bins: has no effect, as on DALI's CPU: there is one bin for each level.
    """

from torchdali.fn.random import coin_flip as _coin_flip
coin_flip = _coin_flip

def color_space_conversion(
    images: Any,
    /,
    *,
    image_type: DALIImageType,
    output_type: DALIImageType,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Converts uint8 images between RGB, BGR, YCbCr (BT.601, studio range) and GRAY.
    """

def color_twist(
    images: Any,
    /,
    *,
    brightness: float | DataNode = 1.0,
    contrast: float | DataNode = 1.0,
    hue: float | DataNode = 0.0,
    saturation: float | DataNode = 1.0,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``hue``, ``saturation``, a contrast about 128 (0.5 for floats) and a brightness, in one.
    """

def constant(
    *,
    fdata: float | Sequence[float] | None = None,
    idata: int | Sequence[int] | None = None,
    shape: int | Sequence[int] | None = None,
    dtype: DALIDataType | torch.dtype | None = None,
    layout: str = '',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The same tensor for every sample. ``types.Constant`` also takes arrays.

    Args:
        fdata, idata: the elements, as floats or as integers. One element fills any ``shape``.
        shape: by default the result is 1-D.
        dtype: by default float32 for ``fdata`` and int32 for ``idata``. Values saturate.
    """

def contrast(
    images: Any,
    /,
    *,
    contrast: float | DataNode = 1.0,
    contrast_center: float | DataNode | None = None,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Computes ``contrast_center + contrast * (value - contrast_center)``.

    The centre is by default half the input type's positive range (0.5 for floats), not a mean.
    """

def coord_flip(
    points: Any,
    /,
    *,
    flip_x: int | DataNode = 1,
    flip_y: int | DataNode = 0,
    flip_z: int | DataNode = 0,
    center_x: float | DataNode = 0.5,
    center_y: float | DataNode = 0.5,
    center_z: float | DataNode = 0.5,
    layout: str = '',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Mirrors coordinates: x becomes ``2 * center_x - x`` if ``flip_x``, and so for y and z.

    The output is float32. ``layout`` names the coordinates, by default "x", "xy" or "xyz".
    """

def coord_transform(
    points: Any,
    /,
    *,
    M: float | Sequence[float] | DataNode | None = None,
    T: float | Sequence[float] | DataNode | None = None,
    MT: float | Sequence[float] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Computes ``M @ point + T``. The points may as well be the pixels of images.

    Args:
        M: a row for each coordinate of the output. A scalar stands for the identity times it.
        T: a value for each coordinate of the output, or one for all.
        MT: in place of both, ``M`` with ``T`` as a further column, as ``transforms`` makes it.
        dtype: of the output. Integers are rounded and saturate.
    """

def copy(
    input: Any,
    /,
    *,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The same values in memory of their own.
    """

def crop(
    images: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    out_of_bounds_policy: Literal["error", "trim_to_shape", "pad", "constant", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"] = 'error',
    fill_values: float | Sequence[float] = 0.0,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Cuts a window out of images, sequences or volumes.

    Args:
        crop: the window's (depth,) height and width. An extent of 0 keeps the whole axis.
            In a sequence of images the depth counts frames.
        crop_d, crop_h, crop_w: the same, one axis at a time.
        crop_pos_x, crop_pos_y, crop_pos_z: the window's position, from 0 (first) to 1 (last).
        rounding: how a position becomes a whole pixel.
        out_of_bounds_policy: what to do when the window is larger than the image.
        fill_values: what "pad" and "constant" write: one value, or one for each channel.
        dtype: the output type; by default the input's. Unlike ``cast``, it drops fractions.
    """

def crop_cast_permute(
    images: Any,
    /,
    *,
    mean: float | Sequence[float] | DataNode = 0.0,
    std: float | Sequence[float] | DataNode = 1.0,
    scale: float = 1.0,
    shift: float = 0.0,
    mirror: int | DataNode = 0,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    output_layout: str = 'CHW',
    pad_output: bool = False,
    out_of_bounds_policy: Literal["error", "trim_to_shape", "pad", "constant", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"] = 'error',
    fill_values: float | Sequence[float] = 0.0,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """DALI 0.x's name for ``crop_mirror_normalize`` without a mean. One ``crop`` gives a square.
    """

def crop_mirror_normalize(
    images: Any,
    /,
    *,
    mean: float | Sequence[float] | DataNode = 0.0,
    std: float | Sequence[float] | DataNode = 1.0,
    scale: float = 1.0,
    shift: float = 0.0,
    mirror: int | DataNode = 0,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    output_layout: str = 'CHW',
    pad_output: bool = False,
    out_of_bounds_policy: Literal["error", "trim_to_shape", "pad", "constant", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"] = 'error',
    fill_values: float | Sequence[float] = 0.0,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Crops, mirrors, and computes ``scale * (value - mean) / std + shift``.

    The crop arguments are those of ``crop``. Fill values are written as given, not normalised.

    Args:
        mean, std: one value, or one for each channel, on the input's scale (0 to 255 for uint8).
        mirror: whether to flip left and right.
        dtype: the output type. Integers are rounded and saturated.
        output_layout: a permutation of the input's layout, or empty to keep it.
        pad_output: add channels up to a power of two, as some convolutions prefer. They hold
            ``fill_values`` if the policy is a border, and 0 otherwise.
    """

def dl_tensor_python_function(
    *more: Any,
    batch_processing: bool = True,
    synchronize_stream: bool = True,
    function: Callable[..., Any],
    preserve: bool = True,
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] = (),
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``python_function`` with DLPack capsules.

    Args:
        synchronize_stream: finish the inputs first, for a function that uses a stream of its own.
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

def dump_image(
    images: Any,
    /,
    *,
    suffix: str = '',
    input_layout: Literal["HWC"] = 'HWC',
    preserve: bool = True,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Writes uint8 HWC images as plain-text PPM or PGM, and returns them unchanged.

    Sample ``i`` goes to ``{i}-{suffix}-0.ppm`` in the working directory, so each batch replaces
    the files of the one before, and a pipeline's files are of a batch that it has prefetched.
    It runs even if nothing uses its output.
    """

def element_extract(
    input: Any,
    /,
    *,
    element_map: int | Sequence[int],
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Takes frames out of sequences. There is one output for each index in ``element_map``.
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

def erase(
    input: Any,
    /,
    *,
    anchor: float | Sequence[float] | DataNode = (),
    shape: float | Sequence[float] | DataNode = (),
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    normalized: bool = False,
    normalized_anchor: bool = False,
    normalized_shape: bool = False,
    centered_anchor: bool = False,
    fill_value: float | Sequence[float] | DataNode = 0.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Fills any number of boxes in each sample. Both ends of a box are rounded down.

    Args:
        anchor, shape: the first corner and the size of each box, one box after the other.
        axis_names, axes: the axes that they refer to; by default all but C, in their order.
            Samples without a layout are taken to be HW, HWC, DHWC or FDHWC.
        normalized_anchor, normalized_shape: whether they are fractions of the sample.
        normalized: sets both.
        centered_anchor: whether an anchor is the middle of its box.
        fill_value: one value, or one for each channel.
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

def expand_dims(
    data: Any,
    /,
    *,
    axes: int | Sequence[int],
    new_axis_names: str = '',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Inserts axes of extent 1.

    Args:
        axes: their indices in the output.
        new_axis_names: a letter for each. Without them the output has no layout.
    """

def external_source(
    source: Any = None,
    num_outputs: int | None = None,
    *,
    batch: bool | None = True,
    batch_info: bool = False,
    cycle: bool | Literal["no", "quiet", "raise"] = False,
    layout: str | Sequence[str] | Sequence[str | None] | None = None,
    dtype: DALIDataType | torch.dtype | Sequence[DALIDataType | torch.dtype | None] | None = None,
    ndim: int | Sequence[int | None] | None = None,
    parallel: bool = False,
    prefetch_queue_depth: int = 1,
    no_copy: bool = False,
    cuda_stream: Any = None,
    blocking: bool = False,
    repeat_last: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Brings NumPy, torch or CuPy data into the pipeline, from ``source`` or from ``feed_input``.

    A batch is a list of samples, or an array with the sample as its first axis. It may be smaller
    than the pipeline's batch size. ``StopIteration`` ends the epoch.

    Args:
        source: a callable, an iterable or a generator function. A callable may take one argument:
            the batch's number, a ``BatchInfo`` with ``batch_info``, or else a ``SampleInfo``.
        num_outputs: if set, the source gives that many batches or samples at a time.
        batch: whether the source gives batches or samples. ``None`` means batches, unless
            ``parallel`` is set.
        cycle: what an iterable does at its end: "quiet" or True starts again, and "raise" does so
            after one ``StopIteration``.
        layout, dtype, ndim: of the data, for all outputs or for each. The last two are checked.
        parallel: run the source in the pipeline's ``py_num_workers`` processes,
            ``prefetch_queue_depth`` batches ahead. Each seeds the global generators differently.
        no_copy: use the data in place. It must then stay unchanged while it is in the pipeline.
        cuda_stream: the stream on which GPU data is ready; by default torch's current one.
        blocking: wait for another thread to call ``feed_input``.
        repeat_last: when nothing was fed, use the last batch again.
    """

def fast_resize_crop_mirror(
    images: Any,
    /,
    *,
    antialias: bool = False,
    mirror: int | DataNode = 0,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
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
    """``resize_crop_mirror`` with ``antialias`` off by default.
    """

from torchdali.fn.readers import file as _file_reader
file_reader = _file_reader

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

def flip(
    images: Any,
    /,
    *,
    horizontal: int | DataNode = 1,
    vertical: int | DataNode = 0,
    depthwise: int | DataNode = 0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Reverses axes of images, sequences or volumes.

    ``horizontal`` is on by default, so ``flip(images, vertical=1)`` flips both ways.
    """

def full(
    fill_value: Any,
    /,
    *,
    shape: int | Sequence[int] | DataNode | None = None,
    layout: str = '',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The input, broadcast to ``shape``. By default the result is a scalar.
    """

def full_like(
    data_like: Any,
    fill_value: Any,
    /,
    *,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The second input, broadcast to the shape of the first, and with its type and layout.
    """

def gaussian_blur(
    images: Any,
    /,
    *,
    sigma: float | Sequence[float] | DataNode = 0.0,
    window_size: int | Sequence[int] | DataNode = 0,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Blurs along every axis but F and C. Beyond its edge pixels, the image is mirrored.

    In a pipeline a sample without a layout has no channels: all its axes are blurred. In an eager
    call a 3-D tensor is HWC.

    Args:
        sigma: the standard deviation in pixels, for all axes or for each from the outermost on.
            Where it is 0, it is ``0.3 * (radius - 1) + 0.8``.
        window_size: an odd width, for all axes or for each. Where it is 0, the radius is
            ``ceil(3 * sigma)``.
        dtype: of the result; by default the input's. Sums are float32.
    """

def get_property(
    input: Any,
    /,
    *,
    key: Literal["source_info", "layout"],
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Each sample's file name ("source_info") or layout, as a 1-D array of bytes.
    """

def grid_mask(
    images: Any,
    /,
    *,
    tile: int | DataNode = 100,
    ratio: float | DataNode = 0.5,
    angle: float | DataNode = 0.0,
    shift_x: float | DataNode = 0.0,
    shift_y: float | DataNode = 0.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Zeroes a regular grid of squares.

    The height and the width are the axes "HW" of the layout, or without those the first two.

    Args:
        tile: the distance from one square to the next, in pixels.
        ratio: the side of a square, as a share of ``tile``.
        angle: turns the grid around the image's first corner, in radians.
        shift_x, shift_y: then move it, in pixels.
    """

def hsv(
    images: Any,
    /,
    *,
    hue: float | DataNode = 0.0,
    saturation: float | DataNode = 1.0,
    value: float | DataNode = 1.0,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Turns the hue by degrees, and multiplies saturation and value, with one matrix in RGB.

    This only approximates the HSV model. The output is uint8 unless ``dtype`` says otherwise.
    """

def hue(
    images: Any,
    /,
    *,
    hue: float | DataNode = 0.0,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Turns colours by ``hue`` degrees about the grey axis.

    Images are RGB, unless ``image_type`` says that they are BGR or YCbCr.
    """

from torchdali.fn.decoders import image as _image_decoder
image_decoder = _image_decoder

from torchdali.fn.decoders import image_crop as _image_decoder_crop
image_decoder_crop = _image_decoder_crop

from torchdali.fn.decoders import image_random_crop as _image_decoder_random_crop
image_decoder_random_crop = _image_decoder_random_crop

from torchdali.fn.decoders import image_slice as _image_decoder_slice
image_decoder_slice = _image_decoder_slice

def jitter(
    images: Any,
    /,
    *,
    nDegree: int = 2,
    fill_value: float = 0.0,
    interp_type: DALIInterpType = DALIInterpType.INTERP_NN,
    mask: int | DataNode = 1,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Reads each pixel from a random one in the square of side ``nDegree`` around it.

    Args:
        fill_value: surrounds the input.
        interp_type: nearest or linear.
        mask: samples for which it is 0 stay as they are.
    """

def jpeg_compression_distortion(
    images: Any,
    /,
    *,
    quality: int | DataNode = 50,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Gives uint8 RGB images as they would be after saving them as JPEG, with 4:2:0 chroma.

    On every device the pixels are those of libjpeg.

    Args:
        quality: from 1 (worst) to 100 (best). Other values count as the nearer end.
    """

def laplacian(
    images: Any,
    /,
    *,
    window_size: int | Sequence[int] | DataNode = 3,
    smoothing_size: int | Sequence[int] | DataNode | None = None,
    scale: float | Sequence[float] | DataNode = 1.0,
    normalized_kernel: bool = False,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Sums the second derivatives along every axis but F and C, each smoothed along the others.

    Beyond its edge pixels, the image is mirrored. Sizes and scales are given for all axes, or for
    each from the outermost on.

    Args:
        window_size: of the derivative along an axis; odd, from 3 to 31.
        smoothing_size: of the binomial smoothing along an axis; odd, from 1 (none) to 31. By
            default each derivative is smoothed with its own ``window_size``.
        scale: multiplies the derivative along an axis.
        normalized_kernel: scale each derivative so that it gives 2 for ``x**2``.
        dtype: of the result; by default the input's, which may cut off negative values.
    """

def lookup_table(
    input: Any,
    /,
    *,
    keys: int | Sequence[int] = (),
    values: float | Sequence[float] = (),
    default_value: float = 0.0,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Replaces each integer by the value of its key, or by ``default_value``.

    Args:
        keys: from 0 to 65535. If one is repeated, the last counts.
        values: one for each key.
        dtype: the output type.
    """

def mfcc(
    input: Any,
    /,
    *,
    n_mfcc: int = 20,
    axis: int = 0,
    dct_type: int = 2,
    normalize: bool = False,
    lifter: float = 0.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Mel-frequency cepstral coefficients: the cosine transform of a mel spectrogram in decibels.

    Args:
        n_mfcc: how many coefficients to keep, if the axis has that many.
        dct_type: 1, 2, 3 or 4. Without ``normalize`` the results are half of SciPy's.
        normalize: make the transform orthonormal. Not for type 1.
        lifter: scales coefficient ``i`` by ``1 + lifter / 2 * sin(pi * (i + 1) / lifter)``.
    """

from torchdali.fn.readers import mxnet as _mxnet_reader
mxnet_reader = _mxnet_reader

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

def mel_filter_bank(
    input: Any,
    /,
    *,
    nfilter: int = 128,
    sample_rate: float = 44100.0,
    freq_low: float = 0.0,
    freq_high: float = 0.0,
    mel_formula: Literal["slaney", "htk"] = 'slaney',
    normalize: bool = True,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Sums the bins of a spectrogram under triangles that are evenly spaced in mels.

    The bins lie along the layout's "f". Without a layout that is the last axis but one.

    Args:
        nfilter: how many triangles there are.
        sample_rate: of the sound. The last bin is taken to be at half of it.
        freq_low, freq_high: the outer corners of the triangles; by default the whole range.
        mel_formula: "slaney" is linear up to 1 kHz and logarithmic above; "htk" is
            ``2595 * log10(1 + f / 700)``.
        normalize: give each triangle an area of 1, and not a height of 1.
    """

def multi_paste(
    images: Any,
    /,
    *more: Any,
    in_ids: int | Sequence[int] | DataNode | None = None,
    output_size: int | Sequence[int] | DataNode | None = None,
    in_anchors: Sequence[Sequence[int]] | ndarray | Tensor | DataNode | None = None,
    in_anchors_rel: Sequence[Sequence[float]] | ndarray | Tensor | DataNode | None = None,
    out_anchors: Sequence[Sequence[int]] | ndarray | Tensor | DataNode | None = None,
    out_anchors_rel: Sequence[Sequence[float]] | ndarray | Tensor | DataNode | None = None,
    shapes: Sequence[Sequence[int]] | ndarray | Tensor | DataNode | None = None,
    shapes_rel: Sequence[Sequence[float]] | ndarray | Tensor | DataNode | None = None,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Pastes regions of images or sequences onto canvases of zeros, later ones on top.

    With ``in_ids`` the regions come from any samples of one input. Without it each input gives
    one region, from its sample of the same index. Anchors and shapes have one (y, x) row for each
    region, and may differ between frames. ``source_info`` lists the regions' files, joined by ";".

    Args:
        in_ids: the sample that each region comes from.
        output_size: the canvas's height and width. By default all images must have one size.
        in_anchors, out_anchors: a region's first corner in its image and on the canvas.
        shapes: a region's size. By default it reaches to the end of its image.
        in_anchors_rel, out_anchors_rel, shapes_rel: the same as shares of the image or the
            canvas. Anchors are rounded down, and sizes up.
        dtype: the output type; by default the input's.
    """

from torchdali.fn.readers import nemo_asr as _nemo_asr_reader
nemo_asr_reader = _nemo_asr_reader

def nonsilent_region(
    input: Any,
    /,
    *,
    cutoff_db: float = -60.0,
    reference_power: float | None = None,
    window_length: int = 2048,
    reset_interval: int = 8192,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Returns the start and the length, as int32, of what lies between the silence at both ends.

    The region covers every window that is not silent. If there is none, both results are 0.

    Args:
        window_length: over how many elements the power is averaged.
        cutoff_db: a window is silent if its power, relative to the reference, is below this.
        reference_power: by default the power of the sample's loudest window.
        reset_interval: for floats, the running sum starts afresh after this many elements, which
            limits its drift; -1 means never.
    """

from torchdali.fn.random import normal as _normal_distribution
normal_distribution = _normal_distribution

def normalize(
    input: Any,
    /,
    *,
    batch: bool = False,
    mean: Any = None,
    stddev: Any = None,
    scale: float = 1.0,
    shift: float = 0.0,
    epsilon: float = 0.0,
    ddof: int = 0,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``scale * (x - mean) / stddev + shift``. Where the deviation is 0, the result is ``shift``.

    Args:
        axes, axis_names: along which ``mean`` and ``stddev`` are computed. By default all, or those
            where a given ``mean`` or ``stddev`` has the extent 1.
        mean, stddev: used instead of computing them. A number, or an array or a node that has an
            extent of 1 on the reduced axes and the data's extent on the others.
        batch: compute them over all the samples, which must then agree on the other axes.
        epsilon: added to the variance.
        ddof: the sum of squares is divided by the number of elements less this.
        dtype: integers are rounded, and saturate.
    """

def normalize_permute(
    images: Any,
    /,
    *,
    height: int,
    width: int,
    mean: float | Sequence[float] | DataNode = 0.0,
    std: float | Sequence[float] | DataNode = 1.0,
    scale: float = 1.0,
    shift: float = 0.0,
    mirror: int | DataNode = 0,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    output_layout: str = 'CHW',
    pad_output: bool = False,
    out_of_bounds_policy: Literal["error", "trim_to_shape", "pad", "constant", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"] = 'error',
    fill_values: float | Sequence[float] = 0.0,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """DALI 0.x's name for ``crop_mirror_normalize`` without a crop.

    Args:
        height, width: the size that every image must have.
    """

from torchdali.fn.readers import numpy as _numpy_reader
numpy_reader = _numpy_reader

def one_hot(
    input: Any,
    /,
    *,
    num_classes: int = 0,
    axis: int = -1,
    axis_name: str | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    on_value: float = 1.0,
    off_value: float = 0.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Turns each label into ``num_classes`` values: ``on_value`` at its index, else ``off_value``.

    A label that is no class gives ``off_value`` throughout.

    Args:
        axis: where the new axis goes. By default it is the last, or the only one if every sample
            of the batch has a single label.
        axis_name: its letter. Without one the output has no layout.
    """

def ones(
    *,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT32,
    layout: str = '',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Ones of that ``shape``, ``dtype`` and ``layout``; by default an int32 scalar.
    """

def ones_like(
    data_like: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Ones with the input's shape and layout, and with its type unless ``dtype`` is given.
    """

def optical_flow(
    frames: Any,
    external_hints: Any = None,
    /,
    *,
    preset: float = 0.0,
    output_grid: int = 4,
    hint_grid: int = 4,
    enable_temporal_hints: bool = False,
    enable_external_hints: bool = False,
    image_type: DALIImageType = DALIImageType.RGB,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Estimates the motion between each frame of uint8 sequences and the frame before it.

    F frames give F - 1 fields of float32 vectors (x, y), in pixels of the input. As in DALI, a
    vector points back in time: from a place in the later frame to where it was in the earlier one.

    Args:
        preset: 0 is the most accurate, 0.5 is faster, and 1 is the fastest.
        output_grid: the side of the square of pixels that each vector stands for.
        hint_grid: the same for the vectors in ``external_hints``.
        enable_temporal_hints: also try each pair's result as a guess for the next pair.
        enable_external_hints: also try the float32 vectors in ``external_hints``, which is
            otherwise unused. It has a field for each pair, or one for each frame, of which the
            first is unused.
        image_type: the channels of the frames. A fourth channel of RGB or BGR is unused.
    """

def pad(
    input: Any,
    /,
    *,
    axes: int | Sequence[int] | DataNode | None = None,
    axis_names: str | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    align: int | Sequence[int] | DataNode | None = None,
    fill_value: float | DataNode = 0.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Extends samples at their ends, by default to the largest extents in the batch.

    Args:
        axes, axis_names: the axes to extend; by default all.
        shape: the least extent of each of them, or -1 for the largest in the batch.
        align: each extent is then rounded up to a multiple of this.
        fill_value: what the new elements get.
    """

def paste(
    images: Any,
    /,
    *,
    ratio: float | DataNode,
    fill_value: int | Sequence[int],
    paste_x: float | DataNode = 0.5,
    paste_y: float | DataNode = 0.5,
    min_canvas_size: float | DataNode = 0.0,
    n_channels: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Places each image on a larger canvas of one colour.

    Args:
        ratio: the canvas's size over the image's; at least 1.
        fill_value: the canvas's colour: one value, or one for each channel.
        paste_x, paste_y: the image's position, from 0 (first) to 1 (last).
        min_canvas_size: the least height and width of the canvas.
        n_channels: if given, the number of channels that the images must have.
    """

def peek_image_shape(
    encoded: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT64,
    image_type: DALIImageType = DALIImageType.RGB,
    adjust_orientation: bool = True,
    max_pixels: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """The height, width and channels that ``decoders.image`` would give, from the header alone.

    Args:
        max_pixels: as in ``decoders.image``. Raise it to measure images that you will not decode.
    """

def per_frame(
    input: Any,
    /,
    *,
    replace: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Names the first axis F, so that an operator on sequences takes one entry for each frame.

    Args:
        replace: rename the axis if it has another name, which is otherwise an error.
    """

def permute_batch(
    input: Any,
    /,
    *,
    indices: int | Sequence[int] | DataNode,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Makes sample ``i`` of the batch its sample ``indices[i]``. Samples may repeat or go.

    Args:
        indices: a list as long as the batch, or a node with one number for each sample.
    """

def power_spectrum(
    input: Any,
    /,
    *,
    axis: int = -1,
    nfft: int | None = None,
    power: int = 2,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The squared magnitudes of the Fourier transform along an axis, in ``nfft // 2 + 1`` bins.

    Args:
        nfft: the signal is cut off or filled with zeros to this length. By default it is whole.
        power: 1 gives the magnitudes themselves.
    """

def preemphasis_filter(
    input: Any,
    /,
    *,
    preemph_coeff: float | DataNode = 0.97,
    border: Literal["zero", "clamp", "reflect"] = 'clamp',
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``y[t] = x[t] - preemph_coeff * x[t - 1]``, over a sample's elements in their stored order.

    Args:
        border: ``x[-1]`` is 0 for "zero", ``x[0]`` for "clamp" and ``x[1]`` for "reflect".
        dtype: integers are rounded and saturate. Nothing is rescaled.
    """

def python_function(
    *more: Any,
    function: Callable[..., Any],
    batch_processing: bool = False,
    preserve: bool = True,
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] = (),
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Calls ``function`` with NumPy arrays; on a GPU with CuPy's, or tensors if it is missing.

    The function runs on a background thread, in order, and even if nothing uses its outputs.

    Args:
        function: takes a sample of each input, and returns one of each output as a tuple.
        batch_processing: give it lists of all the samples instead, and expect lists.
        output_layouts: one for all outputs, or a list for the first ones; by default none.
    """

def roi_random_crop(
    input: Any = None,
    /,
    *,
    crop_shape: int | Sequence[int] | DataNode,
    roi_start: int | Sequence[int] | DataNode,
    roi_end: int | Sequence[int] | DataNode | None = None,
    roi_shape: int | Sequence[int] | DataNode | None = None,
    in_shape: int | Sequence[int] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The start of a random window of ``crop_shape`` that covers as much of a region as it can.

    On each axis the window contains the region, or lies within it if the region is longer.

    Args:
        roi_start, roi_end, roi_shape: the region, by its start and either its end or its shape.
        in_shape: keeps the window within this shape, as does an input. Otherwise it is unbounded.
    """

def random_bbox_crop(
    boxes: Any,
    labels: Any = None,
    /,
    *,
    thresholds: float | Sequence[float] = 0.0,
    threshold_type: Literal["iou", "overlap"] = 'iou',
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    num_attempts: int = 1,
    total_num_attempts: int = -1,
    quiet: bool = False,
    scaling: float | Sequence[float] = (1.0, 1.0),
    aspect_ratio: float | Sequence[float] = (1.0, 1.0),
    crop_shape: int | Sequence[int] | DataNode | None = None,
    input_shape: int | Sequence[int] | DataNode | None = None,
    shape_layout: str = '',
    bbox_layout: str = '',
    ltrb: bool = True,
    bbox_prune_threshold: float | None = None,
    output_bbox_indices: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Chooses a crop window that suits the boxes, whose coordinates are fractions of the image.

    Returns the window's anchor and shape in (x, y, z) order, for ``slice`` or
    ``decoders.image_slice``; the boxes that remain, in fractions of the window; their labels, if
    given; and with ``output_bbox_indices`` their places in the input.

    Args:
        thresholds: one is drawn, and up to ``num_attempts`` windows are tried for one that
            reaches it and keeps a box. If none does, another is drawn.
        allow_no_crop: keeping the whole image is drawn as often as each threshold.
        threshold_type: "iou" of box and window, or "overlap", the share of the box inside.
        all_boxes_above_threshold: every box must reach the threshold, not just one.
        total_num_attempts: after so many the best window is taken, with a warning unless
            ``quiet``. Without it, a search that seems hopeless ends in an error.
        scaling: the range of each extent of the window, as a fraction of the image's.
        aspect_ratio: the range of x/y; for volumes also those of x/z and y/z. It refers to pixels
            if ``input_shape`` is given, else to fractions.
        crop_shape: a fixed shape in pixels, which makes anchor and shape pixels too. It needs
            ``input_shape``, and turns ``allow_no_crop`` off.
        shape_layout: the order of W, H and D in the two shapes; by default that one.
        bbox_layout: the order of a box's start (xyz), and its end (XYZ) or extents (WHD).
        ltrb: the old way to choose between "xyXY" and "xyWH".
        bbox_prune_threshold: the share of a box that must be inside for it to remain. By default
            its centre must be.
    """

def random_crop_generator(
    shapes: Any,
    /,
    *,
    random_area: float | Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: float | Sequence[float] = (0.75, 1.3333333333333333),
    num_attempts: int = 10,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The anchor and the shape, in (y, x) order, of the window that ``random_resized_crop`` takes.

    The input is the shape of an image: its height, its width and perhaps its channels.
    """

def random_resized_crop(
    images: Any,
    /,
    *,
    size: int | Sequence[int],
    random_area: float | Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: float | Sequence[float] = (0.75, 1.3333333333333333),
    num_attempts: int = 10,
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
    """Resizes a random window of each image or sequence to one size.

    The filter arguments are those of ``resize``.

    Args:
        size: the output's height and width, or one number for both.
        random_area: the range of the window's share of the image.
        random_aspect_ratio: the range of its width over its height, drawn log-uniformly.
        num_attempts: how many draws may fail to fit before the largest valid window is taken.
    """

def reinterpret(
    data: Any,
    shape_input: Any = None,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    rel_shape: float | Sequence[float] | DataNode | None = None,
    src_dims: int | Sequence[int] | DataNode | None = None,
    layout: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``reshape`` that can also read the same bytes as another type.

    Args:
        dtype: the new type. Without a new shape, the last axis makes up for the change of size.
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

def reshape(
    data: Any,
    shape_input: Any = None,
    /,
    *,
    shape: int | Sequence[int] | DataNode | None = None,
    rel_shape: float | Sequence[float] | DataNode | None = None,
    src_dims: int | Sequence[int] | DataNode | None = None,
    layout: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Gives the same elements, in the same order, another shape or layout.

    Args:
        shape: the new shape, which may also be a second input. One extent may be negative, to
            take what the others leave.
        rel_shape: the same in multiples of the input's extents, rounded to the nearest.
        src_dims: for each new axis, the old one whose extent it takes, or -1 for an extent of 1.
            ``rel_shape`` then refers to these extents.
        layout: by default the input's, if the number of dimensions stays.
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

def resize_crop_mirror(
    images: Any,
    /,
    *,
    mirror: int | DataNode = 0,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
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
    """``resize``, ``crop`` and ``flip`` in one, with the arguments of the first two.

    As in DALI, a depth applies only to volumes here: a sequence keeps all its frames.

    Args:
        mirror: the sum of 1 to flip the width, 2 the height and 4 the depth.
    """

def rotate(
    images: Any,
    /,
    *,
    angle: float | DataNode,
    axis: float | Sequence[float] | DataNode | None = None,
    keep_size: bool = False,
    fill_value: float | None = None,
    interp_type: DALIInterpType = DALIInterpType.INTERP_LINEAR,
    dtype: DALIDataType | torch.dtype | None = None,
    size: float | Sequence[float] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Turns images anticlockwise by ``angle`` degrees about their centres.

    By default the output is just large enough for all of the input, in all frames of a sequence.

    Args:
        axis: (x, y, z) of any length, about which volumes turn. Images do not use it.
        size: of the output, as ([depth,] height, width).
        keep_size: without ``size``, the output is as large as the input.
        fill_value: surrounds the input. Without it the edge pixels are repeated.
        interp_type: nearest or linear.
        dtype: of the output. The values are not rescaled.
    """

def ssd_random_crop(
    images: Any,
    boxes: Any,
    labels: Any,
    /,
    *,
    num_attempts: int = 1,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The random crop of the SSD paper. Returns the image, its boxes and their labels.

    Boxes are [left, top, right, bottom] in fractions of the image. ``random_bbox_crop`` does the
    same with more choices. Up to ``num_attempts`` windows are tried for each drawn threshold.
    """

def saturation(
    images: Any,
    /,
    *,
    saturation: float | DataNode = 1.0,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Multiplies the distance of colours from grey by ``saturation``.

    Images are RGB, unless ``image_type`` says that they are BGR or YCbCr.
    """

from torchdali.fn.readers import sequence as _sequence_reader
sequence_reader = _sequence_reader

def sequence_rearrange(
    input: Any,
    /,
    *,
    new_order: int | Sequence[int] | DataNode,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Makes frame ``i`` of each sequence its frame ``new_order[i]``. Frames may repeat or go.
    """

def shapes(
    input: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT64,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """The shape of each sample, as a 1-D array of ``dtype``. The input itself is not computed.
    """

def slice(
    data: Any,
    anchor: Any = None,
    shape_input: Any = None,
    /,
    *,
    out_of_bounds_policy: Literal["error", "trim_to_shape", "pad", "constant", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap", "edge"] = 'error',
    fill_values: float | Sequence[float] = 0.0,
    dtype: DALIDataType | torch.dtype | None = None,
    axes: int | Sequence[int] | DataNode = (1, 0),
    axis_names: str = 'WH',
    start: int | Sequence[int] | DataNode | None = None,
    rel_start: float | Sequence[float] | DataNode | None = None,
    end: int | Sequence[int] | DataNode | None = None,
    rel_end: float | Sequence[float] | DataNode | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    rel_shape: float | Sequence[float] | DataNode | None = None,
    normalized_anchor: bool = True,
    normalized_shape: bool = True,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Cuts a window, given by two more inputs, its anchor and shape, or by name.

    Coordinates are in (x, y) order by default. The start and the end are rounded, not the length.

    Args:
        axis_names, axes: the axes that the coordinates refer to. An empty list means all.
        start, end, shape: in elements. They do not count from the end if they are negative.
        rel_start, rel_end, rel_shape: in fractions of the sample.
        normalized_anchor, normalized_shape: whether float inputs are fractions.
        out_of_bounds_policy: what to do when the window reaches outside the sample.
        fill_values: what "pad" and "constant" write: one value, or one for each channel.
        dtype: the output type. Unlike ``cast``, it drops fractions instead of rounding.
    """

def spectrogram(
    input: Any,
    /,
    *,
    window_length: int = 512,
    window_step: int = 256,
    window_fn: float | Sequence[float] | None = None,
    center_windows: bool = True,
    reflect_padding: bool = True,
    layout: Literal["ft", "tf"] = 'ft',
    nfft: int | None = None,
    power: int = 2,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The power spectra of windows that slide along a signal with one channel.

    Args:
        window_length, window_step: the length of the windows, and the distance between them.
        window_fn: the weights within a window; by default ``sin(pi * (i + 0.5) / length) ** 2``.
        nfft: windows are filled with zeros to this length. There are ``nfft // 2 + 1`` bins.
        center_windows: centre the windows on the multiples of the step, up to and including the
            signal's length. Otherwise they start there, as long as they fit.
        reflect_padding: centred windows see the signal mirrored at its ends, and not zeros.
        power: 1 gives magnitudes, 2 their squares.
        layout: "ft" for (frequency, time), or "tf".
    """

def sphere(
    images: Any,
    /,
    *,
    fill_value: float = 0.0,
    interp_type: DALIInterpType = DALIInterpType.INTERP_NN,
    mask: int | DataNode = 1,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Magnifies the middle of images, as if they lay on a ball.

    Args:
        fill_value: surrounds the input.
        interp_type: nearest or linear.
        mask: samples for which it is 0 stay as they are.
    """

def squeeze(
    data: Any,
    /,
    *,
    axes: int | Sequence[int] | DataNode | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Removes axes of extent 1. An empty sample may lose any axis, as long as it stays empty.

    Args:
        axes, axis_names: the axes, by their indices or by their letters in the layout.
    """

def stack(
    input: Any,
    /,
    *more: Any,
    axis: int = 0,
    axis_name: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Joins inputs of the same shape along a new axis.

    Args:
        axis: the index of the new axis in the output.
        axis_name: its letter. Without one the output has no layout.
    """

from torchdali.fn.readers import tfrecord as _tfrecord_reader
tfrecord_reader = _tfrecord_reader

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

def to_decibels(
    input: Any,
    /,
    *,
    multiplier: float = 10.0,
    reference: float | None = None,
    cutoff_db: float = -200.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``multiplier * log10(x / reference)``, but at least ``cutoff_db``.

    Args:
        multiplier: 10 for powers, 20 for magnitudes.
        reference: by default each sample's maximum.
    """

def torch_module(
    input: Any,
    /,
    *more: Any,
    module: Callable[..., Any],
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] = (),
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Calls an ``nn.Module`` with the samples stacked along a first axis, without gradients.

    A ragged batch takes one call for each of its shapes. The module runs on a background thread
    and on the pipeline's stream, and its weights must be on the data's device. torchvision's
    transforms get HWC images as CHW, and their results are HWC again.

    Args:
        output_layouts: by default the first input's layout, if the rank is the same.
    """

def torch_python_function(
    *more: Any,
    function: Callable[..., Any],
    batch_processing: bool = False,
    preserve: bool = True,
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] = (),
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """``python_function`` with torch tensors.
    """

from torchdali.fn.transforms import translation as _transform_translation
transform_translation = _transform_translation

def transpose(
    input: Any,
    /,
    *,
    perm: int | Sequence[int] | None = None,
    transpose_layout: bool = True,
    output_layout: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Reorders the axes: axis ``i`` of the output is axis ``perm[i]`` of the input.

    Args:
        perm: by default the reverse order.
        transpose_layout: whether the letters of the layout move with their axes.
        output_layout: the layout to give the output instead.
    """

from torchdali.fn.random import uniform as _uniform
uniform = _uniform

from torchdali.fn.readers import video as _video_reader
video_reader = _video_reader

from torchdali.fn.readers import video_resize as _video_reader_resize
video_reader_resize = _video_reader_resize

def warp_affine(
    images: Any,
    matrices: Any = None,
    /,
    *,
    fill_value: float | None = None,
    interp_type: DALIInterpType = DALIInterpType.INTERP_LINEAR,
    dtype: DALIDataType | torch.dtype | None = None,
    matrix: float | Sequence[float] | DataNode | None = None,
    inverse_map: bool = True,
    size: float | Sequence[float] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Warps images by 2x3 matrices, or volumes by 3x4 ones.

    Matrices act on (x, y, z), with the origin at the first pixel's corner. A second input can take
    the place of ``matrix``. If it is on the GPU it stays there, and its values are not checked.
    A still image becomes a sequence if that input has a matrix for each frame.

    Args:
        matrix: takes points of the output to the input, or the other way without ``inverse_map``.
        size: of the output, as ([depth,] height, width); by default the input's.
        fill_value: surrounds the input. Without it the edge pixels are repeated.
        interp_type: nearest or linear.
        dtype: of the output. The values are not rescaled.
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
    A still image becomes a sequence if that input has a matrix for each frame.

    Args:
        matrix: takes points of the output to the input, or the other way without ``inverse_map``.
        size: of the output, as (height, width); by default the input's.
        border_mode: how the input goes on beyond its edges.
        fill_value: of a constant border: one value, or one for each of up to 4 channels.
        interp_type: nearest, linear or cubic.
        pixel_origin: the part of the first pixel that is at (0, 0). OpenCV's is "center".
    """

def water(
    images: Any,
    /,
    *,
    ampl_x: float = 10.0,
    ampl_y: float = 10.0,
    freq_x: float = 0.04908738521234052,
    freq_y: float = 0.04908738521234052,
    phase_x: float = 0.0,
    phase_y: float = 0.0,
    fill_value: float = 0.0,
    interp_type: DALIInterpType = DALIInterpType.INTERP_NN,
    mask: int | DataNode = 1,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Ripples images: x moves by a sine of y, and y by a cosine of x.

    Args:
        ampl_x, freq_x, phase_x: the shift in x is ``ampl_x * sin(freq_x * y + phase_x)`` pixels.
        ampl_y, freq_y, phase_y: the shift in y is ``ampl_y * cos(freq_y * x + phase_y)`` pixels.
        fill_value: surrounds the input.
        interp_type: nearest or linear. As in DALI, linear also shifts by half a pixel.
        mask: samples for which it is 0 stay as they are.
    """

def zeros(
    *,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT32,
    layout: str = '',
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Zeros of that ``shape``, ``dtype`` and ``layout``; by default an int32 scalar.
    """

def zeros_like(
    data_like: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Zeros with the input's shape and layout, and with its type unless ``dtype`` is given.
    """
