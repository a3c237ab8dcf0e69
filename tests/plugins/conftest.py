import os
import re
import runpy
import shutil
import sys

import pytest
from support import ROOT
from support.manual import blocks

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Gives the last accuracy that the script prints."""

    def run(script):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [script])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return float(re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out)[-1])

    return run


@pytest.fixture
def run_page(photo_folder, tmp_path, monkeypatch):
    """Gives the variables that the page's code leaves."""

    def run(page):
        monkeypatch.chdir(tmp_path)
        shutil.copytree(photo_folder, "train")
        code = "".join(blocks((ROOT / "docs" / page).read_text(), "python"))
        (tmp_path / "page.py").write_text(re.sub(r"size=256\b", "size=8", code))
        return runpy.run_path("page.py")

    return run
