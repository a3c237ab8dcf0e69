"""Builds the C helper, with Zig's compiler from PyPI if the machine has none of its own."""

import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from glob import glob
from os.path import dirname

from setuptools import Extension, setup

HEADERS = sorted(glob("torchdali/**/*.h", recursive=True))
DIGEST = runpy.run_path("torchdali/_kernels/sources.py")["helper_digest"]()


def has_compiler() -> bool:
    """One that works: some systems have a stub in its place, or lack the C library's headers."""
    command = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    program = b"#include <pthread.h>\nint main(void) { return 0; }\n"
    with tempfile.TemporaryDirectory() as folder:
        command += ["-xc", "-", "-o", os.path.join(folder, "program")]
        try:
            return subprocess.run(command, input=program, capture_output=True).returncode == 0
        except OSError:
            return False


def use_zig() -> None:
    # By default Zig builds for this very processor, but an installation may move to another.
    command = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    # Zig's runtime would replace the system's sin and exp, whose last bits Pillow's pixels depend
    # on. Without it nothing detects the processor, so the C files take their portable routes.
    command += ["-rtlib=none", "-D__builtin_cpu_supports(name)=0", "-D__builtin_cpu_is(name)=0"]
    compiler = shlex.join(command)
    # Python's own flags were meant for the compiler that built it.
    os.environ.update(CC=compiler, LDSHARED=f"{compiler} -shared", CFLAGS="-fwrapv")


if os.name != "posix":
    sys.exit("torchdali needs Linux or macOS. On Windows, install it in WSL.")
if needs_zig := not has_compiler():
    use_zig()

setup(
    setup_requires=["ziglang>=0.17,<0.18"] if needs_zig else [],  # Its options still change.
    ext_modules=[
        Extension(
            "torchdali._kernels._host",
            sources=sorted(glob("torchdali/**/*.c", recursive=True)),
            depends=HEADERS,
            include_dirs=sorted({*map(dirname, HEADERS)}),
            define_macros=[("SOURCES_DIGEST", str(DIGEST))],
            extra_compile_args=[
                *("-O3", "-g0", "-pthread", "-fno-math-errno", "-fno-trapping-math"),
                "-ffp-contract=off",  # Results must not depend on which products are fused.
            ],
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
        )
    ],
    options={
        # The helper is plain C, loaded with ctypes, so one wheel serves every Python.
        "bdist_wheel": {"py_limited_api": "cp310"},
        # An earlier build with newer files may still be of other sources.
        "build_ext": {"force": True},
    },
)
