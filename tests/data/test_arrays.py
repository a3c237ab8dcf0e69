"""The readers and decoders of arrays: NumPy, FITS and LZ4."""

import gzip
import io

import numpy as np
import pytest
from support.pipelines import arrays, assert_equal, assert_parity, build, paths, resolve, run

import torchdali
from torchdali import OperatorError
from torchdali._data.npy import file_windows

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "?"]


def numbers(shape, dtype="f4"):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def save(folder, contents, suffix="npy"):
    files = [folder / f"{index}.{suffix}" for index in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content if isinstance(content, bytes) else npy(content))
    return [*map(str, files)]


def read(files, **arguments):
    return run(lambda lib: lib.fn.readers.numpy(files=files, **arguments), batch_size=len(files))


VOLUMES = [numbers((6, 7, 10)), np.asfortranarray(numbers((8, 9, 11))), numbers((7, 12, 9))]


@pytest.fixture(params=["local", "cache", "url"])
def route(request):
    """Reads files in each of the ways that their bytes can take."""
    if request.param == "url":
        pytest.importorskip("fsspec")
    prefix, cache = "file://" * (request.param == "url"), "host" * (request.param == "cache")
    return lambda files, **more: read([prefix + f for f in files], cache=cache or None, **more)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_as_in_dali(dali, tmp_path, device, dtype):
    files = save(tmp_path, [volume.astype(dtype) for volume in VOLUMES])

    def graph(lib):
        return lib.ops.NumpyReader(files=files, device=device if lib is torchdali else "cpu")()

    assert_parity(dali, graph, batch_size=3)


def test_byte_orders_versions_scalars_and_empty_arrays(tmp_path, route):
    stored = [npy(v.astype(">f4"), (index + 1, 0)) for index, v in enumerate(VOLUMES)]
    assert_equal(route(save(tmp_path, stored)), VOLUMES)
    got = route(save(tmp_path, stored), roi_start=[1, 2, 3], roi_end=[4, 7, 5])
    assert_equal(got, [volume[1:4, 2:7, 3:5] for volume in VOLUMES])
    long_header = numbers((1,) * 30 + (2,))
    text = f"{{'descr':'<f4','fortran_order':False,'shape':{long_header.shape}}}".ljust(501) + "\n"
    padded = b"\x93NUMPY\1\0" + (502).to_bytes(2, "little") + text.encode() + long_header.tobytes()
    assert_equal(route(save(tmp_path, [padded]), roi_start=0), [long_header])
    for samples in ([np.array(3.5), np.array(-1.0)], [numbers((0, 3)), numbers((2, 0))]):
        assert_equal(route(save(tmp_path, samples)), samples)


@pytest.mark.parametrize(
    "arguments",
    [
        {"roi_start": [1, 2, 3], "roi_shape": [2, 0, 4]},
        {"roi_start": 1, "roi_end": []},
        {"roi_end": [5, 3], "roi_axes": [-1, 0]},
        {"rel_roi_start": [0.25, 0.5, 0.15], "rel_roi_shape": [0.25, 0.3, 0.5]},
        {"roi_start": [2], "rel_roi_end": [0.75], "roi_axes": [1]},
        {"roi_start": [-2, 3, 8], "roi_shape": [5, 9, 2], "out_of_bounds_policy": "trim_to_shape"},
        {"roi_start": [-2, 3, 8], "roi_shape": 7, "out_of_bounds_policy": "pad", "fill_value": 3.7},
        {"roi_start": 30, "roi_shape": 2, "out_of_bounds_policy": "pad", "fill_value": -1e6},
    ],
    ids=str,
)
def test_regions_as_in_dali(dali, tmp_path, route, arguments):
    files = save(tmp_path, [volume.astype("i2") for volume in VOLUMES])
    want = build(dali, lambda lib: lib.fn.readers.numpy(files=files, **arguments), batch_size=3)
    assert_equal(route(files, **arguments), arrays(want.run()[0]))


def test_regions_for_each_sample(dali, tmp_path):
    files, rng = save(tmp_path, VOLUMES), np.random.default_rng(0)

    def graph(lib, start, shape):
        settings = {"roi_axes": [2, 0], "out_of_bounds_policy": "pad"}
        return lib.fn.readers.numpy(files=files, roi_start=start, rel_roi_shape=shape, **settings)

    assert_parity(dali, graph, [*rng.integers(-3, 6, (3, 2), "i4")], [*rng.random((3, 2), "f4")])


def test_large_windows_are_shared_between_threads(tmp_path):
    rng, big = np.random.default_rng(0), numbers((3, 90, 50, 70))
    files = save(tmp_path, [big, big[:, :80]])
    for _ in range(12):
        start = rng.integers(0, 2, 4) * rng.integers(0, [2, 30, 40, 69])
        want = [array[tuple(slice(s, None) for s in start)] for array in (big, big[:, :80])]
        assert_equal(read(files, roi_start=start), want)


def test_rows_of_bytes_at_every_alignment(tmp_path):
    big = np.random.default_rng(0).integers(0, 256, (70, 400), np.uint8)
    files = save(tmp_path, [big])
    for width in (127, 128, 129, 191, 193, 333):
        assert_equal(
            read(files, roi_start=[1, 3], roi_shape=[67, width]), [big[1:68, 3:][:, :width]]
        )


@pytest.mark.parametrize("cut", ["roi", "crop", "slice", "padded slice"])
def test_only_the_window_is_read(dali, tmp_path, monkeypatch, cut):
    files, sizes, read_windows = save(tmp_path, VOLUMES), [], file_windows.read_windows

    def spy(*arguments):
        sizes.append(len(data := read_windows(*arguments)))
        return data

    def graph(lib):
        if cut == "roi":
            return lib.fn.readers.numpy(files=files, roi_start=2, roi_shape=[2, 3, 4])
        volumes = lib.fn.reshape(lib.fn.readers.numpy(files=files), layout="DHW")
        if cut == "crop":
            volumes = lib.fn.readers.numpy(files=files, roi_end=[4], roi_axes=[2])
            return lib.fn.crop(lib.fn.reshape(volumes, layout="HWC"), crop=[2, 3], crop_pos_x=0.8)
        window = {
            "start": [1, 2, 3 if cut == "slice" else -2],
            "end": [3, 5, 7 if cut == "slice" else 4],
        }
        return lib.fn.slice(volumes, axes=[0, 1, 2], out_of_bounds_policy="pad", **window)

    monkeypatch.setattr(file_windows, "read_windows", spy)
    assert_parity(dali, graph, batch_size=3)
    assert set(sizes) == {3 * 2 * 3 * 4 * 4}


@pytest.mark.parametrize(("layout", "kernel"), [("CDHW", "copy_strided"), ("DHWC", "copy_window")])
def test_volumes_are_cropped_and_flipped_by_the_copy_kernels(dali, backend, layout, kernel):
    def graph(lib, volumes, flags):
        volumes = lib.fn.crop(volumes, crop=[9, 10, 11], crop_pos_z=0.9, crop_pos_x=0.1)
        return lib.fn.flip(volumes, horizontal=flags, depthwise=1 - flags, vertical=1)

    volumes = [numbers((12 + i, 13, 14 - i, 15)) for i in range(3)]
    flags = [np.array(flag, "i4") for flag in (0, 1, 1)]
    pipe = assert_parity(dali, graph, volumes, flags, layout=layout, device=backend.device)
    backend.assert_ran(pipe, kernel)
    assert not paths(pipe)["sample.torch"]


def test_two_readers_with_one_seed_stay_in_step(tmp_path, device):
    files = save(tmp_path, [np.full((1, 4, 5, 6), index, "u1") for index in range(10)])

    def graph(lib):
        for part in (files[:5], files[5:]):
            volumes = lib.fn.readers.numpy(files=part, random_shuffle=True, seed=3)
            patches = lib.fn.crop(lib.fn.reshape(volumes, layout="CDHW"), crop=[2, 2, 2])
            yield patches.gpu() if device == "gpu" else patches

    pipe = build(torchdali, lambda lib: [*graph(lib)], batch_size=2)
    for _ in range(12):
        first, second = map(arrays, pipe.run())
        assert_equal([patch + 5 for patch in first], second)


def sources(library, count, **arguments):
    pipe = build(library, lambda lib: lib.fn.readers.numpy(**arguments), batch_size=count)
    return [sample.source_info() for sample in pipe.run()[0]]


def test_folders_and_lists(dali, tmp_path):
    for name in ("b.npy", "z 1.npy", "s/z.npy", "s/é.npy", "B/k.npy", "s/x.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(npy(VOLUMES[0]))
    (listed := tmp_path / "list").write_text("s/é.npy\nz 1.npy\n")
    root = {"file_root": str(tmp_path)}
    for arguments in (root, root | {"file_filter": "z*"}, {"file_list": str(listed)}):
        assert sources(torchdali, 6, **arguments) == sources(dali, 6, **arguments)
    for encoding in ("utf-8-sig", "utf-16"):
        listed.write_bytes('\r\ns\\é.npy \r\n\r\n"z 1.npy"'.encode(encoding))
        assert sources(torchdali, 3, file_list=listed) == ["s/é.npy", "z 1.npy", "s/é.npy"]
    (tmp_path / "._b.npy").write_bytes(b"litter")
    (tmp_path / "b.npy").rename(tmp_path / "b.NPY")
    assert sources(torchdali, 2, **root) == ["./b.NPY", "./z 1.npy"]


def test_a_remote_folder(tmp_path):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.pipe({f"/{tmp_path.name}/{i}.npy": npy(volume) for i, volume in enumerate(VOLUMES)})
    root = f"memory://{tmp_path.name}"
    got = run(lambda lib: lib.fn.readers.numpy(file_root=root, roi_start=2), batch_size=3)
    assert_equal(got, [volume[2:, 2:, 2:] for volume in VOLUMES])
    memory.rm(root, recursive=True)


class Unpicklable:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


GOOD = npy(VOLUMES[0])
BAD_FILES = {
    "it is empty": b"",
    "not a .npy file.*npz": b"PK\3\4" + bytes(40),
    "cut off at offset 50": GOOD[:50],
    "cut off at offset 1807; its header asks for 1808": GOOD[:-1],
    "asks for 168000000000128": GOOD.replace(b"10), }" + b" " * 11, b"1" + b"0" * 12 + b"), }"),
    "claims the shape": GOOD.replace(b"(6, ", b"(-6,"),
    "header is damaged": GOOD.replace(b"descr", b"descx"),
    "pickled": npy(np.array([Unpicklable()])),
    "complex64 is not supported": npy(numbers((2,), "c8")),
    "2-D float32, but others of its batch are 3-D": npy(numbers((2, 2))),
    "3-D int16, but": npy(numbers((2, 2, 2), "i2")),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files_are_named(tmp_path, route, cause):
    with pytest.raises(OperatorError, match=rf"readers.numpy failed on sample 1 .*1.npy.*{cause}"):
        route(save(tmp_path, [GOOD, BAD_FILES[cause]]), roi_shape=1)


def test_a_missing_file_is_named(tmp_path, route):
    with pytest.raises(OperatorError, match=r"sample 1 .*cannot read .*lost.npy"):
        route([*save(tmp_path, [GOOD]), str(tmp_path / "lost.npy")], roi_shape=1)


def test_a_file_that_shrinks_after_its_header_was_read(tmp_path, monkeypatch):
    files, read_windows = save(tmp_path, [GOOD]), file_windows.read_windows
    monkeypatch.setattr(
        file_windows, "read_windows", lambda *a: save(tmp_path, [GOOD[:200]]) and read_windows(*a)
    )
    with pytest.raises(OperatorError, match=r"readers.numpy failed.*0.npy: it changed"):
        run(lambda lib: lib.fn.crop(lib.fn.readers.numpy(files=files), crop=[2, 2]), batch_size=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"roi_start": 5, "roi_shape": 2}, r"0.npy.*out of bounds"),
        ({"roi_start": [1, 2]}, "region of interest.*needs 1 or 3 values"),
        ({"roi_start": 3, "roi_end": 2}, "no valid size"),
        ({"roi_start": 1, "roi_axes": [3]}, "do not exist"),
        ({"roi_end": 1, "rel_roi_shape": 0.5}, "at most one of"),
        ({"file_list": "list.txt"}, "not both"),
        ({"cache": "gpu"}, 'cache="host"'),
    ],
)
@pytest.mark.filterwarnings("ignore:no CUDA device")
def test_refusals(tmp_path, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        read(save(tmp_path, VOLUMES), **arguments)


@pytest.mark.parametrize("dtype", [None, "types.UINT8", "types.FLOAT"])
def test_decoding_npy_files(dali, dtype):
    types = ["f4", "f8", "i2"] if dtype else ["f4"] * 3
    files = [npy((v * 3.5 - 20).astype(t, order="C")) for v, t in zip(VOLUMES, types, strict=True)]
    assert_parity(
        dali, lambda lib, x: lib.fn.decoders.numpy(x, **resolve(lib, {"dtype": dtype})), files
    )


def test_decoding_fortran_order_and_the_other_byte_order(device):
    files = [npy(volume.astype(">f4")) for volume in VOLUMES]
    assert_equal(run(lambda lib, x: lib.fn.decoders.numpy(x), files, device=device), VOLUMES)


@pytest.mark.parametrize("cause", BAD_FILES)
def test_the_decoder_names_bad_samples(cause):
    with pytest.raises(OperatorError, match=rf"sample 1.*{cause}"):
        run(lambda lib, x: lib.fn.decoders.numpy(x), [GOOD, BAD_FILES[cause]])


@pytest.fixture
def fits():
    return pytest.importorskip("astropy.io.fits")


def fits_file(fits, primary, *units):
    fits.HDUList([fits.PrimaryHDU(primary), *units]).writeto(file := io.BytesIO())
    return file.getvalue()


def read_fits(folder, contents, **arguments):
    save(folder, contents, "fits")

    def graph(lib):
        return lib.fn.experimental.readers.fits(file_root=folder, **arguments)

    return [*map(arrays, build(torchdali, graph, batch_size=len(contents)).run())]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"])
def test_fits_images(fits, tmp_path, device, dtype):
    want = [volume.astype(dtype) for volume in VOLUMES]
    files = [fits_file(fits, None, fits.ImageHDU(image)) for image in want]
    files[1] = gzip.compress(files[1])
    assert_equal(*read_fits(tmp_path, files, device=device), want)


def test_fits_choice_compression_and_scaling(fits, tmp_path):
    plain, counts, levels = numbers((5, 6), "u1"), numbers((30, 40), "u2"), numbers((4, 3))
    scaled = fits.ImageHDU(levels / 2 + 7)
    scaled.scale("int16", bscale=0.5, bzero=7)
    packed = [fits.CompImageHDU(counts, compression_type=kind) for kind in ("RICE_1", "GZIP_2")]
    files = [fits_file(fits, plain, unit, scaled) for unit in packed]
    got = read_fits(tmp_path, files, hdu_indices=[3, 1, 2])
    for output, want in zip(got, (levels / 2 + 7, plain, counts), strict=True):
        assert_equal(output, [want] * 2)
    got = read_fits(tmp_path, files, dtypes=[torchdali.types.FLOAT])
    assert_equal(*got, [counts.astype("f4")] * 2)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"])
def test_fits_images_as_in_dali(dali, fits, tmp_path, device, dtype):
    contents = [fits_file(fits, None, fits.ImageHDU(volume.astype(dtype))) for volume in VOLUMES]
    save(tmp_path, contents, "fits")

    def graph(lib):
        where = device if lib is torchdali else "cpu"
        return lib.fn.experimental.readers.fits(file_root=str(tmp_path), device=where)

    assert_parity(dali, graph, batch_size=4)


@pytest.mark.parametrize("kind", ["RICE_1", "GZIP_1", "GZIP_2"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4"])
def test_fits_choice_compression_and_scaling_as_in_dali(dali, fits, tmp_path, kind, dtype):
    scaled = fits.ImageHDU(numbers((4, 3)) / 2 + 7)
    scaled.scale("int16", bscale=0.5, bzero=7)
    packed = fits.CompImageHDU(numbers((30, 40), dtype), compression_type=kind)
    content = fits_file(fits, numbers((5, 6), "u1"), packed, scaled)
    files = save(tmp_path, [content], "fits") + save(tmp_path, [gzip.compress(content)], "fits.gz")

    def graph(lib):
        return lib.fn.experimental.readers.fits(files=files, hdu_indices=[3, 1, 2])

    assert_parity(dali, graph, batch_size=2)


def test_a_fits_file_in_several_gzip_members(fits, tmp_path):
    image = numbers((30, 40), "i2")
    content = fits_file(fits, None, fits.ImageHDU(image))
    packed = gzip.compress(content[:4000]) + gzip.compress(content[4000:])
    assert_equal(*read_fits(tmp_path, [packed]), [image])


@pytest.mark.filterwarnings("ignore:File may have been truncated")
def test_bad_fits_files_are_named(fits, tmp_path):
    image = numbers((90, 90), "i2")
    good, packed = (fits_file(fits, None, u(image)) for u in (fits.ImageHDU, fits.CompImageHDU))
    table = fits.BinTableHDU.from_columns([fits.Column("a", "J", array=[1])])
    huge = packed.replace(b"ZNAXIS1 =" + b"90".rjust(21), b"ZNAXIS1 =" + b"2000000000".rjust(21))
    for content, cause in [
        (b"", "empty"),
        (GOOD, "not a FITS file"),
        (good[:7000], "cut off at offset 7000"),
        (packed[:7000], "cut off at offset 7000"),
        (gzip.compress(good)[:900], "cut off at offset 900"),
        (huge, "the limit is"),
        (fits_file(fits, image), "no HDU 2.*count from 1"),
        (fits_file(fits, image, table), "HDU 2 has no image"),
        (fits_file(fits, None, fits.ImageHDU(image[0])), "1-D int16, but 2-D int16"),
    ]:
        with pytest.raises(OperatorError, match=rf"sample 1 \(./1.fits\).*{cause}"):
            read_fits(tmp_path, [good, content])


def summed(fits, unit, checksum=True):
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(file := io.BytesIO(), checksum=checksum)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["ImageHDU", "CompImageHDU"])
@pytest.mark.parametrize("checksum", [True, "datasum"])
def test_the_datasum_of_a_fits_image_is_checked(fits, tmp_path, kind, checksum):
    image = numbers((31, 41), "u2")
    good = summed(fits, getattr(fits, kind)(image), checksum)
    assert_equal(*read_fits(tmp_path, [good, gzip.compress(good)]), [image] * 2)
    bad = bytearray(good)
    bad[len(good.rstrip(b"\0")) - 9] ^= 1
    with pytest.raises(OperatorError, match=r"1\.fits.*HDU 2 does not match its checksum"):
        read_fits(tmp_path, [good, bytes(bad)])


def test_the_sums_of_an_edited_fits_header_count_as_stale(fits, tmp_path):
    with fits.open(io.BytesIO(summed(fits, fits.ImageHDU(numbers((31, 41), "i2"))))) as units:
        cropped = fits.ImageHDU(units[1].data[:9], units[1].header)
    content = summed(fits, cropped, checksum=False)
    assert b"DATASUM" in content[2880:]
    assert_equal(*read_fits(tmp_path, [content]), [cropped.data.astype("i2")])


def test_tiles_that_crash_older_astropys_are_refused(fits, tmp_path):
    image = numbers((2, 36, 40), "i4")
    rice, tiled = (
        fits_file(fits, None, fits.CompImageHDU(image, None, None, kind, (1, 16, 16)))
        for kind in ("RICE_1", "HCOMPRESS_1")
    )
    assert_equal(*read_fits(tmp_path, [rice, tiled]), [image] * 2)
    for content, cause in [
        (
            rice.replace(b"ZVAL2   =" + b"4".rjust(21), b"ZVAL2   =" + b"9999".rjust(21)),
            "9999 bytes",
        ),
        (tiled.replace(b"\xdd\x99\0\0\0\x10", b"\xdd\x99\0\0\x10\x10", 1), "tile.*is damaged"),
    ]:
        with pytest.raises(OperatorError, match=rf"0\.fits.*{cause}"):
            read_fits(tmp_path, [content, rice])


def test_inflating_whole_samples(deflate, device):
    want = [*VOLUMES, numbers((0, 2, 2))]

    def graph(lib, data, shape):
        return lib.fn.experimental.inflate(data, shape=shape, dtype=lib.types.FLOAT, layout="DHW")

    shapes = [np.array(array.shape, "i4") for array in want]
    (got,) = build(torchdali, graph, [*map(deflate, want)], shapes, device=device).run()
    assert got.layout() == "DHW"
    assert_equal(arrays(got), want)


@pytest.mark.parametrize("given", [["offsets"], ["sizes"], ["offsets", "sizes"]], ids=str)
def test_inflating_chunks(deflate, given):
    want = [numbers((count, 9, 8), "u1") // 40 for count in (3, 0, 1, 4, 0)]
    gap = b"gap" * (len(given) - 1)
    chunks = [[deflate(frame) + gap for frame in frames] for frames in want]
    sizes = [np.array([*map(len, sample)], "i4") for sample in chunks]
    offsets = [(size.cumsum() - size).astype("i4") for size in sizes]

    def graph(lib, data, offsets, sizes):
        places = {"offsets": offsets, "sizes": sizes - len(gap)}
        arguments = {f"chunk_{name}": places[name] for name in given}
        return lib.fn.decoders.inflate(
            data, shape=[9, 8], layout="HW", sequence_axis_name="D", **arguments
        )

    (got,) = build(torchdali, graph, [*map(b"".join, chunks)], offsets, sizes).run()
    assert got.layout() == "DHW"
    assert_equal(arrays(got), want)


def test_the_shape_bounds_what_is_inflated(deflate):
    def inflate(**arguments):
        return run(lambda lib, x: lib.fn.decoders.inflate(x, **arguments), [deflate(ones)])

    ones = np.ones(1000, "u1")
    assert_equal(inflate(shape=1003), [np.pad(ones, (0, 3))])
    for arguments, message in [
        ({"shape": 999}, "sample 0.*more than the 999 bytes"),
        ({"shape": 0}, "sample 0.*more than the 0 bytes"),
        ({"shape": [-1, -4]}, "negative"),
        ({"shape": [2**20, 2**20]}, "over the 2 GB"),
        ({"shape": 1000, "chunk_sizes": [5000]}, "does not lie within"),
        ({"shape": 1000, "chunk_offsets": [4, 0]}, "does not lie within"),
        ({"shape": 1000, "chunk_offsets": [0], "chunk_sizes": [1, 2]}, "1 `chunk_offsets` for 2"),
        ({"shape": 1000, "layout": "HW"}, "does not fit"),
        ({"shape": 1000, "algorithm": "zstd"}, "LZ4"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            inflate(**arguments)
