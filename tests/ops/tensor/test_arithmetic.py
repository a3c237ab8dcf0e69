import itertools
import operator

import numpy as np
import pytest
import torch
from support.pipelines import arrays, assert_equal, assert_parity, build, run

import torchdali
import torchdali.math
from examples import IMAGES
from torchdali import OperatorError, fn, types
from torchdali._runtime.batch import Batch

INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, "float32", "float64"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in INTEGERS:
        return np.array([0, 1, -1, 2.5, -7.25, 100, 0.3], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0, 1, 2, 7, high, high // 2 + 3, *([low, -1, -7] if low else [])], dtype)


def right_operands(name, dtype):
    """Without the values for which C leaves the result undefined."""
    values = extremes(dtype)
    if name in ("floordiv", "mod"):  # The largest uint64 is promoted to -1.
        return values[(values != 0) & (values.astype(np.int64) != -1)]
    if name in ("lshift", "rshift", "pow"):
        return values[(values < 8) & (values >= (-8 if name == "pow" else 0))]
    return values


def is_defined(name, a, b):
    if name in BITWISE:
        return "float" not in a + b
    if name in COMPARISONS:
        # DALI gets negative integers against floats wrong. They have a test of their own.
        return {a[0], b[0]} != {"i", "f"}
    return name == "mul" or (a, b) != ("bool", "bool")


def placed(lib, node, device):
    return node.gpu() if lib is torchdali and device == "gpu" else node


def assert_same_power(got, want):
    for a, b in zip(got, want, strict=True):
        if a.dtype.kind == "f":  # Maths libraries do not round powers exactly.
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            np.testing.assert_allclose(a, b, rtol=4 * np.finfo(a.dtype).eps)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE + COMPARISONS)
def test_every_pair_of_types(dali, device, name):
    def graph(lib, *nodes):
        left, right = (dict(zip(TYPES, nodes[i::2], strict=True)) for i in (0, 1))
        return [getattr(operator, name)(placed(lib, left[a], device), right[b]) for a, b in pairs]

    pairs = [pair for pair in itertools.product(TYPES, TYPES) if is_defined(name, *pair)]
    if device == "gpu":  # There each pair is a kernel to compile.
        pairs = pairs[len(name) :: 29]
    inputs = [[x] for t in TYPES for x in (extremes(t)[:, None], right_operands(name, t))]
    compare = assert_same_power if name == "pow" else assert_equal
    assert_parity(dali, graph, *inputs, compare=compare)


@pytest.mark.parametrize("name", ["neg", "pos", "abs", "invert"])
def test_unary_operators(dali, device, name):
    def graph(lib, *nodes):
        return [getattr(operator, name)(placed(lib, node, device)) for node in nodes]

    dtypes = ["bool", *INTEGERS] if name == "invert" else TYPES[1:]
    assert_parity(dali, graph, *([extremes(dtype)] for dtype in dtypes))


@pytest.mark.parametrize("name", COMPARISONS)
def test_negative_integers_compare_with_floats_by_value(device, name):
    compare = getattr(operator, name)
    a, b = np.array([[-7], [-1], [2]], np.int8), np.array([-7.25, -1, 2], np.float32)
    assert_equal(run(lambda lib, x, y: compare(x, y), [a], [b], device=device), [compare(a, b)])


def test_integer_division_never_traps(device):
    a, b = np.array([5, -(2**31)], np.int32), np.array([0, -1], np.int32)
    assert run(lambda lib, x, y: x // y, [a], [b], device=device)[0].tolist() == [0, -(2**31)]


@pytest.mark.parametrize(
    "left, right",
    [
        ([(2, 3), (2, 3)], [(2, 3), (2, 3)]),
        ([(2, 3), (2, 3)], [(), ()]),
        ([(2, 1), (2, 1)], [(3,), (3,)]),
        ([(1, 3), (1, 3)], [(3,), (3,)]),
        ([(4, 2, 3), (1, 5, 3)], [(3,), (3,)]),
        ([(4, 2, 3), (1, 5, 3)], [(), ()]),
        ([(2, 1), (1, 4)], [(1, 3), (2, 1)]),
        ([(0, 3), (2, 3)], [(3,), (1,)]),
    ],
)
def test_broadcasting(dali, device, left, right):
    random = np.random.default_rng(0)
    a, b = ([random.integers(99, size=s, dtype=np.int16) for s in side] for side in (left, right))
    layout = "HWC"[-len(left[0]) :]
    assert_parity(dali, lambda lib, x, y: [x - y, y * x], a, b, layout=layout, device=device)


@pytest.mark.parametrize(
    "left, right",
    [
        ([(19, 21, 3), (7, 5, 3)], [(3,), (3,)]),
        ([(19, 21, 3), (0, 5, 3)], [(19, 21, 1), (1, 1, 1)]),
        ([(3, 1, 40), (1, 5, 3)], [(3, 20, 1), (2, 5, 3)]),
    ],
    ids=["channels", "mask", "both"],
)
def test_broadcasting_of_large_samples(backend, left, right):
    random = np.random.default_rng(0)
    a, b = ([random.integers(99, size=s, dtype=np.uint8) for s in side] for side in (left, right))
    pipe = build(torchdali, lambda lib, x, y: y - x, a, b, device=backend.device)
    assert_equal(arrays(pipe.run()[0]), [y - x for x, y in zip(a, b, strict=True)])
    backend.assert_ran(pipe, "expression")


def test_deferred_images_with_scalars_and_constants(backend):
    def graph(lib, images, low):
        return torchdali.math.clamp(low, fn.flip(images), 200)

    lows = [np.array(value, np.float32) for value in (3.5, 90, 250)]
    pipe = build(torchdali, graph, IMAGES, lows, layout="HWC", device=backend.device)
    want = [x[:, ::-1].astype("f4").clip(low, 200) for x, low in zip(IMAGES, lows, strict=True)]
    assert_equal(arrays(pipe.run()[0]), want)
    backend.assert_ran(pipe, "expression")


def test_uint64_compares_with_signed_types_by_value(backend):
    a, b = np.tile(extremes("uint64"), 99), np.tile(extremes("int8"), 66)
    pipe = build(torchdali, lambda lib, x, y: x >= y, [a], [b], device=backend.device)
    assert arrays(pipe.run()[0])[0].tolist() == [*map(operator.ge, a.tolist(), b.tolist())]
    backend.assert_ran(pipe, "expression")


def test_small_host_tensors_need_no_loop_over_samples(monkeypatch):
    boxes = [np.ones((count, 4), np.float32) for count in (2, 0, 5)]
    pipe = build(torchdali, lambda lib, x: fn.reductions.sum(x * [1, 2, 3, 4], axes=0), boxes)
    monkeypatch.delattr(Batch, "samples")
    assert pipe.run()[0].as_array().tolist() == [[2, 4, 6, 8], [0, 0, 0, 0], [5, 10, 15, 20]]


def test_constant_operands(dali, device):
    def graph(lib, x):
        constant = lib.types.Constant
        return [
            *(x + 1, 1 - x, x * 0.5, 255 / (x + 1), x * True, 2**x, 7 % (x + 1), 3 < x),  # noqa: SIM300
            *(x * constant(2).uint8(), constant(2, lib.types.INT16) - x, x + np.int64(2)),
            *(x - np.array([1.0, 2.0, 3.0]), x + [1, 2, 3], x * np.float32(3)),  # noqa: RUF005
            *(constant(np.array([1, 2, 3], np.uint8)) - x, x + np.array(2), x * np.array(2.0)),
        ]

    samples = [np.array([[1, 2, 3], [0, 9, 20]], np.uint8), np.array([[4, 5, 6]], np.uint8)]
    assert_parity(dali, graph, samples, layout="WC", device=device)


def test_the_result_is_on_the_gpu_if_either_operand_is():
    host = fn.random.uniform()
    results = [host * host.gpu(), host.gpu() * host, np.ones(3) - host.gpu(), host * 2]
    assert [result.device for result in results] == ["gpu", "gpu", "gpu", "cpu"]


@pytest.mark.parametrize(
    "graph, message",
    [
        (lambda lib, x: x + np.ones(2), r"`\+` failed on sample 0: the shapes \[3\] and \[2\]"),
        (lambda lib, x: x & 1.5, "need integers"),
        (lambda lib, x: (x > 0) + (x > 1), "bools alone"),
        (lambda lib, x: x + types.Constant([1, 2, 3], layout="Y"), "layouts"),
    ],
)
def test_operands_that_do_not_go_together(graph, message):
    with pytest.raises(OperatorError, match=message):
        run(graph, [np.arange(3)], layout="X")


def test_constants_that_do_not_fit():
    for make in (lambda: types.Constant(2**31), types.Constant(300).uint8):
        with pytest.raises(OverflowError, match="does not fit"):
            make()
    with pytest.raises(ValueError, match="does not fit"):
        types.Constant(np.array([2**40]))
    with pytest.raises(ValueError, match="do not fill"):
        types.Constant([1, 2, 3], shape=[2, 2])


@pytest.mark.parametrize(
    "value, arguments",
    [
        (3, {}),
        (1.5, {"shape": [2, 2]}),
        ([1, 2.5], {}),
        ([True, False], {}),
        ([1, 2, 3, 4], {"shape": [2, 2], "layout": "HW"}),
        ([3.5, 300, -1], {"dtype": "UINT8"}),
        (np.array([1, 2]), {}),
        (np.array([1, 2], np.uint64), {}),
        (np.array([1.0, 2.0]), {}),
        (np.array(3), {}),
        (torch.tensor([1, 2]), {}),
        (2**40, {"dtype": "INT64"}),
    ],
    ids=str,
)
def test_constant_nodes(dali, device, value, arguments):
    def graph(lib, x):
        dtype = getattr(lib.types, arguments.get("dtype", ""), None)
        where = device if lib is torchdali else "cpu"
        return lib.types.Constant(value, **arguments | {"dtype": dtype, "device": where}), x

    assert_parity(dali, graph, [np.zeros(1)] * 2, batch_size=3)


def test_a_constant_does_not_follow_later_changes_to_its_array():
    value = np.ones(2, np.float32)
    pipe = build(torchdali, lambda lib: types.Constant(value), batch_size=1)
    value[:] = 0
    pipe.run()[0].as_array()[:] = 5
    assert arrays(pipe.run()[0])[0].tolist() == [1, 1]


def test_scalar_constants_compare_by_value_and_type():
    assert types.Constant(2) == types.Constant(2.7).int32() != types.Constant(2).uint8()


@pytest.mark.parametrize("source", [*TYPES, "float16"])
def test_cast(dali, device, source):
    values = extremes(source)
    if "float" in source:
        halves = [0.4, 0.49999997, 0.5, 1.5, -0.5, -2.5, 255.5, -129, 60000]
        values = np.concatenate([values, np.array(halves, source)])

    def graph(lib, x):
        names = TYPES[len(source) % 4 :: 4] if device == "gpu" else TYPES
        dtypes = [lib.types.to_dali_type(np.dtype(name).type) for name in names]
        return [lib.fn.cast(x, dtype=dtype) for dtype in dtypes]

    assert_parity(dali, graph, [values, values[:1]], layout="X", device=device)


def test_cast_like(dali, backend):
    def graph(lib, x, like):
        return lib.fn.cast_like(x, like)

    likes = [np.zeros(1, np.int8)] * 3
    pipe = assert_parity(dali, graph, IMAGES, likes, layout="HWC", device=backend.device)
    backend.assert_ran(pipe, "expression")


def test_cast_makes_a_filter_for_each_sample(dali):
    def graph(lib, images, numbers):
        filters = lib.fn.cast(numbers, dtype=lib.types.INTERP_TYPE)
        return lib.fn.resize(images, size=1, interp_type=filters, dtype=lib.types.NO_TYPE)

    images = [np.array([[[10], [30]]], np.uint8)] * 2
    assert_parity(dali, graph, images, [np.array(n, np.int32) for n in (0, 1)], layout="HWC")


def test_cast_to_float16_saturates(device):
    values = [np.array([0.1, 1e6, -1e6], np.float32)]
    got = run(lambda lib, x: fn.cast(x, dtype=types.FLOAT16), values, device=device)
    assert_equal(got, [np.array([0.1, 65504, -65504], np.float16)])
