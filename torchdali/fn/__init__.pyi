# Written by tools/write_stubs.py.
from collections.abc import Sequence
from os import PathLike
from typing import Any
from typing import Literal
import torch
from torchdali.data_node import DataNode
from torchdali.types import DALIDataType
from torchdali.types import DALIImageType
from torchdali.types import DALIInterpType
from . import decoders as decoders
from . import experimental as experimental
from . import io as io
from . import random as random
from . import readers as readers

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

def coin_flip(
    shape_like: Any = None,
    /,
    *,
    probability: float | DataNode = 0.5,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT32,
    shape: int | Sequence[int] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws 1 with ``probability``, else 0: one number per sample, or ``shape`` of them.
    """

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
        crop_d, crop_h, crop_w: the same, one axis at a time.
        crop_pos_x, crop_pos_y, crop_pos_z: the window's position, from 0 (first) to 1 (last).
        rounding: how a position becomes a whole pixel.
        out_of_bounds_policy: what to do when the window is larger than the image.
        fill_values: what "pad" and "constant" write: one value, or one for each channel.
        dtype: the output type; by default the input's.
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
        pad_output: add channels up to a power of two, as some convolutions prefer.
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
            ``prefetch_queue_depth`` batches ahead.
        no_copy: use the data in place. It must then stay unchanged while it is in the pipeline.
        cuda_stream: the stream on which GPU data is ready; by default torch's current one.
        blocking: wait for another thread to call ``feed_input``.
        repeat_last: when nothing was fed, use the last batch again.
    """

def file_reader(
    *,
    file_root: str | PathLike[str] | None = None,
    file_list: str | PathLike[str] | None = None,
    files: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    labels: int | Sequence[int] | None = None,
    file_filters: str | Sequence[str] = ...,
    dir_filters: str | Sequence[str] | None = None,
    case_sensitive_filter: bool = False,
    random_shuffle: bool = False,
    shuffle_after_epoch: bool = False,
    shuffle_after_epoch_seed: int | None = None,
    shard_id: int = 0,
    num_shards: int = 1,
    stick_to_shard: bool = False,
    pad_last_batch: bool = False,
    cache: Literal["gpu", "host"] | None = None,
    cache_bytes: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Reads files. Returns their bytes, and int32 labels of shape (1,).

    Args:
        file_root: alone, a folder with one subfolder per class, labelled in bytewise order; a
            folder that holds the files itself gives label 0. Otherwise what names are relative to.
        file_list: a text file with a name and a label on each line.
        files, labels: names, and their labels; by default their positions.
        file_filters, dir_filters: glob patterns for the files and subfolders of ``file_root``.
        random_shuffle: read each shard in a new random order every time.
        shuffle_after_epoch: deal the whole data set out to the shards anew for every epoch.
        shard_id, num_shards: read one part of the data set, and the next part in the next epoch,
            unless ``stick_to_shard`` is set.
        pad_last_batch: repeat a shard's last sample until all shards have the same whole number
            of batches.
        cache: keep the bytes in "gpu" or "host" memory, so that later epochs skip the disk.
        cache_bytes: the cache's limit. What does not fit is read as usual.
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
    """Turns the colours of RGB images by ``hue`` degrees about the grey axis.
    """

def image_decoder(
    encoded: Any,
    /,
    *,
    output_type: DALIImageType = DALIImageType.RGB,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    adjust_orientation: bool = True,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    use_fast_idct: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Decodes JPEG, PNG, BMP, TIFF, WebP, JPEG 2000, PNM and GIF files to HWC images.

    The format is found from the bytes. With ``device="mixed"`` the images end up on the GPU, and
    baseline JPEGs are decoded there, to the same pixels as Pillow's. If a crop follows, only the
    part that it keeps is decoded.

    Args:
        output_type: the colour space. Alpha is dropped, except with ``ANY_DATA``.
        dtype: the output type. Values are stretched over its range; 0 to 1 for float.
        adjust_orientation: turn images upright as their EXIF data says.
        hw_decoder_load: the share of each batch to decode on the GPU's JPEG engines. That frees
            CUDA cores, but is slower, and the pixels differ slightly from Pillow's.
        jpeg_fancy_upsampling: insist on Pillow's pixels, whatever ``hw_decoder_load`` says.
    """

def image_decoder_crop(
    encoded: Any,
    /,
    *,
    crop: float | Sequence[float] | DataNode | None = None,
    crop_d: float | DataNode = 0.0,
    crop_h: float | DataNode = 0.0,
    crop_w: float | DataNode = 0.0,
    crop_pos_x: float | DataNode = 0.5,
    crop_pos_y: float | DataNode = 0.5,
    crop_pos_z: float | DataNode = 0.5,
    rounding: Literal["round", "truncate"] = 'round',
    output_type: DALIImageType = DALIImageType.RGB,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    adjust_orientation: bool = True,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    use_fast_idct: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``decoders.image`` followed by ``crop``, with the arguments of both.
    """

def image_decoder_random_crop(
    encoded: Any,
    /,
    *,
    random_area: float | Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: float | Sequence[float] = (0.75, 1.3333333333333333),
    num_attempts: int = 10,
    output_type: DALIImageType = DALIImageType.RGB,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    adjust_orientation: bool = True,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    use_fast_idct: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``decoders.image`` of a random window, chosen as in ``random_resized_crop``.
    """

def image_decoder_slice(
    encoded: Any,
    anchor: Any = None,
    shape_input: Any = None,
    /,
    *,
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
    output_type: DALIImageType = DALIImageType.RGB,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    adjust_orientation: bool = True,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    use_fast_idct: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``decoders.image`` of a window given by two more inputs, its anchor and shape, or by name.

    Coordinates are in (x, y) order by default. The start and the end are rounded, not the length.

    Args:
        axis_names, axes: the axes that the coordinates refer to.
        start, end, shape: in pixels.
        rel_start, rel_end, rel_shape: in fractions of the image.
        normalized_anchor, normalized_shape: whether float inputs are fractions.
    """

def normal_distribution(
    shape_like: Any = None,
    /,
    *,
    mean: float | DataNode = 0.0,
    stddev: float | DataNode = 1.0,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws from a normal distribution: one number per sample, or ``shape`` of them.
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
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """The height, width and channels that ``decoders.image`` would give, from the header alone.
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

    Args:
        mirror: the sum of 1 to flip the width, 2 the height and 4 the depth.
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
    """Multiplies the distance of RGB colours from grey by ``saturation``.
    """

def uniform(
    shape_like: Any = None,
    /,
    *,
    range: float | Sequence[float] | DataNode = (-1.0, 1.0),
    values: float | Sequence[float] | DataNode | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws evenly from ``range`` or from ``values``: one number per sample, or ``shape`` of them.

    With an integer ``dtype`` the ends of ``range`` are truncated and the numbers are rounded, so
    both ends occur, each half as often as the other values.
    """
