"""The PNG kernels give Pillow's pixels, and leave whatever they doubt to the host."""

import io
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import images, pngs
from support.batches import use_groups
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import fn, types
from torchdali._image.decode.png import costs
from torchdali._image.decode.png.kernels import _plan_copies


def suite(pattern="*"):
    return [path.read_bytes() for path in images.shared_files(f"pngsuite/[!x]{pattern}.png")]


def plain(files):
    return [file for file in files if not file[28]]  # not interlaced


def assert_pillows(files, backend, by_kernels=None):
    got, decoded = pngs.decode(files, backend.decoder_device)
    assert not isinstance(got, str), got
    assert_equal(got, [images.pillow(file) for file in files])
    assert decoded == (len(files) if by_kernels is None else by_kernels)


def test_the_suite_equals_pillow(kernels):
    files = [file for file in suite() if file[24:26] != b"\x10\0"]  # Pillow clips 16-bit gray.
    assert_pillows(files, kernels, len(plain(files)))


@pytest.mark.parametrize("output", ["ANY_DATA", "GRAY", "BGR"])
def test_windows_of_the_suite_equal_the_hosts(kernels, output):
    files = plain(suite())
    arguments = {"operator": "image_random_crop", "output_type": types.DALIImageType[output]}
    got, decoded = pngs.decode(files, kernels.decoder_device, **arguments)
    want, on_host = pngs.decode(files, kernels.decoder_device, on_gpu=False, **arguments)
    assert (decoded, on_host) == (len(files), 0)
    assert_equal(got, want)


def test_photographs(kernels):
    photographs = images.shared_files("imagenet/*")[: 2 if kernels.name == "shim" else None]
    pictures = [images.pillow(path.read_bytes()) for path in photographs]
    with ThreadPoolExecutor() as threads:
        assert_pillows([*threads.map(lambda p: images.encode(p, "PNG"), pictures)], kernels)


def test_every_level_and_strategy(kernels):
    rows = pngs.filtered(images.picture(70, 110) & 0xFC)
    streams = [pngs.deflated(rows, level) for level in range(10)]
    streams += [pngs.deflated(rows, 6, strategy, 5) for strategy in range(1, 5)]
    flushes = zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH, zlib.Z_PARTIAL_FLUSH
    streams += [pngs.deflated(rows, flush=flush, every=3001) for flush in flushes]
    files = [pngs.framed(stream, 70, 110, 2) for stream in streams]
    files += [pngs.framed(streams[6], 70, 110, 2, chunk_bytes=size) for size in (254, 257, 8192)]
    files += [pngs.framed(streams[6] + b"after the stream", 70, 110, 2, extra=pngs.chunk(b"IDAT"))]
    assert_pillows(files, kernels)


def test_runs_far_matches_and_long_codes(kernels):
    rng = np.random.default_rng(0)
    rare = np.minimum(rng.geometric(0.45, (200, 255)), 255).astype(np.uint8)
    noise = rng.integers(256, size=(127, 255), dtype=np.uint8)
    cases = [(np.full((600, 300), 7, np.uint8), 0), (np.tile(noise, (3, 1)), 0)]
    cases += [(rare, zlib.Z_HUFFMAN_ONLY), (rare.repeat(3, axis=1), zlib.Z_RLE)]
    files = [
        pngs.framed(pngs.deflated(np.pad(p, [(0, 0), (1, 0)]).tobytes(), 9, strategy, 9), *p.shape)
        for p, strategy in cases
    ]
    assert_pillows(files, kernels)


@pytest.mark.parametrize(
    "colours, bits, samples", [(0, 1, 1), (0, 8, 1), (4, 8, 2), (2, 8, 3), (2, 16, 3), (6, 16, 4)]
)
def test_any_filter_in_any_row(kernels, colours, bits, samples):
    rng, files = np.random.default_rng(bits), []
    for height, width in (1, 1), (256, 3), (257, 1), (530, 13), (2, 300):
        rows = rng.integers(256, size=(height, 1 + (width * samples * bits + 7) // 8), dtype="u1")
        rows[:, 0] %= 5
        files.append(pngs.framed(zlib.compress(rows.tobytes()), height, width, colours, bits))
    assert_pillows(files, kernels)


def test_metadata_that_turns_the_image(kernels):
    files = [images.encode(images.picture(21, 34), "PNG", orientation=n) for n in (3, 6)]
    assert_pillows(files, kernels)


@pytest.mark.parametrize("dtype", ["UINT8", "INT32"])
@pytest.mark.parametrize("on_gpu", [True, False])
def test_masks_keep_their_classes(kernels, dtype, on_gpu):
    classes = images.picture(37, 50, 1)[..., 0] // 16
    mask = Image.fromarray(classes).convert("P")
    mask.putpalette(np.random.default_rng(0).bytes(48))
    files = [images.encode(mask, "PNG", bits=bits) for bits in (4, 8)]
    files += [images.encode(classes, "PNG"), images.encode(classes > 7, "PNG")]
    arguments = {"palette_indices": True, "dtype": types.DALIDataType[dtype], "crop": (21, 30)}
    got, decoded = pngs.decode(files, kernels.decoder_device, on_gpu, "image_crop", **arguments)
    want = [classes, classes, classes, classes > 7]
    assert_equal(got, [each[8:29, 10:40, None].astype(dtype.lower()) for each in want])
    assert decoded == 4 * on_gpu


def test_indices_beyond_the_palette_are_black_as_in_pillow(kernels):
    palette = pngs.chunk(b"PLTE", bytes(range(1, 7)))
    assert_pillows([pngs.framed(zlib.compress(b"\0\0\1\2\xff"), 1, 4, 3, extra=palette)], kernels)


def test_checksums_count_as_in_pillow(kernels):
    stream = zlib.compress(pngs.filtered(images.picture(9, 9)))
    wrong_crc = bytearray(pngs.framed(stream, 9, 9, 2))
    wrong_crc[-13] ^= 1
    assert_pillows([bytes(wrong_crc)], kernels)
    wrong_adler = pngs.framed(stream[:-1] + bytes([stream[-1] ^ 1]), 9, 9, 2)
    with pytest.raises(OSError, match="data stream"):
        Image.open(io.BytesIO(wrong_adler)).load()
    assert "compressed data is damaged" in pngs.decode([wrong_adler], kernels.decoder_device)[0]


def test_streams_that_would_hold_up_the_kernels_go_to_the_host(kernels):
    rows = bytes(10 * 11)
    empty_blocks = b"\x78\x9c" + b"\0\0\0\xff\xff" * 20_000 + zlib.compress(rows)[2:]
    too_long = zlib.compress(bytes(20 << 20))
    files = [pngs.framed(stream, 10, 10) for stream in (empty_blocks, too_long)]
    files += [pngs.framed(zlib.compress(bytes(50 * 51), 0), 50, 50, chunk_bytes=1)]
    assert_pillows(files, kernels, by_kernels=0)


def test_a_bomb_is_refused_by_the_limits(kernels):
    bomb = pngs.framed(zlib.compress(bytes(2000 * 2001)), 2000, 2000)
    assert "max_pixels" in pngs.decode([bomb], kernels.decoder_device, max_pixels=10**6)[0]


def test_damaged_files_get_the_hosts_verdict(kernels):
    assert pngs.check(80, kernels.decoder_device, seed=1) >= 5


@pytest.mark.parametrize("cache", [None, "gpu"])
def test_a_folder_of_mixed_formats(kernels, tmp_path, cache):
    (tmp_path / "a").mkdir()
    files = [
        images.encode(images.picture(30 + n, 41, seed=n), "JPEG" if n % 4 == 1 else "PNG")
        for n in range(24)
    ]
    files[6] = images.encode(images.picture(20, 20), "WEBP")
    for number, file in enumerate(files):
        (tmp_path / f"a/{number:02}.png").write_bytes(file)

    def graph(lib):
        encoded, _ = fn.readers.file(file_root=str(tmp_path), cache=cache)
        return fn.decoders.image(encoded, device=kernels.decoder_device)

    pipe = build(torchdali, graph, batch_size=12)
    got = [image for _ in range(6) for image in arrays(pipe.run()[0])]
    assert_equal(got, [images.pillow(file) for file in files] * 3)
    assert paths(pipe)["decode.cuda"] > 4 * paths(pipe)["decode.host"] > 0


@pytest.mark.parametrize("cache", [None, "gpu"])
def test_slow_files_are_decoded_ahead_of_their_waves(kernels, monkeypatch, tmp_path, cache):
    pictures = [images.picture(*((60 + n, 70) if n % 5 < 2 else (9, 9)), seed=n) for n in range(12)]
    files = [images.encode(pixels, "PNG") for pixels in pictures]
    # The kernels reject a stream with a row too many.
    files[5] = pngs.framed(zlib.compress(pngs.filtered(pictures[5])), 64, 70, 2)
    files[7] = images.encode(pictures[7])
    for number, file in enumerate(files):
        (tmp_path / f"{number}.png").write_bytes(file)
    monkeypatch.setattr(costs, "are_early", lambda _, inflated, *rest: inflated > 1000)
    monkeypatch.setattr(costs, "suits_the_gpu", lambda stream, *_: stream > 0)
    use_groups(monkeypatch, wave=3, group=9)

    def graph(lib):
        names = [f"{number}.png" for number in range(12)]
        encoded, _ = fn.readers.file(file_root=tmp_path, files=names, cache=cache)
        return fn.decoders.image(encoded, device=kernels.decoder_device)

    pipe = build(torchdali, graph, batch_size=3)
    got = [image for _ in range(12) for image in arrays(pipe.run()[0])]
    assert_equal(got, [*map(images.pillow, files)] * 3)
    assert paths(pipe)["decode.cuda_early"] >= 8 and paths(pipe)["decode.host"] >= 3
    assert not paths(pipe)["wave.retried"]


def test_a_group_keeps_no_pixels_of_packed_files(kernels, monkeypatch, tmp_path):
    """They would take many times the room that their rows were given."""
    (tmp_path / "a").mkdir()
    (tmp_path / "a/page.png").write_bytes(images.encode(images.picture(40, 50)[..., 0] > 99, "PNG"))
    monkeypatch.setattr(costs, "_LONG_FILE", 0)
    monkeypatch.setattr(costs, "suits_the_gpu", lambda stream, *_: stream > 0)
    use_groups(monkeypatch, wave=1, group=3)

    def graph(lib):
        encoded, _ = fn.readers.file(file_root=tmp_path)
        return fn.decoders.image(encoded, device=kernels.decoder_device)

    pipe = build(torchdali, graph, batch_size=1)
    for _ in range(12):
        pipe.run()
    assert paths(pipe)["decode.cuda"] >= 12 and not paths(pipe)["decode.cuda_early"]


def test_all_files_are_early_if_they_fit_and_otherwise_the_much_slower_ones():
    def early(megabytes):
        stream = (np.array(megabytes) * 1e6).astype(int)
        return np.flatnonzero(costs.are_early(stream, 2 * stream, 16, 20 * 10**6)).tolist()

    assert early([0.3, 0] * 9) == [*range(0, 18, 2)]
    assert early([0.3, 3, 0, 0.4, 2] + [0.3] * 99) == [1, 4]
    assert early([2] * 99) == early([0.001, 0]) == []
    assert early([2] * 99 + [5, 11]) == [99]


def test_the_host_gets_what_it_is_quicker_at():
    def on_gpu(sizes, threads=16, room=1 << 40):
        stream = np.array([sizes])
        return costs.suits_the_gpu(stream, 2 * stream, threads, room)[0].tolist()

    assert on_gpu([300_000, 0] * 128) == [True, False] * 128
    assert on_gpu([500, 0, 500]) == [False] * 3
    assert on_gpu([10**5] * 9 + [10**7], threads=256) == [True] * 9 + [False]
    assert on_gpu([10**6, 3 * 10**6, 10**6], room=5 * 10**6) == [True, False, True]


def test_uploads_cover_files_in_any_order():
    rng = np.random.default_rng(0)
    for count in range(1, 40):
        starts, sizes = rng.integers(1 << 24, size=count), rng.integers(1, 1 << 19, size=count)
        copies, places = _plan_copies(starts, sizes, 100)
        begins, ends, at = copies.T
        assert at[0] == 100 and (at[1:] == (at + ends - begins)[:-1]).all()
        for start, size, place in zip(starts, sizes, places, strict=True):
            assert (
                (begins <= start) & (start + size <= ends) & (at - begins == place - start)
            ).any()
