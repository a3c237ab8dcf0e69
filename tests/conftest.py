import os
from dataclasses import dataclass

import pytest
import shim
import torch
from support import images
from support.pipelines import paths

pytest_plugins = ["support.untested"]
collect_ignore = ["plugins"]  # They need large packages, and have `make` targets of their own.


def pytest_addoption(parser):
    parser.addoption(
        "--generations",
        action="store_true",
        help="compile each kernel that the tests use for all generations of GPUs",
    )
    parser.addoption(
        "--no-compiler",
        action="store_true",
        help="skip the tests that compile the kernels for the CPU, as in an emulator",
    )


def pytest_configure(config):
    shim.checks_all_generations = config.getoption("generations")
    if config.getoption("no_compiler"):
        shim.install = shim.build = lambda *_, **__: pytest.skip("needs a compiler")
    if not torch.cuda.is_available():  # DALI's FITS reader would ask the driver for pinned memory.
        os.environ["DALI_RESTRICT_PINNED_MEM"] = "1"
    if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker already has a core to itself.
        torch.set_num_threads(1)
        os.environ["OMP_NUM_THREADS"] = "1"


@dataclass
class Backend:
    """A way to run operators, and the paths that samples must then take."""

    name: str
    device: str
    decoder_device: str
    decode_path: str
    sample_path: str

    def assert_ran(self, pipe, kernel, in_helper=None):
        """That the kernel of that .cu file ran, or on the plain CPU that .c file or else torch."""
        on_host = f"{in_helper}.native" if in_helper else f"{kernel}.torch"
        assert paths(pipe)[on_host if self.name == "native" else f"{kernel}.cuda"]


BACKENDS = {
    "native": Backend("native", "cpu", "cpu", "decode.host", "sample.native"),
    "shim": Backend("shim", "cpu", "cpu", "decode.cuda", "sample.cuda"),
    "gpu": Backend("gpu", "gpu", "mixed", "decode.cuda", "sample.cuda"),
}
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def _activate(name, monkeypatch):
    if name == "shim":
        shim.install(monkeypatch.setattr)
    return BACKENDS[name]


@pytest.fixture(params=["native", "shim", GPU])
def backend(request, monkeypatch):
    return _activate(request.param, monkeypatch)


@pytest.fixture(params=["shim", GPU])
def kernels(request, monkeypatch):
    """The back ends that run our CUDA code."""
    return _activate(request.param, monkeypatch)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture
def resizes_bytes(monkeypatch):
    """Has torchvision resize uint8 with torch's own kernel on any processor, as torchdali does.

    On some, older versions go through floats, which round a few values the other way.
    """
    from torchdali._torch.capture.tensors import kernels

    # A patch of torchvision itself would turn fusion and capture off.
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(kernels, "_resizes_bytes", kernels._resizes_bytes.__wrapped__)


@pytest.fixture(scope="session")
def dali():
    return pytest.importorskip("nvidia.dali")


@pytest.fixture
def deflate():
    block = pytest.importorskip("lz4.block")
    return lambda array: block.compress(array.tobytes(), store_size=False)


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """Twelve JPEGs of different sizes and subsamplings, in three classes."""
    root = tmp_path_factory.mktemp("photos")
    for index in range(12):
        path = root / f"class{index // 4}" / f"{index:02}.jpg"
        path.parent.mkdir(exist_ok=True)
        pixels = images.picture(70 + 13 * index, 190 - 9 * index, seed=index)
        path.write_bytes(images.encode(pixels, quality=90, subsampling=index % 3))
    return root
