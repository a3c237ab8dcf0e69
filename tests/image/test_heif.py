"""AVIF and HEIC files."""

import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from support import images
from support.images import encode, picture
from support.pipelines import assert_equal, assert_within, run

from torchdali import OperatorError, fn, types
from torchdali._ops.image.decode import ImageAsPillow

RGBA = picture(64, 80, 4)
ALL = {"output_type": types.ANY_DATA}
TURNS = range(1, 9)


@pytest.fixture
def pillow_heif():
    return pytest.importorskip("pillow_heif")


def decode(files, **arguments):
    return run(lambda lib, x: fn.decoders.image(x, **arguments), files)


def heic(pillow_heif, pixels, mode="RGB", orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "exif": exif.tobytes()}
    options["enc_params"] = {"preset": "ultrafast"}
    pillow_heif.encode(mode, pixels.shape[1::-1], pixels.tobytes(), file := io.BytesIO(), **options)
    return file.getvalue()


def turned(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[274] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def test_avif_is_turned_once(backend):
    files = [encode(RGBA[..., :3], "AVIF", turn, speed=10) for turn in TURNS]
    assert b"irot" in files[5] and b"imir" in files[1]
    stored, device = images.pillow(files[0]), backend.decoder_device
    assert_equal(decode(files, device=device), [turned(stored, turn) for turn in TURNS])
    assert_equal(decode(files, adjust_orientation=False), [stored] * 8)


def test_avif_with_alpha_or_in_gray():
    files = [encode(pixels, "AVIF", speed=10) for pixels in (RGBA, RGBA[..., :1])]
    want = [np.atleast_3d(Image.open(io.BytesIO(file))) for file in files]
    assert_equal(decode(files, **ALL), want)
    assert want[0].shape == RGBA.shape


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_avif(bits):
    imagecodecs, peak = pytest.importorskip("imagecodecs"), 2**bits - 1
    levels = np.random.default_rng(0).integers(0, peak + 1, (16, 24, 4), np.uint16)
    want = [levels[..., :count].copy() for count in (3, 4)]
    files = [imagecodecs.avif_encode(pixels, 100, bitspersample=bits, speed=10) for pixels in want]
    got = decode(files, dtype=types.UINT16, **ALL)
    assert_equal(got, [np.rint(pixels * (65535 / peak)).astype("u2") for pixels in want])
    assert_equal(decode(files), [*map(images.pillow, files)])


def test_heic_is_turned_once(pillow_heif):
    stored = RGBA[..., :3].copy()
    files = [heic(pillow_heif, stored, orientation=turn) for turn in TURNS]
    assert b"irot" in files[5] and b"imir" in files[1]
    want = [turned(stored, turn) for turn in TURNS]
    assert_equal(decode(files), want)
    assert_equal(decode(files, adjust_orientation=False), [stored] * 8)
    assert_equal(run(lambda lib, x: ImageAsPillow()(x), files), want)
    shapes = run(lambda lib, x: fn.peek_image_shape(x), files)
    assert [tuple(shape) for shape in shapes] == [pixels.shape for pixels in want]
    assert "HEIF" not in Image.OPEN


def test_heic_with_alpha_or_ten_bits(pillow_heif):
    odd = RGBA[:33, :35]
    assert_equal(decode([heic(pillow_heif, odd, "RGBA")], **ALL), [odd])
    levels = np.random.default_rng(0).integers(0, 1024, (64, 64, 3), np.uint16)
    file = heic(pillow_heif, levels << 6, "RGB;16")
    assert_equal(
        decode([file], dtype=types.UINT16), [np.rint(levels * (65535 / 1023)).astype("u2")]
    )
    # libheif drops the lower bits.
    assert_within(decode([file]), [np.rint(levels * (255 / 1023)).astype("u1")], 1)


def test_heic_in_gray(pillow_heif):
    gray = RGBA[..., :1].copy()
    levels = gray.astype(np.uint16) * 4 + 3
    files = [heic(pillow_heif, gray, "L"), heic(pillow_heif, levels << 6, "I;16")]
    want = [gray * np.uint16(257), np.rint(levels * (65535 / 1023)).astype("u2")]
    assert_equal(decode(files, dtype=types.UINT16, **ALL), want)
    assert_within(decode(files, **ALL), [gray, gray], 1)


def test_bad_heic_files(pillow_heif, monkeypatch):
    file = heic(pillow_heif, RGBA[..., :3])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(OperatorError, match=r"sample 1.*cannot decode"):
        decode([file, file[:-200]])
    huge = file.replace(struct.pack(">II", 80, 64), struct.pack(">II", 40000, 40000))
    with pytest.raises(OperatorError, match=r"claims 40000x40000 pixels.*`max_pixels`"):
        decode([huge])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(OperatorError, match=r"torchdali\[heif\]"):
        decode([b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"])
