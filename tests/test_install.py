"""The package as users get it: built into a wheel, and run away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

from torchdali._kernels import sources


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, **variables):
    source = folder / "source"
    shutil.copytree(ROOT / "torchdali", source / "torchdali", ignore=shutil.ignore_patterns("*.so"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--no-isolation", "-o", folder, source, cwd=folder, **variables)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    shutil.rmtree(source)
    return folder / "site"


@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_readme_examples_run_from_a_wheel(tmp_path, photo_folder, has_compiler):
    site = install(tmp_path, **({} if has_compiler else {"CC": "false"}))
    kernels = site / "torchdali/_kernels"
    assert bool(list(kernels.glob("_host.*"))) == has_compiler
    assert all((site / path.relative_to(ROOT)).exists() for path in sources.paths().values())
    assert (site / "torchdali/fn/readers.pyi").exists()

    shutil.copytree(photo_folder, tmp_path / "train")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    example = "".join(examples).replace("batch_size=256", "batch_size=4")
    report = "print(torchdali.__file__, list(images.shape), list(batch['images'].shape))"
    output = python("-c", example + report, cwd=tmp_path, PYTHONPATH=str(site))
    assert output.splitlines()[-1] == f"{site}/torchdali/__init__.py" + " [4, 3, 224, 224]" * 2


def test_the_benchmark_runs(tmp_path, photo_folder):
    options = ["--cpu", "--scenarios=train", "--files=24", "--batch-size=4", "--seconds=0.1"]
    output = python(ROOT / "benchmarks/imagenet.py", "--data", photo_folder, *options, cwd=tmp_path)
    assert {"torchdali", "DataLoader + Pillow"} <= set(re.findall(r"\| train \| (.*?) \|", output))


def test_the_operator_benchmark_runs(tmp_path, photo_folder):
    options = ["--cpu", "--batch-size=2", "--seconds=0", "--depths=1", "--operators", "hue", "mfcc"]
    output = python(
        ROOT / "benchmarks/operators.py", "--data", photo_folder, *options, cwd=tmp_path
    )
    assert {"hue", "mfcc"} <= set(re.findall(r"^\| (\w+) \|.* \d+\.\d\d \|", output, re.MULTILINE))


def test_the_dataloader_benchmark_runs(tmp_path, photo_folder):
    options = ["--cpu", "--recipes=val", "--files=24", "--batch-size=4", "--seconds=0.1"]
    options += ["--data", photo_folder, "--epoch=48", "--threads=1"]
    output = python(ROOT / "benchmarks/dataloader.py", *options, cwd=tmp_path)
    assert {"torch", "torchdali.DataLoader"} <= set(re.findall(r"\| val \| (.*?) \|", output))


def test_dali_programs_do_not_pay_for_importing_torchvision():
    program = "import sys, torchdali.plugin.pytorch; print('torchvision' in sys.modules)"
    assert python("-c", program, cwd=ROOT).strip() == "False"
