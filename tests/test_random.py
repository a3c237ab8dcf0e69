import numpy as np
import pytest
from support.pipelines import arrays, assert_parity, build, resolve

import torchdali
from torchdali import fn, types

DRAWS = 20_000
NAMES = ["uniform", "normal", "coin_flip"]


def draw(lib, name, batch_size=1, runs=1, settings=None, **arguments):
    def graph(lib):
        return getattr(lib.fn.random, name)(**resolve(lib, arguments))

    pipe = build(lib, graph, batch_size=batch_size, **settings or {})
    return np.concatenate([pipe.run()[0].as_cpu().as_array() for _ in range(runs)])


def assert_same_distribution(a, b):
    """The two-sample Kolmogorov-Smirnov test, at a significance of one in a million."""
    a, b = np.sort(a.ravel()), np.sort(b.ravel())
    points = np.concatenate([a, b])
    distance = abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max() / DRAWS
    assert distance < np.sqrt(np.log(2e6) / DRAWS)


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("uniform", {}),
        ("uniform", {"range": (10, 30)}),
        ("uniform", {"range": (0, 3), "dtype": "types.UINT8"}),
        ("uniform", {"range": (-2.6, 2.6), "dtype": "types.INT32"}),
        ("uniform", {"range": (0, 1), "dtype": "types.FLOAT64"}),
        ("uniform", {"values": [1, 2.5, 2.5, 7]}),
        ("uniform", {"values": [1, 2.5], "dtype": "types.INT16"}),
        ("normal", {}),
        ("normal", {"mean": 250.0, "stddev": 10.0, "dtype": "types.UINT8"}),
        ("coin_flip", {}),
        ("coin_flip", {"probability": 0.1, "dtype": "types.BOOL"}),
    ],
    ids=str,
)
def test_distributions(dali, device, name, arguments):
    want = draw(dali, name, shape=[DRAWS], **arguments)
    by_element = draw(torchdali, name, shape=[DRAWS], device=device, **arguments)
    by_sample = draw(torchdali, name, DRAWS // 4, runs=4, device=device, **arguments)
    assert (by_element.shape, by_sample.shape) == ((1, DRAWS), (DRAWS,))
    for got in (by_element, by_sample):
        assert got.dtype == want.dtype
        assert_same_distribution(got, want)


def test_shapes_and_arguments_per_sample(dali, device):
    def graph(lib, like, shapes, numbers, values):
        random, where = lib.fn.random, device if lib is torchdali else "cpu"
        return [
            random.coin_flip(like, probability=numbers),
            random.coin_flip(probability=numbers, device=where),
            random.normal(shape=shapes, mean=numbers, stddev=0.0, device=where),
            random.uniform(values=values, shape=[2, 3], device=where),
            random.uniform(values=[3], shape=[], device=where),
        ]

    inputs = (
        [np.zeros((2, 3), np.uint8), np.zeros((0, 1), np.uint8)],
        [np.array([1, 2], np.int32), np.array([3, 1], np.int32)],
        [np.array(1, np.float32), np.array(0, np.float32)],
        [np.array([4, 4], np.float32), np.array([5], np.float32)],
    )
    assert_parity(dali, graph, *inputs, layout="HW", device=device)


def test_each_sample_has_its_own_range_and_its_end_is_open():
    ranges = [np.array([0, 1], np.float32), np.array([2**24, 2**24 + 2], np.float32)]
    pipe = build(torchdali, lambda lib, r: fn.random.uniform(range=r, shape=100), ranges)
    small, large = arrays(pipe.run()[0])
    assert 0 <= small.min() < small.max() < 1
    assert set(large.tolist()) == {2**24}


@pytest.mark.parametrize("shape", [None, [3]])
@pytest.mark.parametrize("name", NAMES)
def test_seeds(device, name, shape):
    def numbers(seed=None, device="cpu", **settings):
        return draw(
            torchdali, name, 16, 4, settings, seed=seed, shape=shape, device=device
        ).tolist()

    assert numbers() == numbers(device=device, num_threads=1, prefetch_queue_depth=3)
    assert numbers()[:16] != numbers()[16:32]
    assert numbers() != numbers(seed=5) != numbers(seed=6)
    by_pipeline = [draw(torchdali, name, 64, 1, {"seed": s}).tolist() for s in (0, 1, None, None)]
    assert len(set(map(tuple, by_pipeline))) == 4
    by_operator = [draw(torchdali, name, 64, 1, {"seed": s}, seed=0).tolist() for s in (1, None)]
    assert by_operator[0] == by_operator[1]


def test_operators_share_numbers_only_if_they_share_a_seed():
    def graph(lib):
        return [fn.random.uniform(seed=seed) for seed in (None, None, 7, 7)]

    a, b, c, d = (batch.as_array() for batch in build(torchdali, graph, batch_size=DRAWS).run())
    assert abs(np.corrcoef(a, b)[0, 1]) < 5 / np.sqrt(DRAWS)
    np.testing.assert_array_equal(c, d)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"range": (1, 1)}, "`range` must be"),
        ({"range": (0, 1, 2)}, "`range` needs"),
        ({"range": (0, 1), "values": [1]}, "not both"),
        ({"values": []}, "`values` is empty"),
        ({"shape": [-1]}, "`shape` is negative"),
        ({"dtype": types.STRING}, "not a type of tensor element"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        draw(torchdali, "uniform", **arguments)
