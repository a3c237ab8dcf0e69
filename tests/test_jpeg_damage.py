import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import mutations

from torchdali._codecs.jpeg_header import CUDA, HOST, PROGRESSIVE, UNKNOWN, parse_headers
from torchdali._core.batch import Batch
from torchdali._core.interop import as_tensor
from torchdali._kernels import native

TESTS = Path(__file__).parent


def test_damaged_files_get_the_cpu_verdict(kernels):
    assert 60 < mutations.check(600, kernels.decoder_device) < 540


def test_the_header_parsers_agree(monkeypatch):
    files = Batch.from_samples([as_tensor(file) for file in mutations.mutants(4000, seed=1)])
    in_c = parse_headers(files)
    monkeypatch.setattr(native, "library", lambda: None)
    assert np.array_equal(in_c, parse_headers(files))
    assert set(in_c["kind"]) == {UNKNOWN, HOST, CUDA, PROGRESSIVE}


def run_checked(command, **variables):
    variables["PYTHONPATH"] = os.pathsep.join([str(TESTS), *sys.path])
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def test_under_address_sanitizer():
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    output = run_checked(
        [sys.executable, "-m", "support.mutations", "shim", "250"],
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0",
    )
    assert int(output.split()[0]) > 25


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit")
@pytest.mark.parametrize(
    ("tool", "count"), [("memcheck", 400), ("racecheck", 40), ("synccheck", 60)]
)
def test_under_compute_sanitizer(tool, count):
    checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "5"]
    # cuda-bindings asks the driver for functions that it may not have.
    checker += ["--report-api-errors", "no"]
    output = run_checked(
        [*checker, sys.executable, "-m", "support.mutations", "gpu", str(count)],
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )
    assert "decoded by the kernels" in output
    assert "SUMMARY: 0 " in output
