"""Damages valid JPEGs, and checks that the CUDA decoder gives each the CPU path's verdict.

As a program, it does so with every scratch region in an allocation of its own, for a memory
checker: `python -m support.mutations shim|gpu COUNT`.
"""

import sys
from unittest import mock

import numpy as np
import shim
import torch

import torchdali
from support import images, jpeg_writer
from support.pipelines import arrays, assert_equal, build, paths
from torchdali._image.decode.jpeg import gpu_scans, host_scans
from torchdali._image.decode.jpeg import header as jpeg_header
from torchdali._image.decode.jpeg import kernels as jpeg_cuda
from torchdali._kernels import cuda, native, sources


def originals():
    pixels = images.picture(40, 56)
    return [
        *(images.encode(pixels, subsampling=s, optimize=s == 1) for s in range(3)),
        images.encode(pixels, orientation=6, restart_marker_blocks=2),
        images.encode(pixels[..., :1], quality=100),
        images.encode(pixels, progressive=True),
        images.encode(pixels, progressive=True, quality=98, subsampling=0),
        jpeg_writer.write(24, 40, style="long", table_ids=(0, 1, 2), restart_interval=1),
        jpeg_writer.write(96, 160, style="flat", density=0.8, amplitude=9),
        images.encode(pixels, progressive=True, restart_marker_blocks=3),
        jpeg_writer.write_progressive(24, 40, [(2, 1), (1, 1), (1, 1)], restarts=(0, 4)),
    ]


def mutants(count, seed=0):
    rng, files = np.random.default_rng(seed), originals()
    for number in range(count):
        file = bytearray(files[number % len(files)])
        scan = file.index(b"\xff\xda")
        for _ in range(rng.integers(1, 4)):
            in_header = rng.random() < 0.3 or len(file) <= scan
            at = int(
                rng.integers(min(scan + 14, len(file)))
                if in_header
                else rng.integers(scan, len(file))
            )
            length = int(rng.integers(1, 40))
            match rng.integers(8):
                case 0:
                    del file[at + 1 : at + length]
                case 1:
                    file[at:at] = rng.integers(0, 255, length, np.uint8).tobytes()
                case 2:
                    file[at : at + 2] = bytes([0xFF, rng.choice([0, 0xD0, 0xD3, 0xD9, 0xDA, 0xFF])])
                case 3:
                    file[at:] = b"\xff\xd9"[: rng.integers(1, 3)]
                case 4:
                    file[at : at + length] = (b"\xff\0", b"\0\0")[rng.integers(2)] * length
                case _:
                    file[at] ^= 1 << rng.integers(8)
        yield bytes(file)


def verdict(file, device):
    """The pixels of a random window or the error, and whether the kernels decoded the file."""

    def graph(lib, encoded):
        return lib.fn.decoders.image_random_crop(encoded, device=device, seed=len(file))

    pipe = build(torchdali, graph, [file], num_threads=1)
    try:
        return arrays(pipe.run()[0]), paths(pipe)["decode.cuda"]
    except torchdali.OperatorError as error:
        return str(error), 0


def check(count, device):
    """Returns how many mutants the kernels decoded themselves."""
    by_kernels, is_available = 0, cuda.is_available
    for number, file in enumerate(mutants(count)):
        # The host decodes the scans of every third progressive file.
        with mock.patch.object(gpu_scans, "host_share", return_value=int(number % 3 == 0)):
            got, decoded = verdict(file, device)
        cuda.is_available = lambda device: False
        try:
            want, _ = verdict(file, "cpu")
        finally:
            cuda.is_available = is_available
        if isinstance(got, str) or isinstance(want, str):
            assert str(got) == str(want)
        else:
            assert_equal(got, want)
        by_kernels += decoded
    return by_kernels


def _separate_allocations():
    """Make the arena hold just the pixels, and give every other part memory of its exact size."""
    lay_out, plan = jpeg_cuda._lay_out, jpeg_cuda.CudaDecoder.__init__

    def plan_for_pixels_alone(decoder, *arguments):
        plan(decoder, *arguments)
        decoder.arena_bytes = decoder.region_bytes

    def carve(arena, places):
        arena.companions = parts = [arena.new_empty(size) for size in np.diff(places).tolist()]
        return [part.data_ptr() for part in parts]

    def allocate(sizes, device):
        return [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]

    gpu_scans._allocate = allocate
    jpeg_cuda._PART_ALIGNMENT, jpeg_cuda._carve = 1, carve
    jpeg_cuda._lay_out = lambda count, totals, files, pixels: lay_out(count, totals, files, 0)
    jpeg_cuda.CudaDecoder.__init__ = plan_for_pixels_alone


def sanitized_helper():
    files = {name: path for name, path in sources.paths().items() if path.suffix == ".c"}
    options = [*shim.SANITIZERS, *sources.include_options(), *files.values(), "-lm", "-pthread"]
    return native.load(shim.build("gcc", options, files)._name)


def _run_on_exact_copies(helper, count):
    """The host's parsers, on allocations that end where the file does."""
    header, rng = np.zeros(1, jpeg_header.HEADER), np.random.default_rng(0)
    for file in mutants(count):
        for size in (len(file), int(rng.integers(min(len(file), 700)))):
            data, place = np.frombuffer(file, np.uint8)[:size].copy(), np.array([0, size])
            at = place.ctypes.data
            helper.parse_jpeg_headers(data.ctypes.data, at, at + 8, 1, header.ctypes.data)
            helper.check_jpeg(data.ctypes.data, size)
            if header["kind"] == jpeg_header.PROGRESSIVE:
                window = np.array(
                    [0, 0, *(header["size"][0] - 1) // (8 * header["luma_blocks"][0]) + 1], "i4"
                )
                blocks = header["luma_blocks"].prod() + header["chroma_blocks"].prod() * (
                    header["components"] - 1
                )
                out = np.empty(64 * int(blocks[0] * window[2:].prod()), np.int16)
                job = (data.ctypes.data, size, header.ctypes.data, out.ctypes.data, 0, window)
                jobs = np.array([job], host_scans.JOB)
                helper.decode_progressive(jobs.ctypes.data, 1)
                # It may have less room than the file needs.
                clean = np.empty(gpu_scans.CLEAN_PADDING + rng.integers(size), np.uint8)
                scans = np.empty(gpu_scans.MAX_SCANS, gpu_scans.SCAN)
                outputs = clean.ctypes.data, len(clean), scans.ctypes.data
                helper.list_scans(data.ctypes.data, size, header.ctypes.data, *outputs)


def _run_the_sampler(device):
    """Windows that reach past every edge, from word pixels and from packed ones."""
    fn, types = torchdali.fn, torchdali.types

    def graph(lib, encoded):
        first, second = (fn.decoders.image(encoded, device=device) for _ in range(2))
        linear = fn.resize(first, size=(37, 45), roi_start=(-5, 70), roi_end=(60, -9))
        cubic = fn.resize(second, resize_x=19, interp_type=types.INTERP_CUBIC)
        padding = {"crop": (50, 33), "out_of_bounds_policy": "pad", "pad_output": True, "mirror": 1}
        return fn.crop_mirror_normalize(linear, **padding), cubic, second

    build(torchdali, graph, originals()).run()


if __name__ == "__main__":
    mode, count = sys.argv[1], int(sys.argv[2])
    _separate_allocations()
    if mode == "shim":
        shim.install(setattr, sanitize=True)
        helper = sanitized_helper()
        native.library = lambda: helper
        _run_on_exact_copies(helper, 20 * count)
    device = "mixed" if mode == "gpu" else "cpu"
    _run_the_sampler(device)
    print(check(count, device), "decoded by the kernels")
