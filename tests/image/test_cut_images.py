"""Files that end early: a JPEG without its end marker decodes, and nothing that lacks data does."""

import re

import jpeg_references
import numpy as np
import pytest
from PIL import ImageFile
from support import images, jpeg_writer, mutations
from support.pipelines import assert_equal, run

import torchdali
from torchdali import fn, types
from torchdali._image.decode.jpeg import ending
from torchdali._image.decode.png import format as png
from torchdali._ops.image.decode import ImageAsPillow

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
    return ending.with_end_marker(np.frombuffer(file, np.uint8)) is not None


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
def test_the_loaders_decoder_needs_no_end_marker(backend, monkeypatch, loads_truncated):
    def as_pillow(files):
        return run(lambda lib, x: ImageAsPillow(device=backend.decoder_device)(x), files)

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


@pytest.mark.parametrize(
    "kind",
    ["PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "PPM", "AVIF", "TGA", "QOI", "DDS", "SGI"],
)
@pytest.mark.parametrize("loads_truncated", [False, True])
def test_other_formats_that_lack_data(monkeypatch, kind, loads_truncated):
    file = images.encode(PIXELS, kind)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", loads_truncated)
    for window in WINDOWS:
        with pytest.raises(torchdali.OperatorError, match=r"sample 1.*cannot decode"):
            decode([file, file[:-40]], **window)


def test_no_shorter_part_passes_for_whole():
    for file in JPEGS:
        markers = [found.start() for found in re.finditer(rb"\xff[^\0\xff]", file[:-2])]
        ends = [*markers, *range(len(file.removesuffix(b"\xd9").rstrip(b"\xff")))[-12:]]
        assert is_whole(file[:-2])
        assert not any(is_whole(file[:end]) for end in ends)


def test_the_references_agree_on_damaged_files(monkeypatch):
    files = [file.removesuffix(b"\xff\xd9") for file in mutations.mutants(120, seed=2)]
    in_c = [*map(is_whole, files)]
    monkeypatch.setattr(ending, "holds_all_blocks", jpeg_references.holds_all_blocks)
    assert in_c == [*map(is_whole, files)]
    assert 5 < sum(in_c) < 115


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_whose_data_ends_in_good_order_but_early(channels):
    pixels = images.picture(90, 27, channels)
    short, tall = (images.encode(pixels[:rows], "PNG") for rows in (40, 90))
    with pytest.raises(torchdali.OperatorError, match="truncated"):
        decode([tall[:33] + short[33:]], **WINDOWS[0])
    pixels[-1] = png._UNWRITTEN
    file = images.encode(pixels, "PNG")
    assert_equal(decode([file], output_type=types.ANY_DATA, **WINDOWS[0]), [pixels])


def test_a_png_needs_no_end_chunk():
    assert_equal(decode([images.encode(PIXELS, "PNG")[:-12]], **WINDOWS[1]), [PIXELS[:4, 9:18]])


def test_a_crop_does_not_hide_a_flipped_bit_in_a_png():
    file = bytearray(images.encode(PIXELS, "PNG", compress_level=0))
    file[file.index(b"IDAT") + 50] ^= 1
    with pytest.raises(torchdali.OperatorError, match="damaged"):
        decode([bytes(file)], **WINDOWS[1])


def test_damage_is_an_error_whatever_pillow_is_told(monkeypatch):
    gray, cmyk = images.encode(PIXELS[..., :1], "PNG"), JPEGS[6]
    files = [
        gray[:60] + b"\xff" * 40 + gray[100:],
        cmyk.replace(b"\xff\xda\0\x0e\4", b"\xff\xda\0\x0e\5"),
    ]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for file in [*files, gray[:-200], cmyk[:-200], PLAIN[:-200]]:
        for arguments in [{}, {"output_type": types.GRAY, "dtype": types.UINT16}]:
            with pytest.raises(torchdali.OperatorError, match=r"truncated|damaged"):
                decode([file], **arguments, **WINDOWS[0])
