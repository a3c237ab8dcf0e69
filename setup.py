"""Builds the C helper. It is plain C that ctypes loads, so one wheel serves every Python.

Zig's compiler from PyPI builds it if the machine has no suitable compiler of its own, or if
``TORCHDALI_PLATFORM`` names one of the platforms below, as ``make wheels`` has it do.
"""

import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from glob import glob
from os.path import basename, dirname

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

# The tag of each wheel, and Zig's name for that platform.
TARGETS = {
    "manylinux2014_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux2014_aarch64": "aarch64-linux-gnu.2.17",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "win_amd64": "x86_64-windows-gnu",
}
WANTED = os.environ.get("TORCHDALI_PLATFORM")
if WANTED and WANTED not in TARGETS:
    sys.exit(f"TORCHDALI_PLATFORM must be one of {', '.join(TARGETS)}, but is {WANTED!r}")
PLATFORM = WANTED or sysconfig.get_platform().replace("-", "_")
IS_FOR_WINDOWS = PLATFORM.startswith("win")

HEADERS = sorted(glob("torchdali/**/*.h", recursive=True))
DIGEST = runpy.run_path("torchdali/_kernels/sources.py")["helper_digest"]()
OPTIONS = [
    *("-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"),
    "-ffp-contract=off",  # Results must not depend on which products are fused.
    f"-DSOURCES_DIGEST={DIGEST}",
    *(f"-I{folder}" for folder in sorted({*map(dirname, HEADERS)})),
]


def has_compiler() -> bool:
    """One that works: some systems have a stub in its place, or lack the C library's headers."""
    if IS_FOR_WINDOWS:  # Microsoft's lacks the extensions of GCC and Clang that the C files use.
        return False
    command = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    program = b"#include <pthread.h>\nint main(void) { return 0; }\n"
    with tempfile.TemporaryDirectory() as folder:
        command += ["-xc", "-", "-o", os.path.join(folder, "program")]
        try:
            return subprocess.run(command, input=program, capture_output=True).returncode == 0
        except OSError:
            return False


USES_ZIG = bool(WANTED) or not has_compiler()


def helper(name: str, *options: str) -> Extension:
    return Extension(
        f"torchdali._kernels.{name}",
        sources=sorted(glob("torchdali/**/*.c", recursive=True)),
        depends=HEADERS,
        extra_compile_args=[*OPTIONS, *options],
        extra_link_args=["-pthread"],
        libraries=["m"],
    )


def helpers() -> list[Extension]:
    if not USES_ZIG:
        return [helper("_host", "-pthread")]
    # By default Zig builds for this very processor, but an installation may move to another.
    if not PLATFORM.endswith(("x86_64", "amd64")):
        return [helper("_host", "-mcpu=baseline")]
    return [
        helper("_host", "-mcpu=baseline", "-DHAS_AVX2_BUILD"),
        helper("_host_avx2", "-mcpu=x86_64_v3"),
    ]


def zig_link_options(name: str, scratch: str) -> list[str]:
    """Zig's runtime must not replace the system's maths, whose last bits Pillow's pixels show."""
    if IS_FOR_WINDOWS:  # The runtime is needed there, so the system's functions are named.
        imported = "sin sinf cos cosf expf logf fmaf memcpy memset memcmp strlen"
        options = [f"-Wl,-u,__imp_{function}" for function in imported.split()]
        return [*options, f"-Wl,--out-implib,{scratch}/unused.lib"]
    if PLATFORM.startswith("macosx"):  # Its name would otherwise be the path that it was built at.
        return ["-rtlib=none", f"-Wl,-install_name,{name}"]
    return ["-rtlib=none"]


class BuildHelper(build_ext):
    def get_ext_filename(self, name: str) -> str:
        return os.path.join(*name.split(".")) + (".dll" if IS_FOR_WINDOWS else ".so")

    def build_extension(self, extension: Extension) -> None:
        if not USES_ZIG:
            return super().build_extension(extension)
        path = self.get_ext_fullpath(extension.name)
        os.makedirs(dirname(path), exist_ok=True)
        command = [sys.executable, "-m", "ziglang", "cc", "-shared", "-s", "-fwrapv", "-o", path]
        command += ["-target", TARGETS[WANTED]] if WANTED else []
        command += ["-Xclang", "-O3"]  # Zig lowers a plain -O3, which slows some loops sixfold.
        command += [*extension.extra_compile_args, *extension.sources]
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([*command, *zig_link_options(basename(path), scratch)], check=True)


class BuildWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", WANTED or super().get_tag()[2]


setup(
    setup_requires=["ziglang>=0.17,<0.18"] if USES_ZIG else [],  # Its options still change.
    ext_modules=helpers(),
    cmdclass={"build_ext": BuildHelper, "bdist_wheel": BuildWheel},
    # An earlier build with newer files may still be of other sources.
    options={"build_ext": {"force": True}},
)
