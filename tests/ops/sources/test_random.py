import itertools

import numpy as np
import pytest
from support.batches import assert_same_batches, take, use_groups
from support.pipelines import (
    arrays,
    assert_equal,
    assert_parity,
    build,
    paths,
    resolve,
    run,
)

import torchdali
from torchdali import fn, types
from torchdali._engine import executor
from torchdali._kernels import cuda

DRAWS = 20_000
NAMES = ["uniform", "normal", "coin_flip", "beta"]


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
        ("beta", {}),
        ("beta", {"alpha": 0.2, "beta": 0.4}),
        ("beta", {"alpha": 30.0, "beta": 2.5, "dtype": "types.FLOAT64"}),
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


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("uniform", {"range": [(1, 1.0000002), (-5, 3), (0, 1e30)]}),
        ("uniform", {"range": [(-2.6, 2.6), (0, 1e5), (0, 9)], "dtype": "types.INT16"}),
        ("uniform", {"values": [(1, 2.5, 7), (4,), (-3, 300)], "dtype": "types.UINT8"}),
        ("uniform", {"range": [(0, 1), (-1e6, 1e6), (0, 9)], "dtype": "types.FLOAT16"}),
        ("normal", {"mean": [0, 5, -1], "stddev": [1, 0, 30]}),
        ("normal", {"mean": [0, 5, -1], "stddev": [1, 1e6, 30], "dtype": "types.INT32"}),
        ("coin_flip", {"probability": [0.5, 0.01, 1], "dtype": "types.BOOL"}),
    ],
    ids=str,
)
def test_the_kernel_draws_what_the_host_draws(kernels, monkeypatch, name, arguments):
    given = {key: [*map(np.float32, value)] for key, value in arguments.items() if key != "dtype"}

    def graph(lib, like, *nodes):
        own = resolve(lib, arguments) | dict(zip(given, nodes, strict=True))
        return getattr(lib.fn.random, name)(like, **own)

    def two_batches(device):
        like = [np.empty(shape, np.uint8) for shape in ((7, 3), (0, 2), (200, 201))]
        pipe = build(torchdali, graph, like, *given.values(), device=device)
        return arrays(pipe.run()[0]) + arrays(pipe.run()[0]), pipe

    got, pipe = two_batches(kernels.device)
    kernels.assert_ran(pipe, "random")
    monkeypatch.setattr(cuda, "is_available", lambda device: False)
    assert_equal(got, two_batches("cpu")[0])


def test_batches_that_run_together_keep_their_own_draws(backend, photo_folder, monkeypatch):
    @torchdali.pipeline_def(batch_size=3, num_threads=1, seed=1, enable_conditionals=True)
    def define():
        _, labels = fn.readers.file(file_root=photo_folder, random_shuffle=True)
        mean = fn.random.uniform()
        if fn.random.coin_flip(probability=0.4):
            noise = fn.random.normal(shape=[5], mean=mean, device=backend.device)
        else:
            noise = fn.random.beta(shape=[4], alpha=mean + 2, device=backend.device)
        shuffled = fn.permute_batch(noise, indices=fn.batch_permutation())
        return shuffled, fn.permute_batch(labels, indices=[2, 0, 0])

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want = take(define(), 20)
    use_groups(monkeypatch)
    assert_same_batches(take(pipe := define(), 20), want)
    assert pipe._scheduler._planned_ahead and not paths(pipe)["wave.retried"]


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


def draws_of(lib, graph):
    outputs = build(lib, graph, batch_size=DRAWS // 20)
    runs = [[output.as_array() for output in outputs.run()] for _ in range(20)]
    return [np.concatenate(column) for column in zip(*runs, strict=True)]


ROI = {"crop_shape": [5, 2, 3], "roi_start": [1, 1, 6]}


@pytest.mark.parametrize(
    "graph",
    [
        lambda lib: lib.fn.random.choice(np.array(7, np.uint8)),
        lambda lib: lib.fn.random.choice(4, p=[0.5, 0, 0.125, 0.375], shape=[2]),
        lambda lib: lib.fn.random.choice(np.float32([[1, 2], [3, 4], [5, 9]]), p=[0.7, 0.3, 0]),
        lambda lib: lib.fn.roi_random_crop(**ROI, roi_shape=[2, 6, 3]),
        lambda lib: lib.fn.roi_random_crop(**ROI, roi_end=[3, 7, 6], in_shape=[6, 7, 7]),
        lambda lib: lib.fn.roi_random_crop(lib.fn.zeros(shape=[6, 7, 7]), **ROI, roi_end=[3, 7, 7]),
        lambda lib: lib.fn.random_crop_generator([90, 120, 3], random_area=[0.3, 0.6]),
    ],
)
def test_choices_and_windows(dali, graph):
    for got, want in zip(draws_of(torchdali, graph), draws_of(dali, graph), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        for a, b in zip(got.reshape(DRAWS, -1).T, want.reshape(DRAWS, -1).T, strict=True):
            assert_same_distribution(a, b)


def test_ragged_choices(dali, device):
    def graph(lib, rows, p):
        choice = lib.fn.random.choice
        return [choice(rows, p=p), choice(rows, p=p, shape=[2]), choice(rows, rows, p=p)]

    rows = [np.arange(6, dtype=np.int16).reshape(3, 2), np.arange(8, dtype=np.int16).reshape(2, 4)]
    p = [np.float32([0, 0, 1]), np.float32([1, 0])]
    assert_parity(dali, graph, rows, p, layout="HW", device=device)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("moves", [False, True])
def test_batch_permutation(repeats, moves):
    def graph(lib):
        return fn.batch_permutation(allow_repetitions=repeats, no_fixed_points=moves)

    pipe = build(torchdali, graph, batch_size=3)
    seen = {tuple(pipe.run()[0].as_array().tolist()) for _ in range(400)}
    assert seen == {
        indices
        for indices in itertools.product(range(3), repeat=3)
        if (repeats or len(set(indices)) == 3) and not (moves and (np.arange(3) == indices).any())
    }
    assert_equal(run(graph, batch_size=1), [np.array(0, np.int32)])


@pytest.mark.parametrize(
    "graph, message",
    [
        (lambda lib: fn.random.beta(alpha=0), "must be positive"),
        (lambda lib: fn.random.beta(dtype=types.INT32), "floating-point"),
        (lambda lib: fn.random.choice(0), "0 elements to choose from"),
        (lambda lib: fn.random.choice(2.0), "must be an integer"),
        (lambda lib: fn.random.choice(3, p=[0.5, 0.5]), "2 values for 3 choices"),
        (lambda lib: fn.random.choice(2, p=[0.5, 0.4]), "add up to 1"),
        (lambda lib: fn.random.choice(2, p=[2, -1]), r"in \[0, 1\]"),
        (lambda lib: fn.roi_random_crop(**ROI), "either `roi_end` or `roi_shape`"),
        (lambda lib: fn.roi_random_crop(**ROI, roi_end=2), "before its start"),
        (lambda lib: fn.roi_random_crop(**ROI, roi_end=7, in_shape=6), "must both fit"),
        (lambda lib: fn.random_crop_generator([5]), "2 or 3 extents"),
        (lambda lib: fn.random_crop_generator([5.0, 5.0]), "must be integers"),
    ],
)
def test_bad_choices_and_windows(graph, message):
    with pytest.raises(RuntimeError, match=message):
        run(graph, batch_size=1)
