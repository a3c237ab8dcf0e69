"""Damaged and unusual PNGs get Pillow's verdict, but for the exceptions that the manual states."""

import io
import re
import struct
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from support import images, pngs
from support.pipelines import assert_equal, build, paths

import torchdali
from torchdali import ops, types
from torchdali._image.decode.png import costs
from torchdali._ops.image.decode import ImageAsPillow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

PIXELS = images.picture(9, 11)
STREAM = zlib.compress(pngs.filtered(PIXELS))
LONG = np.random.default_rng(0).bytes(3000)
PILLOWS_OWN_KEYS = b"tEXt(bbox|interlace|transparency)"
# Pillow decodes these: a missing row, a wrong checksum in a chunk of its own, and a small frame.
INVENTED = [
    pngs.framed(STREAM, 10, 11, 2),
    pngs.framed(STREAM[:-4] + bytes(4), 9, 11, 2, chunk_bytes=len(STREAM) - 4),
    pngs.framed(STREAM, 9, 12, 2, extra=pngs.chunk(b"fcTL", struct.pack(">3I14x", 0, 11, 9))),
]


def verdicts(decoder):
    """For each mutant: the file, our pixels or error, and Pillow's."""
    for file in [*INVENTED, *pngs.mutants(150, seed=3), *pngs.restructured(900, seed=3)]:
        try:
            got = decoder(file).numpy()
        except torchdali.OperatorError as error:
            got = str(error)
        yield file, got, pngs.in_pillow(file)


def agree(got, want):
    return isinstance(got, str) if isinstance(want, str) else np.array_equal(got, want)


def pillow_invents_pixels(file):
    """Whether it lacks a palette, rows or a whole first frame, or zlib finds a checksum wrong."""
    image = Image.open(io.BytesIO(file))
    if image.mode == "P" and not (image.palette and image.palette.palette):
        return True
    pieces = [body for kind, body in pngs.chunks_of(file[image.tile[0].offset - 16 :])]
    bits = {"P;4": 4, "LA;16B": 32}.get(image.tile[0].args, 8 * len(image.getbands()))
    size = image.height * (1 + (image.width * bits + 7) // 8)
    try:
        is_short = len(zlib.decompressobj().decompress(b"".join(pieces), size)) < size
    except zlib.error:
        return True
    return is_short or image.tile[0].extents != (0, 0, *image.size)


def without_texts(file):
    chunks = pngs.chunks_of(file)
    texts = b"tEXt", b"zTXt", b"iTXt", b"iCCP"
    return file[:8] + b"".join(pngs.chunk(*each) for each in chunks if each[0] not in texts)


def test_the_loader_gives_pillows_pixels_or_fails_with_it():
    failures = Counter()
    for file, got, want in verdicts(ImageAsPillow()):
        assert agree(got, want), (file, got, want)
        failures[isinstance(got, str)] += 1
    assert min(failures[False], failures[True]) > 300


def test_pipelines_differ_only_as_the_manual_says():
    cases = Counter()
    for file, got, want in verdicts(ops.decoders.Image(adjust_orientation=False)):
        if agree(got, want):
            cases["error" if isinstance(got, str) else "pixels"] += 1
        elif isinstance(got, str):
            assert pillow_invents_pixels(file), (file, got)
            cases["invented"] += 1
        elif file[24:26] != b"\x10\0":  # Pillow clips 16-bit gray.
            assert "MAX_TEXT_CHUNK" in str(want) or re.search(PILLOWS_OWN_KEYS, file), (file, want)
            assert agree(got, pngs.in_pillow(without_texts(file))), (file, want)
            cases["text"] += 1
    assert min(cases["error"], cases["pixels"]) > 300
    assert cases["invented"] >= len(INVENTED) and cases["text"]


@pytest.mark.parametrize("decoder", [ImageAsPillow, ops.decoders.Image])
def test_ordinary_metadata_keeps_a_file_on_the_gpu(kernels, monkeypatch, decoder):
    extras = [(kind, b"name\0\0" + zlib.compress(LONG)) for kind in (b"iCCP", b"zTXt")]
    extras += [(b"gAMA", bytes(4)), (b"cHRM", bytes(32)), (b"sRGB", b"\0"), (b"pHYs", bytes(9))]
    extras += [(b"tEXt", b"Comment\0" + LONG), (b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + LONG)]
    files = [pngs.framed(STREAM, 9, 11, 2, extra=pngs.chunk(*extra)) for extra in extras]
    monkeypatch.setattr(costs, "suits_the_gpu", lambda stream, *_: stream > 0)
    pipe = build(torchdali, lambda lib, x: decoder(device=kernels.decoder_device)(x), files)
    assert_equal(pipe.run()[0].as_cpu().as_array(), [PIXELS] * len(files))
    assert paths(pipe)["decode.cuda"] >= len(files) and not paths(pipe)["decode.host"]


def test_the_loader_obeys_pillows_limit_on_profiles(monkeypatch):
    profile = pngs.chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(2 << 20)))
    file = pngs.framed(STREAM, 9, 11, 2, extra=profile)
    with pytest.raises(torchdali.OperatorError, match="MAX_TEXT_CHUNK"):
        ImageAsPillow()(file)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 4 << 20)
    assert_equal([ImageAsPillow()(file).numpy()], [PIXELS])


def test_an_unusual_file_keeps_its_depth_and_transparency():
    rows = np.random.default_rng(0).integers(1 << 16, size=(9, 11, 3)).astype(">u2")
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    file = pngs.framed(stream, 9, 11, 2, 16, extra=pngs.chunk(b"tRNS", rows[0, 0].tobytes()))
    decoder = ops.decoders.Image(output_type=types.ANY_DATA, dtype=types.UINT16)
    got = decoder(file[:8] + pngs.chunk(b"tRNS", bytes(6)) + file[8:]).numpy()
    assert (got[..., :3] == rows).all() and np.flatnonzero(got[..., 3] == 0).tolist() == [0]
