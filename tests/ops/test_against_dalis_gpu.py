"""Operators that DALI only has on a GPU, against DALI itself where there is one."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import arrays, assert_equal, assert_within, build

import torchdali

IMAGES = [picture(40 + 6 * seed, 70 - 4 * seed, seed=seed) for seed in range(2)]
MOSAICS = [np.random.default_rng(0).integers(256, size=(40, 70, 1), dtype=np.uint8)] * 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name, samples, arguments, tolerance",
    [
        ("median_blur", IMAGES, {"window_size": [7, 3]}, 0),
        ("dilate", IMAGES, {"mask_size": [4, 3], "anchor": [0, 1], "iterations": 2}, 0),
        ("erode", IMAGES, {"mask_size": [5, 5], "anchor": [0, 0], "border_mode": "wrap"}, 0),
        # NPP rounds down after each pair of neighbours, and we do after all four.
        *(("debayer", MOSAICS, {"blue_position": [row, 1]}, 1) for row in (0, 1)),
    ],
)
def test_as_in_dali(dali, name, samples, arguments, tolerance):
    def outputs(lib):
        with lib.Pipeline(2, 1, device_id=0) as pipe:
            images = lib.fn.external_source([samples], cycle=True, layout="HWC").gpu()
            pipe.set_outputs(getattr(lib.fn.experimental, name)(images, **arguments))
        return arrays(pipe.run()[0])

    assert_within(outputs(torchdali), outputs(dali), tolerance)


def inflated(lib, samples, per_sample, **arguments):
    """The layout and the arrays. ``per_sample`` has the arguments that differ between samples."""

    def graph(lib, data, *nodes):
        named = dict(zip(per_sample, nodes, strict=True))
        return lib.fn.decoders.inflate(data, **named, **arguments)

    batches = ([np.array(value, np.int32) for value in values] for values in per_sample.values())
    (output,) = build(lib, graph, samples, *batches, device="gpu", device_id=0).run()
    return output.layout(), arrays(output)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype, name", [("u1", "UINT8"), ("i2", "INT16"), ("f4", "FLOAT")])
def test_inflating_whole_samples_as_in_dali(dali, deflate, dtype, name):
    want = [(image // 16).astype(dtype) for image in IMAGES]
    samples, shapes = [*map(deflate, want)], {"shape": [array.shape for array in want]}
    for lib in (torchdali, dali):
        layout, got = inflated(lib, samples, shapes, dtype=getattr(lib.types, name), layout="HWC")
        assert layout == "HWC"
        assert_equal(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize("given", [["offsets"], ["sizes"], ["offsets", "sizes"]], ids="+".join)
def test_inflating_chunks_as_in_dali(dali, deflate, given):
    want = [image[:count, :64] // 16 for image, count in zip(IMAGES, (5, 1), strict=True)]
    chunks = [[*map(deflate, rows)] for rows in want]
    sizes = [np.array([*map(len, sample)]) for sample in chunks]
    places = {"offsets": [size.cumsum() - size for size in sizes], "sizes": sizes}
    samples, places = [*map(b"".join, chunks)], {f"chunk_{name}": places[name] for name in given}
    for lib in (torchdali, dali):
        layout, got = inflated(
            lib, samples, places, shape=[64, 3], layout="WC", sequence_axis_name="H"
        )
        assert layout == "HWC"
        assert_equal(got, want)
