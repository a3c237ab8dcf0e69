"""Images with 16 bits, alpha or a palette."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import images
from support.images import encode, picture
from support.pipelines import assert_close, assert_equal, assert_parity, assert_within, resolve, run

from torchdali import OperatorError

RGBA = np.random.default_rng(0).integers(0, 65536, (40, 50, 4)).astype(np.uint16)
GRAY = RGBA[..., :1]
ALL_OF_IT = {"dtype": "types.UINT16", "output_type": "types.ANY_DATA"}


@pytest.fixture
def cv2():
    return pytest.importorskip("cv2")


def decoder(name="image", **arguments):
    return lambda lib, x: getattr(lib.fn.decoders, name)(x, **resolve(lib, arguments))


def written_by(cv2, pixels, extension):
    order = [2, 1, 0, 3][: pixels.shape[2]] if pixels.shape[2] > 1 else [0]
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (extension == ".jp2")
    return cv2.imencode(extension, pixels[..., order], lossless)[1].tobytes()


def tiff(pixels, orientation):
    return images.tiff(pixels, byteorder=">", extratags=[(274, "H", 1, orientation)])


def png(pixels, colour_type):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBB3x", pixels.shape[1], pixels.shape[0], 16, colour_type)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


def test_a_ramp_alpha_and_a_palette_mask(backend):
    def decoded(file, **arguments):
        return run(decoder(device=backend.decoder_device, **arguments), [file])

    ramp = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    assert_equal(decoded(encode(ramp, "PNG"), **ALL_OF_IT), [ramp])
    rgba = picture(20, 30, 4)
    assert_equal(decoded(encode(rgba, "PNG"), output_type="types.ANY_DATA"), [rgba])
    assert_equal(decoded(encode(mask(), "PNG"), palette_indices=True), [CLASSES])


@pytest.mark.parametrize("extension", [".png", ".tiff", ".jp2", ".pnm"])
def test_every_bit_and_channel_is_kept(cv2, extension):
    if extension == ".jp2":
        pytest.importorskip("imagecodecs")
    want = [RGBA[..., :count] for count in (1, 3, 4)[: 2 if extension == ".pnm" else 3]]
    files = [written_by(cv2, pixels, extension) for pixels in want]
    assert_equal(run(decoder(**ALL_OF_IT), files), want)


@pytest.mark.parametrize("output_type", ["ANY_DATA", "RGB", "BGR", "GRAY", "YCbCr"])
@pytest.mark.parametrize("dtype", ["UINT16", "INT16", "FLOAT"])
def test_types_and_colour_spaces_as_in_dali(dali, cv2, output_type, dtype):
    files = [written_by(cv2, RGBA[..., :c], kind) for c in (1, 3, 4) for kind in (".png", ".tiff")]
    graph = decoder(
        "image_crop", crop=(9, 14), output_type=f"types.{output_type}", dtype=f"types.{dtype}"
    )

    # DALI computes in float32, which may round a level the other way.
    def within_a_level(got, want):
        assert_within(got, want, 1 / 65535 if dtype == "FLOAT" else 1)

    is_mixed = output_type in ("GRAY", "YCbCr") or dtype == "INT16"
    assert_parity(dali, graph, files, compare=within_a_level if is_mixed else assert_close)


def test_8_bit_images_are_the_same_beside_deep_ones():
    files = [encode(picture(20, 30), orientation=6), encode(picture(9, 8, 4), "PNG")]
    for output_type in ("types.BGR", "types.GRAY", "types.ANY_DATA", "types.YCbCr"):
        graph = decoder(dtype="types.UINT16", output_type=output_type)
        assert_equal(run(graph, [*files, encode(GRAY, "PNG")])[:2], run(graph, files))


def upright(pixels, orientation):
    planes = [Image.fromarray(plane) for plane in pixels.transpose(2, 0, 1)]
    for plane in planes:
        plane.getexif()[274] = orientation
    return np.dstack([*map(ImageOps.exif_transpose, planes)])


@pytest.mark.parametrize("kind", ["gray PNG", "gray TIFF", "colour TIFF"])
def test_orientation(kind):
    pixels, turns = GRAY if "gray" in kind else RGBA[..., :3], range(1, 9)
    files = [encode(GRAY, kind[5:], o) if "gray" in kind else tiff(pixels, o) for o in turns]
    assert_equal(run(decoder(**ALL_OF_IT), files), [upright(pixels, o) for o in turns])
    assert_equal(run(decoder(adjust_orientation=False, **ALL_OF_IT), files), [pixels] * 8)


def test_rarer_forms():
    ten_bits = np.array([[[0, 341, 1023]]], ">u2")
    files = [png(RGBA[..., :2], 4)]
    files += [header + ten_bits.tobytes() for header in (b"P6 1 1 1023\n", b"P5 3 1 1023\n")]
    stretched = np.array([[[0, 21845, 65535]]], np.uint16)
    gray_alpha, *scaled = run(decoder(**ALL_OF_IT), files)
    assert_equal([gray_alpha], [RGBA[..., :2]])
    assert_equal(scaled, [stretched, stretched.reshape(1, 3, 1)])


def test_png_suite_as_in_dali(dali):
    files = [path.read_bytes() for path in images.shared_files("pngsuite/[!x]*16.png")]
    assert_parity(dali, decoder(dtype="types.UINT16"), files)


def test_a_deep_image_that_is_cut_off():
    good = png(RGBA, 6)
    with pytest.raises(OperatorError, match=r"sample 1.*truncated"):
        run(decoder(**ALL_OF_IT), [good, good[: len(good) // 2]])


def test_png_and_tiff_need_no_extra(cv2, monkeypatch):
    files = [png(RGBA, 6), written_by(cv2, RGBA, ".tiff")]  # OpenCV compresses with LZW.
    deep = written_by(cv2, RGBA, ".jp2")
    for module in ("cv2", "imagecodecs"):
        monkeypatch.setitem(sys.modules, module, None)
    assert_equal(run(decoder(**ALL_OF_IT), files), [RGBA, RGBA])
    with pytest.raises(OperatorError, match=r"torchdali\[imagecodecs\]"):
        run(decoder(**ALL_OF_IT), [deep])


@pytest.mark.parametrize("bits", [4, 9, 12, 16])
def test_jpeg_2000_of_any_depth_reaches_white(bits):
    imagecodecs, peak = pytest.importorskip("imagecodecs"), 2**bits - 1
    levels = (np.dstack([RGBA, RGBA])[:8, :8] >> 16 - bits).astype("u2" if bits > 8 else "u1")
    levels[0] = peak
    want = [levels[..., :count].copy() for count in (1, 2, 3, 4, 6)]
    files = [imagecodecs.jpeg2k_encode(pixels, bitspersample=bits, planar=False) for pixels in want]
    stretched = [np.rint(pixels * (65535 / peak)).astype("u2") for pixels in want]
    assert_equal(run(decoder(**ALL_OF_IT), files), stretched)
    assert all((rgb[0] == 255).all() for rgb in run(decoder(), files[:4]))


def test_deep_jpegs():
    imagecodecs = pytest.importorskip("imagecodecs")
    files = [imagecodecs.jpeg8_encode(RGBA[..., :3] >> 4, bitspersample=12)]
    files += [imagecodecs.jpeg8_encode(GRAY.copy(), lossless=True, bitspersample=16)]
    colours = imagecodecs.jpeg8_decode(files[0]) / 4095
    assert_equal(run(decoder(**ALL_OF_IT), files), [np.rint(colours * 65535).astype("u2"), GRAY])
    assert_equal(run(decoder(), files[:1]), [np.rint(colours * 255).astype("u1")])
    with pytest.raises(OperatorError, match="truncated"):
        run(decoder(), [files[0][:-200]])


def test_signed_jpeg_2000():
    levels = GRAY.view(np.int16)
    file = pytest.importorskip("imagecodecs").jpeg2k_encode(levels)
    assert_equal(run(decoder(**ALL_OF_IT | {"dtype": "types.INT16"}), [file]), [levels])
    with pytest.raises(OperatorError, match=r"types\.INT16"):
        run(decoder(), [file])


def test_pnm_levels_are_rounded_once():
    files = [b"P5 3 1 100\n\0\x21\x64", b"P2 3 1 100\n0 # none\n33 100\n"]
    levels = np.array([[[0], [33], [100]]])
    assert_close(
        run(decoder(**ALL_OF_IT | {"dtype": "types.FLOAT"}), files), [np.float32(levels / 100)] * 2
    )
    assert_equal(run(decoder(palette_indices=True), files), [np.uint8(levels)] * 2)
    assert_equal(run(decoder(), files), [*map(images.pillow, files)])
    with pytest.raises(OperatorError, match="outside 0 to 99"):
        run(decoder(), [files[0].replace(b"100", b"99")])


def test_pfm_keeps_its_floats():
    depth = GRAY.astype(np.float32) / 7
    file = encode(depth, "PPM")
    assert_equal(run(decoder(**ALL_OF_IT | {"dtype": "types.FLOAT"}), [file]), [depth])
    with pytest.raises(OperatorError, match=r"types\.FLOAT"):
        run(decoder(), [file])


def test_a_transparent_colour_is_alpha():
    gray, colours = Image.fromarray(CLASSES[..., 0]), mask().convert("RGB")
    key = colours.getpixel((0, 0))
    files = [encode(mask(), kind, transparency=3) for kind in ("PNG", "GIF")]
    files += [encode(mask(), "PNG", transparency=bytes(range(9)))]
    files += [encode(colours, "PNG", transparency=key), encode(gray, "PNG", transparency=3)]
    modes = ["RGBA"] * 4 + ["LA"]
    want = [
        np.asarray(Image.open(io.BytesIO(f)).convert(m)) for f, m in zip(files, modes, strict=True)
    ]
    assert all(pixels[..., -1].min() == 0 for pixels in want)
    assert_equal(run(decoder(output_type="types.ANY_DATA"), files), want)
    assert_equal(run(decoder(), files), [*map(images.pillow, files)])
    shapes = run(lambda lib, x: lib.fn.peek_image_shape(x, image_type=lib.types.ANY_DATA), files)
    assert [tuple(shape) for shape in shapes] == [pixels.shape for pixels in want]


def test_png_suite_with_every_channel():
    imagecodecs = pytest.importorskip("imagecodecs")
    files = [path.read_bytes() for path in images.shared_files("pngsuite/[!x]*.png")]
    want = [np.atleast_3d(imagecodecs.png_decode(file)) for file in files]
    want = [pixels if pixels.itemsize > 1 else pixels * np.uint16(257) for pixels in want]
    assert_equal(run(decoder(adjust_orientation=False, **ALL_OF_IT), files), want)


CLASSES = np.random.default_rng(0).integers(0, 12, (21, 30, 1)).astype(np.uint8)


def mask():
    image = Image.fromarray(CLASSES[..., 0])
    image.putpalette(picture(1, 12).tobytes())
    return image


@pytest.mark.parametrize("dtype", ["UINT8", "INT32", "FLOAT"])
def test_palette_indices_are_not_stretched(dtype):
    files = [encode(mask(), "PNG", transparency=0, bits=4), encode(CLASSES, "PNG")]
    files += [encode(mask(), name) for name in ("BMP", "TIFF", "GIF")]
    files += [encode(CLASSES.astype(np.uint16), "PNG"), encode(CLASSES.astype(np.int32), "TIFF")]
    window = {"start": [3, 2], "end": [20, 9]}
    got = run(decoder("image_slice", palette_indices=True, dtype=f"types.{dtype}", **window), files)
    assert_equal(got, [CLASSES[2:9, 3:20].astype(dtype.lower().replace("float", "f4"))] * 7)


@pytest.mark.parametrize(
    ("file", "arguments", "message"),
    [
        (encode(picture(8, 8), "PNG"), {}, "sample 0.*palette or gray image, not RGB"),
        (encode(GRAY, "PNG"), {}, "do not fit uint8"),
        (encode(mask(), "PNG"), {"output_type": "types.RGB"}, "one channel"),
    ],
    ids=["colour", "too large", "conflict"],
)
def test_palette_refusals(file, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        run(decoder(palette_indices=True, **arguments), [file])
