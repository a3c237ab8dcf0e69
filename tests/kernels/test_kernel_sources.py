"""NVRTC needs no GPU, so every kernel is compiled here as users will compile it."""

import locale
import subprocess
import sys

import pytest
import shim
from support import ROOT

from torchdali._image.effects import effects
from torchdali._image.sampler import sampling
from torchdali._kernels import cuda, native, sources
from torchdali._kernels.kernel import C_TYPES

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


def assert_compiles(name, defines, *usual):
    for architecture in shim.GENERATIONS if shim.checks_all_generations else usual:
        assert cuda.cached_code(name, defines, architecture).startswith(b"\x7fELF")


def test_the_jpeg_decoder_compiles():
    knows_blackwell = nvrtc.nvrtcVersion()[1:] >= (12, 8)
    assert_compiles("jpeg.cu", (), 75, 80, 90, *[100] * knows_blackwell)


def test_the_png_decoder_compiles():
    assert_compiles("png.cu", (), 75, 90)


def test_compiling_leaves_the_threads_encoding(monkeypatch):
    """It takes the NVRTC of `make test-lowest` to change it."""
    monkeypatch.setattr(sources, "text", lambda name: "__global__ void nothing() {}")
    before = locale.nl_langinfo(locale.CODESET)
    assert cuda.compile_source("nothing.cu", (), 90).startswith(b"\x7fELF")
    assert locale.nl_langinfo(locale.CODESET) == before


WAITS_AFTER_COMPILING = """
import signal, sys, threading
from torchdali._kernels import cuda, sources

number = getattr(signal, sys.argv[1])
signal.signal(number, lambda *_: sys.exit(7))
sources.text = lambda name: "__global__ void nothing() {}"
cuda.compile_source("nothing.cu", (), 90)
threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), number)).start()
threading.Event().wait()
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_still_interrupts_a_wait_after_compiling(name):
    command = [sys.executable, "-c", WAITS_AFTER_COMPILING, name]
    assert subprocess.run(command, timeout=40).returncode == 7


def sampler_variants():
    for name in map(C_TYPES.get, sampling._MOVABLE_TYPES):
        yield name, name, 3, 0, 0, 0, 0, 0, 1
    for name in sampling._TYPES_BY_SIZE.values():
        yield "u8", name, 3, 3, 1, 1, 1, 1, 0
    for name in ("Half", "float"):
        yield name, name, 3, 3, 0, 0, 0, 0, 1
    for dtype in sampling._EXACT_TYPES:
        name = C_TYPES[dtype]
        yield name, "float", 1, 2, int(not dtype.is_floating_point), 1, 0, 0, 0
        yield "u8", name, 4, 1, 1, 1, 1, 0, 0


@pytest.mark.parametrize("values", list(sampler_variants()), ids=str)
def test_the_sampler_compiles(values):
    names = "SOURCE", "TARGET", "CHANNELS", "RESAMPLE", "QUANTISE", "CONVERT", "WORD_PIXELS"
    defines = tuple(zip((*names, "LOOK_UP", "MAY_FOLD"), values, strict=True))
    assert_compiles("sampling.cu", (*defines, ("TILE_ROWS", sampling._TILE_ROWS[values[3]])), 90)


@pytest.mark.parametrize("dtype", effects._CUDA_TYPES)
def test_the_effects_compile(dtype):
    defines = ("SOURCE", C_TYPES[dtype]), ("TARGET", C_TYPES[dtype])
    assert_compiles("effects.cu", defines, 75)


def test_the_disk_cache_is_used_and_survives_damage(tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setenv("TORCHDALI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cuda, "compile_source", lambda *key: compiled.append(key) or b"code" * 20)
    for _ in range(2):
        assert cuda.cached_code("jpeg.cu", (), 90) == b"code" * 20
    assert len(compiled) == 1
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert cuda.cached_code("jpeg.cu", (), 90) == b"code" * 20
    monkeypatch.setenv("TORCHDALI_CACHE_DIR", str(entry / "not a folder"))
    assert cuda.cached_code("jpeg.cu", (), 90) == b"code" * 20


def test_no_two_sources_have_one_name():
    found = [
        path for kind in ("c", "h", "cu", "cuh") for path in ROOT.glob(f"torchdali/**/*.{kind}")
    ]
    assert sorted(found) == sorted(sources.paths().values())


@pytest.mark.parametrize("fault", ["missing", "lacks a function"])
def test_a_helper_that_cannot_be_used_says_how_to_build_it(fault, tmp_path, monkeypatch):
    if fault == "missing":
        monkeypatch.setattr(native, "_PATH", tmp_path / "absent.so")
    else:
        (added := tmp_path / "added.c").write_text("\nvoid added_since_the_build(void) {}\n")
        monkeypatch.setitem(sources.paths(), added.name, added)
    with pytest.raises(
        RuntimeError, match=r"C helper is missing or out of date.*\n.*pip install -e"
    ):
        native.library.__wrapped__()
