import ctypes

import numpy as np
import pytest
import torch
from support.pipelines import build

import torchdali
from torchdali import types
from torchdali.plugin.pytorch import feed_ndarray, to_torch_type
from torchdali.tensors import TensorCPU, TensorListCPU, TensorListGPU

DENSE = np.arange(12, dtype=np.int16).reshape(2, 3, 1, 2)
RAGGED = [DENSE[0], DENSE[1, :1]]


def output(samples, lib=torchdali, **options):
    return build(lib, lambda lib, x: x, samples, layout="HWC", **options).run()[0]


def describe(tensor):
    return tensor.shape(), tensor.layout(), str(tensor.dtype), np.array(tensor).tolist()


def squeezed(tensor, *axis):
    return tensor.squeeze(*axis), describe(tensor)


@pytest.mark.parametrize(
    "question",
    [
        lambda lib, b: (len(b), b.shape(), b.layout(), str(b.dtype), b.is_dense_tensor()),
        lambda lib, b: (b.at(1).tolist(), b.as_array().tolist(), b.as_array().dtype),
        lambda lib, b: [describe(tensor) for tensor in (*b, b[-1], b.as_tensor())],
        lambda lib, b: describe(b.as_reshaped_tensor([4, 3])),
        lambda lib, b: (squeezed(b[0]), squeezed(b[1], 0)),
        lambda lib, b: [b[0].get_property(key) for key in ("layout", "source_info", "other")],
        lambda lib, b: describe(lib.tensors.TensorListCPU.broadcast(b[1], 3)[2]),
        lambda lib, b: describe(lib.tensors.TensorListCPU([b[1], b[0]], contiguous=False)[0]),
        lambda lib, b: describe(lib.tensors.TensorListCPU(DENSE, "XYZ", is_pinned=False)[1]),
        lambda lib, b: describe(lib.tensors.TensorCPU(torch.ones(2, 3).__dlpack__(), "HW")),
    ],
)
def test_answers_equal_dalis(dali, question):
    ours, theirs = (question(lib, output(DENSE, lib)) for lib in (torchdali, dali))
    assert ours == theirs


def test_dlpack_views_the_memory(device):
    batch = output(DENSE, device=device)
    assert isinstance(batch, TensorListGPU if device == "gpu" else TensorListCPU)
    for view in (torch.from_dlpack(batch), torch.from_dlpack(batch.as_tensor())):
        assert (view.data_ptr(), view.is_cuda) == (batch.data_ptr(), device == "gpu")
        assert view.tolist() == DENSE.tolist()
    assert torch.from_dlpack(batch[1]).tolist() == DENSE[1].tolist()
    assert np.from_dlpack(batch[1].as_cpu()).tolist() == DENSE[1].tolist()


def test_a_ragged_batch_is_not_one_tensor(device):
    batch = output(RAGGED, device=device)
    assert (batch.shape(), batch.is_dense_tensor()) == ([(3, 1, 2), (1, 1, 2)], False)
    with pytest.raises(RuntimeError, match=r"sample 1 has shape \[1, 1, 2\]"):
        batch.as_tensor()
    with pytest.raises(IndexError, match="no sample 2 in a batch of 2"):
        batch.at(2)


@pytest.mark.parametrize("pointer", [int, ctypes.c_void_p])
def test_copy_to_external(device, pointer):
    batch = output(RAGGED, device=device)
    target = torch.full((9,), -1, dtype=torch.int16, device="cuda" if device == "gpu" else "cpu")
    batch.copy_to_external(pointer(target.data_ptr()))
    assert target.tolist() == [*range(8), -1]
    batch[1].copy_to_external(pointer(target.data_ptr()))
    assert target.tolist() == [6, 7, *range(2, 8), -1]


def test_feed_ndarray(device):
    batch = output(DENSE, device=device)
    settings = {"dtype": to_torch_type[batch.dtype], "device": "cuda" if device == "gpu" else "cpu"}
    for source, want in ((batch, DENSE), (batch.as_tensor(), DENSE), (batch[1], DENSE[1])):
        target = torch.zeros(want.shape, **settings)
        assert feed_ndarray(source, target) is target
        assert target.tolist() == want.tolist()
    for wrong in (torch.zeros(DENSE.shape), torch.zeros(12, dtype=torch.int16)):
        with pytest.raises(ValueError, match="cannot copy"):
            feed_ndarray(batch, wrong)


@pytest.mark.parametrize(
    "array", [DENSE[:, ::-1], DENSE.astype(">i4"), np.broadcast_to(DENSE[:1], DENSE.shape)]
)
def test_arrays_that_torch_cannot_share(array):
    assert TensorListCPU(array).as_array().tolist() == array.tolist()


def test_bad_data_is_refused():
    with pytest.raises(ValueError, match="layout 'HW' does not fit"):
        TensorCPU(DENSE, "HW")
    with pytest.raises(TypeError, match="array of numbers"):
        TensorCPU(np.array(["a"]))
    with pytest.raises(ValueError, match="same type, rank and device"):
        TensorListCPU([DENSE, DENSE[0]])
    with pytest.raises(ValueError, match="cannot hold data that is on cpu"):
        TensorListGPU(DENSE)


@pytest.mark.parametrize("name", ["DALIDataType", "DALIInterpType", "DALIImageType"])
def test_enumerations_equal_dalis(dali, name):
    public = {member for member in getattr(dali.types, name).__members__ if member[0] != "_"}
    assert {*getattr(types, name).__members__} == public
    for member in getattr(types, name):
        theirs = getattr(dali.types, member.name)
        assert getattr(types, member.name) is member
        assert (member.value, str(member), bool(member)) == (
            theirs.value,
            str(theirs),
            bool(theirs),
        )


def test_the_rarer_methods_equal_dalis(dali):
    def play(lib):
        values = np.arange(6, dtype=np.float32).reshape(2, 3)
        batch = lib.tensors.TensorListCPU.from_dlpack_list([*torch.from_numpy(values)], "W", True)
        tensor, before = lib.tensors.TensorCPU(values), batch.at(1).tolist()
        for each in batch, tensor:
            each.reinterpret(lib.types.INT32)
            with pytest.raises(RuntimeError, match="different"):
                each.reinterpret(lib.types.UINT8)
        seen = [before, batch.at(1).tolist(), batch.layout(), np.array(tensor).tolist()]
        batch.reset()
        return *seen, len(batch), batch.shape(), batch.layout(), lib.types.CUDAStream(3).ptr

    assert play(torchdali) == play(dali)
    assert torchdali.tensors.TensorCPU(np.eye(2)).__buffer__(0).tolist() == [[1, 0], [0, 1]]
    assert torchdali.__cuda_version__ // 1000 == int(float(torch.version.cuda or 0))
