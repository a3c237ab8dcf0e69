"""Builds the host helper. It is optional: without a C compiler its Python twins run."""

from glob import glob
from os.path import dirname

from setuptools import Extension, setup

HEADERS = sorted(glob("torchdali/**/*.h", recursive=True))

setup(
    ext_modules=[
        Extension(
            "torchdali._kernels._host",
            sources=sorted(glob("torchdali/**/*.c", recursive=True)),
            depends=HEADERS,
            include_dirs=sorted({*map(dirname, HEADERS)}),
            extra_compile_args=[
                *("-O3", "-g0", "-pthread", "-fno-math-errno", "-fno-trapping-math"),
                "-ffp-contract=off",  # Results must not depend on which products are fused.
            ],
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    # The helper is plain C, loaded with ctypes, so one wheel serves every Python.
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
