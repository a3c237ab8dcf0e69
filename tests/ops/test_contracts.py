"""What every operator promises about its results. The calls are in examples/."""

import contextlib
import copy
import pickle

import pytest
import torch
from support.cases import EXAMPLES, Case, first_output
from support.pipelines import arrays, assert_equal, assert_within, paths

from torchdali import OperatorError
from torchdali._graph.operator import Operator
from torchdali._graph.registry import public_operators
from torchdali._graph.source import Source
from torchdali._runtime.batch import Batch
from torchdali._runtime.tensors import as_batch, wrap_batch
from torchdali.tensors import TensorListCPU

with_inputs = pytest.mark.parametrize("name", [n for n in EXAMPLES if EXAMPLES[n].inputs])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path):
    with contextlib.chdir(tmp_path):  # `dump_image` writes files.
        yield


def test_every_operator_has_an_example():
    wanted = {op.registered_as for op in public_operators().values() if not issubclass(op, Source)}
    assert wanted == {name.partition("/")[0] for name in EXAMPLES}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_kernels_equal_the_cpu(name, monkeypatch, kernels):
    example = EXAMPLES[name]
    pipe = Case(name, kernels.device).pipeline()
    got = pipe.run()[0]
    monkeypatch.undo()
    want = Case(name).pipeline().run()[0]
    assert got.layout() == want.layout()
    assert_within(arrays(got), arrays(want), example.tolerance)
    assert example.kernel is None or paths(pipe)[f"{example.kernel}.cuda"]


@with_inputs
def test_eager_calls_equal_the_graph_and_leave_their_inputs(device, name):
    case = Case(name, device)
    originals, want = copy.deepcopy(case.example.inputs), case.run()
    inputs = case.tensor_lists()
    if case.input_device == "gpu":
        inputs[0] = wrap_batch(as_batch(inputs[0]).to(torch.device("cuda", 0)))
    result = first_output(case.function(*inputs, **case.arguments))
    assert isinstance(result, TensorListCPU) == ("device" not in case.arguments)
    assert_equal(arrays(result), want)
    module = case.operator(**case.arguments)
    assert isinstance(module, torch.nn.Module)
    for twin in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert_equal(arrays(first_output(twin(*inputs))), want)
    for used, given, original in zip(inputs, case.example.inputs, originals, strict=True):
        assert_equal(arrays(used), original)
        assert_equal(given, original)


@with_inputs
def test_a_batch_equals_its_single_samples(device, name):
    case = Case(name, device)
    module = case.operator(**case.arguments)
    if case.example.uses_batch_maxima or not module.is_samplewise(len(case.example.inputs)):
        pytest.skip("its results depend on the batch")
    singles = [module(*case.tensor_lists(slice(row, row + 1))) for row in range(3)]
    assert_equal([arrays(first_output(single))[0] for single in singles], case.run())


@with_inputs
def test_an_empty_sample_leaves_the_others_alone(engine, name):
    case = Case(name, engine.device)
    inputs = [
        [samples[0], samples[1][:0], samples[2]] if index in case.example.emptied else samples
        for index, samples in enumerate(case.example.inputs)
    ]
    if case.example.refuses_empty:
        with pytest.raises(OperatorError, match="sample 1"):
            case.run(inputs)
    elif case.operator(**case.arguments).is_samplewise(len(inputs)):
        assert_within(case.run(inputs)[::2], case.run()[::2], case.example.tolerance)
    else:
        assert len(case.run(inputs)) == 3


@with_inputs
def test_samples_need_not_lie_end_to_end(engine, name):
    """In a branch of a conditional they do not."""
    case = Case(name, engine.device)
    assert_equal(case.run(before=Scatter()), case.run())


class Scatter(Operator):
    def run(self, call, batch):
        gap = batch.data[:1]
        pieces = [piece for sample in batch.samples()[::-1] for piece in (gap, sample.reshape(-1))]
        offsets = (batch.sizes[::-1] + 1).cumsum()[::-1] - batch.sizes
        return Batch(torch.cat(pieces), batch.shapes, batch.layout, batch.sources, offsets)
