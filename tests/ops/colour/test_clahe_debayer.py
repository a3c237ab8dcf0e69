"""CLAHE and demosaicing against DALI, whose CPU forms are OpenCV's."""

import itertools

import numpy as np
import pytest
from support.images import picture
from support.pipelines import assert_alike, assert_equal, assert_parity, build, run

import torchdali
from torchdali import fn

RNG = np.random.default_rng(0)
POSITIONS = [np.int32(position) for position in itertools.product(range(2), repeat=2)]
MOSAICS = [
    RNG.integers(0, 256, (10, 14), np.uint8),
    picture(24, 38)[..., 0].copy(),
    RNG.integers(0, 256, (12, 8), np.uint8),
    RNG.integers(0, 256, (4, 6), np.uint8),
]


@pytest.mark.parametrize(
    "tiles_y, tiles_x, clip_limit, luma_only",
    [(3, 2, 2.0, True), (2, 4, 20.0, False), (1, 1, 0.0, True)],
)
def test_clahe(dali, backend, tiles_y, tiles_x, clip_limit, luma_only):
    """The tiles divide both axes, one or none, or are more than the pixels."""
    images = [picture(24, 36), picture(30, 41, 1), picture(1, 3), picture(11, 531, seed=1)]
    images.append(RNG.integers(0, 256, (47, 53, 3), np.uint8))

    def graph(lib, x):
        tiles = {"tiles_x": tiles_x, "tiles_y": tiles_y}
        return lib.fn.clahe(x, clip_limit=clip_limit, luma_only=luma_only, bins=64, **tiles)

    backend.assert_ran(assert_parity(dali, graph, images, device=backend.device), "clahe")


@pytest.mark.parametrize(
    "algorithm, dtype",
    [("bilinear_ocv", "u1"), ("edgeaware_ocv", "u1"), ("gray_ocv", "u2"), ("vng_ocv", "u1")],
)
def test_debayer(dali, backend, algorithm, dtype):
    def graph(lib, x, position):
        return lib.fn.debayer(x, blue_position=position, algorithm=algorithm)

    mosaics = [mosaic.astype(dtype) * (np.iinfo(dtype).max // 255) for mosaic in MOSAICS]
    # OpenCV's vector and scalar code round its weighted sums differently.
    compare = assert_alike if algorithm == "vng_ocv" else assert_equal
    pipe = assert_parity(dali, graph, mosaics, POSITIONS, compare=compare, device=backend.device)
    backend.assert_ran(pipe, "debayer")


@pytest.mark.parametrize("layout", ["FHW", "FHWC"])
def test_debayer_per_frame(dali, backend, layout):
    def graph(lib, x, positions):
        positions = lib.fn.per_frame(positions)
        return lib.fn.experimental.debayer(x, blue_position=positions, algorithm="Bilinear_OCV")

    sequences = [np.stack([m] * 4).reshape((4, *m.shape, 1)[: len(layout)]) for m in MOSAICS]
    positions = [np.roll(POSITIONS, shift, axis=0) for shift in range(4)]
    assert_parity(dali, graph, sequences, positions, layout=layout, device=backend.device)


def chroma_guided(mosaic, red):
    """NPP's method, pixel by pixel."""
    padded = np.pad(mosaic.astype(int), 2, "reflect")
    colours = np.roll([[0, 1], [1, 2]], red, axis=(0, 1))
    colours = np.tile(colours, np.array(padded.shape) // 2)
    image = np.zeros((*mosaic.shape, 3), mosaic.dtype)
    for y, x, c in np.ndindex(image.shape):
        window, found = padded[y : y + 5, x : x + 5], colours[y : y + 5, x : x + 5] == c
        across, down = (abs(w[2, 2] - (w[2, 0] + w[2, 4]) / 2) for w in (window, window.T))
        if found[2, 2]:
            image[y, x, c] = window[2, 2]
        elif c == 1 and across != down:
            image[y, x, c] = (window if across < down else window.T)[2, 1::2].sum() // 2
        else:
            image[y, x, c] = window[1:4, 1:4][found[1:4, 1:4]].mean()
    return image


def test_the_debayer_algorithm_of_dalis_gpu(backend):
    def graph(lib, x, position):
        return lib.fn.debayer(x, blue_position=position, algorithm="default_npp")

    mosaics = [MOSAICS[0], MOSAICS[2] // 64, MOSAICS[3], MOSAICS[3][:2, :2].copy()]
    got = run(graph, mosaics, POSITIONS, device=backend.device)
    assert_equal(got, [*map(chroma_guided, mosaics, POSITIONS)])


def test_the_default_debayer_algorithm_follows_the_device(device):
    def graph(lib, x):
        algorithms = None, "default_npp" if device == "gpu" else "bilinear_ocv"
        return [lib.fn.debayer(x, blue_position=(1, 0), algorithm=name) for name in algorithms]

    default, named = build(torchdali, graph, MOSAICS[:1], device=device).run()
    assert_equal([default.as_cpu().at(0)], [named.as_cpu().at(0)])


TILES = {"tiles_x": 2, "tiles_y": 2, "clip_limit": 1}


@pytest.mark.parametrize(
    "function, sample, arguments, message",
    [
        (fn.clahe, picture(4, 4, 2), TILES, "sample 0: expected 1 or 3 channel"),
        (fn.clahe, picture(4, 4).astype("f4"), TILES, "expected uint8 images"),
        (fn.clahe, picture(4, 4), TILES | {"tiles_x": 0}, "must be positive"),
        (fn.debayer, picture(4, 4), {"blue_position": 0}, "expected 1 channel"),
        (fn.debayer, picture(4, 5, 1), {"blue_position": 0}, "sample 0: .* must be even"),
        (fn.debayer, MOSAICS[0], {"blue_position": (0, 2)}, "must lie in the 2x2 tile"),
        (
            fn.debayer,
            MOSAICS[0].astype("u2"),
            {"blue_position": 0, "algorithm": "vng_ocv"},
            "expected uint8 images",
        ),
    ],
)
def test_bad_input(function, sample, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        function(sample, **arguments)
