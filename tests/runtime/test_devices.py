"""Which route each kind of device gets, and that all routes give the CPU's results."""

import dataclasses
import gc
import os
import struct
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import images, on_devices, pipelines
from support.cases import EXAMPLES, Case, assert_outputs
from support.datasets import assert_same_batches, evaluation, paths, training
from support.pipelines import arrays, assert_equal, assert_resampled_alike, build
from support.profiles import tune
from support.waiting import no_task_is_left, soon
from torchvision.datasets import ImageFolder

import torchdali
from torchdali._image.decode.jpeg import kernels as jpeg
from torchdali._image.decode.jpeg import nvjpeg
from torchdali._kernels import cuda
from torchdali._ops.video import nvdec
from torchdali._runtime import hardware, memory, profile
from torchdali._runtime.cuda import driver, streams
from torchdali._runtime.hardware import Hardware
from torchdali._runtime.profile import Route
from torchdali._torch.loader.swap.loader import SwappedDataLoader

KIB, GIB = 1 << 10, 1 << 30
GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("found", "route", "is_nvidia", "obstacle"),
    [
        (Hardware("cpu"), Route.HOST, False, ""),
        (Hardware("mps"), Route.HOST, False, ""),
        (Hardware("xpu"), Route.HOST, False, ""),
        (Hardware("rocm", 192 * GIB, 304), Route.TORCH, False, "no kernels for ROCm"),
        # A P100 with CUDA 12, whose NVRTC knows it, and with CUDA 13.
        (Hardware("cuda", 16 * GIB, 56, 60, 48 * KIB), Route.TORCH, True, "no kernels for sm_60"),
        (Hardware("cuda", 16 * GIB, 56, 60, 48 * KIB, "?"), Route.TORCH, True, "for sm_60"),
        (Hardware("cuda", 16 * GIB, 80, 70, 96 * KIB), Route.KERNELS, True, ""),
        (Hardware("cuda", 4 * GIB, 14, 75, 64 * KIB), Route.KERNELS, True, ""),
        (Hardware("cuda", 79 * GIB, 132, 90, 227 * KIB), Route.KERNELS, True, ""),
        (Hardware("cuda", 79 * GIB, 132, 90, 227 * KIB, "gone"), Route.TORCH, True, "(gone)"),
    ],
    ids=str,
)
def test_the_route_follows_from_the_hardware(found, route, is_nvidia, obstacle):
    chosen = profile.choose(found)
    assert (chosen.route, chosen.is_nvidia) == (route, is_nvidia)
    assert obstacle in chosen.obstacle and bool(obstacle) == bool(chosen.obstacle)
    assert (torch.float64 in chosen.lacking_types) == (found.kind == "mps")


@pytest.fixture
def afresh():
    """What has been found out about the machine is forgotten, before the test and after it."""
    caches = profile.of, driver.library, cuda._warn, nvdec.accelerator
    # Earlier tests' pipelines would fill these again, from their tasks or when they are freed.
    gc.collect()
    soon(no_task_is_left)
    gc.collect()
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def pretend(monkeypatch, major, minor, **more):
    found = SimpleNamespace(
        major=major, minor=minor, total_memory=8 * GIB, multi_processor_count=20, **more
    )
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: found)


def test_rocm_is_not_taken_for_cuda(afresh, monkeypatch, recwarn):
    pretend(monkeypatch, 9, 0, shared_memory_per_block_optin=64 * KIB)  # An MI200 says so too.
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(hardware, "_compiler_fault", pytest.fail)
    monkeypatch.setattr(driver.ctypes, "CDLL", pytest.fail)
    assert hardware.describe(GPU) == Hardware("rocm", 8 * GIB, 20)
    assert not cuda.is_available(GPU) and not recwarn
    assert driver.library() is nvjpeg.open_decoder(GPU) is nvdec.accelerator(GPU) is None
    assert memory._output_stream.__wrapped__(GPU) is None


@pytest.mark.parametrize(
    ("capability", "told", "kibibytes"),
    [((6, 0), {}, 48), ((7, 5), {}, 64), ((8, 6), {"shared_memory_per_block_optin": 99 * KIB}, 99)],
)
def test_shared_memory_is_known_with_any_torch(monkeypatch, capability, told, kibibytes):
    pretend(monkeypatch, *capability, **told)
    assert hardware.describe(GPU).shared_bytes == kibibytes * KIB


def test_a_gpu_that_nvrtc_does_not_know_warns_once(afresh, monkeypatch, recwarn):
    pretend(monkeypatch, 99, 0)
    assert not any(cuda.is_available(GPU) for _ in range(2))
    assert ["NVRTC is not usable" in str(warning.message) for warning in recwarn] == [True]


def static_shared_bytes(code):
    """For each kernel of an ELF file, the size of its section of shared memory."""
    table, size, count, names = struct.unpack_from("<40xQ10xHHH", code)
    sections = [struct.unpack_from("<I20xQQ", code, table + i * size) for i in range(count)]
    sizes = {
        code[(at := sections[names][1] + name) : code.index(0, at)].decode(): length
        for name, _, length in sections
    }
    return {n.split(".")[-1]: length for n, length in sizes.items() if n.startswith(".nv.shared.")}


def test_the_largest_blocks_fit_turing():
    """Only these have dynamic shared memory. The compiler holds the others to 48 KiB."""
    pytest.importorskip("cuda.bindings.nvrtc")
    static = static_shared_bytes(cuda.cached_code("jpeg.cu", (), 75))
    assert 3 * jpeg._PAIR_BYTES + jpeg._SHARED_CHUNK_BYTES <= cuda._MOST_SHARED_BYTES
    most = max(static.get(name, 0) for name in ("synchronise", "stitch", "find_blocks"))
    assert 0 < most <= cuda._LARGE_BLOCK_BYTES - cuda._MOST_SHARED_BYTES


def decoded(device):
    """A JPEG, a progressive one and many PNGs, and the paths that they have taken."""
    pixels = images.picture(40, 56, 1)
    files = [images.encode(pixels), images.encode(pixels, progressive=True)]
    files += [images.encode(pixels, "PNG")] * 200
    pipe = build(torchdali, lambda lib, x: lib.fn.decoders.image(x, device=device), files)
    assert_equal(arrays(pipe.run()[0]), [*map(images.pillow, files)])
    return pipelines.paths(pipe)


def test_with_48_kib_only_the_jpeg_decoder_falls_back(kernels, monkeypatch):
    usual = decoded(kernels.decoder_device)
    tune(monkeypatch, shared_bytes=48 * KIB)
    taken = decoded(kernels.decoder_device)
    assert taken["decode.host"] == usual["decode.host"] + 2
    assert taken["decode.cuda"] == usual["decode.cuda"] - 2 > 0 and taken["sample.cuda"] == 202


def test_a_device_like_mps():
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot have a device that is written in Python")
    tests = Path(__file__).with_name("like_mps.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


# How each differs from the real GPU.
SMALLER = {
    "pascal": {"architecture": 60, "shared_bytes": 48 * KIB},
    "48 KiB": {"shared_bytes": 48 * KIB},
    "turing": {"shared_bytes": 64 * KIB, "memory": 16 * GIB, "multiprocessors": 40},
    "small": {"shared_bytes": 64 * KIB, "memory": 4 * GIB, "multiprocessors": 4},
    "rocm": {},
}
WITHOUT_KERNELS = "pascal", "rocm"


@pytest.fixture(params=SMALLER)
def smaller(request, afresh, monkeypatch):
    """The real GPU, which may only be used as far as a smaller one could be."""
    name, describe, launch, used = request.param, hardware.describe, cuda.launch, []
    torch.cuda.init()

    def described(device):
        found = describe(device)
        return dataclasses.replace(found, **SMALLER[name]) if device.type == "cuda" else found

    def launch_within_limits(launches, *rest):
        from cuda.bindings import driver

        static = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        for module, (kernel, blocks, _, dynamic), _ in launches:
            _, size = driver.cuFuncGetAttribute(static, module.function(kernel, False))
            if blocks and size + dynamic > SMALLER[name]["shared_bytes"]:
                used.append(f"{size + dynamic} bytes in {kernel}")
        launch(launches, *rest)

    def forbid(owner, attribute):
        monkeypatch.setattr(owner, attribute, lambda *_: used.append(attribute))

    monkeypatch.setattr(hardware, "describe", described)
    if name in WITHOUT_KERNELS:
        forbid(cuda, "load")
    else:
        monkeypatch.setattr(cuda, "launch", launch_within_limits)
    if name == "rocm":
        with monkeypatch.context() as briefly:  # For longer, torch itself would look for AMD's GPU.
            briefly.setattr(torch.version, "hip", "6.4")
            assert not (driver.library() or profile.of(GPU).is_nvidia)
        # Earlier tests have left streams and pools of the driver's.
        monkeypatch.setattr(streams, "_idle", defaultdict(list))
        monkeypatch.setattr("torchdali._runtime.cuda.scratch_pool._pools", {})
        forbid(driver, "call")
        forbid(hardware, "_compiler_fault")
        forbid(nvjpeg, "_open_decoder")
        forbid(torch.Tensor, "pin_memory")
    yield name
    assert not used


@pytest.mark.gpu
@pytest.mark.parametrize("name", on_devices.LOADERS)
def test_a_loader_on_a_smaller_gpu_gives_the_cpus_batches(smaller, photo_folder, name):
    loader = on_devices.checked_loader(name, photo_folder, GPU)
    taken, has_kernels = paths(loader), smaller not in WITHOUT_KERNELS
    assert not taken["sample.torch"] and not taken["transform.torchvision"]
    if name not in ("annotated", "a step on the device"):  # Those have no fused plan.
        assert taken["sample.cuda" if has_kernels else "sample.native"]
        assert bool(taken["decode.cuda"]) == (smaller in ("turing", "small") and name != "arrays")
        assert ("no kernels for" in loader.explain()) != has_kernels


@pytest.mark.gpu
@pytest.mark.parametrize("cache", [None, "gpu"])
def test_a_pipeline_on_a_smaller_gpu_gives_the_cpus_batches(smaller, photo_folder, cache):
    pipe = on_devices.recipe(photo_folder, "mixed", cache=cache)
    reference = on_devices.recipe(photo_folder, "cpu")
    for _ in range(40):  # Enough for waves of several batches.
        got, want = pipe.run(), reference.run()
        assert [torch.from_dlpack(output).is_cuda for output in got] == [True] * 3 + [False]
        assert_resampled_alike(arrays(got[0]), arrays(want[0]))
        for output, wanted in zip(got[1:], want[1:], strict=True):
            assert_equal(arrays(output), arrays(wanted))
    taken = pipelines.paths(pipe)
    assert any(path.endswith(".cuda") for path in taken) == (smaller not in WITHOUT_KERNELS)
    assert bool(taken["decode.cuda"]) == (smaller in ("turing", "small"))
    assert not taken["wave.retried"]


@pytest.mark.gpu
@pytest.mark.parametrize("smaller", WITHOUT_KERNELS, indirect=True)
def test_without_kernels_decoded_images_are_resized_as_on_the_cpu(smaller, photo_folder):
    def graph(lib, files, device):
        decoded = lib.fn.decoders.image_random_crop(files, device=device)
        return lib.fn.crop_mirror_normalize(lib.fn.resize(decoded, size=[32, 32]), std=[57.0])

    files = [path.read_bytes() for path in sorted(photo_folder.glob("*/*.jpg"))]
    pipe, reference = (build(torchdali, partial(graph, device=d), files) for d in ("mixed", "cpu"))
    assert_equal(arrays(pipe.run()[0]), arrays(reference.run()[0]))
    assert pipelines.paths(pipe)["sample.native"] and not pipelines.paths(pipe)["sample.torch"]


@pytest.mark.gpu
@pytest.mark.parametrize("smaller", WITHOUT_KERNELS, indirect=True)
def test_without_kernels_a_pipeline_gives_torchvisions_pixels(smaller, photo_folder):
    def graph(lib, files, device):
        return training(torchdali.transforms)(lib.fn.decoders.image(files, device=device))

    files = [path.read_bytes() for path in sorted(photo_folder.glob("*/*.jpg"))]
    pipe, reference = (build(torchdali, partial(graph, device=d), files) for d in ("mixed", "cpu"))
    assert_equal(arrays(pipe.run()[0]), arrays(reference.run()[0]))


@pytest.mark.gpu
@pytest.mark.parametrize("smaller", ["turing", "small"], indirect=True)
def test_all_decoders_run_with_64_kib(smaller):
    assert decoded("mixed")["decode.cuda"] > 2


@pytest.mark.gpu
@pytest.mark.parametrize("smaller", WITHOUT_KERNELS, indirect=True)
def test_a_swapped_loader_keeps_its_work_on_the_host(smaller, photo_folder):
    held = torch.ones(1, device=GPU)
    dataset = ImageFolder(photo_folder, evaluation())
    loader = SwappedDataLoader(dataset, 4)
    got, runtime = list(loader), loader._runtime
    assert_same_batches(got, torch.utils.data.DataLoader(dataset, 4))
    assert loader._target() == held.device and got[0][0].is_cpu
    assert loader._current_runtime() is runtime and paths(loader)["sample.native"]


@pytest.mark.gpu
@pytest.mark.parametrize("smaller", ["48 KiB", "rocm"], indirect=True)
def test_every_operator_on_a_smaller_gpu_equals_the_cpu(smaller, tmp_path, monkeypatch):
    """In one test, because it takes a while to change the profile."""
    monkeypatch.chdir(tmp_path)  # `dump_image` writes files.
    failures = []
    for name, example in EXAMPLES.items():
        try:
            assert_outputs(Case(name, "gpu").outputs(), Case(name).outputs(), example.tolerance)
        except pytest.skip.Exception:  # It needs an extra.
            pass
        except Exception as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
