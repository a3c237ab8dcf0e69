"""Images come out as ``ImageOps.exif_transpose`` turns them, wherever a file says which way."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from support import images
from support.images import encode, picture
from support.pipelines import arrays, assert_equal, build, paths, run

import torchdali
from torchdali import fn, types
from torchdali._image.decode.jpeg.header import parse_headers
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._runtime.batch import Batch
from torchdali._runtime.interop import as_tensor

PIXELS = picture(24, 40)
FORMS = [b'<rdf:Description tiff:Orientation="%d"/>', b"<tiff:Orientation>%d</tiff:Orientation>"]


def exif(orientation=None):
    tags = Image.Exif()
    tags.update({271: "maker"} if orientation is None else {274: orientation})
    return tags


def saved(kind, xmp, orientation=None, pixels=PIXELS):
    options = {"xmp": xmp, "exif": exif(orientation)}
    if kind == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=xmp[1:2] == b"t")
    if kind == "TIFF":
        options = {"tiffinfo": {700: xmp, **exif(orientation)}}
    return encode(pixels, kind, **options)


def variety(kind, **options):
    files = [saved(kind, FORMS[turn % 2] % turn, **options) for turn in range(10)]
    return files + [saved(kind, FORMS[0] % 6, turn, **options) for turn in (0, 1, 3)]


def assert_upright(files):
    want = [*map(images.pillow, files)]
    assert len({pixels.shape for pixels in want}) == 2
    assert_equal(run(lambda lib, x: fn.decoders.image(x), files), want)
    shapes = run(lambda lib, x: fn.peek_image_shape(x), files)
    assert [tuple(shape) for shape in shapes] == [pixels.shape for pixels in want]
    # A deep neighbour sends the batch down the other route.
    deep = encode(PIXELS[..., 0].astype(np.uint16), "PNG")
    got = run(
        lambda _, x: fn.decoders.image_slice(x, start=[3, 5], dtype=types.UINT16), [*files, deep]
    )
    assert_equal(got[:-1], [pixels[5:, 3:] * np.uint16(257) for pixels in want])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_xmp_counts_unless_exif_speaks(kind):
    files = variety(kind)
    assert_upright(files)
    stored = run(lambda lib, x: fn.decoders.image(x, adjust_orientation=False), files)
    assert_equal(stored, [images.pillow(files[1])] * len(files))
    want = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
    assert_equal(run(lambda lib, x: ImageAsPillow()(x), files), want)


def test_jpegs_with_xmp_keep_the_fast_path(backend):
    files = variety("JPEG")
    pipe = build(torchdali, lambda _, x: fn.decoders.image(x, device=backend.decoder_device), files)
    assert_equal(arrays(pipe.run()[0]), [*map(images.pillow, files)])
    assert paths(pipe)[backend.decode_path] >= len(files)


def test_a_jpeg_that_pillow_has_to_describe():
    assert_upright(variety("JPEG", pixels=images.cmyk(24, 40)))


@pytest.mark.parametrize("channels", [1, 3])
def test_every_place_in_a_png(channels):
    def chunk(body):
        return (len(body) - 4).to_bytes(4, "big") + body + zlib.crc32(body).to_bytes(4, "big")

    plain, block = encode(PIXELS[..., :channels], "PNG"), exif(6).tobytes()
    text = b"\nexif\n%8d\n%s\n" % (len(block), block.hex("\n", -9).encode())
    chunks = [
        chunk(b"eXIf" + block[6:]),
        chunk(b"tEXtRaw profile type exif\0" + text),
        chunk(b"zTXtRaw profile type exif\0\0" + zlib.compress(text)),
        chunk(b"tEXtXML:com.adobe.xmp\0" + FORMS[1] % 8),
        chunk(b"eXIf" + exif(3).tobytes()[6:]) + chunk(b"tEXtRaw profile type exif\0" + text),
    ]
    assert_upright([plain[:at] + extra + plain[at:] for extra in chunks for at in (33, -12)])


def test_the_header_parser_reads_any_xmp_as_pillow_does():
    words = [b"tiff:Orientation", b'tiff:Orientation="', b">", b'"', b"=", b"O", b"6", b"8", b"9"]
    rng, plain, files = np.random.default_rng(0), encode(PIXELS[:8, :16]), []
    for _ in range(600):
        xmp = b"".join(words[i] for i in rng.integers(len(words), size=rng.integers(9)))
        body = b"http://ns.adobe.com/xap/1.0/\0" + xmp
        files.append(
            plain[:2] + b"\xff\xe1" + (len(body) + 2).to_bytes(2, "big") + body + plain[2:]
        )
    want = [Image.open(io.BytesIO(file)).getexif().get(274, 1) % 9 or 1 for file in files]
    batch = Batch.from_samples([*map(as_tensor, files)])
    assert set(want) == {1, 6, 8}
    assert parse_headers(batch)["orientation"].tolist() == want
