"""Compiles the CUDA sources with NVRTC on first use, caches the code on disk, and launches it."""

import contextlib
import functools
import hashlib
import itertools
import os
import platform
import tempfile
import threading
import warnings
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from torchdali._kernels import native, sources
from torchdali._kernels.side_effects import keeping_locale, keeping_signal_flags
from torchdali._runtime import profile
from torchdali._runtime.cuda import streams
from torchdali._runtime.cuda.driver import library as libcuda

Defines = tuple[tuple[str, str | int], ...]

# Dynamic shared memory: what any kernel may have, and the most that one of ours asks for.
_USUAL_SHARED_BYTES, _MOST_SHARED_BYTES = 32 << 10, 59 << 10
# What such a kernel needs with its static shared memory. All GPUs since Volta have that much.
_LARGE_BLOCK_BYTES = 64 << 10

# Results must not depend on which products are fused.
_OPTIONS: tuple[str, ...] = "--std=c++17", "-lineinfo", "--fmad=false"
if platform.machine() == "aarch64":
    _OPTIONS += ("-DHOST_IS_ARM",)  # See pillow_fma.h.

_loading = threading.Lock()
_modules: dict[tuple[str, Defines, int], "Module"] = {}


def _unwrap(result: tuple[Any, ...]) -> Any:
    """The value of a ``cuda.bindings`` call, which comes after its status."""
    if result[0]:
        raise RuntimeError(f"a CUDA call failed with {result[0]!r}")
    return result[1] if len(result) == 2 else result[1:]


def _architecture(device: torch.device) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def is_available(device: torch.device) -> bool:
    """Whether our kernels can run on ``device``. Warns once if only NVRTC is wanting."""
    if device.type != "cuda":
        return False
    chosen = profile.of(device)
    if chosen.can_be_mended:
        _warn(chosen.obstacle)
    return chosen.route is profile.Route.KERNELS


def has_large_blocks(device: torch.device) -> bool:
    """The same for the kernels that ask for more shared memory than usual."""
    return is_available(device) and profile.of(device).shared_bytes >= _LARGE_BLOCK_BYTES


@functools.cache
def _warn(obstacle: str) -> None:
    warnings.warn(
        f"{obstacle}, so torchdali decodes images on the host and runs much slower torch code on "
        "the GPU. NVRTC comes with torch's CUDA 12 and 13 wheels for Linux.",
        stacklevel=1,
    )


@keeping_locale()
@keeping_signal_flags()
def compile_source(name: str, defines: Defines, architecture: int, *more: str) -> bytes:
    """Machine code for one source file, with any ``more`` options. Needs no GPU."""
    from cuda.bindings import nvrtc

    options = [f"--gpu-architecture=sm_{architecture}", *_OPTIONS, *more]
    options += sources.include_options()
    options += [f"-D{key}={value}" for key, value in defines]
    source = sources.text(name).encode()
    program = _unwrap(nvrtc.nvrtcCreateProgram(source, name.encode(), 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])[0]:
            log = bytearray(_unwrap(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"{name} does not compile:\n{log.decode(errors='replace')}")
        code = bytearray(_unwrap(nvrtc.nvrtcGetCUBINSize(program)))
        _unwrap(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_code(name: str, defines: Defines, architecture: int) -> bytes:
    """``compile_source`` behind a disk cache that may be shared, damaged or read-only."""
    from cuda.bindings import nvrtc

    settings = name, defines, architecture, _OPTIONS, nvrtc.nvrtcVersion()
    key = hashlib.sha256((repr(settings) + sources.text_with_headers(name)).encode())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("TORCHDALI_CACHE_DIR") or Path(home, "torchdali"))
    path = folder / f"{Path(name).stem}-{key.hexdigest()[:32]}.bin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = compile_source(name, defines, architecture)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
    return code


# One launch: the kernel's name, thread blocks, threads per block, dynamic shared bytes.
Launch = tuple[str, int, int, int]
# One copy: the address on the device, that on the host, and the number of bytes.
Upload = Sequence[int]


class Module:
    """The kernels of one source file on one device."""

    def __init__(self, name: str, defines: Defines, device: torch.device) -> None:
        from cuda.bindings import driver

        self._driver = driver
        self._device = device
        self._functions: dict[tuple[str, bool], int] = {}
        code = cached_code(name, defines, _architecture(device))
        with torch.cuda.device(device):
            # Any runtime call makes torch's context current for the driver calls of this thread.
            torch.cuda.current_stream().query()
            self._module = _unwrap(driver.cuModuleLoadData(code))

    def function(self, name: str, large: bool) -> int:
        if (name, large) not in self._functions:
            driver = self._driver
            function = _unwrap(driver.cuModuleGetFunction(self._module, name.encode()))
            if large:
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _unwrap(driver.cuFuncSetAttribute(function, limit, _MOST_SHARED_BYTES))
            self._functions[name, large] = int(function)
        return self._functions[name, large]

    def launch(
        self, launches: Sequence[Launch], fields: Sequence[int], uploads: Sequence[Upload] = ()
    ) -> None:
        """Queue kernels on the current stream. Each takes one struct of the 8-byte ``fields``."""
        struct = array("q", fields)
        launch([(self, each, struct) for each in launches], self._device, uploads)


def launch(
    launches: Sequence[tuple[Module, Launch, Sequence[int]]],
    device: torch.device,
    uploads: Sequence[Upload] = (),
) -> None:
    """Queue kernels of any modules on the current stream, each with its struct's fields.

    The ``uploads`` come first. Their sources must be kept until the stream has been awaited.
    """
    # The tables are as in launch.c.
    copies, table, structs = array("q", itertools.chain(*uploads)), array("q"), array("q")
    for module, (name, blocks, threads, shared), fields in launches:
        if blocks:
            function = module.function(name, shared > _USUAL_SHARED_BYTES)
            table.extend((function, blocks, threads, shared, len(structs)))
            structs.extend(fields)
    tables = *copies.buffer_info(), *table.buffer_info(), structs.buffer_info()[0]
    own: Any = libcuda()
    calls, stream = (own.cuMemcpyHtoDAsync_v2, own.cuLaunchKernel), streams.current_handle(device)
    if status := native.library().queue_work(*calls, *tables, stream):
        from cuda.bindings import driver

        _unwrap((driver.CUresult(status), None))


def load(name: str, defines: Defines, device: torch.device) -> Module:
    key = (name, defines, device.index)
    with _loading:
        if key not in _modules:
            _modules[key] = Module(name, defines, device)
        return _modules[key]
