"""The sampler in torch serves the types, channels and devices that the kernels do not take."""

import numpy as np
import pytest
from support.images import picture
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import fn, types
from torchdali._image.sampler import sampling

IMAGES = [picture(*size, seed=i) for i, size in enumerate([(41, 57), (1, 9), (2, 1), (70, 23)])]


def by_kernel_and_reference(step, backend, monkeypatch):
    def run(path):
        pipe = build(torchdali, lambda _, x: step(x), IMAGES, layout="HWC", device=backend.device)
        (batch,) = pipe.run()
        assert {name for name in paths(pipe) if name.startswith("sample.")} == {path}
        return arrays(batch)

    by_kernel = run(backend.sample_path)
    monkeypatch.setattr(sampling, "choose_path", lambda *arguments: "torch")
    return by_kernel, run("sample.torch")


@pytest.mark.parametrize("border", ["pad", "clamp", "reflect_1001", "reflect_101", "wrap"])
def test_windows_beyond_the_edges(backend, monkeypatch, border):
    def step(images):
        window = fn.crop(
            fn.flip(images), crop=(50, 64), crop_pos_y=0.3, out_of_bounds_policy=border
        )
        return fn.flip(window, vertical=1)

    assert_equal(*by_kernel_and_reference(step, backend, monkeypatch))


def test_normalising_with_an_added_channel(backend, monkeypatch):
    def step(images):
        padding = {"out_of_bounds_policy": "pad", "fill_values": [1, 2, 3, 4], "pad_output": True}
        return fn.crop_mirror_normalize(images, crop=(9, 30), mean=[7, 8, 9], std=4, **padding)

    assert_equal(*by_kernel_and_reference(step, backend, monkeypatch))


@pytest.mark.parametrize("dtype", [types.UINT8, types.FLOAT])
@pytest.mark.parametrize("name", ["NN", "LINEAR", "CUBIC", "LANCZOS3", "TRIANGULAR", "GAUSSIAN"])
def test_each_filter(backend, monkeypatch, name, dtype):
    def step(images):
        interpolation = getattr(types, f"INTERP_{name}")
        return fn.resize(images, size=(29, 37), interp_type=interpolation, dtype=dtype)

    # The sums are made in another order, which can tip a rounding to bytes.
    tolerance = 1 if dtype == types.UINT8 else 2e-3
    for got, want in zip(*by_kernel_and_reference(step, backend, monkeypatch), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=tolerance)
