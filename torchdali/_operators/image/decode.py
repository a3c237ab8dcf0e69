"""Image decoders."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from torchdali._codecs import exact
from torchdali._codecs.encoded import EncodedImages
from torchdali._codecs.images import decode_windows
from torchdali._core.batch import Batch
from torchdali._core.dtypes import convert, to_torch_type
from torchdali._core.enums import DALIDataType, DALIImageType
from torchdali._core.errors import require
from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._kernels.sampling_plan import Raster
from torchdali._operators.image.view import ImageView
from torchdali._operators.image.windows import (
    FixedWindow,
    RandomWindow,
    SliceWindow,
    require_inside,
)

# ITU-R BT.601, from full-range RGB to studio-range YCbCr.
_LUMA = np.array([0.299, 0.587, 0.114])
_TO_YCBCR = np.stack(
    [_LUMA * 219, ([0, 0, 1] - _LUMA) * 112 / 0.886, ([1, 0, 0] - _LUMA) * 112 / 0.701]
)
_DECODED_TYPES = ("UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "FLOAT")
_ONE_CHANNEL = DALIImageType.GRAY, DALIImageType.ANY_DATA


class _ReadsHeaders(Operator):
    max_pixels: int | None = None

    def check(self) -> None:
        super().check()
        if self.max_pixels is not None and self.max_pixels < 1:
            raise ValueError(f"`max_pixels` must be positive, but is {self.max_pixels}")

    def pixel_limit(self, call: Call) -> int:
        return self.max_pixels or call.workspace.limits.max_pixels


class Decoder(_ReadsHeaders):
    """What the image decoders share. They differ in the window that they choose."""

    output_type: DALIImageType = DALIImageType.RGB
    dtype: DType = DALIDataType.UINT8
    adjust_orientation: bool = True
    palette_indices: bool = False
    hw_decoder_load: float | None = None
    jpeg_fancy_upsampling: bool = False
    use_fast_idct: bool = False

    inputs: ClassVar[tuple[str, ...]] = ("encoded",)
    devices: ClassVar[tuple[str, ...]] = ("cpu", "mixed")
    moves_inputs: ClassVar[bool] = False
    sample_rank: ClassVar[int | None] = 1
    samplewise: ClassVar[bool] = True
    as_pillow: ClassVar[bool] = False
    # These tune DALI's allocators and its cache of decoded images, not its results.
    former_arguments: ClassVar[dict[str, str | None]] = dict.fromkeys(
        [
            *("affine", "hybrid_huffman_threshold", "memory_stats", "split_stages"),
            *("device_memory_padding", "device_memory_padding_jpeg2k", "use_chunk_allocator"),
            *("host_memory_padding", "host_memory_padding_jpeg2k"),
            *("preallocate_height_hint", "preallocate_width_hint"),
            *("cache_batch_copy", "cache_debug", "cache_size", "cache_threshold", "cache_type"),
        ]
    )

    def check(self) -> None:
        super().check()
        if self.use_fast_idct:
            raise ValueError("`use_fast_idct` is not supported: only the exact IDCT is implemented")
        if not 0 <= (self.hw_decoder_load or 0) <= 1:
            raise ValueError(f"`hw_decoder_load` must be in [0, 1], but is {self.hw_decoder_load}")
        if self.dtype not in [DALIDataType[name] for name in _DECODED_TYPES]:
            raise ValueError(f"`dtype` must be one of {_DECODED_TYPES}, but is {self.dtype}")
        if (
            self.palette_indices
            and self.has("output_type")
            and self.output_type not in _ONE_CHANNEL
        ):
            raise ValueError("`palette_indices` gives one channel; leave `output_type` out")

    def choose_window(self, call: Call, view: ImageView, *inputs: Batch) -> None:
        """Crop ``view`` to the part that is wanted."""

    def run(self, call: Call, encoded: Batch, *inputs: Batch) -> Batch | ImageView:
        images = EncodedImages(
            encoded, self.pixel_limit(call), self.adjust_orientation, self.as_pillow
        )
        dtype = to_torch_type(self.dtype)
        if self.palette_indices:
            pixels = exact.decode_indices(images, dtype, call.workspace)
            view = ImageView.of(pixels.to(call.device), "HWC", call.workspace)
        elif dtype.itemsize > 1 and images.deep.any():
            pixels = exact.decode_deep(images, self.output_type, call.workspace)
            view = ImageView.of(pixels.to(call.device), "HWC", call.workspace)
        else:
            view = self._bytes(call, images)
        self.choose_window(call, view, *inputs)
        require(
            view.size > 0, lambda i: f"the window is empty: its size is {view.size[i].tolist()}"
        )
        if dtype == view.dtype and self.output_type != DALIImageType.YCbCr:
            return view
        decoded = view.compute()
        return decoded.with_data(self._convert(decoded.data, dtype))

    def _bytes(self, call: Call, images: EncodedImages) -> ImageView:
        """The images with 8 bits per channel. Only what is used of them will be decoded."""
        share = None if self.jpeg_fancy_upsampling else self.hw_decoder_load

        def decode(start: np.ndarray, size: np.ndarray, waves: int) -> Raster:
            # A later operator may be the one that asks for the pixels, but errors are ours.
            with call.reporting():
                settings = self.output_type, call.device, share, call.workspace
                raster = decode_windows(images, start, size, waves, *settings)

            def load(wave: int) -> Iterator[torch.Tensor]:
                with call.reporting():
                    yield from raster.load(wave)

            return replace(raster, load=load)

        frames, channels = np.ones(len(images), np.int64), images.channels(self.output_type)
        pixels = images.size, frames, channels, "HWC", torch.uint8, call.device
        return ImageView(decode, *pixels, call.workspace, call.sources)

    def _convert(self, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Levels as ``dtype``, stretched over its range, in the wanted colour space."""
        full_scale = 1.0 if dtype.is_floating_point else torch.iinfo(dtype).max
        values = values.to(torch.float64) * (full_scale / torch.iinfo(values.dtype).max)
        if self.output_type == DALIImageType.YCbCr:
            span = 1.0 if dtype.is_floating_point else full_scale + 1
            bias = values.new_tensor([1 / 16, 1 / 2, 1 / 2]) * span
            values = (values.view(-1, 3) @ values.new_tensor(_TO_YCBCR.T / 255) + bias).view(-1)
        return convert(values, dtype)


class Image(
    Decoder, path="decoders.Image", aliases=("ImageDecoder", "experimental.decoders.Image")
):
    """Decodes JPEG, PNG, BMP, TIFF, WebP, JPEG 2000, PNM and GIF files to HWC images.

    The format is found from the bytes. With ``device="mixed"`` the images end up on the GPU, and
    baseline JPEGs are decoded there, to the same pixels as Pillow's. If a crop follows, only the
    part that it keeps is decoded.

    Args:
        output_type: the colour space. Alpha is dropped, except with ``ANY_DATA``.
        dtype: the output type. Values are stretched over its range; 0 to 1 for float. Types
            wider than a byte keep all of a 16-bit image, which in colour needs the extra "opencv".
        palette_indices: give the indices of palette images and the levels of gray ones, in one
            channel and not stretched, as masks of classes need. Colour images are then errors.
        adjust_orientation: turn images upright as their EXIF data says.
        hw_decoder_load: the share of each batch to decode on the GPU's JPEG engines. That frees
            CUDA cores, but is slower, and the pixels differ slightly from Pillow's.
        jpeg_fancy_upsampling: insist on Pillow's pixels, whatever ``hw_decoder_load`` says.
        max_pixels: a file whose header claims more is refused. By default the pipeline's, or 2^28.
    """


class ImageAsPillow(Decoder):
    """``Image.open(file).convert("RGB")``, with whatever formats and settings Pillow has."""

    adjust_orientation: bool = False

    as_pillow: ClassVar[bool] = True

    def title(self) -> str:
        return "decoding"


class ImageCrop(
    FixedWindow,
    Decoder,
    path="decoders.ImageCrop",
    aliases=("ImageDecoderCrop", "experimental.decoders.ImageCrop"),
):
    """``decoders.image`` followed by ``crop``, with the arguments of both."""

    def choose_window(self, call: Call, view: ImageView, *inputs: Batch) -> None:
        start, size = self.fixed_windows(call, view.size)
        require_inside(start, size, view.size)
        view.crop(start, size)


class ImageRandomCrop(
    RandomWindow,
    Decoder,
    path="decoders.ImageRandomCrop",
    aliases=("ImageDecoderRandomCrop", "experimental.decoders.ImageRandomCrop"),
):
    """``decoders.image`` of a random window, chosen as in ``random_resized_crop``."""

    def choose_window(self, call: Call, view: ImageView, *inputs: Batch) -> None:
        view.crop(*self.random_windows(call, view.size))


class ImageSlice(
    SliceWindow,
    Decoder,
    path="decoders.ImageSlice",
    aliases=("ImageDecoderSlice", "experimental.decoders.ImageSlice"),
):
    """``decoders.image`` of a window given by two more inputs, its anchor and shape, or by name.

    Coordinates are in (x, y) order by default. The start and the end are rounded, not the length.

    Args:
        axis_names, axes: the axes that the coordinates refer to.
        start, end, shape: in pixels.
        rel_start, rel_end, rel_shape: in fractions of the image.
        normalized_anchor, normalized_shape: whether float inputs are fractions.
    """

    def choose_window(self, call: Call, view: ImageView, *inputs: Batch) -> None:
        start, size = self.slice_windows(call, view.size, "HW", inputs)
        require_inside(start, size, view.size)
        view.crop(start, size)


class PeekImageShape(
    _ReadsHeaders, path="PeekImageShape", aliases=("experimental.PeekImageShape",)
):
    """The height, width and channels that ``decoders.image`` would give, from the header alone.

    Args:
        max_pixels: as in ``decoders.image``. Raise it to measure images that you will not decode.
    """

    dtype: DType = DALIDataType.INT64
    image_type: DALIImageType = DALIImageType.RGB
    adjust_orientation: bool = True

    inputs: ClassVar[tuple[str, ...]] = ("encoded",)
    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    sample_rank: ClassVar[int | None] = 1
    samplewise: ClassVar[bool] = True
    former_arguments: ClassVar[dict[str, str | None]] = {"type": "dtype"}

    def run(self, call: Call, encoded: Batch) -> Batch:
        images = EncodedImages(encoded, self.pixel_limit(call), self.adjust_orientation)
        shapes = torch.from_numpy(np.column_stack([images.size, images.channels(self.image_type)]))
        return Batch.from_dense(convert(shapes, to_torch_type(self.dtype)))
