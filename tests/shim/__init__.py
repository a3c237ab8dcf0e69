"""Runs the package's CUDA sources on the CPU, in place of `_kernels.cuda`."""

import ctypes
import functools
import hashlib
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

from torchdali._engine import pipeline
from torchdali._kernels import cuda, sources
from torchdali._runtime.workspace import CPU

BUILT = Path(__file__).parents[2] / "build/shim"
SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Turing, both kinds of Ampere, Ada, Hopper, and both kinds of Blackwell.
GENERATIONS = 75, 80, 86, 89, 90, 100, 120
checks_all_generations = False
_one_at_a_time = threading.Lock()


def build(compiler, arguments, names, source="", check=lambda: None):
    """Compiles once for all the test processes, and again only if a source changes.

    `check` is called before each real build, and stops it by raising.
    """
    # Sources count by their contents, wherever they lie.
    options = [a for a in arguments if not isinstance(a, Path) and not a.startswith("-I")]
    key = hashlib.sha256(repr((compiler, options, source)).encode())
    key.update(Path(__file__).with_name("cuda_shim.h").read_bytes())
    key.update("".join(map(sources.text_with_headers, names)).encode())
    library = BUILT / f"{key.hexdigest()[:32]}.so"
    BUILT.mkdir(parents=True, exist_ok=True)
    import fcntl  # Not at the top, so that the other tests run on Windows.

    with open(library.with_suffix(".lock"), "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # Unlike flock, a forked worker does not inherit this.
        if not library.exists():
            check()
            partial = library.with_suffix(".part")
            command = [compiler, "-shared", "-fPIC", "-O1", "-o", partial, *arguments]
            subprocess.run(command, input=source, text=True, check=True)
            partial.replace(library)
    return ctypes.CDLL(str(library))


def compile_for_gpus(name, defines):
    from cuda.bindings import nvrtc

    # The code is never run, and optimising it would take two thirds of the time.
    quickly = ["--Ofast-compile=max"] * (nvrtc.nvrtcVersion()[1:] >= (12, 9))
    for architecture in GENERATIONS if checks_all_generations else [90]:
        assert cuda.compile_source(name, defines, architecture, *quickly).startswith(b"\x7fELF")


@functools.cache
def _compile(name, defines, sanitize):
    kernels = set(re.findall(r"\nKERNEL\([\w, ]+\) (\w+)", sources.text_with_headers(name)))
    exports = " ".join(f"EXPORT({kernel})" for kernel in sorted(kernels))
    arguments = [
        "-std=c++17",
        "-fno-strict-aliasing",
        "-fno-gnu-unique",
        "-w",
        "-nostdinc++",
        "-ffp-contract=off",
        *SANITIZERS * sanitize,
    ]
    arguments += [*sources.include_options(), f"-I{Path(__file__).parent}", "-xc++", "-"]
    arguments += [f"-D{key}={value}" for key, value in defines]
    source = f'#include "cuda_shim.h"\n#include "{name}"\n{exports}\n'

    # Whatever the tests run must also compile for a GPU. Other files have tests of their own.
    def check():
        if not sanitize and "jobs.cuh" in sources.text_with_headers(name):
            compile_for_gpus(name, defines)

    if checks_all_generations:  # An earlier build may have been checked for only one.
        check()
        return build("g++", arguments, [name], source)
    return build("g++", arguments, [name], source, check)


class Module:
    def __init__(self, name, defines, device, sanitize=False):
        with _one_at_a_time:
            self._library = _compile(name, defines, sanitize)

    def launch(self, launches, fields, uploads=()):
        for upload in uploads:
            ctypes.memmove(*upload)
        memory = np.array(fields, np.int64)
        with _one_at_a_time:
            for name, *geometry in launches:
                kernel = getattr(self._library, f"launch_{name}")
                kernel(*geometry, ctypes.c_void_p(memory.ctypes.data))


def launch(launches, device):
    for module, grid, fields in launches:
        module.launch([grid], fields)


def install(patch, sanitize=False):
    """Make the package treat the CPU as a device that has our kernels."""
    real_launch, real_load = cuda.launch, cuda.load

    # An earlier test's pipeline may still be prefetching on a real GPU.
    def launch_anywhere(launches, device, *uploads):
        (real_launch if device.type == "cuda" else launch)(launches, device, *uploads)

    def load_anywhere(name, defines, device):
        load = real_load if device.type == "cuda" else functools.partial(Module, sanitize=sanitize)
        return load(name, defines, device)

    patch(cuda, "is_available", lambda device: True)
    patch(pipeline, "accelerator", lambda device_id: CPU)  # They cannot read a real GPU's memory.
    patch(cuda, "launch", launch_anywhere)
    patch(cuda, "load", load_anywhere)
