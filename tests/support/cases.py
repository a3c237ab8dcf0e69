"""Runs the calls in examples/, in a pipeline or at once."""

import functools

import pytest

import examples
import torchdali
from support.pipelines import arrays, assert_alike, assert_equal, assert_within, build
from torchdali import fn, ops
from torchdali._graph.registry import function_path
from torchdali.tensors import TensorListCPU

EXAMPLES = examples.collect()


class Case:
    def __init__(self, name, device="cpu"):
        self.example, path = EXAMPLES[name], name.partition("/")[0]
        if path.endswith(".Video"):  # Its extra needs Python 3.11.
            pytest.importorskip("av")
        self.operator = functools.reduce(getattr, path.split("."), ops)
        self.function = functools.reduce(getattr, function_path(path).split("."), fn)
        self.arguments = dict(self.example.arguments)
        if device == "gpu" and self.operator.devices != ("cpu",):
            self.arguments["device"] = self.operator.devices[-1]
        self.input_device = "gpu" if self.arguments.get("device") == "gpu" else "cpu"

    def pipeline(self, inputs=None, before=lambda first: first):
        def graph(lib, *nodes):
            return self.function(*map(before, nodes[:1]), *nodes[1:], **self.arguments)

        inputs = self.example.inputs if inputs is None else inputs
        device = self.input_device if inputs else "cpu"
        return build(
            torchdali, graph, *inputs, layout=self.example.layout, device=device, batch_size=3
        )

    def outputs(self, inputs=None, **options):
        """The samples of each output."""
        return [*map(arrays, self.pipeline(inputs, **options).run())]

    def run(self):
        return self.outputs()[0]

    def tensor_lists(self, rows=slice(None)):
        first, *others = (samples[rows] for samples in self.example.inputs)
        return [TensorListCPU(first, self.example.layout or ""), *map(TensorListCPU, others)]


def assert_outputs(got, want, tolerance=0):
    assert any(sample.size for samples in want for sample in samples), "nothing to compare"
    for a, b in zip(got, want, strict=True):
        if not tolerance:
            assert_equal(a, b)
        elif b[0].dtype.kind == "f":
            assert_within(a, b, tolerance, rtol=tolerance)
        else:
            assert_alike(a, b)


def first_output(result):
    return result[0] if isinstance(result, list) else result
