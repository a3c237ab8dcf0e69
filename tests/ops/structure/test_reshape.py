"""The operators that only describe samples differently, against DALI."""

import numpy as np
import pytest
import torch
from support.images import encode, picture
from support.pipelines import assert_equal, assert_parity, build, paths, resolve, run

import torchdali
from torchdali import OperatorError, fn, ops, types
from torchdali._graph.call import Call
from torchdali._graph.eager import shared_workspace
from torchdali._runtime.batch import Batch
from torchdali._runtime.memory import empty

SAMPLES = [np.arange(4 * width * 2, dtype=np.int16).reshape(4, 1, width, 2) for width in (3, 5)]
JPEGS = [encode(picture(20 + 2 * seed, 16, seed=seed)) for seed in range(3)]


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("reshape", {"shape": [2, -3]}),
        ("reshape", {"shape": [1, 2, -1, 4]}),
        ("reshape", {"layout": ""}),
        ("reshape", {"rel_shape": [0.45, -1], "layout": "AB"}),
        ("reshape", {"rel_shape": [1, 1, 1, 0.5, -1]}),
        ("reshape", {"src_dims": [3, -1, 2, 0]}),
        ("reshape", {"src_dims": [-1, 2, 0], "rel_shape": [-1, 2, 0.5], "layout": "ABC"}),
        ("reinterpret", {"dtype": "types.UINT8"}),
        ("reinterpret", {"dtype": "types.INT32", "src_dims": [2, 0, 1, 3]}),
        ("reinterpret", {"dtype": "types.UINT64", "shape": [2, -1]}),
        ("squeeze", {"axes": [1]}),
        ("squeeze", {"axis_names": "H"}),
        ("expand_dims", {"axes": [5, 0], "new_axis_names": "QF"}),
        ("expand_dims", {"axes": 2}),
        ("expand_dims", {"axes": []}),
    ],
    ids=str,
)
def test_parity(dali, device, name, arguments):
    def graph(lib, x):
        return getattr(lib.fn, name)(x, **resolve(lib, arguments))

    assert_parity(dali, graph, SAMPLES, layout="DHWC", device=device)


def test_shapes_for_each_sample(dali, device):
    def graph(lib, x, shape):
        scalar = lib.fn.reshape(shape[:1], shape=[])
        return lib.fn.reshape(x, shape), lib.fn.reshape(x, shape=shape), scalar

    assert_parity(dali, graph, SAMPLES, [np.int32([-1, 3]), np.int32([8, 5])], device=device)


def test_tensors_are_not_copied():
    tensor = torch.arange(6, dtype=torch.int16)
    results = fn.reshape(tensor, shape=[2, 3]), fn.reinterpret(tensor, dtype=types.INT32)
    assert [result.data_ptr() for result in results] == [tensor.data_ptr()] * 2


def test_a_wider_type_gets_aligned_memory():
    tensor = torch.arange(9, dtype=torch.uint8)[1:]
    got = fn.reinterpret(tensor, dtype=types.INT32)
    assert_equal([got.numpy()], [tensor.numpy().view(np.int32)])


def test_pending_images_are_not_copied(backend):
    def decoded(lib, x):
        return lib.fn.decoders.image(x, device=backend.decoder_device)

    def graph(lib, x):
        return fn.reinterpret(fn.expand_dims(decoded(lib, x), axes=0), dtype=types.INT16, shape=-1)

    pipe, plain = build(torchdali, graph, JPEGS), build(torchdali, decoded, JPEGS)
    pipe.run(), plain.run()
    assert set(paths(pipe)) == set(paths(plain))
    assert_equal(run(graph, JPEGS), [image.ravel().view(np.int16) for image in run(decoded, JPEGS)])


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("reshape", {}, "nothing is to change"),
        ("reshape", {"shape": [3, -1]}, r"sample 1: .* cannot have the shape \[3, -1\]"),
        ("reshape", {"shape": [-1, -1]}, "several negative extents"),
        ("reshape", {"shape": [2**61 + 3, 8]}, "sample 0: .* cannot have the shape"),
        ("reshape", {"rel_shape": [1] * 5}, "see `src_dims`"),
        ("reshape", {"rel_shape": [float("nan")]}, "is invalid"),
        ("reshape", {"src_dims": [4]}, "out of range"),
        ("reshape", {"layout": "HW"}, "does not fit 4-D"),
        ("reinterpret", {"dtype": types.INT64}, "4 bytes of the last axis are no multiple of 8"),
        ("squeeze", {"axes": [0]}, "sample 0: .* not of extent 1"),
        ("squeeze", {"axes": [1, -3]}, "more than once"),
        ("expand_dims", {"axes": [5]}, "do not exist in 5-D"),
        ("expand_dims", {"axes": [0], "new_axis_names": "F"}, "if the input has a layout"),
    ],
)
def test_wrong_arguments(name, arguments, message):
    with pytest.raises(OperatorError, match=message):
        run(lambda lib, x: getattr(fn, name)(x, **arguments), SAMPLES)


def test_waves_of_relabelled_and_joined_samples(kernels):
    device = torch.device("cuda", 0) if kernels.device == "gpu" else torch.device("cpu")
    tensors = [torch.tensor(sample, device=device) for sample in SAMPLES * 2]
    batch = Batch.from_samples(tensors)
    call = Call(ops.Cat(), 4, device, shared_workspace(device), {}, (0, 0))
    joined = ops.Cat(axis=2).run(call, batch, batch)
    compute = ops.Reinterpret(dtype=types.UINT8).run(call, joined).prepare(2, empty)
    got = [sample.cpu().numpy() for wave in range(2) for sample in compute(wave).samples()]
    assert_equal(got, [np.concatenate([s, s], axis=2).view(np.uint8) for s in SAMPLES * 2])
