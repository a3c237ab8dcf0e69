"""The package as users get it: built into a wheel, and run away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from support import ROOT, readme
from support.images import encode, picture
from support.pipelines import assert_equal, run

from torchdali import fn, transforms, types
from torchdali._kernels import native, sources


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_of_the_source(folder):
    source = folder / "source"
    ignore = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "torchdali", source / "torchdali", ignore=ignore)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def install(folder, **variables):
    source = copy_of_the_source(folder)
    python("-m", "build", "--no-isolation", "-o", folder, source, cwd=folder, **variables)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    shutil.rmtree(source)
    return folder / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"))


def helper_in(site, monkeypatch):
    monkeypatch.setattr(native, "_PATH", site / native._PATH.relative_to(ROOT))
    return native.library.__wrapped__()


@pytest.mark.parametrize("compiler", ["cc", "false", "no-such-compiler"])
def test_zig_is_asked_for_only_without_a_compiler(tmp_path, compiler):
    program = "from setuptools import build_meta as b; print(b.get_requires_for_build_wheel())"
    output = python("-c", program, cwd=copy_of_the_source(tmp_path), CC=compiler)
    assert ("ziglang" in output.splitlines()[-1]) == (compiler != "cc")


def test_a_build_with_zig_gives_the_same_bytes(tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    files = [encode(picture(90, 130, seed=i), progressive=True) for i in range(3)]

    def graph(lib, encoded):  # These filters call sin and exp, and floats show every last bit.
        images = fn.decoders.image(encoded)
        filters = types.INTERP_LANCZOS3, types.INTERP_GAUSSIAN
        return fn.cat(
            *(fn.resize(images, size=41, interp_type=f, dtype=types.FLOAT) for f in filters)
        )

    def results():  # The odd size leaves the blur's rows unaligned.
        gray = torch.from_numpy(picture(37, 29)[None, ..., 0].copy())
        return [*run(graph, files), transforms.GaussianBlur((3, 9), 1.5)(gray).numpy()]

    usual, has_avx2 = results(), torch.backends.cpu.get_cpu_capability().startswith("AVX")
    chosen = helper_in(install(tmp_path, CC="false"), monkeypatch)
    assert ("avx2" in Path(chosen._name).name) == has_avx2
    for helper in chosen, native.load(native._PATH):
        monkeypatch.setattr(native, "library", lambda helper=helper: helper)
        assert_equal(results(), usual)


def test_a_helper_built_from_other_sources_is_refused(site, tmp_path, monkeypatch):
    assert helper_in(site, monkeypatch).sources_digest() == sources.helper_digest()
    (edited := tmp_path / "cpu.h").write_text(sources.text("cpu.h") + "#define CHANGED\n")
    monkeypatch.setitem(sources.paths(), "cpu.h", edited)
    with pytest.raises(RuntimeError, match=r"have changed since it was built.*\n.*pip install -e"):
        native.library.__wrapped__()


def test_the_readme_examples_run_from_a_wheel(site, tmp_path, monkeypatch):
    assert all((site / path.relative_to(ROOT)).exists() for path in sources.paths().values())
    assert (site / "torchdali/fn/readers.pyi").exists()
    assert "-py3-none-" in next(site.parent.glob("*.whl")).name
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert readme.run_examples(tmp_path).startswith(f"{site}/torchdali/__init__.py")


@pytest.mark.parametrize("target", ["x86_64-windows-gnu", "aarch64-macos"])
@pytest.mark.parametrize("name", ["files.c", "local_file.c"])
def test_what_calls_the_system_compiles_for_other_systems(tmp_path, target, name):
    pytest.importorskip("ziglang")
    options = ["-target", target, "-c", "-Werror", "-o", "object", *sources.include_options()]
    python("-m", "ziglang", "cc", *options, sources.paths()[name], cwd=tmp_path)
    assert (tmp_path / "object").stat().st_size


@pytest.mark.benchmarks
def test_the_benchmark_runs(tmp_path, photo_folder):
    options = ["--cpu", "--scenarios=train", "--files=24", "--batch-size=4", "--seconds=0.1"]
    output = python(ROOT / "benchmarks/imagenet.py", "--data", photo_folder, *options, cwd=tmp_path)
    assert {"torchdali", "DataLoader + Pillow"} <= set(re.findall(r"\| train \| (.*?) \|", output))


@pytest.mark.benchmarks
def test_the_operator_benchmark_runs(tmp_path, photo_folder):
    options = ["--cpu", "--batch-size=2", "--seconds=0", "--depths=1", "--operators", "hue", "mfcc"]
    output = python(
        ROOT / "benchmarks/operators.py", "--data", photo_folder, *options, cwd=tmp_path
    )
    assert {"hue", "mfcc"} <= set(re.findall(r"^\| (\w+) \|.* \d+\.\d\d \|", output, re.MULTILINE))


@pytest.mark.benchmarks
def test_the_dataloader_benchmark_runs(tmp_path, photo_folder):
    options = ["--cpu", "--recipes=val", "--files=24", "--batch-size=4", "--seconds=0.1"]
    options += ["--data", photo_folder, "--epoch=48", "--threads=1"]
    output = python(ROOT / "benchmarks/dataloader.py", *options, cwd=tmp_path)
    assert {"torch", "torchdali.DataLoader"} <= set(re.findall(r"\| val \| (.*?) \|", output))


@pytest.mark.benchmarks
def test_the_comparison_of_checkouts_runs(tmp_path, photo_folder):
    options = ["--scenarios=tfrecord", "--files=24", "--batch-size=4", "--seconds=0", "--turns=2"]
    output = python(
        ROOT / "benchmarks/releases.py", ROOT, "--data", photo_folder, *options, cwd=tmp_path
    )
    assert re.search(r"\| tfrecord \| [\d,]+ \| [\d,]+ \| \d\.\d+ ±", output)


def test_dali_programs_do_not_pay_for_importing_torchvision():
    program = "import sys, torchdali.plugin.pytorch; print('torchvision' in sys.modules)"
    assert python("-c", program, cwd=ROOT).strip() == "False"
