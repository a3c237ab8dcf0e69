"""Damaged files and extreme images, under the memory checkers of the host and of the GPU."""

import os
import shutil
import subprocess
import sys

import pytest
from support import TESTS

needs_the_toolkit = pytest.mark.skipif(
    not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit"
)


def run_checked(checker, script, **variables):
    variables["PYTHONPATH"] = os.pathsep.join([str(TESTS), *sys.path])
    command = [*checker, sys.executable, "-m", *script.split()]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def under_address_sanitizer(script):
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return run_checked([], script, LD_PRELOAD=" ".join(runtimes), ASAN_OPTIONS="detect_leaks=0")


def under_compute_sanitizer(tool, script):
    checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "5"]
    # cuda-bindings asks the driver for functions that it may not have.
    checker += ["--report-api-errors", "no"]
    output = run_checked(checker, script, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert "SUMMARY: 0 " in output
    return output


def test_damaged_files_on_the_host():
    assert int(under_address_sanitizer("support.mutations shim 250").split()[0]) > 25


def test_damaged_pngs_on_the_host():
    assert int(under_address_sanitizer("support.pngs shim 150").split()[0]) > 10


@pytest.mark.parametrize("mode, path", [("native", "effects.native"), ("shim", "effects.cuda")])
def test_extreme_images_on_the_host(mode, path):
    assert path in under_address_sanitizer(f"support.extremes {mode}")


def test_optical_flow_on_the_host():
    assert "optical_flow.cuda" in under_address_sanitizer("support.motion")


def test_the_helpers_operators_and_jpeg_decoder():
    assert "passed" in under_address_sanitizer("support.host_kernels")


@pytest.mark.gpu
@needs_the_toolkit
@pytest.mark.parametrize("tool, count", [("memcheck", 400), ("racecheck", 40), ("synccheck", 60)])
def test_damaged_files_on_the_gpu(tool, count):
    assert "decoded by the kernels" in under_compute_sanitizer(
        tool, f"support.mutations gpu {count}"
    )


@pytest.mark.gpu
@needs_the_toolkit
@pytest.mark.parametrize("tool, count", [("memcheck", 200), ("racecheck", 30), ("synccheck", 40)])
def test_damaged_pngs_on_the_gpu(tool, count):
    assert "decoded by the kernels" in under_compute_sanitizer(tool, f"support.pngs gpu {count}")


@pytest.mark.gpu
@needs_the_toolkit
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_extreme_images_on_the_gpu(tool):
    assert "effects.cuda" in under_compute_sanitizer(tool, "support.extremes gpu")


@pytest.mark.gpu
@needs_the_toolkit
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_every_operator_on_the_gpu(tool):
    tests = TESTS / "ops/test_contracts.py"
    script = f"pytest -q -m gpu {tests}::test_the_kernels_equal_the_cpu"
    assert " passed" in under_compute_sanitizer(tool, script)
