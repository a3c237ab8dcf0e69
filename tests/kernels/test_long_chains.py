"""Chains with several values between their first pass and their last."""

from support.images import picture
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import fn

IMAGES = [picture(70, 95), picture(17, 9, seed=1), picture(40, 33, seed=2)]


def test_no_pass_writes_over_what_it_reads(kernels):
    def graph(lib, images):
        for angle in 10, -35, 80, 5:  # Each makes the images larger.
            images = fn.rotate(images, angle=angle)
        return images

    options = {"layout": "HWC", "device": kernels.device}
    fused, unfused = (build(torchdali, graph, IMAGES, fuse=f, **options) for f in (True, False))
    assert_equal(arrays(fused.run()[0]), arrays(unfused.run()[0]))
    assert paths(fused)["warp.cuda"] >= 4 * len(IMAGES)
