"""Image decoders."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import POSITIVE, DType, Fraction
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._image.decode import exact, router
from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.images import decode_windows
from torchdali._image.decode.interface import DecodeJob
from torchdali._image.decode.png.header import has_indices_in_bytes
from torchdali._image.sampler.sampling_plan import Raster
from torchdali._image.view import ImageView
from torchdali._kernels import cuda
from torchdali._ops.image.windows import FixedWindow, RandomWindow, SliceWindow, require_inside
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred, Lazy
from torchdali._runtime.dtypes import convert, to_numpy_type, to_torch_type
from torchdali._runtime.enums import DALIDataType, DALIImageType
from torchdali._runtime.errors import require
from torchdali._runtime.limits import Limits

_DECODED_TYPES = [f"{sign}INT{bits}" for bits in (8, 16, 32, 64) for sign in ("U", "")]
_DECODED_TYPES += ["FLOAT", "FLOAT64"]
_ONE_CHANNEL = DALIImageType.GRAY, DALIImageType.ANY_DATA


class _ReadsHeaders(Operator):
    max_pixels: Annotated[int, POSITIVE] | None = None

    inputs: ClassVar[tuple[str, ...]] = ("encoded",)
    sample_rank: ClassVar[int | None] = 1
    samplewise = True

    def limits(self, call: Call) -> Limits:
        limits = call.workspace.limits
        return replace(limits, max_pixels=self.max_pixels) if self.max_pixels else limits


def _placed(pixels: Lazy, call: Call) -> Batch | Lazy:
    """On the CPU they wait, so that a later resize need not hold all of them at full size."""
    if call.device.type != "cpu":
        return pixels.compute().to(call.device)
    return replace(pixels, reporting=call.reporting)


class ImageDecoder(_ReadsHeaders):
    """What the image decoders share. They differ in the window that they choose."""

    output_type: DALIImageType = DALIImageType.RGB
    dtype: DType = DALIDataType.UINT8
    adjust_orientation: bool = True
    palette_indices: bool = False
    nvjpeg_share: Fraction = 0.0
    hw_decoder_load: float | None = None
    jpeg_fancy_upsampling: bool = False

    devices: ClassVar[tuple[str, ...]] = ("cpu", "mixed")
    moves_inputs = False
    as_pillow: ClassVar[bool] = False
    # These tune DALI's allocators and its cache of decoded images, not its results. The first only
    # allows less exact pixels.
    ignored_arguments = (
        "use_fast_idct",
        *("affine", "hybrid_huffman_threshold", "memory_stats", "split_stages"),
        *("device_memory_padding", "device_memory_padding_jpeg2k", "use_chunk_allocator"),
        *("host_memory_padding", "host_memory_padding_jpeg2k"),
        *("preallocate_height_hint", "preallocate_width_hint"),
        *("cache_batch_copy", "cache_debug", "cache_size", "cache_threshold", "cache_type"),
    )

    def check(self) -> None:
        super().check()
        if self.dtype not in [DALIDataType[name] for name in _DECODED_TYPES]:
            raise ValueError(f"`dtype` must be one of {_DECODED_TYPES}, but is {self.dtype}")
        has_colours = self.has("output_type") and self.output_type not in _ONE_CHANNEL
        if self.palette_indices and has_colours:
            raise ValueError("`palette_indices` gives one channel; leave `output_type` out")

    def choose_windows(self, call: Call, size: np.ndarray, *inputs: Batch) -> exact.Windows | None:
        """The part that is wanted of each upright image, if not all of it."""
        return None

    def run(self, call: Call, encoded: Batch, *inputs: Batch) -> Batch | Deferred:
        limits = self.limits(call)
        images = router.describe(encoded, limits, self.adjust_orientation, self.as_pillow)
        dtype, image_type = to_torch_type(self.dtype), self.output_type
        chosen = self.choose_windows(call, images.size, *inputs)
        windows = chosen or (np.zeros_like(images.size), images.size)
        start, size = windows
        require_inside(start, size, images.size)
        require(size > 0, lambda i: f"the window is empty: its size is {size[i].tolist()}")
        if self.palette_indices:
            return self._indices(call, images, windows, dtype)
        has_bands = image_type == DALIImageType.ANY_DATA and (images.channels(image_type) > 4).any()
        if has_bands or (dtype != torch.uint8 and images.deep.any()):
            levels = exact.decode_levels(images, windows, image_type, dtype, call.workspace)
            return _placed(levels, call)
        view = self._bytes(call, images, image_type)
        if chosen is not None:
            view.crop(*chosen)
        if dtype == torch.uint8 and image_type != DALIImageType.YCbCr:
            return view
        return _placed(exact.stretched(view, dtype, image_type), call)

    def _indices(
        self, call: Call, images: EncodedImages, windows: exact.Windows, dtype: torch.dtype
    ) -> Batch | Deferred:
        are_bytes = has_indices_in_bytes(images.headers["PNG"]).all()
        holds_bytes = np.can_cast(np.uint8, to_numpy_type(dtype))
        if not (are_bytes and holds_bytes and cuda.is_available(call.device)):
            return _placed(exact.decode_indices(images, windows, dtype, call.workspace), call)
        images.as_indices = True
        (view := self._bytes(call, images, DALIImageType.ANY_DATA)).crop(*windows)
        if dtype == torch.uint8:
            return view
        structure = view.shapes, "HWC", dtype
        cast = view.mapped(lambda batch, _: batch.with_data(batch.data.to(dtype)), *structure)
        return _placed(cast, call)

    def _bytes(self, call: Call, images: EncodedImages, image_type: DALIImageType) -> ImageView:
        """The images with 8 bits per channel. Only what is used of them will be decoded."""
        share = 0 if self.jpeg_fancy_upsampling else self.nvjpeg_share

        def decode(start: np.ndarray, size: np.ndarray, waves: int) -> Raster:
            # A later operator may be the one that asks for the pixels, but errors are ours.
            with call.reporting():
                job = DecodeJob(images, waves, image_type, call.device, share, call.workspace)
                raster = decode_windows(job, start, size)

            def load(wave: int) -> Iterator[torch.Tensor]:
                with call.reporting():
                    yield from raster.load(wave)

            return replace(raster, load=load)

        frames, channels = np.ones(len(images), np.int64), images.channels(image_type)
        pixels = images.size, frames, channels, "HWC", torch.uint8, call.device
        return ImageView(decode, *pixels, call.workspace, call.sources)


class Image(
    ImageDecoder, path="decoders.Image", aliases=("ImageDecoder", "experimental.decoders.Image")
):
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


class ImageAsPillow(ImageDecoder):
    """``Image.open(file).convert("RGB")``, with whatever formats and settings Pillow has."""

    adjust_orientation: bool = False

    as_pillow = True

    def title(self) -> str:
        return "decoding"


class ImageCrop(
    FixedWindow,
    ImageDecoder,
    path="decoders.ImageCrop",
    aliases=("ImageDecoderCrop", "experimental.decoders.ImageCrop"),
):
    """``decoders.image`` followed by ``crop``, with the arguments of both."""

    def choose_windows(self, call: Call, size: np.ndarray, *inputs: Batch) -> exact.Windows:
        return self.fixed_windows(call, size)


class ImageRandomCrop(
    RandomWindow,
    ImageDecoder,
    path="decoders.ImageRandomCrop",
    aliases=("ImageDecoderRandomCrop", "experimental.decoders.ImageRandomCrop"),
):
    """``decoders.image`` of a random window, chosen as in ``random_resized_crop``."""

    def choose_windows(self, call: Call, size: np.ndarray, *inputs: Batch) -> exact.Windows:
        return self.random_windows(call, size)


class ImageSlice(
    SliceWindow,
    ImageDecoder,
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

    def choose_windows(self, call: Call, size: np.ndarray, *inputs: Batch) -> exact.Windows:
        return self.slice_windows(call, size, "HW", inputs)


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

    devices = ("cpu",)
    former_arguments: ClassVar[dict[str, str | None]] = {"type": "dtype"}

    def run(self, call: Call, encoded: Batch) -> Batch:
        images = router.describe(encoded, self.limits(call), self.adjust_orientation)
        shapes = torch.from_numpy(np.column_stack([images.size, images.channels(self.image_type)]))
        return Batch.from_dense(convert(shapes, to_torch_type(self.dtype)))
