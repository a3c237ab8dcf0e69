"""Small files that decompress to gigabytes are refused by name, before they take memory."""

import gzip
import io
import lzma
import struct
import tarfile

import numpy as np
import pytest
from support.data.container_files import MAGIC, pipeline, without_index, write_numbers
from support.pipelines import build
from support.sounds import encode
from support.waiting import allocating_less_than

import torchdali
from torchdali import OperatorError, fn
from torchdali._data.fits import images as fits
from torchdali._ops.audio.decode import sound_file
from torchdali._runtime import memory
from torchdali._storage import compression, contents
from torchdali._storage.fetcher import Fetcher

HUGE = 6 << 30


@pytest.fixture(scope="module")
def zeros():
    return gzip.compress(bytes(4 << 20)) * 1600


@pytest.fixture
def refuses(monkeypatch):
    """Also checks how much was decompressed, and how much memory that took."""
    sizes, pieces = [], compression.pieces

    def counted(*arguments):
        for piece in pieces(*arguments):
            sizes.append(len(piece))
            yield piece

    def refuses(pipe, cause):
        refusal = pytest.raises(OperatorError, match=cause)
        with allocating_less_than(200 << 20), refusal as caught:
            pipe.run()
        assert "/bomb" in str(caught.value).partition("\n")[0] and sum(sizes) < 200 << 20

    monkeypatch.setattr(compression, "pieces", counted)
    return refuses


def tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("0.jpg")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def fits_header(size):
    cards = {"SIMPLE": True, "BITPIX": 8, "NAXIS": 1, "NAXIS1": size}
    return pytest.importorskip("astropy.io.fits").Header(cards).tostring().encode()


def fits_reader(path, number=1):
    arguments = {"files": [path], "hdu_indices": [number]}
    return build(torchdali, lambda lib: fn.readers.fits(**arguments), batch_size=1)


@pytest.mark.parametrize(
    "reader, head, cause",
    [
        ("tfrecord", b"", "zeros at offset 0"),
        ("tfrecord", struct.pack("<QI", HUGE, 0), f"claims {HUGE} bytes.*max_sample_bytes"),
        ("mxnet", b"", "no RecordIO record"),
        ("mxnet", MAGIC + bytes(4), "no RecordIO record"),
        ("caffe", b"", "not the data file"),
        ("webdataset", b"", "zeros from offset 0"),
        ("webdataset", tar_header(HUGE), f"claims {HUGE} bytes.*max_sample_bytes"),
        ("webdataset", tar_header(1 << 30, tarfile.XHDTYPE), "bad header"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_containers(tmp_path, zeros, refuses, reader, head, cause):
    arguments = write_numbers(reader, tmp_path / "bomb", [1])
    (tmp_path / "bomb").write_bytes(gzip.compress(head) + zeros)
    for given in (arguments, without_index(arguments)):
        refuses(pipeline(reader, 1, **given), cause)


@pytest.mark.parametrize("reader", ["tfrecord", "mxnet", "webdataset"])
@pytest.mark.parametrize("size, cause", [(1, "more entries"), (1 << 16, "200 times its size")])
def test_valid_records_without_end(tmp_path, monkeypatch, reader, size, cause):
    monkeypatch.setattr(contents, "_SPARE_ENTRIES", 0)
    monkeypatch.setattr(contents, "_ANY_GROWTH_BYTES", 0)
    arguments = without_index(write_numbers(reader, tmp_path / "bomb", [1], lambda n: size))
    sample = (tmp_path / "bomb").read_bytes()
    if reader == "webdataset":
        sample = tar_header(size - 1) + bytes(size - 1 + -(size - 1) % 512)
    (tmp_path / "bomb").write_bytes(lzma.compress(sample * ((3 << 20) // len(sample)), preset=0))
    pipe = pipeline(reader, 1, settings={"max_sample_bytes": 1 << 20}, **arguments)
    with pytest.raises(OperatorError, match=f"bomb decompresses to .*{cause}"):
        pipe.run()


@pytest.mark.parametrize(
    "head, cause",
    [
        (lambda: b"", "not a FITS file"),
        (lambda: b"SIMPLE  =", "no header describes"),
        (lambda: fits_header(9), "no header describes"),
        (lambda: fits_header(HUGE), "claims .* bytes.*max_sample_bytes"),
    ],
)
def test_fits_files(tmp_path, zeros, refuses, head, cause):
    pytest.importorskip("astropy.io.fits")
    (tmp_path / "bomb").write_bytes(gzip.compress(head()) + zeros)
    refuses(fits_reader(tmp_path / "bomb"), cause)


def test_a_tile_of_a_fits_image(tmp_path, zeros, refuses):
    library, file = pytest.importorskip("astropy.io.fits"), io.BytesIO()
    pixels = np.random.default_rng(0).integers(256, size=(300, 400), dtype=np.uint8)
    library.CompImageHDU(pixels, compression_type="GZIP_1", tile_shape=pixels.shape).writeto(file)
    (tmp_path / "bomb").write_bytes(sound := file.getvalue())
    assert np.array_equal(fits_reader(tmp_path / "bomb", 2).run()[0].at(0), pixels)
    at = sound.index(b"\x1f\x8b\x08")
    (tmp_path / "bomb").write_bytes(sound[:at] + zeros[:100_000] + sound[at + 100_000 :])
    refuses(fits_reader(tmp_path / "bomb", 2), "a tile of HDU 2 inflates to more")


def test_a_member_of_a_compressed_tar_archive(tmp_path, zeros, refuses):
    pytest.importorskip("fsspec")
    (path := tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(tar_header(HUGE)) + zeros)
    files = [f"tar://0.jpg::{path}"]
    pipe = build(torchdali, lambda lib: fn.readers.file(files=files)[0], batch_size=1)
    refuses(pipe, f"claims {HUGE} bytes.*max_sample_bytes")


def test_arrays(tmp_path, zeros, refuses):
    (tmp_path / "bomb").write_bytes(zeros)
    pipe = build(torchdali, lambda lib: fn.readers.numpy(files=[tmp_path / "bomb"]), batch_size=1)
    refuses(pipe, r"not a \.npy file")


@pytest.mark.parametrize("reader", ["tfrecord", "webdataset", "fits", "inflate", "audio", "stream"])
def test_a_sample_within_the_limit_but_beyond_the_memory(tmp_path, monkeypatch, deflate, reader):
    def scarce(size, *arguments, empty=memory.empty):
        return empty(size, *arguments) if size < 1 << 20 else fail()

    def fail(*_):
        raise MemoryError

    path, settings = tmp_path / "bomb", {"batch_size": 1, "on_error": "skip"}
    if reader == "fits":
        path.write_bytes(gzip.compress(fits_header(2880) + bytes(2880)))
        monkeypatch.setattr(fits, "_decompressed", fail)
        pipe = build(torchdali, lambda lib: fn.readers.fits(files=[path]), **settings)
    elif reader == "audio":
        path.write_bytes(encode(np.zeros(9), "FLAC", "PCM_16"))
        monkeypatch.setattr(sound_file, "_decode", fail)
        graph = lambda _: fn.decoders.audio(fn.readers.file(files=[path])[0])  # noqa: E731
        pipe = build(torchdali, graph, **settings)
    elif reader == "stream":
        arguments = without_index(write_numbers("webdataset", path, [0]))
        monkeypatch.setattr(Fetcher, "whole", fail)
        pipe = pipeline("webdataset", 1, stream=True, **arguments)
    elif reader == "inflate":
        path.write_bytes(deflate(np.zeros(1 << 20, np.uint8)))
        graph = lambda _: fn.decoders.inflate(fn.readers.file(files=[path])[0], shape=1 << 20)  # noqa: E731
        pipe = build(torchdali, graph, **settings)
    else:
        arguments = write_numbers(reader, path, [0, 1], lambda n: 1 if n == 0 else 1 << 20)
        path.write_bytes(gzip.compress(path.read_bytes()))
        pipe = pipeline(reader, 2, settings={"on_error": "skip"}, **arguments)
    monkeypatch.setattr(memory, "empty", scarce)
    with pytest.raises(OperatorError, match=r"/bomb.* more than fits in memory"):
        pipe.run()
