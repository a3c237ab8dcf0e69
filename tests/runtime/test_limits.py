"""`max_pixels` and `max_sample_bytes`, and whom the readers and decoders blame."""

import gzip
import io
import json
import os
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from support import images
from support.data.container_files import pipeline, write_recordio, write_tfrecord
from support.pipelines import arrays, assert_equal, build, paths, run
from support.waiting import allocating_less_than

import torchdali
from torchdali import OperatorError, fn, ops, types
from torchdali._image.decode import images as decoding
from torchdali._image.decode.jpeg import format as jpeg
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._runtime.errors import SampleError

PIXELS = images.picture(30, 50)
JPEG = images.encode(PIXELS)
FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "PPM", "AVIF", "TGA"]


def decode(lib, files):
    return fn.decoders.image(files)


def as_pillow(lib, files):
    return ImageAsPillow()(files)


def claiming(kind, side):
    """A small file whose header gives that width and height."""
    file = images.encode(PIXELS, kind, **({"exif": b"abcd"} if kind == "WEBP" else {}))
    true, false = (
        {
            "JPEG": struct.pack(">HH", h, w),
            "PNG": b"IHDR%s" % (body := struct.pack(">IIBB3x", w, h, 8, 2))
            + zlib.crc32(b"IHDR" + body).to_bytes(4, "big"),
            "BMP": struct.pack("<II", w, h),
            "TIFF": struct.pack("<IHHII", w, 257, 4, 1, h),
            "WEBP": (w - 1).to_bytes(3, "little") + (h - 1).to_bytes(3, "little"),
            "GIF": struct.pack("<HH", w, h),
            "JPEG2000": struct.pack(">II", h, w),
            "AVIF": b"ispe" + struct.pack(">4xII", w, h),
            "TGA": struct.pack("<HH", w, h),
            "PPM": b"%d %d" % (w, h),
        }[kind]
        for h, w in [(30, 50), (side, side)]
    )
    assert true in file
    return file.replace(true, false)


def refusal(pipe, message):
    """The fault that a run reports, having allocated next to nothing."""
    with allocating_less_than(32 << 20), pytest.raises(OperatorError, match=message) as caught:
        pipe.run()
    assert isinstance(caught.value.__cause__, SampleError)
    return caught.value.__cause__


def reading(reader, batch_size=1, settings=None, **arguments):
    def graph(lib):
        return getattr(fn.readers, reader)(**arguments)

    return build(torchdali, graph, batch_size=batch_size, **settings or {})


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_huge_claim_is_refused_before_any_allocation(kind, monkeypatch):
    files = [JPEG, claiming(kind, 20000)]
    monkeypatch.setattr(Image.core, "new", None)  # tracemalloc does not see Pillow's memory.
    for graph in (decode, as_pillow, lambda lib, x: fn.peek_image_shape(x)):
        message = r"claims 20000x20000 pixels; the limit is 268435456 \(`max_pixels`\)"
        assert refusal(build(torchdali, graph, files), message).index == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", FORMATS)
def test_the_limit_is_ours_alone_and_pillows_stays_the_users(kind, monkeypatch):
    file = images.encode(PIXELS, kind)
    want = images.pillow(file)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_equal(run(decode, [file], max_pixels=1500), [want])
    assert_equal(
        run(lambda lib, x: fn.decoders.image_crop(x, crop=(30, 48)), [file]), [want[:, 1:49]]
    )
    assert_equal(run(as_pillow, [file]), [want])
    for graph in (decode, as_pillow):
        refusal(build(torchdali, graph, [file], max_pixels=1499), "50x30 pixels; the limit is 1499")
    with pytest.raises(Image.DecompressionBombError):
        images.pillow(file)


def test_the_tiles_of_a_tiff_count_too():
    file = images.encode(PIXELS, "TIFF", tiffinfo={326: 20000, 327: 20000})
    # Pillow writes no tiles, so these stand in for TileWidth and TileLength.
    file = file.replace(b"\x46\1", b"\x42\1", 1).replace(b"\x47\1", b"\x43\1", 1)
    refusal(build(torchdali, decode, [file]), "claims 20000x20000 pixels")


def test_pillow_is_left_as_it_was():
    def state():
        spaces = vars(Image), vars(ImageFile), vars(Image.Image), vars(ImageFile.ImageFile)
        return [value for space in [*spaces, Image.OPEN] for value in space.values()]

    Image.init()
    files, before = [images.encode(PIXELS, kind) for kind in FORMATS], state()
    run(decode, files)
    assert state() == before
    assert not [value for value in before if "torchdali" in str(getattr(value, "__module__", ""))]


@pytest.mark.filterwarnings("error")
def test_a_gifs_first_frame_counts_too(monkeypatch):
    file = images.encode(PIXELS, "GIF", disposal=2)
    want, small_canvas = images.pillow(file), file[:6] + b"\1\0\1\0" + file[10:]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_equal(run(decode, [file, small_canvas]), [want, want])
    monkeypatch.setattr(Image.core, "fill", None)
    huge = small_canvas.replace(struct.pack("<HH", 50, 30), struct.pack("<HH", 20000, 20000))
    refusal(build(torchdali, decode, [huge]), "claims 20000x20000 pixels")


def test_an_icons_image_counts():
    file = images.encode(PIXELS[:16, :16], "ICO", bitmap_format="bmp")
    huge = file.replace(struct.pack("<II", 16, 32), struct.pack("<II", 20000, 40000))
    refusal(build(torchdali, decode, [huge]), "claims 20000x20000 pixels")


def test_compressed_text_in_a_png():
    plain, bomb = images.encode(PIXELS[..., :1], "PNG"), zlib.compress(bytes(40 << 20), 1)

    def with_text(key):
        body = b"zTXt" + key + b"\0\0" + bomb
        return (
            plain[:33]
            + (len(body) - 4).to_bytes(4, "big")
            + body
            + zlib.crc32(body).to_bytes(4, "big")
            + plain[33:]
        )

    assert_equal(run(decode, [with_text(b"Comment")]), [images.pillow(plain)])
    refusal(build(torchdali, decode, [with_text(b"XML:com.adobe.xmp")]), "text is above the limit")


def test_an_operators_own_limit_wins():
    assert_equal(
        run(lambda lib, x: fn.decoders.image(x, max_pixels=1500), [JPEG], max_pixels=9),
        [images.pillow(JPEG)],
    )
    huge = [claiming(kind, 60000) for kind in ("JPEG", "PNG", "TIFF")]
    shapes = run(lambda lib, x: fn.peek_image_shape(x, max_pixels=2**40), huge)
    assert [shape.tolist() for shape in shapes] == [[60000, 60000, 3]] * 3
    with pytest.raises(OperatorError, match="the limit is 9 "):
        ops.decoders.Image(max_pixels=9)(torch.frombuffer(bytearray(JPEG), dtype=torch.uint8))
    with pytest.raises(ValueError, match="`max_pixels` must be positive"):
        run(lambda lib, x: fn.decoders.image(x, max_pixels=0), [JPEG])


def test_images_too_large_for_the_kernels_go_to_the_host(kernels, monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_GPU_PIXELS", 1499)
    files = [JPEG, images.encode(PIXELS[1:])]
    pipe = build(torchdali, lambda _, x: fn.decoders.image(x, device=kernels.decoder_device), files)
    assert_equal(arrays(pipe.run()[0]), [*map(images.pillow, files)])
    assert paths(pipe)["decode.host"] == paths(pipe)["decode.cuda"] > 0


def test_coco_masks(tmp_path):
    (tmp_path / "a").write_bytes(JPEG)
    for side, limit in [(20000, 2**28), (10, 99), (70000, 2**40)]:
        image = {"id": 1, "file_name": "a", "width": side, "height": side}
        (path := tmp_path / "coco").write_text(json.dumps({"images": [image]}))
        arguments = {"file_root": tmp_path, "annotations_file": path, "pixelwise_masks": True}
        pipe = reading("coco", 1, {"max_pixels": limit}, **arguments)
        refusal(pipe, rf"\(a\).*claims {side}x{side} pixels.*`max_pixels`")


def test_fits_files(tmp_path):
    fits = pytest.importorskip("astropy.io.fits")
    for unit in (fits.ImageHDU, fits.CompImageHDU):
        fits.HDUList([fits.PrimaryHDU(), unit(PIXELS[..., 0])]).writeto(tmp_path / unit.__name__)
    (tmp_path / "gz").write_bytes(gzip.compress((tmp_path / "ImageHDU").read_bytes()))
    for name, limit in [
        ("gz", "max_sample_bytes"),
        ("CompImageHDU", "max_sample_bytes"),
        ("CompImageHDU", "max_pixels"),
    ]:
        arguments = {"file_root": tmp_path, "files": [name]}
        assert reading("fits", 1, {limit: 9000}, **arguments).run()[0].shape() == [(30, 50)]
        refusal(reading("fits", 1, {limit: 1499}, **arguments), f"{name}.* 1499 .*`{limit}`")


def test_inflate_and_arrays():
    block = pytest.importorskip("lz4.block").compress(bytes(100), store_size=False)

    def inflate(size):
        return lambda lib, x: fn.decoders.inflate(x, shape=[size], chunk_sizes=[len(block)] * 5)

    def widen(lib, files):
        return fn.decoders.numpy(files, dtype=types.FLOAT)

    refusal(build(torchdali, inflate(10**9), [block * 5]), "claims 5000000000 bytes")
    for graph, file in [(inflate(100), block * 5), (widen, npy(np.zeros(125, "u1")))]:
        assert run(graph, [file], max_sample_bytes=500)[0].nbytes == 500
        pipe = build(torchdali, graph, [file], max_sample_bytes=499)
        refusal(pipe, r"claims 500 bytes; the limit is 499 \(`max_sample_bytes`\)")


@pytest.mark.parametrize("content", [b"", JPEG[:-30], claiming("JPEG", 20000)], ids=len)
def test_a_bad_frame_is_its_sequences_fault(tmp_path, content):
    (folder := tmp_path / "clip").mkdir()
    for frame in range(6):
        (folder / f"{frame}.jpg").write_bytes(content if frame == 5 else JPEG)
    arguments = {"file_root": tmp_path, "sequence_length": 3, "step": 3}
    assert refusal(reading("sequence", 2, **arguments), "clip/5.jpg").index == 1
    pipe = reading("sequence", 1, {"max_sample_bytes": 13499}, **arguments)
    refusal(pipe, "the sequence claims 13500 bytes")


def test_the_odd_array_is_blamed_even_if_it_comes_first():
    files = [npy(np.zeros(shape)) for shape in [(2, 2), 3, 4]]
    assert refusal(build(torchdali, lambda _, x: fn.decoders.numpy(x), files), "is 2-D").index == 0


@pytest.mark.parametrize("error", [MemoryError, ImportError])
def test_a_fault_of_the_machine_is_no_files(monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(jpeg, "decode_jpeg", fail)
    with pytest.raises((MemoryError, OperatorError)) as caught:
        run(decode, [JPEG])
    assert type(caught.value.__cause__ or caught.value) is error


SPOILERS = {"vanished": lambda path: None, "folder": os.mkdir, "fifo": os.mkfifo}


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_file_that_is_replaced_while_it_is_in_use(tmp_path, spoil):
    for number, (reader, cache) in enumerate(
        [("mxnet", None), ("mxnet", "host"), ("numpy", None), ("numpy", "host")]
    ):
        good, bad = files = [tmp_path / f"{name}{number}" for name in ("good", "bad")]
        for path in files:
            if reader == "mxnet":
                write_recordio(path, [(JPEG, 0)])
            else:
                path.write_bytes(npy(PIXELS))
        where = {"path" if reader == "mxnet" else "files": [good, good, bad, good]}
        # The second shard: a batch whose places are not the records' numbers.
        settings = {"exec_async": False, "exec_pipelined": False}
        pipe = reading(reader, 2, settings, cache=cache, shard_id=1, num_shards=2, **where)
        pipe.build()
        bad.unlink()
        SPOILERS[spoil](bad)
        assert refusal(pipe, bad.name).index == 0


@pytest.mark.filterwarnings("ignore:no CUDA device")
@pytest.mark.parametrize("cache", ["host", "gpu"])
@pytest.mark.parametrize("reader", ["file", "mxnet"])
def test_cached_files_keep_their_faults_and_places(kernels, tmp_path, reader, cache):
    contents = [JPEG[:-2], b"", JPEG, JPEG, JPEG[:-30], JPEG, JPEG, JPEG[:-1]]
    for number, content in enumerate(contents):
        (tmp_path / f"{number}.jpg").write_bytes(content)
    where = {"file_root": tmp_path}
    if reader == "mxnet":
        where = write_recordio(tmp_path / "data", [(content, 0) for content in contents])

    def graph(lib):
        files, _ = getattr(fn.readers, reader)(**where, cache=cache)
        return fn.decoders.image(files, device=kernels.decoder_device)

    pipe = build(torchdali, graph, batch_size=2)
    for _ in range(2):
        assert refusal(pipe, "the file is empty").index == 1
        pipe.run()
        assert refusal(pipe, "truncated").index == 0
        assert_equal(arrays(pipe.run()[0]), [images.pillow(JPEG)] * 2)
    assert paths(pipe)["read.cache"]


def test_a_fifo_is_no_container(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    for reader, arguments in [
        ("mxnet", {"path": path}),
        ("caffe", {"path": path}),
        ("webdataset", {"paths": path, "ext": "jpg"}),
    ]:
        with pytest.raises(OperatorError, match="fifo is not a regular file"):
            reading(reader, **arguments).run()


@pytest.mark.parametrize("cache", [None, "host"])
def test_the_checksum_of_a_tfrecords_length(tmp_path, cache):
    files = write_tfrecord(path := tmp_path / "data", [{"n": (7, "int")}] * 2)
    files |= {"features": lambda t: {"n": t.FixedLenFeature([], t.int64, 0)}, "cache": cache}
    record = path.read_bytes()[: path.stat().st_size // 2]
    path.write_bytes(record + record[:8] + bytes(4) + record[12:])
    assert arrays(pipeline("tfrecord", 2, **files).run()[0]) == [7, 7]
    path.write_bytes(record + record[:8] + b"oops" + record[12:])
    assert refusal(pipeline("tfrecord", 2, **files), "checksum of its length").index == 1
