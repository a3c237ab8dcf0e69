# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
import torch
from torchdali.data_node import DataNode
from torchdali.types import DALIDataType
from torchdali.types import DALIImageType

def audio(
    encoded: Any,
    /,
    *,
    sample_rate: float | DataNode = 0.0,
    downmix: bool = False,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    quality: float = 50.0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Decodes WAV, FLAC and OGG. Returns (time, channels) arrays, and their rates as float32.

    All but plain WAV needs the ``audio`` extra. If only the GPU uses the sound, it is converted,
    mixed and resampled there.

    Args:
        downmix: give the mean of the channels, as a 1-D array.
        dtype: float32 in [-1, 1], or int16 or int32 over their whole range.
        sample_rate: resample to this rate, as ``audio_resample`` does with that ``quality``.
    """

def image(
    encoded: Any,
    /,
    *,
    output_type: DALIImageType = DALIImageType.RGB,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    adjust_orientation: bool = True,
    palette_indices: bool = False,
    nvjpeg_share: float = 0.0,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    max_pixels: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Decodes JPEG, PNG, WebP, TIFF, AVIF, HEIC, JPEG 2000 and other files to HWC images.

    The format is found from the bytes. With ``device="mixed"`` the images end up on the GPU, and
    JPEGs and PNGs are decoded there, to the same pixels as Pillow's. If a crop follows, only the
    part that it keeps is decoded.

    Args:
        output_type: the colour space. ``ANY_DATA`` gives every band, with alpha.
        dtype: the output type. Values are stretched over its range; 0 to 1 for float. Stored
            floats are kept as they are. A file whose values would be clipped is an error.
        palette_indices: give the indices of palette images and the levels of gray ones, in one
            channel and not stretched, as masks of classes need. Colour images are then errors.
        adjust_orientation: turn images upright as their EXIF or XMP data says.
        nvjpeg_share: the share of the JPEGs to decode on the GPU's JPEG engines. That frees CUDA
            cores, but is slower, and the pixels differ slightly from Pillow's.
        hw_decoder_load: tunes DALI's decoder, and has no effect on this one.
        jpeg_fancy_upsampling: insist on Pillow's pixels, whatever ``nvjpeg_share`` says.
        max_pixels: a file whose header claims more is refused. By default the pipeline's, or 2^28.
    """

def image_crop(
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
    palette_indices: bool = False,
    nvjpeg_share: float = 0.0,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    max_pixels: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``decoders.image`` followed by ``crop``, with the arguments of both.
    """

def image_random_crop(
    encoded: Any,
    /,
    *,
    random_area: float | Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: float | Sequence[float] = (0.75, 1.3333333333333333),
    num_attempts: int = 10,
    output_type: DALIImageType = DALIImageType.RGB,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    adjust_orientation: bool = True,
    palette_indices: bool = False,
    nvjpeg_share: float = 0.0,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    max_pixels: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``decoders.image`` of a random window, chosen as in ``random_resized_crop``.
    """

def image_slice(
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
    palette_indices: bool = False,
    nvjpeg_share: float = 0.0,
    hw_decoder_load: float | None = None,
    jpeg_fancy_upsampling: bool = False,
    max_pixels: int | None = None,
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

def numpy(
    data: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Turns the bytes of .npy files into their arrays, which need the same rank.

    Args:
        dtype: the type to ``cast`` to. Without it, all arrays of a batch need the same type.
    """

def video(
    encoded: Any,
    /,
    *,
    frames: int | Sequence[int] | DataNode | None = None,
    start_frame: int | DataNode = 0,
    end_frame: int | DataNode | None = None,
    sequence_length: int | DataNode | None = None,
    stride: int | DataNode = 1,
    pad_mode: Literal["none", "constant", "edge", "repeat", "reflect_1001", "symmetric", "reflect_101", "reflect"] | DataNode = 'constant',
    fill_value: int | Sequence[int] = 0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Decodes video files to FHWC sequences of RGB bytes: all frames, or those chosen.

    Args:
        frames: their numbers, in any order.
        start_frame, stride: otherwise the first frame, and the distance to each next one.
        end_frame, sequence_length: the frame to stop before, or else how many to take.
        pad_mode: what frames outside the video become: "constant" for ``fill_value``, "edge" or
            "repeat" for the nearest, "reflect_1001" or "symmetric" for a mirror image with the
            last frame twice, and "reflect_101" or "reflect" for one with it once. With "none" a
            range ends early, and such ``frames`` are an error.
        fill_value: for all channels or for each.
    """
