"""Decodes a window of each image of a batch, sharing the work between the decoders."""

from collections.abc import Iterator

import numpy as np
import torch

from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.host import HostDecoding
from torchdali._image.decode.jpeg import header as jpeg_header
from torchdali._image.decode.jpeg import nvjpeg
from torchdali._image.decode.jpeg.kernels import CudaDecoder
from torchdali._image.decode.lookahead import Lookahead
from torchdali._image.decode.orientation import BACKWARDS
from torchdali._image.decode.resident import ResidentFiles
from torchdali._image.sampler.sampling_plan import Raster
from torchdali._kernels import cuda, native
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.workspace import CPU, Workspace, synchronize

# The GPU's decoders count in 32 bits.
_MOST_GPU_PIXELS = 1 << 28


def decode_windows(
    images: EncodedImages,
    start: np.ndarray,
    size: np.ndarray,
    waves: int,
    image_type: DALIImageType,
    device: torch.device,
    nvjpeg_share: float,
    workspace: Workspace,
) -> Raster:
    """The pixels of a window of each upright image, as bytes. YCbCr is left as RGB.

    Decoders write windows as they are stored. The raster's strides turn them upright.
    """
    orientation = images.headers["orientation"]
    upright = (orientation == 1).all()
    if not upright:
        turned, backwards = (orientation > 4)[:, None], BACKWARDS[orientation]
        start, size = images.stored_windows(start, size)
    decoding = _Decoding(images, start, size, waves, image_type, device, nvjpeg_share, workspace)
    raster = decoding.raster()
    if not upright:
        raster = raster.flipped(backwards, size)
        raster.strides = np.where(turned, raster.strides[:, ::-1], raster.strides)
    if image_type == DALIImageType.BGR:
        raster.offsets, raster.channel_stride, raster.word_pixels = raster.offsets + 2, -1, False
    return raster


class _Decoding:
    """A batch on its way through the decoders. Each image gets a region of its wave's buffer."""

    def __init__(
        self,
        images: EncodedImages,
        start: np.ndarray,
        size: np.ndarray,
        waves: int,
        image_type: DALIImageType,
        device: torch.device,
        nvjpeg_share: float,
        workspace: Workspace,
    ) -> None:
        self.images, self.start, self.image_type = images, start, image_type
        self.device, self.workspace = device, workspace
        self.luma_only = image_type == DALIImageType.GRAY
        self.wave_size = len(images) // waves
        fits = images.stored_size[:, 0] * images.stored_size[:, 1] <= _MOST_GPU_PIXELS
        kinds = np.where(fits, images.headers["kind"], jpeg_header.HOST)
        baseline = kinds == jpeg_header.CUDA
        has_kernels = cuda.is_available(device)
        self.nvjpeg, for_nvjpeg = self._choose_for_nvjpeg(baseline, nvjpeg_share)
        progressive = (kinds == jpeg_header.PROGRESSIVE) & bool(native.library())
        for_cuda = (baseline & ~for_nvjpeg | progressive) & has_kernels
        for_host = ~(for_cuda | for_nvjpeg)
        if has_kernels or device.type == "cuda":
            cause = "another format or kind of JPEG" if has_kernels else "no NVRTC"
            workspace.count_fallback(cause, int(np.count_nonzero(for_host)))

        # Regions hold RGBX pixels in whole groups of four. nvJPEG's hold whole images, packed.
        self.corner, self.size = start.copy(), size.copy()
        self.corner[:, 1] &= -4
        self.size[:, 1] = (start[:, 1] + size[:, 1] + 3 & -4) - self.corner[:, 1]
        self.pixel_bytes = np.full(len(images), 4)
        if self.nvjpeg is not None:
            self.corner[for_nvjpeg] = 0
            self.size[for_nvjpeg] = images.stored_size[for_nvjpeg] + [0, 15] & [-1, -16]
            self.pixel_bytes[for_nvjpeg] = 1 if self.luma_only else 3
        self.pitch = self.size[:, 1] * self.pixel_bytes
        sizes = (self.size[:, 0] * self.pitch).reshape(waves, -1)
        # The host's images come first, so that they go up in one copy.
        for_host = for_host.reshape(waves, -1)
        host_ends = (sizes * for_host).cumsum(axis=1)
        other_ends = (sizes * ~for_host).cumsum(axis=1) + host_ends[:, -1:]
        self.regions = (np.where(for_host, host_ends, other_ends) - sizes).ravel()
        self.wave_bytes = other_ends[:, -1].tolist()
        workspace.observe(CPU, int(host_ends[:, -1].sum()) // len(images))

        self.cuda_counts = for_cuda.reshape(waves, -1).sum(axis=1).tolist()
        self.cuda = None
        if any(self.cuda_counts):
            windows = self.corner, self.size, self.regions
            self.cuda = CudaDecoder(images, for_cuda, *windows, self.luma_only, waves, workspace)
        self.for_nvjpeg = for_nvjpeg.reshape(waves, -1)
        self.for_host = for_host
        self.on_host = Lookahead[HostDecoding](host_ends[:, -1].tolist(), device)
        self.on_host.fill(self._start_wave_on_host)

    def _choose_for_nvjpeg(
        self, baseline: np.ndarray, share: float
    ) -> tuple[nvjpeg.Decoder | None, np.ndarray]:
        files, headers, decoder = self.images.files, self.images.headers, None
        if share and not isinstance(files, ResidentFiles):
            decoder = nvjpeg.open_decoder(self.device)
        if decoder is None:
            return None, np.zeros_like(baseline)
        # nvJPEG makes up pixels for a file that is cut off, so it only sees whole ones.
        data, ends = files.data.numpy(), files.offsets + self.images.file_sizes
        whole = (data[ends - 2] == 0xFF) & (data[ends - 1] == 0xD9)
        common = (headers["chroma_blocks"] == 1).all(axis=1)
        sized = ((headers["size"] >= 16) & (headers["size"] <= 16384)).all(axis=1)
        # Chosen by the file's size and not by its place, a file's pixels do not depend on batching.
        lot = self.images.file_sizes * 0.6180339887498949 % 1
        return decoder, baseline & whole & common & sized & (lot < share)

    def raster(self) -> Raster:
        strides = np.stack([self.pitch, self.pixel_bytes], axis=1)
        rows, columns = (self.start - self.corner).T
        offsets = self.regions + rows * self.pitch + columns * self.pixel_bytes
        word_pixels = self.nvjpeg is None
        return Raster(self._load, torch.uint8, self.device, offsets, strides, 1, 0, word_pixels)

    def _load(self, wave: int) -> Iterator[torch.Tensor]:
        # Waiting for the host first keeps GPU memory from being held in vain.
        on_host = self.on_host.take(wave, self._start_wave_on_host)
        from_host = None if on_host is None else on_host.result()
        if self.cuda is not None:
            pixels = self.cuda.launch(wave, self.wave_bytes[wave])
        elif from_host is not None and self.device.type == "cpu":
            yield from_host
            return
        else:
            pixels = self.workspace.arena(self.wave_bytes[wave])
        if from_host is not None:
            pixels[: len(from_host)].copy_(from_host, non_blocking=True)
        rejected = self._decode_with_nvjpeg(wave, pixels)
        # Damage is rare, so the consumer's work is queued before we know of any.
        yield pixels
        if self.cuda is not None:
            synchronize(self.device)
            flagged = self.cuda.rejected(wave)
            self.workspace.count("decode.cuda", self.cuda_counts[wave] - len(flagged))
            rejected += flagged
        # A file that a GPU decoder has doubts about gets the host's verdict.
        retries = [(index, self._start_on_host(np.array([index]))) for index in sorted(rejected)]
        for index, decoding in retries:
            self.workspace.count_fallback("damaged or unusual data", 1)
            window = decoding.result()
            pixels[int(self.regions[index]) :][: len(window)].copy_(window, non_blocking=True)
        if retries:
            yield pixels

    def _start_wave_on_host(self, wave: int) -> HostDecoding:
        return self._start_on_host(np.flatnonzero(self.for_host[wave]) + wave * self.wave_size)

    def _start_on_host(self, indices: np.ndarray) -> HostDecoding:
        windows = self.corner, self.size, int(self.pixel_bytes[indices[0]])
        return HostDecoding(
            self.images, indices, *windows, self.image_type, self.device, self.workspace
        )

    def _decode_with_nvjpeg(self, wave: int, pixels: torch.Tensor) -> list[int]:
        """Returns the images that it failed on."""
        if self.nvjpeg is None or not self.for_nvjpeg[wave].any():
            return []
        indices = np.flatnonzero(self.for_nvjpeg[wave]) + wave * self.wave_size
        files = self.images.files
        if not self.nvjpeg.decode(
            files.offsets[indices] + files.data.data_ptr(),
            self.images.file_sizes[indices],
            self.regions[indices] + pixels.data_ptr(),
            self.pitch[indices],
            self.luma_only,
            self.device,
        ):
            return indices.tolist()
        self.workspace.count("decode.nvjpeg", len(indices))
        return []
