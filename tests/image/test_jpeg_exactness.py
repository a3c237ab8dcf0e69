"""Our JPEG kernels give Pillow's pixels, bit for bit, on the GPU and through the CPU shim."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
from support import images, jpeg_writer
from support.batches import use_groups
from support.pipelines import arrays, assert_equal, build, paths
from support.profiles import tune

import torchdali
from torchdali._image.decode.jpeg import gpu_scans

SAMPLINGS = {
    "gray": [(1, 1)],
    "gray with factors": [(2, 2)],
    "4:4:4": [(1, 1)] * 3,
    "4:2:2": [(2, 1), (1, 1), (1, 1)],
    "4:2:0": [(2, 2), (1, 1), (1, 1)],
    "4:4:0": [(1, 2), (1, 1), (1, 1)],
    "4:2:2 in tall MCUs": [(2, 2), (1, 2), (1, 2)],
    "4:4:4 in tall MCUs": [(1, 2)] * 3,
}


@pytest.fixture(params=["cuda_scans", "host_scans"])
def scans(request, monkeypatch):
    """Sends the scans of all progressive files down one path, and gives its name."""
    on_host = request.param == "host_scans"
    monkeypatch.setattr(gpu_scans, "host_share", lambda sizes, threads: len(sizes) * on_host)
    return f"decode.{request.param}"


def check(kernels, files, on_host=0):
    """Decode whole, and through random windows. Returns how many files took each path."""
    want = [images.pillow(file) for file in files]
    rng = np.random.default_rng(0)
    starts = [rng.integers(image.shape[:2]) for image in want]
    ends = [rng.integers(s, image.shape[:2]) + 1 for s, image in zip(starts, want, strict=True)]

    def graph(lib, encoded, start, end):
        decoders, device = lib.fn.decoders, kernels.decoder_device
        window = decoders.image_slice(encoded, start=start, end=end, axis_names="HW", device=device)
        return decoders.image(encoded, device=device), window

    pipe = build(torchdali, graph, files, starts, ends)
    whole, windows = map(arrays, pipe.run())
    assert_equal(whole, want)
    assert_equal(
        windows, [w[a:c, b:d] for w, (a, b), (c, d) in zip(want, starts, ends, strict=True)]
    )
    assert on_host is None or paths(pipe)["decode.cuda"] == 2 * (len(files) - on_host)
    return {path: count / 2 for path, count in paths(pipe).items()}


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_every_quality(kernels, subsampling):
    pixels = images.picture(43, 61)
    options = [{"quality": q, "optimize": q % 2 == 0} for q in range(1, 101)]
    check(kernels, [images.encode(pixels, subsampling=subsampling, **o) for o in options])


@pytest.mark.parametrize("sampling", SAMPLINGS.values(), ids=SAMPLINGS)
def test_small_and_odd_sizes(kernels, sampling):
    sizes = itertools.product([1, 2, 3, 8, 17, 33], [1, 2, 3, 4, 5, 6, 15, 16, 35])
    check(kernels, [jpeg_writer.write(*size, sampling, seed=i) for i, size in enumerate(sizes)])


@pytest.mark.parametrize("sampling", SAMPLINGS.values(), ids=SAMPLINGS)
def test_restart_intervals(kernels, sampling):
    variants = [{}, {"padding": "0"}, {"fill_bytes": 3}, {"trailing_restart": True}]
    cases = itertools.product([1, 2, 7, 1000], variants)
    check(kernels, [jpeg_writer.write(70, 90, sampling, restart_interval=n, **v) for n, v in cases])


@pytest.mark.parametrize("style", ["random", "long", "flat"])
@pytest.mark.parametrize("table_ids", [(0, 1, 1), (0, 0, 0), (3, 1, 2), (0, 1, 0)])
def test_any_tables(kernels, style, table_ids):
    # Blocks without an end-of-block code synchronise worst, and these files span several chunks.
    settings = {"style": style, "table_ids": table_ids, "amplitude": 12}
    files = [
        jpeg_writer.write(128, 160, SAMPLINGS["4:2:0"], density=1, **settings),
        jpeg_writer.write(200, 200, density=0.03, wide_quant=True, **settings),
    ]
    check(kernels, files)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_progressive(kernels, scans, subsampling):
    noise = np.random.default_rng(0).integers(0, 256, (40, 41, 3), np.uint8)
    pictures = [
        noise,
        *(images.picture(*size) for size in [(1, 1), (9, 17), (90, 75), (33, 50, 1)]),
    ]
    cases = itertools.product(pictures, [1, 30, 75, 95, 100])
    files = [
        images.encode(p, quality=q, subsampling=subsampling, progressive=True) for p, q in cases
    ]
    assert check(kernels, files)[scans] == len(files)


@functools.cache
def random_scripts(sampling):
    variants = [
        {},
        {"style": "long"},
        {"restarts": (1, 2, 7)},
        {"restarts": (0, 5), "fill_bytes": 2},
    ]
    seed = 10 * [*SAMPLINGS].index(sampling)
    cases = enumerate([((1, 1), {}), *itertools.product([(23, 17), (39, 67)], variants)], seed)
    write = functools.partial(jpeg_writer.write_progressive, sampling=SAMPLINGS[sampling])
    return [write(*size, seed=i, **variant) for i, (size, variant) in cases]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_any_scan_script(kernels, scans, sampling):
    files = random_scripts(sampling)
    assert check(kernels, files)[scans] == len(files)


def test_progressive_with_restarts_and_orientations(kernels, scans):
    options = [{"restart_marker_blocks": n} for n in (1, 3, 33)] + [{"restart_marker_rows": 1}]
    options += [{"orientation": o} for o in range(2, 9)]
    files = [images.encode(images.picture(70, 90), progressive=True, **o) for o in options]
    assert check(kernels, files)[scans] == len(files)


def test_progressive_files_with_a_flipped_bit(kernels, scans):
    """Many are still valid, with codes that no encoder writes. The host judges the others."""
    rng, files = np.random.default_rng(0), []
    for restarts in (0, 4) * 40:
        file = images.encode(
            images.picture(30, 40), progressive=True, restart_marker_blocks=restarts
        )
        file = bytearray(file)
        file[rng.integers(file.index(b"\xff\xda"), len(file) - 2)] ^= 1 << rng.integers(8)
        with contextlib.suppress(OSError):
            images.pillow(bytes(file))
            files.append(bytes(file))
    assert 15 < check(kernels, files, on_host=None)[scans] < len(files) - 15


def test_the_longest_runs_of_empty_blocks(kernels, scans):
    pixels = np.full((1500, 1500, 1), 200, np.uint8)
    pixels[-20:, -20:] = images.picture(20, 20, 1)
    assert check(kernels, [images.encode(pixels, progressive=True)])[scans] == 1


@pytest.mark.parametrize("cache", [None, "gpu"])
def test_the_waves_of_a_group_share_one_walk(kernels, monkeypatch, tmp_path, cache):
    files = [
        images.encode(images.picture(20 + n, 60 - n), progressive=n % 5 > 0) for n in range(24)
    ]
    for number, file in enumerate(files):
        (tmp_path / f"{number}.jpg").write_bytes(file)
    counts = []
    monkeypatch.setattr(gpu_scans, "host_share", lambda sizes, _: counts.append(len(sizes)) or 1)
    use_groups(monkeypatch, wave=6, group=18)

    @torchdali.pipeline_def(batch_size=3, num_threads=2)
    def define():
        names = [f"{number}.jpg" for number in range(24)]
        encoded, _ = torchdali.fn.readers.file(file_root=tmp_path, files=names, cache=cache)
        return torchdali.fn.decoders.image(encoded, device=kernels.decoder_device)

    pipe = define()
    got = [image for _ in range(16) for image in arrays(pipe.run()[0])]
    assert_equal(got, [*map(images.pillow, files)] * 2)
    assert max(counts) > 12 and paths(pipe)["decode.cuda_scans"] > 24
    assert not paths(pipe)["decode.host"] and not paths(pipe)["wave.retried"]


def test_the_host_and_the_gpu_share_a_batch(kernels, monkeypatch):
    files = [images.encode(images.picture(9 * n, 50), progressive=n % 4 > 0) for n in range(1, 10)]
    monkeypatch.setattr(gpu_scans, "host_share", lambda sizes, threads: 2)
    taken = check(kernels, files)
    assert (taken["decode.host_scans"], taken["decode.cuda_scans"]) == (2, 5)


def test_the_host_takes_the_scans_that_the_gpu_has_no_room_for(kernels, monkeypatch):
    tune(monkeypatch, scan_bytes=80_000)
    monkeypatch.setattr(gpu_scans, "host_share", lambda sizes, threads: 0)
    taken = check(kernels, [images.encode(images.picture(30, 40), progressive=True)] * 5)
    assert (taken["decode.host_scans"], taken["decode.cuda_scans"]) == (2, 3)


def test_the_host_takes_few_scans_and_huge_ones():
    usual = np.full(2000, 100_000)
    assert gpu_scans.host_share(usual[:4], 16) == 4
    assert gpu_scans.host_share(usual, 16) == 0
    assert gpu_scans.host_share(np.append(5_000_000, usual), 16) == 1


def test_streams_of_many_chunks(kernels):
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    photo, flat = images.picture(600, 800), np.full((2000, 2200, 3), 200, np.uint8)
    files = [images.encode(noise, quality=100, subsampling=s) for s in (0, 2)]
    files += [images.encode(photo, quality=95, restart_marker_blocks=n) for n in (0, 1, 50, 900)]
    check(kernels, [*files, images.encode(flat)])


def test_extreme_aspect_ratios(kernels):
    check(kernels, [images.encode(images.picture(*size)) for size in [(1, 65500), (65500, 1)]])


def test_data_after_the_end_marker(kernels):
    file = images.encode(images.picture(50, 60))
    check(kernels, [file + file, file + b"\xff" * 20000, file + b"\xff\xd0\xff\x00" * 9000])


def test_sharp_colour_edges(kernels):
    squares = (np.indices((64, 64)) // [[[3]], [[5]]]).sum(axis=0) % 2
    pixels = np.array([[255, 0, 0], [0, 0, 255]], np.uint8)[squares]
    check(kernels, [images.encode(pixels, quality=q, subsampling="4:2:0") for q in (30, 75, 100)])


def test_exif_orientations(kernels):
    check(kernels, [images.encode(images.picture(45, 70), orientation=o) for o in range(1, 9)])


def test_other_files_go_to_the_host_within_the_batch(kernels, scans):
    pixels = images.picture(150, 60)
    others = [
        # Its last scan is missing, which libjpeg makes up for by smoothing.
        (whole := images.encode(pixels, progressive=True))[: whole.rindex(b"\xff\xda")]
        + b"\xff\xd9",
        images.encode(pixels, "BMP"),
        images.encode(pixels, keep_rgb=True),
        images.encode(images.cmyk(40, 50)),
        jpeg_writer.write(40, 50, [(4, 1), (1, 1), (1, 1)]),
        # Valid, but its coefficients overflow the 16-bit arithmetic of libjpeg-turbo.
        jpeg_writer.write(16, 16, density=1, amplitude=1000),
    ]
    check(
        kernels, [file for other in others for file in (other, images.encode(pixels))], len(others)
    )


def test_imagenet_photographs(kernels):
    files = [path.read_bytes() for path in images.shared_files("imagenet/*")]
    check(kernels, files)


def test_progressive_photographs(kernels, scans):
    photographs = images.shared_files("imagenet/*")[: 4 if kernels.name == "shim" else None]
    pictures = [images.pillow(path.read_bytes()) for path in photographs]
    settings = itertools.cycle([{}, {"quality": 95, "subsampling": 0}])
    files = [images.encode(pixels, progressive=True, **next(settings)) for pixels in pictures]
    assert check(kernels, files)[scans] == len(files)


def test_conformance_suite(kernels, scans):
    # Pillow cannot decode 12-bit files, or ones that give their height after the scan.
    suite = images.shared_files("jpegsuite/*/*x8_*.jpg")
    suite = [path for path in suite if "dnl" not in path.name and "x12_" not in path.name]

    def is_for_host(path):
        several_scans = "ycbcr" in path.name and "interleaved" not in path.name
        unusual = any(word in path.name for word in ("cmyk", "rgb", "2x1_1x2"))
        return unusual or (several_scans and "progressive" not in path.parent.name)

    taken = check(kernels, [path.read_bytes() for path in suite], sum(map(is_for_host, suite)))
    assert taken[scans] == sum("progressive" in p.parent.name and not is_for_host(p) for p in suite)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_hundred_megapixels():
    file = images.encode(np.tile(images.picture(500, 625), (20, 16, 1)), quality=90)
    pipe = build(torchdali, lambda lib, x: lib.fn.decoders.image(x, device="mixed"), [file])
    assert np.array_equal(arrays(pipe.run()[0])[0], images.pillow(file))
    assert paths(pipe)["decode.cuda"] == 1
