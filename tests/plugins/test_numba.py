import importlib

import numba
import numpy as np
import pytest
import torch
from support.pipelines import build

import torchdali
from torchdali import ArgumentError, OperatorError, fn, types
from torchdali.plugin.numba.experimental import NumbaFunction
from torchdali.plugin.numba.fn.experimental import numba_function

SAMPLES = [np.arange(rows * 3, dtype=np.uint8).reshape(rows, 3) for rows in (2, 1, 4)]
BYTES = {"out_types": [types.UINT8], "in_types": [types.UINT8], "outs_ndim": [2], "ins_ndim": [2]}


def results(graph, lib=torchdali):
    def fed(_):
        return graph(lib.fn.external_source(lambda: SAMPLES, layout="HW"))

    outputs = [output.as_cpu() for output in build(lib, fed, batch_size=3).run()]
    return [(o.layout(), int(o.dtype), [np.array(s).tolist() for s in o]) for o in outputs]


def double(out, data):
    out[:] = data * 2
    data[:] = 0


def turned_shapes(outs, ins):
    for sample in range(len(ins[0])):
        outs[0][sample][:] = ins[0][sample][::-1]
        outs[1][sample][0] = 1


def turn(turned, total, data, other):
    turned[:] = data.T
    total[0] = data.sum() + other.sum()


def turn_all(turned, totals, data, others):
    for index in range(len(data)):
        turned[index][:] = data[index].T
        totals[index][0] = data[0].sum() + others[index].sum()


@pytest.mark.parametrize("run_fn", [turn, turn_all])
def test_results_are_those_of_dali(dali, run_fn):
    def program(lib):
        function = importlib.import_module(f"{lib.__name__}.plugin.numba").fn.numba_function
        arguments = {"run_fn": run_fn, "batch_processing": run_fn is turn_all}
        arguments |= {"out_types": [lib.types.UINT8, lib.types.FLOAT], "outs_ndim": [2, 1]}
        arguments |= {"in_types": [lib.types.UINT8, lib.types.INT32], "ins_ndim": [2, 2]}
        return results(lambda x: function(x, x + 1, setup_fn=turned_shapes, **arguments), lib)

    assert program(torchdali) == program(dali)


def test_outputs_have_the_shapes_of_the_inputs_which_stay_unchanged():
    operator = NumbaFunction(numba.njit(double), *BYTES.values())
    (*_, doubled), (*_, given) = results(lambda x: (operator(x), fn.copy(x)))
    assert (doubled, given) == tuple([(s * n).tolist() for s in SAMPLES] for n in (2, 1))


def test_it_works_in_a_branch():
    @torchdali.pipeline_def(batch_size=3, num_threads=2, enable_conditionals=True)
    def recipe():
        data = fn.external_source(lambda: SAMPLES)
        if data.shape()[0] > 1:
            data = numba_function(data, run_fn=double, **BYTES)
        return data

    assert [np.array(s).sum() for s in recipe().run()[0]] == [30, 3, 132]


def refuse(out, data):
    if len(data) == 1:
        raise ValueError("too short")


def negative(outs, ins):
    outs[0][2][0] = -1


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"in_types": [types.FLOAT]}, OperatorError, "declared as 2-D float32, but is 2-D uint8"),
        ({"outs_ndim": [2, 2]}, ArgumentError, "same length"),
        ({"outs_ndim": [-1]}, ArgumentError, "0 or more"),
        ({"outs_ndim": [1]}, ArgumentError, "without `setup_fn`"),
        ({"device": "gpu"}, ArgumentError, "three numbers"),
        ({"setup_fn": negative}, OperatorError, r"gave the shapes \[\[-1, 0\]\]"),
        ({"run_fn": refuse}, OperatorError, "(?s)sample 1.*too short"),
    ],
)
def test_mistakes_are_named(change, error, message):
    with pytest.raises(error, match=message):
        results(lambda x: numba_function(x, **{"run_fn": double, **BYTES, **change}))


def on_gpu(data):
    def kernel(out, data):
        column, row = numba.cuda.grid(2)
        if row < data.shape[0] and column < data.shape[1]:
            out[row, column] = data[row, column] + row

    grid = {"blocks": [1, 2, 1], "threads_per_block": [32, 2, 1]}
    return numba_function(data.gpu() * np.uint8(2), run_fn=kernel, device="gpu", **grid, **BYTES)


@pytest.mark.gpu
def test_a_kernel_runs_on_the_gpu():
    ((*_, got),) = results(on_gpu)
    assert got == [(2 * s + np.arange(len(s))[:, None]).tolist() for s in SAMPLES]
    with pytest.raises(OperatorError, match="an input is on the GPU"):
        results(lambda x: numba_function(x.gpu(), run_fn=double, **BYTES))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
@pytest.mark.filterwarnings("ignore:no CUDA device")
def test_a_kernel_needs_a_gpu():
    with pytest.raises(OperatorError, match="is a CUDA kernel"):
        results(on_gpu)
