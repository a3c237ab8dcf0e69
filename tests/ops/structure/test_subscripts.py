"""Subscripts on nodes, against DALI and NumPy."""

import itertools

import numpy as np
import pytest
from support.images import encode, picture
from support.pipelines import assert_equal, assert_parity, build, paths, run

import torchdali
from torchdali import OperatorError, newaxis

IMAGES = [picture(37 + 7 * seed, 45 - 4 * seed, seed=seed) for seed in range(3)]
SMALL = [image[:4, : 5 + index].copy() for index, image in enumerate(IMAGES)]
INDICES = [np.array(index, np.int16) for index in (1, -2, 3)]
S = np.s_


@pytest.mark.parametrize(
    "index, kernel",
    [
        (S[3:-2, 5:], "copy_window"),
        (S[::-2], "copy_window"),
        (S[:, ::-1], "copy_strided"),
        (S[:, :, ::-1], "copy_channels"),
        (S[:, :, -1], "copy_channels"),
    ],
    ids=str,
)
def test_subscripts_of_images(dali, backend, index, kernel):
    pipe = assert_parity(dali, lambda lib, x: x[index], IMAGES, layout="HWC", device=backend.device)
    backend.assert_ran(pipe, kernel)


@pytest.mark.parametrize("samples", [SMALL, [SMALL[0]] * 3], ids=["ragged", "uniform"])
def test_nodes_as_indices_and_ends_of_small_samples(dali, samples):
    def graph(lib, x, i):
        return x[i], x[0, i, -1], x[i:, :i], x[:, ::i], x[-3:i, 0], x.shape()[i:]

    pipe = assert_parity(dali, graph, samples, INDICES, layout="HWC")
    assert paths(pipe) == {"structure.batched": 6 * 3}


def test_whole_floats_are_indices(dali):
    assert_parity(dali, lambda lib, x: x[1.0 : 6 / 2], SMALL)


def test_ranges_follow_python():
    ends = [-9, -5, -1, 0, 2, 5, 9]
    cases = list(itertools.product(ends, ends, [-7, -2, -1, 1, 3], [0, 5]))
    samples = [np.arange(case[3]) for case in cases]
    start, stop, step, _ = ([np.array(value) for value in column] for column in np.array(cases).T)
    for has_start, has_stop in itertools.product([False, True], repeat=2):

        def index(a, b, c, has_start=has_start, has_stop=has_stop):
            return slice(a if has_start else None, b if has_stop else None, c)

        got = run(lambda lib, x, *ends: x[index(*ends)], samples, start, stop, step)
        assert_equal(got, [x[index(*case[:3])] for x, case in zip(samples, cases, strict=True)])


@pytest.mark.parametrize(
    "index", [S[..., 0], S[None], S[1, ..., None], S[:, None, -1], S[: 2**70, :: -(2**70)], ()]
)
def test_numpy_forms(index):
    assert_equal(run(lambda lib, x: x[index], SMALL), [sample[index] for sample in SMALL])


def test_new_axes_and_layouts(dali):
    def graph(lib, x):
        new = lib.newaxis
        return x[new], x[new("F"), :, 1:], x[0, new("Q"), :, 1, new("C")], x[0, 0, 0, new("C")]

    assert_parity(dali, graph, SMALL, layout="HWC")


def test_a_window_of_a_decoded_image_joins_its_plan(dali):
    def graph(lib, x):
        return lib.fn.decoders.image(x)[9:-3, 17:]

    pipe = assert_parity(dali, graph, [encode(image) for image in IMAGES])
    assert not paths(pipe)["copy_window.torch"] and paths(pipe)["decode.host"]


@pytest.mark.parametrize(
    "index, message",
    [
        (lambda i: S[:, i * 4], "sample 1: the index -8 is out of range for axis 1 of length 6"),
        (lambda i: S[:, :, :, 0], r"too many indices \(4\) for 3-D"),
        (lambda i: S[:: i - 3], "sample 2: a step cannot be 0"),
        (lambda i: i * 1.0, "must be an integer, but is float32"),
        (lambda i: torchdali.fn.stack(i, i), r"must be a scalar, but has the shape \[2\]"),
        (lambda i: newaxis("F"), "if the input has a layout"),
    ],
)
def test_wrong_indices(index, message):
    with pytest.raises(OperatorError, match=message):
        run(lambda lib, x, i: x[index(i)], SMALL, INDICES)


@pytest.mark.parametrize(
    "index, error, message",
    [
        (1.5, TypeError, "takes integers"),
        ([0, 1], TypeError, "takes integers"),
        (S[..., ...], ValueError, "only one"),
        (S[newaxis, newaxis("F")], ValueError, "name all the new axes"),
    ],
)
def test_wrong_subscripts_fail_at_once(index, error, message):
    with pytest.raises(error, match=message):
        build(torchdali, lambda lib, x: x[index], SMALL)
