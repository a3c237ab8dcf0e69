"""Automatic augmentation: each operation against DALI, and the schemes by their distributions."""

import importlib
from collections import Counter

import numpy as np
import pytest
from support.images import picture
from support.pipelines import arrays, assert_alike, assert_equal, assert_parity, build, paths, run

import torchdali
from torchdali import ArgumentError, OperatorError, fn, types
from torchdali.auto_aug import augmentations, auto_augment, rand_augment, trivial_augment
from torchdali.auto_aug.core import Policy, augmentation, select

IMAGES = [picture(20 + seed, 26 - seed, seed=seed) // (1 + seed % 2) for seed in range(4)]
IMAGES[3][..., 1] = 9
SEQUENCES = [np.stack([image, image // 3]) for image in IMAGES]
BINS, SIGNS = ([np.array(n, np.int32) for n in row] for row in ([1, 10, 4, 7], [0, 1, 1, 0]))
NAMES = [name for name, op in vars(augmentations).items() if hasattr(op, "mag_range")]


def part(library, name):
    return importlib.import_module(f"{library.__name__}.auto_aug.{name}")


@pytest.mark.parametrize("name", NAMES)
def test_each_operation_as_in_dali(dali, backend, name):
    def graph(lib, x, index, sign):
        op = getattr(part(lib, "augmentations"), name)
        op = op.augmentation((0, 9)) if name.endswith("no_shape") else op
        chosen = part(lib, "core").signed_bin(index, sign)
        options = {"magnitude_bin": chosen, "num_magnitude_bins": 11, "shape": (20, 13)}
        return op(x, **options), op(x, **options, fill_value=None)

    for inputs, layout in ((IMAGES, "HWC"), (SEQUENCES, "FHWC")):
        options = {"layout": layout, "device": backend.device, "compare": assert_alike}
        assert_parity(dali, graph, inputs, BINS, SIGNS, **options)


def describe(op):
    magnitudes = [] if op.mag_range is None else np.linspace(*op.mag_range, 11, dtype="f4")
    parameters = [np.asarray(op.mag_to_param(m), float).round(4).tolist() for m in magnitudes]
    return op.name, op.mag_range, op.randomly_negate, parameters


@pytest.mark.parametrize("arguments", [(), (True,), (False, (3, 4)), (True, None, 0.2)])
def test_the_suites_and_policies_are_dalis(dali, arguments):
    def contents(lib):
        rand, trivial, auto = (part(lib, f"{n}_augment") for n in ("rand", "trivial", "auto"))
        suites = [rand.get_rand_augment_suite, rand.get_rand_augment_non_monotonic_suite]
        suites += [trivial.get_trivial_augment_wide_suite]
        getters = auto.get_image_net_policy, auto.get_svhn_policy, auto.get_reduced_cifar10_policy
        policies = [*(get(*arguments) for get in getters), auto.get_reduced_image_net_policy()]
        return [[*map(describe, get(*arguments))] for get in suites] + [
            [p.name, p.num_magnitude_bins, [*p.augmentations]]
            + [[(describe(op), *rest) for op, *rest in steps] for steps in p.sub_policies]
            for p in policies
        ]

    assert contents(torchdali) == contents(dali)


def marker(number):
    """Appends two digits: its number, and 5 plus its signed magnitude."""

    @augmentation(mag_range=(0, 4), randomly_negate=True, name=f"op{number}")
    def mark(data, magnitude, base=100):
        return data * base + number * 10 + 5 + magnitude

    return mark


OPS, COUNT = [*map(marker, (1, 2, 3))], 6000


def assert_shares(scheme, want):
    zeros = types.Constant(0.0, device="cpu")
    found = Counter(np.int64(run(lambda lib: scheme(zeros), batch_size=COUNT)).tolist())
    assert found.keys() == want.keys()
    for value, share in want.items():
        assert abs(found[value] - COUNT * share) < 4.5 * (COUNT * share) ** 0.5, value


@pytest.mark.parametrize("seed", [None, 7])
def test_the_schemes_draw_evenly_and_independently(seed):
    steps = [10 * op + 5 + magnitude for op in (1, 2, 3) for magnitude in (-3, 3)]
    want = {100 * first + second: 1 / 36 for first in steps for second in steps}
    assert_shares(lambda x: rand_augment.apply_rand_augment(OPS, x, 2, 3, 5, seed), want)
    want = {10 * op + 5 + m: (1 + (m == 0)) / 18 for op in (1, 2, 3) for m in range(-4, 5, 2)}
    assert_shares(lambda x: trivial_augment.apply_trivial_augment(OPS, x, 3, seed), want)
    unsigned = [op.augmentation(randomly_negate=False) for op in OPS]
    policy = Policy(
        "own", 5, [[(unsigned[0], 0.5, 1), (unsigned[1], 0.8, 2)], [(OPS[0], 1, 4)], []]
    )
    want = {0: 1.1, 16: 0.1, 27: 0.4, 1627: 0.4, 11: 0.5, 19: 0.5}
    want = {value: share / 3 for value, share in want.items()}
    assert_shares(lambda x: auto_augment.apply_auto_augment(policy, x, seed), want)


SCHEMES = [
    lambda x: rand_augment.rand_augment(x, 2, 9, shape=x.shape(), excluded=["identity"]),
    lambda x: trivial_augment.trivial_augment_wide(x, fill_value=None),
    lambda x: auto_augment.auto_augment_image_net(x, max_translate_abs=5),
    *(lambda x, n=n: auto_augment.auto_augment(x, n) for n in ("svhn", "reduced_cifar10")),
    lambda x: auto_augment.auto_augment(x, "reduced_image_net"),
]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fused_branches_equal_separate_ones(kernels, scheme):
    def outputs(**settings):
        options = {"layout": "HWC", "device": kernels.device, **settings}
        pipe = build(torchdali, lambda lib, x: scheme(x), IMAGES * 4, **options)
        return arrays(pipe.run()[0]), paths(pipe)["kernel.launches"]

    (fused, launches), (separate, more_launches) = outputs(), outputs(fuse=False)
    assert_equal(fused, separate)
    assert launches < more_launches
    assert sum((a != b).any() for a, b in zip(fused, IMAGES * 4, strict=True)) > 8


def test_an_own_augmentation_may_have_conditions_and_a_list_of_magnitudes():
    @augmentation(mag_range=np.array([1, 5, 9]), mag_to_param=lambda m: m * 2, param_device="auto")
    def add(data, amount):
        if data > 5:
            data = data + amount
        return data

    got = run(lambda lib, x: add(x, magnitude_bin=x % 3), BINS)
    assert_equal(got, np.int32([1, 20, 4, 17]))


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda x: rand_augment.rand_augment(x, 2, 31), "`m` must be a whole number below 31"),
        (lambda x: rand_augment.rand_augment(x, 2, 3, excluded=["rotat"]), "mean 'rotate'"),
        (lambda x: rand_augment.rand_augment(x, 2, 3, max_translate_rel=1), "needs `shape`"),
        (lambda x: rand_augment.apply_rand_augment(OPS, x, 1, 1, bas=1), "argument `bas`"),
        (lambda x: auto_augment.auto_augment(x, "imagenet"), "mean 'image_net'"),
        (lambda x: augmentations.rotate(x, magnitude_bin=1), "needs `num_magnitude_bins`"),
        (lambda x: augmentations.translate_x(x), "needs the argument `shape`"),
        (lambda x: Policy("p", 3, [[(OPS[0], 1, 3)]]), "below 3, but is 3"),
        (lambda x: augmentation(lambda data: data), "must take the data and a parameter"),
    ],
)
def test_mistakes(use, message):
    with pytest.raises(ArgumentError, match=message):
        use(fn.external_source())


def test_a_choice_out_of_range_names_the_sample():
    with pytest.raises(OperatorError, match="sample 1: the choice must be a whole number below 2"):
        run(lambda lib, x: select([abs, abs], x, x), BINS)


@pytest.mark.parametrize("name", ["posterize", "solarize", "solarize_add", "invert"])
def test_an_augmentation_by_table_is_explained_by_its_name(name):
    op = getattr(augmentations, name)
    pipe = build(torchdali, lambda _, x: op(x, magnitude_bin=1, num_magnitude_bins=3), IMAGES)
    assert f"the augmentation `{name}`" in pipe.explain()
