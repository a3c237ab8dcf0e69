import struct

import numpy as np
import pytest
from PIL import Image
from support import images, jpeg_writer
from support.images import encode, picture
from support.pipelines import (
    arrays,
    assert_close,
    assert_equal,
    assert_parity,
    build,
    paths,
    resolve,
    run,
)

import torchdali
from torchdali._image.decode.png import costs

RGB, RGBA = picture(90, 121), picture(33, 40, 4)
JPEGS = [
    *(encode(RGB, subsampling=subsampling) for subsampling in range(3)),
    encode(picture(200, 70), progressive=True),
    encode(picture(64, 64, 1)),
]
OTHERS = [
    *(encode(RGB, name) for name in ("PNG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")),
    *(encode(RGBA, name) for name in ("PNG", "TIFF")),
    encode(RGBA, "WEBP", lossless=True),
    encode(Image.fromarray(RGB).convert("P"), "PNG"),
    encode(Image.fromarray(RGB).convert("1"), "PNG"),
    encode(picture(30, 30, 1), "BMP"),
]
GRAY16 = encode(picture(30, 31, 1).astype(np.uint16) * 250, "PNG")


def decoder(backend, name="image", **arguments):
    def graph(lib, encoded, *inputs):
        device = backend.decoder_device if lib is torchdali else "cpu"
        function = getattr(lib.fn.decoders, name)
        return function(encoded, *inputs, device=device, **resolve(lib, arguments))

    return graph


@pytest.mark.parametrize("output_type", ["RGB", "BGR", "GRAY", "YCbCr"])
@pytest.mark.parametrize("files", [JPEGS, [*OTHERS, GRAY16]], ids=["jpeg", "others"])
def test_formats_and_colour_spaces(dali, backend, files, output_type):
    if backend.name != "native" and files is not JPEGS:
        pytest.skip("the host decodes these; test_odd_files_in_one_batch covers their upload")
    graph = decoder(backend, output_type=f"types.{output_type}")
    if output_type != "YCbCr":
        assert_parity(dali, graph, files)
        return
    # DALI converts in float32, so a value within 1e-5 of a half may round the other way.
    got, want = (
        np.concatenate([a.ravel() for a in arrays(build(lib, graph, files).run()[0])])
        for lib in (torchdali, dali)
    )
    assert abs(got.astype(int) - want).max() <= 1
    assert (got == want).mean() > 0.999


def test_any_data_keeps_the_channels(backend):
    gray = picture(20, 30, 1)
    files = [encode(gray), encode(RGB), encode(RGBA, "PNG"), encode(RGBA[..., :2], "PNG")]
    want = [images.pillow(files[0])[..., :1], images.pillow(files[1]), RGBA, RGBA[..., :2]]
    assert_equal(run(decoder(backend, output_type="types.ANY_DATA"), files), want)


@pytest.mark.parametrize("dtype", ["UINT16", "INT16", "INT8", "FLOAT"])
def test_wider_types_are_stretched(dali, backend, dtype):
    assert_parity(
        dali,
        decoder(backend, dtype=f"types.{dtype}"),
        JPEGS + OTHERS[4:6] * (backend.name != "gpu"),
        compare=assert_close,
    )


def test_odd_files_in_one_batch(backend, monkeypatch):
    monkeypatch.setattr(costs, "suits_the_gpu", lambda stream, *_: stream > 0)
    cmyk = encode(images.cmyk(40, 50))
    at = cmyk.index(b"Adobe") + 11
    ycck = cmyk[:at] + b"\2" + cmyk[at + 1 :]
    files = [JPEGS[-1], cmyk, JPEGS[0], ycck, *OTHERS, encode(RGB, "GIF")]
    pipe = build(torchdali, decoder(backend), files)
    assert_equal(arrays(pipe.run()[0]), [images.pillow(file) for file in files])
    assert paths(pipe)[backend.decode_path] == (6 if "cuda" in backend.decode_path else len(files))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_orientation_with_a_crop(backend, format):
    files = [encode(RGB, format, orientation) for orientation in range(1, 9)]
    got = run(decoder(backend, "image_crop", crop=(30, 41), crop_pos_x=0.0, crop_pos_y=1.0), files)
    assert_equal(got, [images.pillow(file)[-30:, :41] for file in files])
    stored = images.pillow(files[0])
    assert_equal(run(decoder(backend, adjust_orientation=False), files), [stored] * 8)


def test_orientation_as_in_dali(dali, backend):
    files = [encode(RGB, orientation=orientation) for orientation in range(1, 9)]
    assert_parity(dali, decoder(backend), files)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("image_crop", {"crop": (20, 33)}),
        ("image_crop", {"crop_h": 5, "crop_w": 64, "crop_pos_y": 0.05, "rounding": "truncate"}),
        ("image_slice", {"start": [3, 9], "shape": [40, 11]}),
        ("image_slice", {"rel_start": [0.125, 0.25], "rel_end": [0.77, 0.5]}),
        ("image_slice", {"rel_start": [0.33], "rel_shape": [0.33], "axes": [0]}),
        ("image_slice", {"end": [10, 50], "axis_names": "HW"}),
        ("image_slice", {"start": [7], "axes": [-2]}),
    ],
    ids=str,
)
def test_windows(dali, backend, name, arguments):
    assert_parity(dali, decoder(backend, name, **arguments), JPEGS)


@pytest.mark.parametrize("form", ["fractions", "float pixels", "int pixels"])
def test_slice_from_inputs(dali, backend, form):
    anchors, shapes = np.random.default_rng(0).uniform(0.05, 0.5, (2, len(JPEGS), 2)).astype("f4")
    if form != "fractions":
        anchors, shapes = (
            np.array(a * 60, "i4" if "int" in form else "f4") for a in (anchors, shapes)
        )
    flags = dict.fromkeys(["normalized_anchor", "normalized_shape"], form != "float pixels")
    assert_parity(
        dali, decoder(backend, "image_slice", **flags), JPEGS, list(anchors), list(shapes)
    )


@pytest.mark.parametrize("sampling", [[(2, 2), (1, 1), (1, 1)], [(1, 4), (1, 1), (1, 1)], None])
def test_host_decoding_that_stops_early_is_exact(sampling):
    tall = picture(300, 40)
    files = [jpeg_writer.write(300, 40, sampling, restart_interval=2)] if sampling else []
    progressive = encode(tall, progressive=True)
    # Without its last scans, libjpeg smooths blocks with their neighbours.
    files += [progressive, progressive[: progressive.index(b"\xff\xda", 900)] + b"\xff\xd9"]
    # libjpeg passes over a stray marker while it looks for a restart marker, but not otherwise.
    restarts = encode(tall, progressive=True, restart_marker_rows=1)
    at = restarts.rindex(b"\xff\xd0")
    files += [restarts[:at] + b"\xff\x92" + restarts[at:]]
    for file in files:
        heights = range(1, 300, 7)
        got = run(
            lambda lib, x, end: lib.fn.decoders.image_slice(x, end=end, axes=[0]),
            [file] * len(heights),
            list(map(np.array, heights)),
        )
        assert_equal(got, [images.pillow(file)[:height] for height in heights])


@pytest.mark.parametrize(
    ("size", "arguments"),
    [
        ((75, 100), {}),
        ((20, 200), {"random_area": [0.1, 0.9]}),
        ((200, 20), {"random_area": [0.5, 1.0]}),
        ((80, 80), {"random_aspect_ratio": [2, 4], "random_area": [0.2, 0.4], "num_attempts": 1}),
    ],
)
def test_random_windows_are_distributed_as_in_dali(dali, size, arguments):
    file = encode(np.dstack([*np.indices(size), np.zeros(size)]).astype(np.uint8), "BMP")

    def quantiles(lib):
        pipe = build(
            lib, lambda lib, x: lib.fn.decoders.image_random_crop(x, **arguments), [file] * 3000
        )
        windows = [(*w.shape[:2], *w[0, 0, :2]) for w in arrays(pipe.run()[0])]
        return np.array([[np.mean(c <= v) for v in range(200)] for c in np.transpose(windows)])

    # Kolmogorov-Smirnov: two draws of 3,000 from one distribution differ by more 1 time in 1,000.
    assert abs(quantiles(torchdali) - quantiles(dali)).max() < 1.95 * (2 / 3000) ** 0.5


@pytest.mark.parametrize(
    "arguments",
    [{}, {"adjust_orientation": False}, {"image_type": "types.ANY_DATA"}, {"dtype": "types.FLOAT"}],
    ids=str,
)
def test_peek_image_shape(dali, arguments):
    files = [*JPEGS, *OTHERS, *(encode(RGB, name, 6) for name in ("JPEG", "PNG", "TIFF"))]
    assert_parity(dali, lambda lib, x: lib.fn.peek_image_shape(x, **resolve(lib, arguments)), files)


def test_damaged_pngs_get_pillows_verdict():
    rng, file = np.random.default_rng(0), encode(RGBA, "PNG")
    for at in rng.integers(41, len(file) - 24, 200):
        damaged = file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :]
        try:
            want = images.pillow(damaged)
        except OSError:
            with pytest.raises(torchdali.OperatorError, match="cannot decode"):
                torchdali.ops.decoders.Image()(damaged)
        else:
            assert_equal([torchdali.ops.decoders.Image()(damaged).numpy()], [want])


def test_rarer_formats():
    files = [encode(RGB, name) for name in ("PCX", "QOI", "DDS", "SGI", "TGA", "ICO")]
    files += [encode(RGBA, "TGA", rle=True), encode(RGBA, "ICO", bitmap_format="bmp")]
    files += [encode(Image.fromarray(RGB).convert(mode), "TGA") for mode in ("P", "LA")]
    files += [encode(Image.fromarray(RGB).convert("1"), "XBM")]
    files += [
        encode(RGB, name, save_all=True, append_images=[Image.new("RGB", (121, 90))])
        for name in ("GIF", "PNG", "WEBP", "MPO")
    ]
    planes = RGB.transpose(2, 0, 1).tobytes()
    files += [b"8BPS" + struct.pack(">H6xHIIHH14x", 1, 3, 90, 121, 8, 3) + planes]
    got = run(lambda lib, x: lib.fn.decoders.image_slice(x, start=[3, 2]), files)
    assert_equal(got, [images.pillow(file)[2:, 3:] for file in files])


def test_formats_that_run_outside_programs_are_refused():
    with pytest.raises(torchdali.OperatorError, match=r"supported format.*PS-Adobe"):
        torchdali.ops.decoders.Image()(encode(RGB, "EPS"))


def test_png_suite():
    files = [path.read_bytes() for path in images.shared_files("pngsuite/*.png")]
    for file, got in zip(files, run(lambda lib, x: lib.fn.decoders.image(x), files), strict=True):
        if file[24:26] != b"\x10\0":  # Pillow clips 16-bit gray instead of scaling it.
            assert_equal([got], [images.pillow(file)])


HUGE = JPEGS[0].replace(b"\x08\x00\x5a\x00\x79", b"\x08\xff\x00\xff\x00")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a valid image.*<html>"),
        (JPEGS[0][:100], "header is cut off"),
        (JPEGS[0][: len(JPEGS[0]) // 2], "truncated"),
        (OTHERS[0][: len(OTHERS[0]) // 2], "truncated"),
        (HUGE, "claims 65280x65280 pixels"),
    ],
    ids=["empty", "text", "cut header", "cut scan", "cut png", "huge"],
)
def test_bad_files_are_named(backend, tmp_path, content, cause):
    (tmp_path / "good.jpg").write_bytes(JPEGS[0])
    (tmp_path / "bad.jpg").write_bytes(content)

    def graph(lib):
        files, _ = lib.fn.readers.file(file_root=tmp_path, files=["good.jpg", "bad.jpg"])
        decoded = lib.fn.decoders.image(files, device=backend.decoder_device)
        return lib.fn.resize(decoded, size=8)

    expected = rf"(?s)fn.decoders.image failed on sample 1 \(bad.jpg\).*{cause}.*decoded = lib"
    with pytest.raises(torchdali.OperatorError, match=expected):
        build(torchdali, graph, batch_size=2).run()


@pytest.mark.parametrize(
    ("name", "arguments", "files", "message"),
    [
        ("image", {"device": "gpu"}, JPEGS, "'cpu', 'mixed'"),
        ("image", {}, [RGB], "1-D array of uint8"),
        ("image_crop", {"crop": (100, 10)}, JPEGS, "out of bounds"),
        ("image_slice", {"start": [9, 9], "end": [3, 20]}, JPEGS, "no valid size"),
        ("image_random_crop", {"random_area": [0.9, 0.1]}, JPEGS, "random_area"),
    ],
)
def test_refusals(name, arguments, files, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda lib, x: getattr(lib.fn.decoders, name)(x, **arguments), files)
