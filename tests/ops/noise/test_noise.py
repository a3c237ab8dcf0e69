"""The noise operators, by their distributions."""

import numpy as np
import pytest
from support.pipelines import arrays, assert_alike, assert_equal, assert_parity, build, run

import torchdali
from torchdali import OperatorError, fn

stats = pytest.importorskip("scipy.stats")
COUNT = 60_000


def scalars(*values):
    return [np.array(value, np.float32) for value in values]


def test_gaussian_noise_is_normal_and_independent(backend):
    def graph(lib, x, mean, stddev):
        return fn.noise.gaussian(x, mean=mean, stddev=stddev)

    inputs = [np.ones(COUNT, "f4")] * 2, scalars(-1, 4), scalars(1, 0.5)
    pipe = build(torchdali, graph, *inputs, device=backend.device)
    (first, second), (later, _) = arrays(pipe.run()[0]), arrays(pipe.run()[0])
    assert stats.kstest(first, stats.norm.cdf).pvalue > 1e-3
    assert stats.kstest(second, stats.norm(5, 0.5).cdf).pvalue > 1e-3
    others = second, later, np.roll(first, 1), np.roll(first, 3), np.roll(first, 256)
    assert np.abs(np.corrcoef([first, *others])[0, 1:]).max() < 4 / COUNT**0.5
    backend.assert_ran(pipe, "noise")


@pytest.mark.parametrize("name", ["gaussian", "shot", "salt_and_pepper"])
def test_the_default_noise_is_distributed_as_dalis(dali, device, name):
    def graph(lib, x):
        return getattr(lib.fn.noise, name)(x)

    levels = [np.full((COUNT, 1), 100, "u1")]
    (got,), (want,) = run(graph, levels, device=device), arrays(build(dali, graph, levels).run()[0])
    assert stats.ks_2samp(got.ravel(), want.ravel(), method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_integers_saturate_and_keep_their_precision(dali, device, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max // 2, limits.max], dtype)

    def graph(lib, x, mean):
        return fn.noise.gaussian(x, mean=mean, stddev=0)

    got = run(graph, [values] * 2, scalars(2.7, -2.7), device=device)
    want = [
        [min(max(v + step, limits.min), limits.max) for v in values.tolist()] for step in (3, -3)
    ]
    assert_equal(got, np.array(want, dtype))
    assert_equal(run(lambda lib, x: fn.noise.shot(x, factor=0), [values], device=device), [values])

    def grains(lib, x, salt):
        noisy = lib.fn.noise.salt_and_pepper
        return noisy(x, prob=1, salt_vs_pepper=salt), noisy(x, prob=1, salt_val=7.7, pepper_val=7)

    assert_parity(dali, grains, [values] * 2, scalars(0, 1), device=device)


def test_the_kernel_saturates_64_bits(kernels):
    values = np.array([0, 2**63 + 1, 2**64 - 2], "u8")
    inputs = [values] * 2, scalars(3, -3)
    got = run(
        lambda lib, x, m: fn.noise.gaussian(x, mean=m, stddev=0), *inputs, device=kernels.device
    )
    assert_equal(got, np.array([[3, 2**63 + 4, 2**64 - 1], [0, 2**63 - 2, 2**64 - 5]], "u8"))


def test_shot_noise_counts_poisson_events(backend):
    def graph(lib, x, factor):
        return fn.noise.shot(x, factor=factor)

    means, factors = [0.3, 7.9, 8, 40, 5000], scalars(20, 2, 0.5, -1, 0.25)
    levels = [np.full(COUNT, m * factor, "f4") for m, factor in zip(means, factors, strict=True)]
    pipe = build(torchdali, graph, levels, factors, device=backend.device)
    for sample, mean, factor in zip(arrays(pipe.run()[0]), means, factors, strict=True):
        counts = sample / factor
        assert (counts == counts.round()).all()
        found = np.bincount(counts.astype(int)).cumsum() / COUNT
        # The bound of the Kolmogorov-Smirnov test at a level of 0.001.
        assert np.abs(found - stats.poisson.cdf(range(len(found)), mean)).max() < 1.95 / COUNT**0.5
    backend.assert_ran(pipe, "noise")


def test_shot_noise_at_the_extremes(backend):
    values = np.float32([-5, 0, np.nan, np.inf, 1e20])
    got = run(lambda lib, x: fn.noise.shot(x, factor=1e-3), [values], device=backend.device)
    assert_equal(got, [np.float32([0, 0, 0, np.inf, 1e20])])


def test_small_counts_are_the_same_on_every_device(kernels, monkeypatch):
    def graph(lib, x):
        return fn.noise.shot(x, factor=1, seed=5)

    levels = [np.arange(2000, dtype="u1") % 16]
    got = run(graph, levels, device=kernels.device)
    monkeypatch.undo()
    assert_alike(got, run(graph, levels))


@pytest.mark.parametrize(
    "layout, shape, per_channel, shared",
    [
        ("HWC", (150, 100, 3), False, 2),
        (None, (10_000, 5), False, 1),
        ("FCHW", (2, 3, 70, 100), False, 1),
        ("HWC", (50, 100, 3), True, None),
        ("HW", (150, 100), False, None),
    ],
)
def test_salt_and_pepper(backend, layout, shape, per_channel, shared):
    def graph(lib, x):
        arguments = {"salt_vs_pepper": 0.25, "pepper_val": 3, "per_channel": per_channel}
        return fn.noise.salt_and_pepper(x, prob=0.4, **arguments)

    pipe = build(torchdali, graph, [np.full(shape, 99, "u1")], layout=layout, device=backend.device)
    (got,) = arrays(pipe.run()[0])
    if shared is not None:
        assert not np.ptp(got, axis=shared).any()
        got = got.take(0, axis=shared)
    values, counts = np.unique(got, return_counts=True)
    assert values.tolist() == [3, 99, 255]
    assert stats.chisquare(counts, np.multiply([0.3, 0.6, 0.1], got.size)).pvalue > 1e-3
    # Independent neighbours are equal with the chance 0.3**2 + 0.6**2 + 0.1**2.
    for pair in (got.reshape(-1, 2).T, got.reshape(2, -1)):
        assert stats.binomtest((pair[0] == pair[1]).sum(), got.size // 2, 0.46).pvalue > 1e-3
    backend.assert_ran(pipe, "salt_and_pepper")


def test_floats_get_salt_of_one_and_pepper_of_minus_one(dali, device):
    def graph(lib, x, chance, salt):
        return lib.fn.noise.salt_and_pepper(x, prob=chance, salt_vs_pepper=salt)

    inputs = [np.full((4, 3), 0.5, "f4")] * 3, scalars(1, 1, 0), scalars(1, 0, 1)
    assert_parity(dali, graph, *inputs, layout="CW", device=device)


@pytest.mark.parametrize(
    "name, argument, value, message",
    [
        ("gaussian", "stddev", np.nan, "finite"),
        ("shot", "factor", np.inf, "finite"),
        ("salt_and_pepper", "prob", 1.5, "from 0 to 1"),
        ("salt_and_pepper", "salt_vs_pepper", -1, "from 0 to 1"),
    ],
)
def test_bad_values_name_the_sample(name, argument, value, message):
    def graph(lib, x, values):
        return getattr(fn.noise, name)(x, **{argument: values})

    with pytest.raises(OperatorError, match=f"sample 1: `{argument}` must be {message}"):
        run(graph, [np.ones(3, "u1")] * 2, scalars(1, value))
