"""Decodes a window of each image of a batch, sharing the work between the decoders."""

from concurrent.futures import Future

import numpy as np
import torch

from torchdali._codecs import jpeg_cuda, jpeg_header, nvjpeg, pillow
from torchdali._codecs.encoded import EncodedImages
from torchdali._codecs.resident import ResidentFiles
from torchdali._core.enums import DALIImageType
from torchdali._core.workspace import Workspace, scratch, staging
from torchdali._kernels import cuda
from torchdali._kernels.sampling_plan import Raster

# By EXIF orientation: whether the stored (y, x) axes run backwards in the upright image.
_BACKWARDS = np.array(
    [[0, 0], [0, 0], [0, 1], [1, 1], [1, 0], [0, 0], [1, 0], [1, 1], [0, 1]], bool
)
_CUDA, _NVJPEG, _HOST = range(3)


def decode_windows(
    images: EncodedImages,
    start: np.ndarray,
    size: np.ndarray,
    image_type: DALIImageType,
    device: torch.device,
    hardware_share: float | None,
    workspace: Workspace,
) -> Raster:
    """The pixels of a window of each upright image, as bytes. YCbCr is left as RGB.

    Decoders write windows as they are stored. The raster's strides turn them upright.
    """
    orientation = images.headers["orientation"]
    upright = (orientation == 1).all()
    if not upright:
        turned, backwards = (orientation > 4)[:, None], _BACKWARDS[orientation]
        start, size = (np.where(turned, pair[:, ::-1], pair) for pair in (start, size))
        start = np.where(backwards, images.stored_size - start - size, start)
    raster = _Decoding(images, start, size, image_type, device, hardware_share, workspace).run()
    if not upright:
        raster = raster.flipped(backwards, size)
        raster.strides = np.where(turned, raster.strides[:, ::-1], raster.strides)
    if image_type == DALIImageType.BGR:
        raster.offsets, raster.channel_stride, raster.word_pixels = raster.offsets + 2, -1, False
    return raster


class _Decoding:
    """One batch on its way through the decoders. Each image gets a region of one buffer."""

    def __init__(
        self,
        images: EncodedImages,
        start: np.ndarray,
        size: np.ndarray,
        image_type: DALIImageType,
        device: torch.device,
        hardware_share: float | None,
        workspace: Workspace,
    ) -> None:
        self.images, self.image_type = images, image_type
        self.device, self.workspace = device, workspace
        self.luma_only = image_type == DALIImageType.GRAY
        self.start = start
        self.nvjpeg: nvjpeg.Decoder | None = None
        self.routes = self._choose_routes(hardware_share)

        # Regions hold RGBX pixels in whole groups of four. nvJPEG's hold whole images, packed.
        self.corner, self.size = start & [-1, -4], size + (start & [0, 3]) + [0, 3] & [-1, -4]
        self.pixel_bytes = np.full(len(images), 4)
        if self.nvjpeg is not None:
            whole = self.routes == _NVJPEG
            self.corner[whole] = 0
            self.size[whole] = images.stored_size[whole] + [0, 15] & [-1, -16]
            self.pixel_bytes[whole] = 1 if self.luma_only else 3
        self.pitch = self.size[:, 1] * self.pixel_bytes
        self.bytes = self.size[:, 0] * self.pitch
        # Grouped by decoder, so that all the host's images go up in one copy.
        order = np.argsort(self.routes, kind="stable")
        ends = self.bytes[order].cumsum()
        self.regions = np.empty_like(ends)
        self.regions[order] = ends - self.bytes[order]
        self.pixels = scratch(int(ends[-1]), device)

    def _choose_routes(self, hardware_share: float | None) -> np.ndarray:
        headers = self.images.headers
        baseline = headers["kind"] == jpeg_header.CUDA
        has_kernels = cuda.is_available(self.device)
        routes = np.where(baseline & has_kernels, _CUDA, _HOST)
        if (has_kernels and not hardware_share) or isinstance(self.images.files, ResidentFiles):
            return routes
        self.nvjpeg = nvjpeg.open_decoder(self.device, hardware=True)
        if not has_kernels:
            self.nvjpeg = self.nvjpeg or nvjpeg.open_decoder(self.device, hardware=False)
        if self.nvjpeg is not None:
            # nvJPEG makes up pixels for a file that is cut off, so it only sees whole ones.
            data, ends = self.images.files.data.numpy(), self.images.files.offsets
            ends = ends + self.images.file_sizes
            whole = (data[ends - 2] == 0xFF) & (data[ends - 1] == 0xD9)
            common = (headers["chroma_blocks"] == 1).all(axis=1)
            sized = ((headers["size"] >= 16) & (headers["size"] <= 16384)).all(axis=1)
            wanted = round(len(routes) * (hardware_share or 0)) if has_kernels else len(routes)
            routes[np.flatnonzero(baseline & whole & common & sized)[:wanted]] = _NVJPEG
        return routes

    def run(self) -> Raster:
        on_cuda, on_nvjpeg, on_host = (np.flatnonzero(self.routes == r) for r in range(3))
        host_work = self._start_on_host(on_host)
        try:
            rejected = [*self._decode_on_cuda(on_cuda), *self._decode_with_nvjpeg(on_nvjpeg)]
        finally:
            self._finish_on_host(on_host, *host_work)
        # A file that a GPU decoder has doubts about gets the host's verdict.
        retries = [np.array([index]) for index in rejected]
        for indices, work in [(indices, self._start_on_host(indices)) for indices in retries]:
            self._finish_on_host(indices, *work)
        strides = np.stack([self.pitch, self.pixel_bytes], axis=1)
        rows, columns = (self.start - self.corner).T
        offsets = self.regions + rows * self.pitch + columns * self.pixel_bytes
        return Raster(self.pixels, offsets, strides, 1, word_pixels=not len(on_nvjpeg))

    def _decode_on_cuda(self, indices: np.ndarray) -> np.ndarray:
        if not len(indices):
            return indices
        chosen = slice(None) if len(indices) == len(self.images) else indices
        headers = self.images.headers.take(indices)
        _memory, addresses = self.images.on_device(self.device)
        windows = np.zeros(len(indices), jpeg_cuda.IMAGE)
        windows["file"], windows["file_size"] = addresses[chosen], self.images.file_sizes[chosen]
        windows["corner"], windows["size"] = self.corner[chosen], self.size[chosen]
        windows["pixels_at"] = self.regions[chosen]
        flagged = jpeg_cuda.decode(
            headers, windows, self.pixels, self.luma_only
        )
        rejected = indices[flagged]
        self.workspace.count("decode.cuda", len(indices) - len(rejected))
        return rejected

    def _decode_with_nvjpeg(self, indices: np.ndarray) -> np.ndarray:
        if self.nvjpeg is None or not len(indices):
            return indices
        files = self.images.files
        if not self.nvjpeg.decode(
            files.offsets[indices] + files.data.data_ptr(),
            self.images.file_sizes[indices],
            self.regions[indices] + self.pixels.data_ptr(),
            self.pitch[indices],
            self.luma_only,
            self.device,
        ):
            return indices
        path = "decode.nvjpeg_hardware" if self.nvjpeg.hardware else "decode.nvjpeg_cuda"
        self.workspace.count(path, len(indices))
        return indices[:0]

    def _span(self, indices: np.ndarray) -> torch.Tensor:
        """The regions of ``indices``, which are next to each other."""
        first, last = indices[0], indices[-1]
        return self.pixels[int(self.regions[first]) : int(self.regions[last] + self.bytes[last])]

    def _start_on_host(self, indices: np.ndarray) -> tuple[torch.Tensor, list[Future[None]]]:
        if not len(indices):
            return self.pixels, []
        span = self._span(indices)
        target = staging(len(span), self.device) if span.is_cuda else span
        memory, base = target.numpy(), self.regions[indices[0]]
        files = dict(zip(indices.tolist(), self.images.on_host(indices), strict=True))

        def decode(index: int) -> None:
            at = self.regions[index] - base
            region = memory[at : at + self.bytes[index]].reshape(*self.size[index], -1)
            with self.images.blame(index):
                self._decode_into(region, files[index], index)

        return target, self.workspace.start(decode, files)

    def _finish_on_host(
        self, indices: np.ndarray, target: torch.Tensor, tasks: list[Future[None]]
    ) -> None:
        if tasks:
            self.workspace.finish(tasks)
            if self.pixels.is_cuda:
                self._span(indices).copy_(target, non_blocking=True)
            self.workspace.count("decode.host", len(indices))

    def _decode_into(self, region: np.ndarray, file: np.ndarray, index: int) -> None:
        header = self.images.headers[index]
        top, left = self.corner[index].tolist()
        height, width = self.images.stored_size[index].tolist()
        box = left, top, min(left + region.shape[1], width), min(top + region.shape[0], height)
        if header["kind"] == jpeg_header.UNKNOWN:
            pixels = pillow.decode(file, self.image_type, box)
        else:
            pixels = pillow.decode_jpeg(file, header, self.luma_only, box)
        pixels = pixels[..., : region.shape[2]]
        region[:, : pixels.shape[1], : pixels.shape[2]] = pixels
