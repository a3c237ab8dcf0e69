"""The helper's operators for the CPU, on random shapes and types."""

import numpy as np
import pytest
import shim
from support import host_kernels
from support.images import picture
from support.pipelines import arrays, assert_equal, build, paths, run

import torchdali
from torchdali import fn, types
from torchdali._kernels import chain


@pytest.mark.parametrize("name", host_kernels.CASES)
def test_random_calls(name):
    for seed in range(40):
        host_kernels.check(name, seed)


def test_floats_round_to_bytes_as_everywhere_else():
    host_kernels.check_rounding()


def test_blurs_and_warps_round_as_the_cuda_kernels_do(monkeypatch):
    def graph(lib, x):
        return fn.rotate(fn.gaussian_blur(x, sigma=1.3, dtype=types.FLOAT), angle=17.0)

    images = [picture(60, 70)]
    on_host = run(graph, images, layout="HWC")
    shim.install(monkeypatch.setattr)
    assert_equal(on_host, run(graph, images, layout="HWC"))


def test_a_colour_matrix_rounds_only_its_whole_sum():
    def graph(lib, x):
        return fn.hue(x, hue=40.0, dtype=types.FLOAT)

    image, primaries = picture(60, 70), np.eye(3, dtype=np.uint8)[None]
    got, (matrix,) = run(graph, [image, primaries], layout="HWC")
    assert_equal([got], [np.float32(image @ np.float64(matrix))])


def test_parts_of_a_large_batch_of_sequences_get_their_own_jobs(monkeypatch):
    def graph(lib, x, amount):
        x = fn.hue(fn.flip(x), hue=amount * 30)
        x = fn.gaussian_blur(fn.rotate(x, angle=amount * 9), sigma=amount)
        return fn.normalize(fn.cast(x, dtype=types.FLOAT), mean=amount, stddev=amount)

    def outputs(in_parts):
        pipe = build(torchdali, graph, sequences, amounts, layout="FHWC")
        result = arrays(pipe.run()[0])
        assert bool(paths(pipe)["wave.in_parts"]) == in_parts
        return result

    sequences = [np.stack([picture(20 + i, 30, seed=i)] * (i + 1)) for i in range(4)]
    amounts = [np.float32(i + 1) for i in range(4)]
    whole = outputs(False)
    monkeypatch.setattr(chain, "is_large", lambda nbytes, device: True)
    monkeypatch.setattr(
        "torchdali._runtime.parts.choose", lambda output, size, waves, *_: (2, size)
    )
    assert_equal(outputs(True), whole)


def test_rows_of_any_length_are_reversed():
    host_kernels.check_reversal()


@pytest.mark.parametrize("space", ["RGB", "BGR"])
def test_every_colour_gets_the_nearest_gray(space):
    levels = np.arange(256, dtype=np.int32)
    colours = np.stack(np.meshgrid(*[levels.astype(np.uint8)] * 3, indexing="ij"), axis=-1)
    want = (299 * levels[:, None, None] + 587 * levels[:, None] + 114 * levels + 500) // 1000
    images = [*colours[..., :: 1 if space == "RGB" else -1].copy()]
    got = host_kernels.converted(images, getattr(types, space), types.GRAY)
    assert (np.stack(got)[..., 0] == want).all()
