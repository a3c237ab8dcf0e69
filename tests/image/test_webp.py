"""Plain WebP files go straight to libwebp, and get the pixels of Pillow's plugin."""

import numpy as np
import pytest
from support import images
from support.pipelines import assert_equal, run

import torchdali
from torchdali import fn, types
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.webp import libwebp
from torchdali._image.decode.webp.format import WebP

FILES = [
    images.encode(images.picture(height, width, channels), "WEBP", **options)
    for height, width in [(1, 1), (2, 35), (67, 90), (130, 81)]
    for channels, options in [
        *((3, {"quality": quality}) for quality in (5, 60, 98)),
        *((channels, {"lossless": True, "method": 1}) for channels in (3, 4)),
        (4, {"alpha_quality": 100 - height // 2}),
        (3, {"icc_profile": b"odd"}),
        (4, {"icc_profile": b"even", "lossless": True, "method": 1}),
    ]
]


def windows(files, **arguments):
    def graph(lib, encoded):
        return fn.decoders.image_random_crop(encoded, seed=3, random_area=(0.01, 1), **arguments)

    return run(graph, files)


def test_whole_images_equal_pillow():
    got = run(lambda lib, encoded: fn.decoders.image(encoded), FILES)
    assert_equal(got, [images.pillow(file) for file in FILES])


@pytest.mark.parametrize("output_type", [types.RGB, types.GRAY, types.ANY_DATA], ids=str)
def test_windows_equal_the_plugins(monkeypatch, output_type):
    with monkeypatch.context() as patch:
        patch.delattr(plugins, "open_image")
        got = windows(FILES * 8, output_type=output_type)
    monkeypatch.setattr(libwebp, "library", lambda: None)
    assert_equal(got, windows(FILES * 8, output_type=output_type))


def test_colour_windows_are_read_several_in_a_call(backend, monkeypatch):
    files = [*FILES, images.encode(images.picture(30, 40), "BMP")]
    want = windows(files, output_type=types.ANY_DATA)
    monkeypatch.setattr(WebP, "read", None)

    def graph(lib, encoded):
        options = {"seed": 3, "random_area": (0.01, 1), "device": backend.decoder_device}
        return fn.decoders.image_random_crop(encoded, **options)

    assert_equal(run(graph, files), [window[..., :3] for window in want])


def test_damaged_files_get_the_plugins_verdict(monkeypatch):
    corner = {"crop": (9, 9), "crop_pos_y": 0.0, "max_pixels": 10**5}

    def verdict(file):
        try:
            return run(lambda lib, x: fn.decoders.image_crop(x, **corner), [file])[0].tobytes()
        except torchdali.OperatorError:
            return None

    rng, files = np.random.default_rng(0), []
    for file in map(bytearray, FILES[16:] * 6):
        file[rng.integers(rng.choice([64, len(file)]))] ^= 1 << rng.integers(8)
        files.append(bytes(file))
    got = [*map(verdict, files)]
    monkeypatch.setattr(libwebp, "library", lambda: None)
    assert got == [*map(verdict, files)]
    assert 10 < got.count(None) < 90
