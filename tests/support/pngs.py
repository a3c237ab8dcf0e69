"""Writes and damages PNG files, and decodes them by a chosen route.

As a program, it runs damaged files through the kernels with every scratch region in an allocation
of its own, for a memory checker: `python -m support.pngs shim|gpu COUNT`.
"""

import io
import struct
import sys
import zlib
from unittest import mock

import numpy as np
import shim
import torch
from PIL import Image

import torchdali
from support import images
from support.mutations import sanitized_helper
from support.pipelines import arrays, assert_equal, build, paths
from torchdali._image.decode.png import costs, header, kernels


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def framed(stream, height, width, colours=0, bits=8, chunk_bytes=1 << 20, extra=b""):
    """A file around a zlib stream."""
    head = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bits, colours))
    pieces = [stream[at : at + chunk_bytes] for at in range(0, len(stream), chunk_bytes)]
    data = b"".join(chunk(b"IDAT", piece) for piece in pieces)
    return b"\x89PNG\r\n\x1a\n" + head + extra + data + chunk(b"IEND")


def chunks_of(file):
    at = 8
    while at + 8 <= len(file):
        length, kind = struct.unpack_from(">I4s", file, at)
        yield kind, file[at + 8 : at + 8 + length]
        at += 12 + length


def stream_of(file):
    return b"".join(body for kind, body in chunks_of(file) if kind == b"IDAT")


def deflated(rows, level=6, strategy=0, memory=8, flush=None, every=1 << 30):
    packer = zlib.compressobj(level, zlib.DEFLATED, 15, memory, strategy)
    pieces = [rows[at : at + every] for at in range(0, len(rows), every)]
    parts = [packer.compress(p) + (packer.flush(flush) if flush else b"") for p in pieces]
    return b"".join(parts) + packer.flush()


def filtered(pixels):
    """The rows as Pillow filters them."""
    return zlib.decompress(stream_of(images.encode(pixels, "PNG")))


def decode(files, device, on_gpu=True, operator="image", **arguments):
    """The pixels or the error, and how many files the kernels decoded."""

    def graph(lib, encoded):
        return getattr(lib.fn.decoders, operator)(encoded, device=device, **arguments)

    with mock.patch.object(costs, "suits_the_gpu", lambda stream, *_: (stream > 0) & on_gpu):
        pipe = build(torchdali, graph, files, num_threads=1, exec_async=False, exec_pipelined=False)
        try:
            return arrays(pipe.run()[0]), paths(pipe)["decode.cuda"]
        except torchdali.OperatorError as error:
            return str(error), 0


def _damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 3)):
        # Half of the damage hits the start, where the headers and the code lengths are.
        at, length = int(rng.integers(min(len(data), rng.choice([70, 1 << 30])))), rng.integers(40)
        match rng.integers(8):
            case 0:
                del data[at + 1 : at + length]
            case 1:
                data[at:at] = rng.bytes(length)
            case 2:
                del data[at + 1 :]
            case 3:
                data[at : at + length + 1] = (b"\xff", b"\0")[rng.integers(2)] * (length + 1)
            case _:
                data[at] ^= 1 << rng.integers(8)
    return bytes(data)


def mutants(count, seed=0):
    """Damage to the file, to the stream inside good chunks, or to the rows inside a good stream."""
    rng, pixels = np.random.default_rng(seed), images.picture(40, 57, 4)
    palette = chunk(b"PLTE", rng.bytes(30)) + chunk(b"tRNS", b"\1\2")
    kinds = [
        (filtered(pixels[..., :3]), {"colours": 2}),
        (filtered(pixels & 0xC0), {"colours": 6, "chunk_bytes": 99}),
        (filtered(pixels[:, :29, :1] & 0x99), {"colours": 3, "bits": 4, "extra": palette}),
        (filtered(pixels[..., :2] & 0xF0), {"bits": 16}),
    ]
    for number in range(count):
        rows, options = kinds[number % len(kinds)]
        if (target := rng.integers(4)) == 0:
            rows = _damage(rows, rng)
        stream = deflated(rows, rng.choice([0, 1, 9]), rng.integers(5), rng.choice([2, 8]))
        file = framed(_damage(stream, rng) if target > 1 else stream, 40, 57, **options)
        yield _damage(file, rng) if target == 1 else file


def _extra_chunks(rng):
    packed, too_long = zlib.compress(rng.bytes(1500)), zlib.compress(bytes(2 << 20))
    frame = struct.pack(">5I2H2x", 0, 11, 9, 0, 0, 1, 1)
    sizes = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"pHYs": 9, b"tIME": 7, b"PLTE": 30, b"tRNS": 6}
    return [
        *((kind, rng.bytes(size)) for kind, size in sizes.items()),
        *((kind, b"key\0\0" + z) for kind in (b"iCCP", b"zTXt") for z in (packed, too_long)),
        *((b"iTXt", b"key\0\1\0\0\0" + z) for z in (packed, too_long)),
        *((b"tEXt", key + b"\0yes") for key in (b"key", b"interlace", b"bbox", b"transparency")),
        *((kind, b"") for kind in (b"IDAT", b"DDAT", b"IEND", b"a1_b", b"a b ")),
        (b"eXIf", b"II*\0\x08\0\0\0\0\0"),
        (b"acTL", struct.pack(">II", 1, 0)),
        (b"fcTL", frame),
        (b"IHDR", struct.pack(">IIBB3x", 11, 8, 8, 0)),
    ]


def restructured(count, seed=0):
    """Chunks that are added, dropped, moved, renamed, cut short or damaged."""
    rng, pixels = np.random.default_rng(seed), images.picture(9, 11, 4)
    palette, extras = chunk(b"PLTE", rng.bytes(768)), _extra_chunks(rng)
    kinds = [(3, 2, 8, b""), (1, 3, 8, palette), (1, 0, 8, b""), (4, 6, 8, b""), (4, 4, 16, b"")]
    files = [
        framed(deflated(filtered(pixels[..., :channels])), 9, 11, colours, bits, size, extra)
        for channels, colours, bits, extra in kinds
        for size in (50, 999)
    ]
    for number in range(count):
        chunks = [*chunks_of(files[number % len(files)])]
        for _ in range(rng.integers(3)):
            extra = extras[rng.integers(len(extras))]
            chunks.insert(rng.choice([1, 1, -1, rng.integers(len(chunks))]), extra)
        parts, at = [chunk(*each) for each in chunks], rng.integers(len(chunks))
        kind, body = chunks[at]
        match rng.integers(10):
            case 0:
                del parts[at]
            case 1:
                parts.insert(rng.integers(len(parts)), parts.pop(at))
            case 2:
                parts[at] = chunk(b"DDAT", body)
            case 3:
                parts.insert(at, chunk(b"DDAT", body))
            case 4:
                parts[at] = chunk(kind, body[: rng.integers(min(len(body), 9) + 1)])
            case 5:
                parts[at] = chunk(kind, body and _damage(body + b"..", rng))
            case 6:
                parts[at] = _damage(parts[at], rng)
            case 7:
                parts[at:] = [parts[at][: rng.integers(len(parts[at]))]]
        yield files[0][:8] + b"".join(parts)


def in_pillow(file):
    """The pixels that ``ImageFolder`` gives, or the error."""
    try:
        return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def check(count, device, seed=0):
    """Returns how many mutants the kernels decoded themselves."""
    by_kernels = 0
    for file in mutants(count, seed):
        window = {"operator": "image_random_crop", "seed": len(file)}
        got, decoded = decode([file], device, **window)
        # Without the C parser too, so that it is held to Python's verdict.
        with mock.patch("torchdali._image.decode.png.format.Png.parse_headers", _no_headers):
            want, _ = decode([file], device, on_gpu=False, **window)
        if isinstance(got, str) or isinstance(want, str):
            assert str(got) == str(want)
        else:
            assert_equal(got, want)
        by_kernels += decoded
    return by_kernels


def _no_headers(self, files):
    return np.zeros(len(files), header.HEADER)


def _separate_allocations():
    """Make the arena hold just the pixels, and give every other part memory of its exact size."""

    def lay_out(decoder, wave, own, headers, described):
        decoder.arena_bytes[wave], decoder.plan = decoder.region_bytes[wave], (headers, described)
        return []

    def launch(decoder, wave, arena, staged):
        ((stored,), (image,)), data = decoder.plan, decoder.job.images.files.data
        sizes = {
            "stream_at": int(stored["stream_bytes"]) + 3 & -4,
            "colours_at": kernels._COLOURS_BYTES,
            "inflated_at": int(image["tiles"]) * kernels._TILE_BYTES * 9 // 8,
        }
        parts = {name: arena.new_empty(size) for name, size in sizes.items()}
        for name, part in parts.items():
            image[name] = part.data_ptr() - arena.data_ptr()
        image["file_at"] = (file := data.to(arena.device, copy=True)).data_ptr()
        table = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).to(arena.device)
        decoder.companions, decoder._images_at = (parts, file, table), table.data_ptr()
        real(decoder, wave, arena, staged)

    real = kernels.PngDecoder.decode
    kernels.PngDecoder._lay_out, kernels.PngDecoder.decode = lay_out, launch


def _parse_exact_copies(helper, count):
    """On allocations that end where the file does."""
    record, rng = np.zeros(1, header.HEADER), np.random.default_rng(0)
    for file in [*mutants(count), *restructured(count)]:
        for size in (len(file), int(rng.integers(min(len(file), 120)))):
            data, place = np.frombuffer(file, np.uint8)[:size].copy(), np.array([0, size])
            at = place.ctypes.data
            helper.parse_png_headers(data.ctypes.data, at, at + 8, 1, record.ctypes.data)


if __name__ == "__main__":
    mode, count = sys.argv[1], int(sys.argv[2])
    _separate_allocations()
    if mode == "shim":
        shim.install(setattr, sanitize=True)
        _parse_exact_copies(sanitized_helper(), 5 * count)
    print(check(count, "mixed" if mode == "gpu" else "cpu"), "decoded by the kernels")
