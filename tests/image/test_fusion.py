import numpy as np
import pytest
from support.images import encode, picture
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import fn, types
from torchdali._ops.image import decode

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
