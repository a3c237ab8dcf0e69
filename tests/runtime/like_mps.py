"""Tests on a stand-in for Apple's GPU. test_devices.py runs them, in a process of their own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import on_devices
from support.datasets import paths
from support.pipelines import arrays, assert_equal, build
from support.stand_in_gpu import DEVICE
from torchvision.transforms import v2

import torchdali
from torchdali import fn, types
from torchdali._runtime import hardware
from torchdali._runtime.cuda import driver
from torchdali.plugin.pytorch import DALIGenericIterator, feed_ndarray
from torchdali.tensors import TensorListCPU, TensorListGPU

pytestmark = pytest.mark.filterwarnings("ignore:no CUDA device")
PIXELS = torch.arange(2 * 9 * 8 * 3).view(2, 9, 8, 3).to(torch.uint8)


@pytest.fixture(autouse=True)
def on_a_mac(monkeypatch):
    real, touched = hardware.describe, []
    monkeypatch.setattr(hardware, "apples_gpu", lambda: DEVICE)
    monkeypatch.setattr(
        hardware, "describe", lambda d: hardware.Hardware("mps") if d == DEVICE else real(d)
    )
    for owner, name in (
        (driver, "library"),
        (torch.cuda, "_lazy_init"),
        (torch.Tensor, "pin_memory"),
    ):
        monkeypatch.setattr(owner, name, lambda *_, name=name: touched.append(name))
    yield
    assert not touched


@pytest.mark.parametrize("name", on_devices.LOADERS)
def test_a_loader_gives_the_cpus_batches(photo_folder, name):
    loader = on_devices.checked_loader(name, photo_folder, DEVICE, [torch.float64])
    assert not {"sample.torch", "transform.torchvision"} & paths(loader).keys()
    assert paths(loader)["sample.native"] or name == "a step on the device"


@pytest.mark.parametrize("debug", [False, True])
def test_a_pipeline_gives_the_cpus_batches(photo_folder, debug):
    pipe = on_devices.recipe(photo_folder, "mixed", debug=debug)
    reference = on_devices.recipe(photo_folder, "cpu", debug=debug)
    for _ in range(4):
        got = pipe.run()
        assert [*map(type, got)] == [TensorListGPU] * 3 + [TensorListCPU]
        for output, want in zip(got, reference.run(), strict=True):
            assert_equal(arrays(output), arrays(want))
    copy = feed_ndarray(got[1], torch.zeros(4, 40, 50, 3, dtype=torch.uint8).to(DEVICE))
    assert_equal(copy.cpu().numpy(), arrays(got[1]))
    with pytest.raises(RuntimeError, match="cannot copy to an address on standin"):
        got[1].copy_to_external(copy.data_ptr())


def test_an_iterator_gives_tensors_on_the_device(photo_folder):
    got, want = (
        next(DALIGenericIterator(on_devices.recipe(photo_folder, device), "abcd"))[0]
        for device in ("mixed", "cpu")
    )
    assert [each.device.type for each in got.values()] == [DEVICE.type] * 3 + ["cpu"]
    assert all(torch.equal(got[name].cpu(), want[name]) for name in "abcd")


def test_inputs_may_be_on_the_device_and_float64_stays_on_the_host():
    def graph(lib):
        given = fn.external_source(lambda: PIXELS.to(DEVICE), device="gpu")
        total = given + types.Constant(PIXELS[0].to(DEVICE), device="gpu")
        return total, fn.cast(total, dtype=types.FLOAT64)

    narrow, wide = build(torchdali, graph, batch_size=2).run()
    assert (type(narrow), type(wide)) == (TensorListGPU, TensorListCPU)
    assert_equal(arrays(narrow), (PIXELS + PIXELS[0]).numpy())
    assert_equal(arrays(wide), np.float64(PIXELS + PIXELS[0]))


def test_eager_calls_and_transforms_give_the_cpus_pixels():
    planes, resize = PIXELS.permute(0, 3, 1, 2), torchdali.transforms.Resize((5, 6))
    for got, want in [
        (fn.resize(PIXELS.to(DEVICE), size=[5, 6]), fn.resize(PIXELS, size=[5, 6])),
        (fn.flip(PIXELS, device="gpu"), PIXELS.flip(2)),
        (resize(planes.to(DEVICE)), v2.Resize((5, 6))(planes)),
    ]:
        assert got.device == DEVICE and torch.equal(got.cpu(), want)


def test_the_stand_in_has_the_limits_that_these_tests_rely_on():
    with pytest.raises(TypeError, match="float64"):
        PIXELS.double().to(DEVICE)
    with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="another thread"):
        pool.submit(PIXELS.to, DEVICE).result()
