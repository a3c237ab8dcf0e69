"""TIFFs of every layout give the values that were saved, or say what to ask for."""

import importlib.util
import io
import itertools
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import images
from support.images import encode, picture, tiff
from support.pipelines import assert_close, assert_equal, run
from support.waiting import allocating_less_than

from torchdali import OperatorError, fn, ops, types
from torchdali._cli import main

ALL = {"output_type": types.ANY_DATA}
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
TYPES = {
    **{name: types.DALIDataType[name.upper()] for name in ("uint8", "int8", "uint16", "int16")},
    **{name: types.DALIDataType[name.upper()] for name in ("uint32", "int32", "int64", "float64")},
    "uint64": types.UINT64,
    **dict.fromkeys(["float16", "float32"], types.FLOAT),
}


def noise(shape, dtype="uint8"):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 80, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def decode(files, name="image", **arguments):
    return run(lambda lib, x: getattr(fn.decoders, name)(x, **arguments), files)


def peek(files):
    shapes = run(lambda lib, x: fn.peek_image_shape(x, image_type=types.ANY_DATA), files)
    return [tuple(shape) for shape in shapes]


def by_hand(data, width, height, bits, **more):
    """One strip of gray, unless more tags say otherwise."""
    tags = {256: width, 257: height, 258: bits, 262: 1, 273: 8, 279: len(data)}
    tags |= {tifffile.TIFF.TAGS[name]: value for name, value in more.items()}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in sorted(tags.items())]
    head = b"II*\0" + struct.pack("<I", 8 + len(data))
    return b"".join([head, data, struct.pack("<H", len(tags)), *entries, bytes(4)])


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_layout_keeps_its_values(dtype, compression):
    if compression == "lzw":
        pytest.importorskip("imagecodecs")
    rng, files, want = np.random.default_rng(0), [], []
    kinds = [(1, []), (2, [2]), (3, []), (4, [0]), (4, [2]), (13, [0] * 12)]
    for (bands, extras), planar in itertools.product(kinds, [False, True]):
        pixels = noise((19, 21, bands), dtype)
        options = {"photometric": "rgb" if bands in (3, 4) else "minisblack"}
        options |= {"byteorder": rng.choice(["<", ">"]), "bigtiff": rng.random() < 0.3}
        options |= {"tile": (16, 16)} if rng.random() < 0.5 else {"rowsperstrip": 7}
        if compression and (compression == "lzw" or "float" not in dtype) and "int64" not in dtype:
            options["predictor"] = rng.random() < 0.5
        if bands > 1:
            options |= {"planarconfig": 1 + planar, "extrasamples": extras}
        stored = pixels.transpose(2, 0, 1) if planar else pixels
        files.append(tiff(stored.squeeze(), compression=compression, **options))
        want.append(pixels.astype("f4") if dtype == "float16" else pixels)
    got = decode(files, "image_slice", start=[3, 2], end=[20, 18], dtype=TYPES[dtype], **ALL)
    assert_equal(got, [pixels[2:18, 3:20] for pixels in want])
    assert peek(files) == [pixels.shape for pixels in want]


@pytest.mark.parametrize("bits", range(1, 17))
@pytest.mark.parametrize("photometric", [0, 1], ids=["min is white", "min is black"])
def test_packed_depths_reach_white(bits, photometric):
    if bits not in (1, 2, 4, 8, 16) and (bits, photometric) != (12, 1):
        pytest.importorskip("imagecodecs")
    peak = 2**bits - 1
    stored = noise((3, 5, 1), "uint16") >> 16 - bits
    stored[0, :2, 0] = 0, peak
    rows = np.packbits((stored >> np.arange(bits)[::-1] & 1).reshape(3, -1), axis=1)
    data = (stored if bits == 16 else rows).tobytes()
    files = [by_hand(data, 5, 3, bits, PhotometricInterpretation=photometric)]
    levels = stored if photometric else peak - stored
    assert_equal(decode(files), [np.rint(levels / peak * 255).astype("u1").repeat(3, 2)])
    assert_close(decode(files, dtype=types.FLOAT, **ALL), [np.float32(levels / peak)])
    assert_equal(decode(files, dtype=types.UINT16, palette_indices=True), [levels])


def test_what_pillow_writes_needs_no_extra(monkeypatch):
    image = Image.fromarray(picture(40, 50))
    files = [encode(image.convert("1"), "TIFF", compression="group4")]
    files += [encode(image.convert(m), "TIFF", compression="jpeg") for m in ("RGB", "YCbCr", "L")]
    modes = "1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "LAB", "YCbCr"
    for mode, compression in itertools.product(modes, ["raw", "tiff_lzw", "packbits"]):
        if (mode, compression) != ("YCbCr", "raw"):
            files.append(encode(image.convert(mode), "TIFF", compression=compression))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    # Before version 13, Pillow cannot read its own uncompressed YCbCr.
    plain = image.convert("YCbCr")
    assert_equal(decode([encode(plain, "TIFF")]), [np.asarray(plain.convert("RGB"))])
    assert_equal(decode(files), [*map(images.pillow, files)])
    with pytest.raises(OperatorError, match=r"torchdali\[imagecodecs\]"):
        decode([by_hand(bytes(7), 4, 1, 14)])


def test_tiles_of_other_formats():
    pytest.importorskip("imagecodecs")
    pixels = picture(40, 50)
    files = [
        tiff(pixels, compression=c, tile=(16, 32)) for c in ("jpeg", "jpeg2000", "webp", "zstd")
    ]
    files += [tiff(pixels, compression="jpeg", bigtiff=True, byteorder=">")]
    assert_equal(decode(files), [tifffile.imread(io.BytesIO(file)) for file in files])


@pytest.mark.parametrize(
    ("stored", "asked", "advice"),
    [
        ("float32", types.UINT8, "FLOAT"),
        ("float16", types.UINT16, "FLOAT"),
        ("int8", types.UINT8, "INT8"),
        ("int16", types.UINT16, "INT16"),
        ("int32", types.INT16, "INT32"),
        ("uint32", types.UINT8, "UINT32"),
    ],
)
def test_nothing_is_clipped(stored, asked, advice):
    with pytest.raises(OperatorError, match=rf"sample 1.*`dtype=types.{advice}`"):
        decode([encode(picture(8, 8)), tiff(noise((8, 8), stored))], dtype=asked)


def test_conversions_that_lose_nothing():
    fractions, signed = np.float32([[0, 0.5, 1]]), np.int16([[-32767, 0, 32767]])
    gray = {"output_type": types.GRAY}
    assert decode([tiff(fractions)], **gray)[0].ravel().tolist() == [0, 128, 255]
    assert decode([tiff(signed)], dtype=types.FLOAT, **gray)[0].ravel().tolist() == [-1, 0, 1]
    special = np.float64([[[np.nan], [-np.inf], [3]]])
    got = decode([tiff(special[..., 0])], dtype=types.FLOAT, **ALL)[0]
    np.testing.assert_array_equal(got, special)
    with pytest.raises(OperatorError, match=r"types\.FLOAT64"):
        decode([tiff(np.float64([[-1e308, 0]]))], dtype=types.FLOAT)


def test_bands_are_colours_only_if_the_file_allows():
    pixels = noise((8, 9, 5))
    files = [tiff(pixels[..., :3], **BANDS), tiff(pixels, photometric="rgb", planarconfig=1)]
    assert_equal(decode(files), [pixels[..., :3]] * 2)
    for count in (2, 4, 5):
        with pytest.raises(OperatorError, match=rf"{count} bands.*types.ANY_DATA"):
            decode([tiff(pixels[..., :count], **BANDS)])


def test_deep_cmyk_palettes_and_premultiplied_alpha():
    ink = tiff(np.uint16([[[0, 65535, 32768, 0], [0, 0, 0, 65535]]]), photometric="separated")
    assert decode([ink], dtype=types.UINT16)[0].tolist() == [[[65535, 0, 32767], [0, 0, 0]]]
    faint = tiff(np.uint16([[[0, 10, 13107, 13107]]]), photometric="rgb", extrasamples=[1])
    assert decode([faint], dtype=types.UINT16, **ALL)[0].tolist() == [[[0, 50, 65535, 13107]]]
    indices, colours = noise((8, 9)), noise((3, 256), "uint16")
    upper = colours >> 8
    files = [tiff(indices, colormap=table) for table in (colours, upper, upper << 8)]
    want = [table.T[indices] for table in (colours, upper * 257, upper * 257)]
    assert_equal(decode(files, dtype=types.UINT16), want)
    assert_equal(decode(files), [np.uint8(upper.T[indices])] * 3)


def test_pages_that_make_up_one_array_are_bands():
    pixels = noise((14, 15, 6), "uint16")
    planes = pixels.transpose(2, 0, 1)
    files = [tiff(pixels), tiff(planes), tiff(planes, imagej=True), tiff(planes, ome=True)]
    files += [tiff(planes.reshape(2, 3, 14, 15), imagej=True, compression="zlib")]
    assert_equal(decode(files, dtype=types.UINT16, **ALL), [pixels] * 5)
    assert peek(files) == [pixels.shape] * 5
    with pytest.raises(OperatorError, match="ANY_DATA"):
        decode(files[1:2])
    with pytest.raises(OperatorError, match="6 pages are missing"):
        decode([files[1][:2000]], **ALL)
    with pytest.raises(OperatorError, match="which axis has the bands"):
        decode([tiff(noise((7, 8, 9)))], **ALL)


def test_a_page_that_was_taken_out_of_a_stack():
    page = noise((8, 9, 1))
    assert_equal(
        decode([encode(page, "TIFF", description="ImageJ=1.54\nimages=9\n")], **ALL), [page]
    )


def test_separate_pages_give_the_first():
    first, second = picture(9, 8, 1), Image.new("L", (8, 9))
    assert_equal(
        decode([encode(first, "TIFF", save_all=True, append_images=[second])], **ALL), [first]
    )


@pytest.mark.parametrize("dtype", [types.UINT8, types.INT8, types.UINT16, types.FLOAT])
def test_a_file_is_the_same_in_any_batch(backend, dtype):
    files = [encode(picture(20, 30), orientation=6), encode(picture(12, 13, 4), "PNG")]
    files += [tiff(noise((14, 15, 3), "uint16")), tiff(noise((16, 17, 13)), **BANDS)]
    options = {"crop": (9, 10), "dtype": dtype, "device": backend.decoder_device, **ALL}
    alone = [decode([file], "image_crop", **options)[0] for file in files]
    assert_equal(decode(files, "image_crop", **options), alone)


def test_no_part_of_a_file_passes_for_all_of_it():
    pixels = noise((17, 5, 3), "float32")
    files = [tiff(pixels, photometric="rgb", rowsperstrip=4, compression=c) for c in (None, "zlib")]
    files += [encode(picture(17, 5), "TIFF", compression="tiff_lzw")]  # Its tags come last.
    decoder = ops.decoders.Image(dtype=types.FLOAT)
    for file in files:
        for end in [*range(0, len(file), 29), *range(len(file) - 8, len(file))]:
            with pytest.raises(OperatorError, match="cannot decode"):
                decoder(np.frombuffer(file[:end], np.uint8).copy())
    with pytest.raises(OperatorError, match="truncated"):
        decode([by_hand(bytes(64), 8, 8, 8, RowsPerStrip=4)])


@pytest.mark.parametrize("has_imagecodecs", [True, False])
def test_bombs_are_refused_before_they_grow(monkeypatch, has_imagecodecs):
    if not has_imagecodecs:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    zeros = zlib.compress(bytes(40 << 20), 1)
    tiles = {"Compression": 8, "TileWidth": 16000, "TileLength": 16000}
    for file, cause in [
        (by_hand(zeros, 8, 8, 16, Compression=8), "cannot decode"),
        (by_hand(zeros, 9000, 9000, 8, SamplesPerPixel=999), "999 bands.*`max_sample_bytes`"),
        (by_hand(zeros, 8, 8, 8, SamplesPerPixel=999, **tiles), "tiling.*`max_sample_bytes`"),
    ]:
        with allocating_less_than(16 << 20), pytest.raises(OperatorError, match=cause):
            decode([file], **ALL)


def test_a_tile_that_is_a_far_larger_jpeg():
    pytest.importorskip("imagecodecs")
    huge = encode(picture(16, 24, 1)).replace(b"\x08\0\x10\0\x18", b"\x08\xf0\0\xf0\0")
    with pytest.raises(OperatorError, match="far more data"):
        decode([by_hand(huge, 24, 16, 12, Compression=7, PhotometricInterpretation=0)])


def test_check_takes_what_some_decoder_takes(tmp_path, capsys):
    (tmp_path / "depth.tif").write_bytes(tiff(noise((8, 8), "float32")))
    (tmp_path / "scene.tif").write_bytes(scene := tiff(noise((8, 8, 13), "int16"), **BANDS))
    assert main(["check", str(tmp_path)]) == 0
    (tmp_path / "cut.tif").write_bytes(scene[:-9])
    assert main(["check", str(tmp_path)]) == 1
    assert "cut.tif" in capsys.readouterr().out
