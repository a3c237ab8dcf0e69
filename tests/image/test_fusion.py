import functools
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from support.batches import assert_same_batches, take, use_groups, use_parts
from support.images import encode, picture
from support.pipelines import arrays, assert_equal, build, paths
from torchvision.transforms import v2

import torchdali
from torchdali import fn, types
from torchdali._image.source import SharedSource
from torchdali._ops.image import decode
from torchdali._torch.transforms.operator import Transform

FILES = [encode(picture(60 + 9 * i, 90 - 7 * i, seed=i), orientation=1 + 2 * i) for i in range(4)]
STEPS = [
    lambda x: fn.crop(x, crop=(21, 24), crop_pos_x=0.8, out_of_bounds_policy="trim_to_shape"),
    lambda x: fn.crop(x, crop=(40, 17), out_of_bounds_policy="pad", fill_values=[1, 2, 3]),
    lambda x: fn.crop(x, crop=(30, 50), out_of_bounds_policy="reflect"),
    lambda x: fn.flip(x, horizontal=fn.random.coin_flip(), vertical=fn.random.coin_flip()),
    lambda x: fn.resize(x, resize_shorter=33),
    lambda x: fn.resize(x, size=(45, 31), interp_type=types.INTERP_CUBIC),
    lambda x: fn.random_resized_crop(x, size=28, interp_type=types.INTERP_NN),
    lambda x: fn.paste(x, ratio=1.3, fill_value=200, paste_y=0.1),
    lambda x: fn.crop_mirror_normalize(
        x, mean=9, std=2, mirror=1, dtype=types.UINT8, output_layout="HWC"
    ),
]
LAST_STEPS = [
    lambda x: x,
    lambda x: fn.cast(x, dtype=types.FLOAT16),
    lambda x: fn.flip(fn.crop_mirror_normalize(x, mean=[1, 2, 3], std=4, pad_output=True)),
    lambda x: fn.cast(fn.crop_mirror_normalize(x, std=8), dtype=types.FLOAT16),
]


@pytest.mark.parametrize("seed", range(30))
def test_any_chain_equals_its_unfused_form(backend, seed):
    rng = np.random.default_rng(seed)
    chain = [*rng.choice(STEPS, 3), rng.choice(LAST_STEPS)]

    def graph(lib, encoded):
        images = fn.decoders.image(encoded, device=backend.decoder_device)
        for step in chain:
            images = step(images)
        return images

    fused, unfused = (build(torchdali, graph, FILES, fuse=fuse).run()[0] for fuse in (True, False))
    assert fused.layout() == unfused.layout()
    assert_equal(arrays(fused), arrays(unfused))


def test_the_recipe_is_one_kernel_and_decodes_only_its_crop(backend, monkeypatch):
    windows, decode_windows = [], decode.decode_windows
    monkeypatch.setattr(
        decode, "decode_windows", lambda *a: windows.append(a[2]) or decode_windows(*a)
    )

    def graph(lib, encoded):
        images = fn.resize(fn.decoders.image(encoded, device=backend.decoder_device), size=60)
        return fn.crop_mirror_normalize(fn.flip(images), crop=(10, 10), std=58)

    pipe = build(torchdali, graph, FILES)
    pipe.run()
    assert paths(pipe) == {backend.decode_path: 4, backend.sample_path: 4}
    assert windows[0].max() < 24


def test_an_image_with_two_consumers_is_decoded_once(backend):
    def graph(lib, encoded):
        images = fn.decoders.image(encoded, device=backend.decoder_device)
        return fn.flip(images), fn.crop(images, crop=(5, 5), crop_pos_x=0, crop_pos_y=0), images

    pipe = build(torchdali, graph, FILES)
    flipped, corners, whole = map(arrays, pipe.run())
    assert_equal(flipped, [image[:, ::-1] for image in whole])
    assert_equal(corners, [image[:5, :5] for image in whole])
    assert paths(pipe)[backend.decode_path] == 4


def two_crops(images):
    corners = {"crop_pos_x": 0, "crop_pos_y": 0}, {"crop_pos_x": 0.1, "crop_pos_y": 0.1}
    return [fn.crop(images, crop=(9, 8), **corner) for corner in corners]


def test_two_crops_decode_their_bounding_window_once(backend, monkeypatch):
    windows, decode_windows = [], decode.decode_windows
    monkeypatch.setattr(
        decode, "decode_windows", lambda *a: windows.append(a[2]) or decode_windows(*a)
    )

    def graph(lib, encoded):
        images = fn.decoders.image(encoded, device=backend.decoder_device)
        return *two_crops(images), images.shape()

    (pipe := build(torchdali, graph, FILES)).run()
    assert paths(pipe) == {backend.decode_path: 4, "decode.shared": 4, backend.sample_path: 8}
    assert len(windows) == 1 and windows[0].max() < 20


def small(images):
    return fn.random_resized_crop(images, size=12)


def sometimes_brighter(images):
    if fn.random.coin_flip():
        images = fn.brightness(images, brightness=1.5)
    return images


def blended(images):
    """The crop has two consumers itself, so it is needed before the next view is defined."""
    return fn.flip(crop := small(images)) // 2 + crop // 2


# Each gives the outputs for some images, and says whether they never need all the pixels.
VIEWS = {
    "three views": (lambda x: [small(x), fn.flip(small(x)), fn.resize(x, size=9)], True),
    "flipped crops": (
        lambda x: [small(fn.flip(c)) for c in two_crops(fn.flip(x))] + [x[:3]],
        False,
    ),
    "stacked": (lambda x: [fn.stack(small(x), small(x), small(x))], True),
    "one is reused": (lambda x: [a := small(x), fn.flip(a), small(x)], True),
    "blended": (lambda x: [blended(x), blended(x)], True),
    "sized by shape": (lambda x: [fn.resize(x, size=x.shape()[:2] / 9), small(x)], True),
    "kernels": (lambda x: [fn.hsv(small(x), hue=40), fn.gaussian_blur(small(x), sigma=1)], False),
    "kernels first": (lambda x: [small(fn.rotate(x, angle=9)), small(fn.hsv(x, hue=4))], False),
    "conditionals": (lambda x: [sometimes_brighter(small(x)) for _ in range(2)], False),
    "branch first": (lambda x: [small(sometimes_brighter(x)), small(x)], False),
    "sum": (lambda x: [x + x, small(x)], False),
    "second needs first": (lambda x: [x - fn.reductions.mean(a := small(x)), a], False),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("division", ["waves", "parts"])
def test_views_share_a_decode(backend, monkeypatch, tmp_path, name, division):
    make, is_shared = VIEWS[name]
    for index, file in enumerate(FILES):
        (tmp_path / f"{index}.jpg").write_bytes(file)

    @torchdali.pipeline_def(batch_size=3, num_threads=2, seed=1, enable_conditionals=True)
    def define():
        files, labels = fn.readers.file(file_root=tmp_path)
        return labels, *make(fn.decoders.image(files, device=backend.decoder_device))

    want = take(define(fuse=False), 3)
    if division == "waves":
        use_groups(monkeypatch, wave=3, group=6)
    else:
        use_parts(monkeypatch, 1000)
    fetched, decoded, decode_windows = [], [], decode.decode_windows

    def noted(images, *arguments):
        fetched.append(images)
        raster = decode_windows(images, *arguments)
        return replace(raster, load=lambda at: decoded.append((images, at)) or raster.load(at))

    monkeypatch.setattr(decode, "decode_windows", noted)
    assert_same_batches(take(pipe := define(), 3), want)
    for calls in ([*fetched], [*decoded]):
        assert len({*calls}) == len(calls) > 1
    assert paths(pipe)["decode.shared"] or not is_shared
    assert not paths(pipe)["wave.retried"]


@pytest.mark.parametrize("seed", range(8))
def test_any_views_of_a_decoded_window_equal_their_unfused_forms(backend, seed):
    rng = np.random.default_rng(seed)
    chains = [[*rng.choice(STEPS, 3), rng.choice(LAST_STEPS)] for _ in range(3)]
    decoder = fn.decoders.image_random_crop if seed % 2 else fn.decoders.image

    def graph(lib, encoded):
        images = decoder(encoded, device=backend.decoder_device)
        return [functools.reduce(lambda x, step: step(x), chain, images) for chain in chains]

    fused, unfused = (build(torchdali, graph, FILES, fuse=fuse) for fuse in (True, False))
    assert_same_batches(take(fused, 1), take(unfused, 1))
    assert paths(fused)["decode.shared"] == paths(fused)[backend.decode_path] == 4


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_every_view_sees_a_repaired_file_and_none_a_bad_one(backend, tmp_path, on_error):
    file = encode(picture(64, 64), quality=90)
    damaged = file[:900] + b"\xff\xd3" + file[902:]
    for index, contents in enumerate([file, damaged, file[:900], file]):
        (tmp_path / f"{index}.jpg").write_bytes(contents)

    @torchdali.pipeline_def(batch_size=2, num_threads=2, seed=1, on_error=on_error)
    def define():
        files, _ = fn.readers.file(file_root=tmp_path)
        images = fn.decoders.image(files, device=backend.decoder_device)
        return fn.flip(images), fn.resize(images, size=20)

    got = take(pipe := define(), 3)
    assert_same_batches(got, take(define(fuse=False), 3))
    assert paths(pipe)["decode.shared"] and not isinstance(got[0], str)
    assert "2.jpg" in (got[1] if on_error == "raise" else pipe.skipped[0][0])
    assert backend.name == "native" or pipe.stats().fallbacks["damaged or unusual data"]


def test_each_part_that_needs_the_whole_images_early_reports_the_bad_file():
    source = SharedSource(Mock(result=None, **{"compute.side_effect": OSError("bad")}), Mock())
    source.open()
    compute = source.request(np.zeros((2, 2), int), np.ones((2, 2), int), 2, Mock())
    for part in range(2):
        with pytest.raises(OSError, match="bad"):
            compute(part)


def test_the_users_functions_keep_their_order():
    calls = []

    def noted(name, data):
        return fn.python_function(data, function=lambda sample: calls.append(name) or sample)

    def graph(lib, encoded):
        first, second = two_crops(fn.decoders.image(encoded))
        return noted("first", first), noted("second", encoded), second

    (pipe := build(torchdali, graph, FILES)).run()
    assert calls[:8] == ["first"] * 4 + ["second"] * 4 and paths(pipe)["decode.shared"]


def test_transforms_share_a_decode(backend):
    steps = [v2.RandomResizedCrop(16), v2.ColorJitter(0.4), v2.PILToTensor()]

    def graph(lib, encoded):
        images = decode.ImageAsPillow.create(device=backend.decoder_device).record(encoded)
        return [Transform.create(steps=steps, as_pillow=True).record(images) for _ in range(6)]

    fused, unfused = (build(torchdali, graph, FILES, fuse=fuse) for fuse in (True, False))
    views = [*map(arrays, fused.run())]
    for got, want in zip(views, unfused.run(), strict=True):
        assert_equal(got, arrays(want))
    assert len({view[0].tobytes() for view in views}) == 6
    assert paths(fused)["decode.shared"] == paths(fused)[backend.decode_path] == 4
