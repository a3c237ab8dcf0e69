"""Builds the host helper. It is optional: without a C compiler its Python twins run."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "torchdali._kernels._host",
            sources=sorted(glob("torchdali/_kernels/csrc/*.c")),
            depends=sorted(glob("torchdali/_kernels/csrc/*.h")),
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
