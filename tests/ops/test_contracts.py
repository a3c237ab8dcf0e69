"""What every operator promises about its results. The calls are in examples/."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support.cases import EXAMPLES, Case, assert_outputs, first_output
from support.pipelines import arrays, assert_equal, paths
from support.project import chdir

from torchdali import OperatorError
from torchdali._graph.operator import Operator
from torchdali._graph.registry import public_operators
from torchdali._graph.source import Source
from torchdali._runtime.batch import Batch
from torchdali._runtime.tensors import as_batch, wrap_batch
from torchdali.tensors import TensorListCPU

with_inputs = pytest.mark.parametrize("name", [n for n in EXAMPLES if EXAMPLES[n].inputs])
_outputs = {}


@pytest.fixture(autouse=True, scope="module")
def in_an_empty_folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("contracts")):  # `dump_image` writes files.
        yield


def test_every_operator_has_an_example():
    wanted = {op.registered_as for op in public_operators().values() if not issubclass(op, Source)}
    assert wanted == {name.partition("/")[0] for name in EXAMPLES}


def usual_outputs(name, back_end="native"):
    """Those of the example as it is. The back end must be the active one."""
    if (name, back_end) not in _outputs:
        _outputs[name, back_end] = Case(name, "gpu" if back_end == "gpu" else "cpu").outputs()
    return _outputs[name, back_end]


def eager_outputs(result):
    return [*map(arrays, result if isinstance(result, list | tuple) else [result])]


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_kernels_equal_the_cpu(name, monkeypatch, kernels):
    example = EXAMPLES[name]
    pipe = Case(name, kernels.device).pipeline()
    got = pipe.run()
    _outputs[name, kernels.name] = [*map(arrays, got)]
    monkeypatch.undo()
    want = Case(name).pipeline().run()
    _outputs[name, "native"] = [*map(arrays, want)]
    assert [output.layout() for output in got] == [output.layout() for output in want]
    assert_outputs(usual_outputs(name, kernels.name), usual_outputs(name), example.tolerance)
    assert example.kernel is None or paths(pipe)[f"{example.kernel}.cuda"]


@with_inputs
def test_eager_calls_equal_the_graph_and_leave_their_inputs(device, name):
    case = Case(name, device)
    originals = copy.deepcopy(case.example.inputs)
    want = usual_outputs(name, "gpu" if device == "gpu" else "native")
    inputs = case.tensor_lists()
    if case.input_device == "gpu":
        inputs[0] = wrap_batch(as_batch(inputs[0]).to(torch.device("cuda", 0)))
    result = case.function(*inputs, **case.arguments)
    assert isinstance(first_output(result), TensorListCPU) == ("device" not in case.arguments)
    assert_outputs(eager_outputs(result), want)
    module = case.operator(**case.arguments)
    assert isinstance(module, torch.nn.Module)
    for clone in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert_outputs(eager_outputs(clone(*inputs)), want)
    for used, given, original in zip(inputs, case.example.inputs, originals, strict=True):
        assert_equal(arrays(used), original)
        assert_equal(given, original)


def is_samplewise(name):
    case = Case(name)
    return case.operator(**case.arguments).is_samplewise(len(case.example.inputs))


@pytest.mark.parametrize(
    "name",
    [n for n, e in EXAMPLES.items() if e.inputs and not e.uses_batch_maxima and is_samplewise(n)],
)
def test_a_batch_equals_its_single_samples(device, name):
    case = Case(name, device)
    module = case.operator(**case.arguments)
    singles = [eager_outputs(module(*case.tensor_lists(slice(row, row + 1)))) for row in range(3)]
    got = [[sample for (sample,) in output] for output in zip(*singles, strict=True)]
    assert_outputs(got, usual_outputs(name, "gpu" if device == "gpu" else "native"))


@with_inputs
def test_an_empty_sample_leaves_the_others_alone(backend, name):
    case = Case(name, backend.device)
    inputs = [
        [samples[0], samples[1][:0], samples[2]] if index in case.example.emptied else samples
        for index, samples in enumerate(case.example.inputs)
    ]
    if case.example.refuses_empty:
        with pytest.raises(OperatorError, match="sample 1"):
            case.outputs(inputs)
        return
    got, want = case.outputs(inputs), usual_outputs(name, backend.name)
    if name.startswith("random.") and not is_samplewise(name):
        # The batch shares one stream of numbers, so the last sample gets those of the empty one.
        ((first, second, third),) = want
        stream = np.concatenate([second, third], axis=None)
        want = [[first, second[:0], stream[: third.size].reshape(third.shape)]]
    assert [*map(len, got)] == [3] * len(want)
    got, want = ([samples[::2] for samples in outputs] for outputs in (got, want))
    assert_outputs(got, want, case.example.tolerance)


@with_inputs
def test_samples_need_not_lie_end_to_end(backend, name):
    """In a branch of a conditional they do not."""
    got = Case(name, backend.device).outputs(before=Scatter())
    assert_outputs(got, usual_outputs(name, backend.name))


class Scatter(Operator):
    def run(self, call, batch):
        gap = batch.data[:1]
        pieces = [piece for sample in batch.samples()[::-1] for piece in (gap, sample.reshape(-1))]
        offsets = (batch.sizes[::-1] + 1).cumsum()[::-1] - batch.sizes
        return Batch(torch.cat(pieces), batch.shapes, batch.layout, batch.sources, offsets)
