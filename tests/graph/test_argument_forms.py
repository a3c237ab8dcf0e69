"""The many ways to write one value: spellings of choices, kinds of array, and names of types."""

import numpy as np
import pytest
import torch
from support.pipelines import arrays, assert_equal, assert_parity, build, run

import torchdali
from torchdali import ArgumentError, fn, types
from torchdali.data_node import DataNode
from torchdali.tensors import TensorCPU, TensorListCPU

ROW = np.uint8([1, 2, 3, 4]).reshape(1, 4, 1)
PADDING = ["constant", "const", "fill", "pad", "PAD", "Const"]
BORDERS = ["edge", "Clamp", "reflect1001", "1001", "REFLECT", "reflect101", "101", "WRAP"]


def test_every_name_of_a_border(dali, backend, tmp_path):
    np.save(tmp_path / "row.npy", ROW)

    def graph(lib, row):
        for name in PADDING + BORDERS:
            policy = {"out_of_bounds_policy": name}
            yield lib.fn.crop(row, crop=(1, 9), **policy)
            yield lib.fn.slice(row, start=[-3], shape=[9], axes=[1], **policy)
            if name in PADDING:
                yield lib.fn.crop_mirror_normalize(row, crop=(1, 9), **policy)
                region = {"roi_start": [-3], "roi_shape": [9], "roi_axes": [1], **policy}
                yield lib.fn.readers.numpy(file_root=str(tmp_path), files=["row.npy"], **region)

    assert_parity(dali, lambda *given: [*graph(*given)], [ROW], layout="HWC", device=backend.device)


@pytest.mark.parametrize("name", ["isolated", "transparent", "constants"])
def test_other_names_are_refused(name):
    with pytest.raises(ArgumentError, match="`out_of_bounds_policy` must be one of"):
        torchdali.ops.Crop(out_of_bounds_policy=name)


def read_only(array):
    array.flags.writeable = False
    return array


PAIR = [[1, 2]]
ARRAYS = {
    "ulonglong": lambda: np.array(PAIR, np.ulonglong),
    "longlong": lambda: np.array(PAIR, np.longlong),
    "uintc": lambda: np.array(PAIR, np.uintc),
    "other byte order": lambda: np.array(PAIR, np.dtype("i2").newbyteorder()),
    "ulonglong in it": lambda: np.array(PAIR, np.dtype(np.ulonglong).newbyteorder()),
    "read-only": lambda: read_only(np.int32(PAIR)),
    "reversed": lambda: np.int32([[2, 1]])[:, ::-1],
    "one reversed row": lambda: np.int32(PAIR)[::-1],
    "field of a record": lambda: np.array([([1, 2], 0)], [("pair", "i4", 2), ("", "u1")])["pair"],
    "unaligned": lambda: np.ndarray((1, 2), "i4", bytearray(b"\0" + np.int32(PAIR).tobytes()), 1),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_any_array_of_numbers_passes_every_door(backend, kind):
    array = ARRAYS[kind]()
    want = np.array(PAIR, array.dtype.name)

    def graph(lib, x):
        return [
            x,
            fn.external_source(lambda: array[None]),
            fn.external_source(lambda: array, batch=False),
            fn.external_source(name="fed"),
            fn.python_function(x.cpu(), function=lambda _: array),
            types.Constant(array, dtype=types.to_dali_type(array.dtype)),
            fn.cast_like(fn.zeros() + array, x),
        ]

    pipe = build(torchdali, graph, [array], device=backend.device)
    for output in pipe.run(fed=[array]):
        assert_equal(arrays(output), [want])
    assert_equal([np.array(TensorCPU(array)), fn.copy(array).numpy()], [want] * 2)
    assert_equal(arrays(TensorListCPU([array])), [want])


@pytest.mark.parametrize("kind", ARRAYS)
def test_any_array_of_numbers_is_an_argument(kind):
    image, array = np.arange(12, dtype="u1").reshape(3, 4, 1), ARRAYS[kind]()
    for graph in (
        lambda lib, x: fn.multi_paste(x, in_anchors=array, output_size=(2, 2)),
        lambda lib, x: fn.slice(x, start=array[0], axes=[0, 1]),
    ):
        assert_equal(run(graph, [image], layout="HWC"), [image[1:, 2:]])


def test_names_of_types(dali):
    for name in (float, "float", "double", "byte", "sbyte", "boolean", "ulong", "torch.int16"):
        assert types.to_dali_type(name).name == dali.types.to_dali_type(name).name
    with pytest.raises(TypeError, match="None is not supported"):
        types.to_dali_type(None)


def test_samples_must_agree_on_their_layout():
    assert TensorListCPU([TensorCPU(ROW), TensorCPU(ROW, "HWC")]).layout() == "HWC"
    with pytest.raises(ValueError, match="need one layout"):
        TensorListCPU([TensorCPU(ROW, "CHW"), TensorCPU(ROW, "HWC")])


def test_constants_give_nodes_outside_a_pipeline(dali):
    def nodes(lib):
        return [
            lib.fn.full(7, shape=(2, 3), layout="HW"),
            lib.fn.full(np.int16([1, 2]), shape=(3, 2), layout="HW"),
            lib.fn.full(lib.types.Constant(3).uint8(), shape=2, layout="W"),
            lib.fn.one_hot(1, num_classes=3, axis_name="K"),
            lib.fn.cat([1.5, 2], [3.5]),
        ]

    made = {lib: nodes(lib) for lib in (torchdali, dali)}
    assert_parity(dali, made.get, batch_size=2)
    assert isinstance(fn.full(torch.tensor(7), shape=2), torch.Tensor)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fn.random.choice(1000),
        lambda: fn.random.choice([*range(1000)]),
        lambda: fn.random.choice(np.arange(1000)),
        lambda: fn.random.uniform(np.zeros(())),
    ],
)
def test_draws_that_are_made_outside_a_pipeline_differ_between_samples(make):
    node = make()
    assert isinstance(node, DataNode)
    assert len({value.item() for value in run(lambda lib: node, batch_size=4)}) == 4
