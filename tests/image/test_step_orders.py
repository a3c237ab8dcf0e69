"""Every order of the geometric steps, since each changes what the others ask of the source."""

import itertools

from support.images import encode, picture
from support.pipelines import arrays, assert_equal, build

import torchdali
from torchdali import fn

FILES = [encode(picture(60 + 9 * seed, 90 - 7 * seed, seed=seed)) for seed in range(2)]
STEPS = {
    "flip": lambda x: fn.flip(x, horizontal=1, vertical=1),
    "resize": lambda x: fn.resize(x, size=(45, 51)),
    "crop": lambda x: fn.crop(x, crop=(21, 24), crop_pos_x=0.8, crop_pos_y=0.3),
    "paste": lambda x: fn.paste(x, ratio=1.3, fill_value=200, paste_y=0.1),
}


def test_any_three_steps_equal_their_unfused_form(backend):
    orders = [*itertools.permutations(STEPS, 3)]

    def graph(lib, encoded):
        outputs = []
        for order in orders:
            images = fn.decoders.image(encoded, device=backend.decoder_device)
            for name in order:
                images = STEPS[name](images)
            outputs.append(images)
        return outputs

    fused, unfused = (build(torchdali, graph, FILES, fuse=fuse).run() for fuse in (True, False))
    for order, got, want in zip(orders, fused, unfused, strict=True):
        print(*order)  # The last line names the one that failed.
        assert_equal(arrays(got), arrays(want))
