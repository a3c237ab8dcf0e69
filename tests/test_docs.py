"""The manual builds, its code runs, and what it repeats from elsewhere is still true."""

import io
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import ROOT, sounds, videos
from support.data import container_files
from support.manual import blocks
from support.project import declared

from torchdali import _cli
from torchdali._graph.registry import OPERATORS, function_path, public_operators

FILES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
PAGES = {path.name: path.read_text() for path in FILES}
# The tests in plugins/ run the code of the others.
WITH_CODE = {p for p, text in PAGES.items() if blocks(text, "python")} - {"jax.md", "tensorflow.md"}
DALI_OPERATORS = (ROOT / "docs/dali-operators.txt").read_text().split()


def write_containers():
    files = [path.read_bytes() for path in sorted(Path("train").glob("*/*"))]
    datums = [container_files.message("Datum", data=file, label=1) for file in files]
    container_files.write_lmdb("train_lmdb", datums)
    container_files.write_recordio("train.rec", [(file, 1) for file in files])
    examples = [{"image/encoded": (file, "byte")} for file in files]
    container_files.write_tfrecord("train.tfrecord", examples)
    container_files.write_tar("train.tar", [("0.jpg", files[0]), ("0.cls", b"1")])
    Path("scans").mkdir()
    np.save("scans/0.npy", np.zeros((1, 40, 40, 40), np.uint8))


def write_parquet():
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images = [{"bytes": path.read_bytes(), "path": ""} for path in Path("train").glob("*/*")]
    Path("data").mkdir()
    table = pa.table({"image": images, "label": range(len(images))})
    parquet.write_table(table, "data/train-0.parquet")


def write_media():
    pytest.importorskip("av")
    for folder in ("sounds/class0", "videos/class0"):
        Path(folder).mkdir(parents=True)
    Path("sounds/class0/0.wav").write_bytes(sounds.wav(sounds.sound(4000)))
    videos.write("videos/class0/0.webm", 8)


@pytest.mark.parametrize("page", sorted(WITH_CODE))
def test_the_python_blocks_run(page, photo_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "val", "scraped"):
        shutil.copytree(photo_folder, name)
    Path("scraped/class0/empty.jpg").touch()
    yours = {}
    if page == "containers.md":
        write_containers()
    if page == "streaming.md":
        write_parquet()
    if page == "audio-video.md":
        write_media()
    if "trainer.fit" in PAGES[page]:
        training = pytest.importorskip("support.training")
        yours = {"trainer": training.make_trainer(max_epochs=1), "model": training.Listener()}
    # From a file, because conditionals need their source.
    script = tmp_path / "page.py"
    script.write_text("".join(blocks(PAGES[page], "python")).replace("size=256", "size=4"))
    with mock.patch.dict(OPERATORS):
        runpy.run_path(str(script), yours)
    printed = {"reliability.md": "empty.jpg", "inspecting.md": "bottleneck"}
    assert printed.get(page, "") in capsys.readouterr().out


@pytest.mark.parametrize("page", sorted(PAGES))
def test_commands_name_real_files_flags_targets_and_extras(page):
    text = PAGES[page]
    project = declared()
    extras = re.findall(r'"\.\[(\w+)\]"', text) + re.findall(r"extra\s`(\w+)`", text)
    assert set(extras) <= set(project["optional-dependencies"])
    for path in re.findall(r"\b(?:benchmarks|examples|tools|tests|torchdali)/[\w/.]*\w", text):
        assert (ROOT / path).exists()
    commands = "".join(blocks(text, "sh")).splitlines() + re.findall(r"(?<!`)`([^`\n]+)`", text)
    for command in commands:
        if target := re.match(r"make ([\w-]+)", command):
            assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text()
        elif script := re.search(r"((?:benchmarks|examples|tools)/\w+\.py)(.*)", command):
            for flag in re.findall(r"--[\w-]+", script[2]):
                assert f'"{flag}"' in (ROOT / script[1]).read_text(), command
        elif ours := re.search(r"(?:^|-m )torchdali ((?!run|COMMAND)\w+ .*)", command):
            assert _cli._parser().parse_args(shlex.split(ours[1], comments=True)).action


def test_the_quick_tests_exist():
    """CI runs all tests, so it would not notice that `make quick` names one that has moved."""
    paths = re.findall(r"\btests/\S+", (ROOT / "Makefile").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # Sphinx's, about its plug-ins.
def test_the_manual_builds_without_warnings(tmp_path, monkeypatch):
    sphinx = pytest.importorskip("sphinx.application")
    pytest.importorskip("myst_parser")
    monkeypatch.setattr(sys, "path", [*sys.path])
    docs, warnings = ROOT / "docs", io.StringIO()
    sphinx.Sphinx(docs, docs, tmp_path, tmp_path / "trees", "html", {}, None, warnings).build()
    assert warnings.getvalue() == ""
    reference = (tmp_path / "operator-reference.html").read_text()
    for path in public_operators():
        assert f"fn.{function_path(path)}" in reference or f">{function_path(path)}<" in reference
    covered = len(set(DALI_OPERATORS) & set(OPERATORS))
    assert f"{covered} of the 132" in (tmp_path / "coverage.html").read_text()
    assert "torchdali.Pipeline.checkpoint" in (tmp_path / "api.html").read_text()


def test_the_list_of_dalis_operators_is_dalis_own(dali):
    backend = dali.backend
    names = {
        *backend.RegisteredCPUOps(),
        *backend.RegisteredGPUOps(),
        *backend.RegisteredMixedOps(),
    }
    schemas = {name.replace("__", "."): backend.TryGetSchema(name) for name in names}
    public = [
        name
        for name, schema in schemas.items()
        if schema and not (schema.IsInternal() or schema.IsDocHidden() or schema.IsDeprecated())
    ]
    assert sorted(public) == DALI_OPERATORS


def test_all_of_dalis_132_operators_are_there():
    assert len(set(DALI_OPERATORS)) == 132
    assert set(DALI_OPERATORS) <= set(public_operators())


def test_the_headline_figures_are_those_of_the_performance_page():
    for path, text in runpy.run_path(str(ROOT / "tools/write_chart.py"))["outputs"]().items():
        assert path.read_text() == text, "run tools/write_chart.py"
