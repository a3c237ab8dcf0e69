"""`torchdali.math` against DALI."""

import importlib
import inspect
import itertools

import numpy as np
import pytest
import torch
from support.pipelines import assert_parity, build, run

import torchdali.math
from torchdali import OperatorError

FUNCTIONS = {
    name: list(inspect.signature(function).parameters)
    for name, function in vars(torchdali.math).items()
    if name[0] != "_" and getattr(function, "__module__", "") == "torchdali.math"
}


def math_of(lib):
    return importlib.import_module(f"{lib.__name__}.math")


def assert_same_values(got, want):
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        # DALI's rsqrt is an approximation.
        np.testing.assert_allclose(a, b, rtol=1e-6 * (a.dtype.kind == "f"))


def test_all_of_dalis_functions_are_there(dali):
    theirs = inspect.getmembers(math_of(dali), inspect.isfunction)
    assert {n: list(inspect.signature(f).parameters) for n, f in theirs if n[0] != "_"} == FUNCTIONS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_types(dali, device, name):
    count = len(FUNCTIONS[name])

    def graph(lib, *nodes):
        if device == "gpu" and lib is torchdali:
            nodes = [node.gpu() for node in nodes]
        choices = itertools.product(*(nodes[i::count][: 4 if i == 2 else 6] for i in range(count)))
        if device == "gpu":  # There each choice is a kernel to compile.
            choices = [*choices][::7][:3]
        return [getattr(math_of(lib), name)(*operands) for operands in choices]

    values = np.array([0.25, 0.9, 1, 2.5, 7, -0.75, -3])
    samples = [values.astype(t) for t in ("f4", "f8")]
    samples += [np.array([1, 2, 3, 5, 8, -1, -4]).astype(t) for t in ("u1", "i2", "u8", "i8")]
    if name in ("pow", "fpow"):
        samples = [sample[:5] for sample in samples]
    inputs = [[np.roll(sample, 2 * i)] for sample in samples for i in range(count)]
    assert_parity(dali, graph, *inputs, compare=assert_same_values)


def test_nan_and_crossed_bounds(dali, device):
    def graph(lib, a, b):
        math = math_of(lib)
        clamped = [math.clamp(a, b, 2), math.clamp(a, 0, b), math.clamp(a, 3, 2)]
        return [math.min(a, b), math.max(a, b), math.clamp(1.5, b, a), *clamped]

    a, b = np.float32([np.nan, 1, np.nan, 5]), np.float32([1, np.nan, np.nan, 0])
    assert_parity(dali, graph, [a], [b], device=device)


def test_constants_alone():
    pipe = build(torchdali, lambda lib: torchdali.math.max(2, 3.5), batch_size=2)
    assert pipe.run()[0].as_array().tolist() == [3.5, 3.5]


def test_tensors_outside_a_pipeline_are_computed_at_once():
    values = torch.tensor([1, 4, 9], dtype=torch.uint8)
    assert torchdali.math.sqrt(values).tolist() == [1, 2, 3]
    assert torchdali.math.clamp(5, values, [6, 6, 8]).tolist() == [5, 5, 8]
    assert torchdali.math.max(values, 2.5).tolist() == [2.5, 4, 9]


def test_bools_are_refused():
    with pytest.raises(OperatorError, match="bools alone"):
        run(lambda lib, x: torchdali.math.sqrt(x > 0), [np.ones(2)])
