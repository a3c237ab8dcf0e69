"""Images with 16 bits, alpha or a palette."""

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


def tiff(pixels, orientation=1, planar=False):
    """Big-endian RGB, with settings that OpenCV does not write."""
    (height, width, _), data = pixels.shape, pixels.astype(">u2")
    strips = [plane.tobytes() for plane in (data.transpose(2, 0, 1) if planar else [data])]
    size, lists = len(strips[0]), struct.Struct(">6I")
    places, sizes = (8, 20) if planar else (32, size)
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: places, 274: orientation, 277: 3}
    tags |= {278: height, 279: sizes, 284: 1 + planar}
    entries = [
        struct.pack(">HHII", tag, 4, len(strips) if tag in (273, 279) else 1, value)
        for tag, value in tags.items()
    ]
    head = b"MM\0*" + struct.pack(">I", 32 + data.nbytes)
    head += lists.pack(*range(32, 32 + 3 * size, size), *[size] * 3)
    return b"".join([head, *strips, struct.pack(">H", len(tags)), *entries, bytes(4)])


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
def test_orientation(cv2, kind):
    pixels, turns = GRAY if "gray" in kind else RGBA[..., :3], range(1, 9)
    files = [encode(GRAY, kind[5:], o) if "gray" in kind else tiff(pixels, o) for o in turns]
    assert_equal(run(decoder(**ALL_OF_IT), files), [upright(pixels, o) for o in turns])
    assert_equal(run(decoder(adjust_orientation=False, **ALL_OF_IT), files), [pixels] * 8)


def test_rarer_forms(cv2):
    ten_bits = np.array([[[0, 341, 1023]]], ">u2")
    files = [png(RGBA[..., :2], 4)]
    files += [header + ten_bits.tobytes() for header in (b"P6 1 1 1023\n", b"P5 3 1 1023\n")]
    stretched = np.array([[[0, 21845, 65535]]], np.uint16)
    gray_alpha, *scaled = run(decoder(**ALL_OF_IT), files)
    assert_equal([gray_alpha[..., [0, -1]]], [RGBA[..., :2]])
    assert_equal(scaled, [stretched, stretched.reshape(1, 3, 1)])


def test_png_suite_as_in_dali(dali, cv2):
    files = [path.read_bytes() for path in images.shared_files("pngsuite/[!x]*16.png")]
    assert_parity(dali, decoder(dtype="types.UINT16"), files)


def test_what_cannot_be_kept_is_refused(cv2):
    good = png(RGBA, 6)
    for file, cause in [
        (good[: len(good) // 2], "truncated"),
        (tiff(RGBA[..., :3], planar=True), "a plane for each colour"),
        (encode(np.array([[-5, 70000]], np.int32), "TIFF"), "32-bit"),
    ]:
        with pytest.raises(OperatorError, match=f"sample 1.*{cause}"):
            run(decoder(**ALL_OF_IT), [good, file])


def test_only_deep_colour_needs_opencv(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert_equal(run(decoder(**ALL_OF_IT), [png(GRAY, 0)]), [GRAY])
    with pytest.raises(OperatorError, match=r"torchdali\[opencv\]"):
        run(decoder(**ALL_OF_IT), [png(RGBA, 6)])


CLASSES = np.random.default_rng(0).integers(0, 12, (21, 30, 1)).astype(np.uint8)


def mask():
    image = Image.fromarray(CLASSES[..., 0])
    image.putpalette(picture(1, 12).tobytes())
    return image


@pytest.mark.parametrize("dtype", ["UINT8", "INT32", "FLOAT"])
def test_palette_indices_are_not_stretched(dtype):
    files = [encode(mask(), "PNG", transparency=0, bits=4), encode(CLASSES, "PNG")]
    files += [encode(mask(), name) for name in ("BMP", "TIFF", "GIF")]
    files += [encode(CLASSES.astype(np.uint16), "PNG")]
    window = {"start": [3, 2], "end": [20, 9]}
    got = run(decoder("image_slice", palette_indices=True, dtype=f"types.{dtype}", **window), files)
    assert_equal(got, [CLASSES[2:9, 3:20].astype(dtype.lower().replace("float", "f4"))] * 6)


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
