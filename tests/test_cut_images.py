"""Files that end early: a JPEG without its end marker decodes, and nothing that lacks data does."""

import re

import numpy as np
import pytest
import torch
from PIL import ImageFile
from support import images, jpeg_writer, mutations
from support.pipelines import assert_equal, run

import torchdali
from torchdali import fn, types
from torchdali._codecs.jpeg_ending import with_end_marker
from torchdali._kernels import jpeg_scans, native
from torchdali._operators.image.decode import ImageAsPillow

PIXELS = images.picture(90, 27)
PLAIN, PROGRESSIVE = images.encode(PIXELS), images.encode(PIXELS, progressive=True)
JPEGS = [
    PLAIN,
    PROGRESSIVE,
    images.encode(PIXELS, restart_marker_blocks=5, subsampling=1),
    images.encode(PIXELS, restart_marker_blocks=3, progressive=True),
    images.encode(PIXELS[..., :1], quality=100),
    images.encode(PIXELS[..., :1], progressive=True),
    images.encode(images.cmyk(90, 27)),
    images.encode(images.cmyk(90, 27), progressive=True),
    jpeg_writer.write(90, 27, ((1, 4), (1, 1), (1, 1)), restart_interval=2, fill_bytes=2),
    PLAIN[: PLAIN.index(b"\xff\xc4")] + PLAIN[PLAIN.index(b"\xff\xda") :],  # As in Motion JPEG.
]
WINDOWS = [{"crop": (90, 27)}, {"crop": (4, 9), "crop_pos_y": 0}, {"crop": (9, 4), "crop_pos_y": 1}]


def decode(files, device="cpu", **arguments):
    return run(lambda lib, x: fn.decoders.image_crop(x, device=device, **arguments), files)


def is_whole(file):
    return with_end_marker(np.frombuffer(file, np.uint8)) is not None


@pytest.mark.parametrize("window", WINDOWS)
def test_only_the_end_marker_is_missing(backend, window):
    files = [file[:end] for end in (-1, -2) for file in JPEGS]
    assert_equal(decode(files, backend.decoder_device, **window), decode(JPEGS, **window) * 2)


def test_other_outputs_need_no_end_marker_either():
    gray = JPEGS[4]
    for arguments in [{"output_type": types.GRAY}, {"palette_indices": True}]:
        assert_equal(*(decode([file], **arguments, **WINDOWS[0]) for file in (gray[:-2], gray)))
    deep = images.encode(PIXELS[..., 0].astype(np.uint16), "PNG")
    wide = {"dtype": types.UINT16, **WINDOWS[0]}
    assert_equal(*(decode([deep, file], **wide) for file in (PLAIN[:-2], PLAIN)))


@pytest.mark.parametrize("loads_truncated", [False, True])
def test_the_loaders_decoder_needs_no_end_marker(engine, monkeypatch, loads_truncated):
    def as_pillow(files):
        return run(lambda lib, x: ImageAsPillow(device=engine.decoder_device)(x), files)

    with pytest.raises(torchdali.OperatorError, match=r"sample 1.*truncated"):
        as_pillow([PLAIN, PROGRESSIVE[:-4]])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", loads_truncated)
    files = [file[:end] for end in (-1, -2) for file in JPEGS]
    assert_equal(as_pillow(files), [*map(images.pillow, JPEGS)] * 2)


def test_missing_data_is_an_error_whatever_the_window(backend):
    cut = [file[:end] for file in JPEGS[:8] for end in (len(file) * 3 // 4, -3)]
    cut.append(PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")])
    for file in cut:
        with pytest.raises(torchdali.OperatorError, match=r"sample 1.*truncated"):
            decode([PLAIN, file], backend.decoder_device, **WINDOWS[1])


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "PPM"])
def test_other_formats_that_lack_data(kind):
    file = images.encode(PIXELS, kind)
    for window in WINDOWS:
        with pytest.raises(torchdali.OperatorError, match=r"sample 1.*cannot decode"):
            decode([file, file[:-40]], **window)


def test_no_shorter_part_passes_for_whole(monkeypatch):
    monkeypatch.setattr(jpeg_scans, "_walk", None)  # The C helper must do it.
    for file in JPEGS:
        markers = [found.start() for found in re.finditer(rb"\xff[^\0\xff]", file[:-2])]
        ends = [*markers, *range(len(file.removesuffix(b"\xd9").rstrip(b"\xff")))[-12:]]
        assert is_whole(file[:-2])
        assert not any(is_whole(file[:end]) for end in ends)


def test_the_twins_agree_on_damaged_files(monkeypatch):
    files = [file.removesuffix(b"\xff\xd9") for file in mutations.mutants(120, seed=2)]
    in_c = [*map(is_whole, files)]
    monkeypatch.setattr(native, "library", lambda: None)
    assert in_c == [*map(is_whole, files)]
    assert 5 < sum(in_c) < 115


def test_rows_that_a_png_lacks_are_black_as_in_pillow():
    short, tall = (images.encode(PIXELS[:rows], "PNG") for rows in (40, 90))
    file = tall[:33] + short[33:]
    got = torchdali.ops.decoders.Image()(torch.frombuffer(bytearray(file), dtype=torch.uint8))
    assert_equal([got.cpu().numpy()], [images.pillow(file)])
