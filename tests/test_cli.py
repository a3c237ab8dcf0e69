"""`torchdali check`, `info` and `bench`."""

import gzip
import io
import json
import os
import re
import shutil
import signal
import sys
import tarfile
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import sounds, videos
from support.data import container_files as containers
from support.images import encode, picture
from support.pipelines import build

import torchdali
from torchdali._cli import bench, info, main
from torchdali._cli.check import sources
from torchdali._kernels import native
from torchdali._ops.video import nvdec
from torchdali._ops.video.index import index_video

GOOD, PNG = encode(picture(40, 50)), encode(picture(20, 30), "PNG")
CUT = GOOD[: len(GOOD) * 3 // 4]
IMAGES = [GOOD, CUT, PNG, b"no image", GOOD, GOOD]


@pytest.fixture
def check(capsys):
    """Gives the exit status, the reason for each bad name, the last line, and stderr."""

    def run(path, *options):
        status = main(["check", str(path), "--workers=2", *options])
        output, errors = capsys.readouterr()
        *lines, count = output.splitlines() or [""]
        bad = dict(line.split(": ", 1) for line in lines)
        return status, {os.path.basename(k): v for k, v in bad.items()}, count, errors

    return run


def write(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)
    return root


def test_check_finds_just_what_a_pipeline_refuses(check, tmp_path):
    files = {"a/1.jpg": GOOD, "a/cut.JPG": CUT, "a/empty.png": b"", "a/text.jpg": b"<html>"}
    files |= {"a/endless.jpg": GOOD[:-2], "b/c/d/cut.png": PNG[:200], "png.jpg": PNG}
    litter = {"a/._1.jpg": b"x", "__MACOSX/1.jpg": b"x", ".hidden/1.jpg": b"x", "README": b"x"}
    write(tmp_path, files | litter)
    (tmp_path / "a/lost.jpg").symlink_to("nowhere")
    (tmp_path / "a/loop").symlink_to(tmp_path)

    def is_refused(name):
        def graph(lib):
            return lib.fn.decoders.image(lib.fn.readers.file(files=[str(tmp_path / name)])[0])

        try:
            build(torchdali, graph, batch_size=1).run()
        except torchdali.OperatorError:
            return True
        return False

    status, bad, count, errors = check(tmp_path)
    assert {*bad} == {Path(name).name for name in [*files, "a/lost.jpg"] if is_refused(name)}
    assert (status, count) == (1, "5 bad of 8 samples checked; 1 file of other kinds passed over")
    assert "empty" in bad["empty.png"] and "8/8" in errors


def test_check_passes_clean_data_within_max_pixels(check, photo_folder):
    assert check(photo_folder)[:3] == (0, {}, "0 bad of 12 samples checked")
    status, bad, *_ = check(photo_folder / "class0/00.jpg", "--max-pixels", str(70 * 190 - 1))
    assert status == 1 and "190x70" in bad["00.jpg"]


@pytest.mark.parametrize(
    "name, message",
    [("gone", "does not exist"), ("empty", "holds no images"), ("a.txt", "line 2")],
)
def test_check_says_why_there_is_nothing_to_check(check, tmp_path, name, message):
    write(tmp_path, {"empty/notes.md": b"", "a.txt": b"a.jpg 1\nb.jpg one\n"})
    status, _, count, errors = check(tmp_path / name)
    assert (status, count) == (2, "") and message in errors and name in errors


@pytest.mark.parametrize(
    "text", ["1.jpg 0\ncut 1\ngone.jpg 1", "path,label\n1.jpg,0\ncut,1\ngone.jpg,1"]
)
def test_check_reads_lists(check, tmp_path, text):
    write(
        tmp_path, {"d/1.jpg": GOOD, "d/cut": CUT, "d/list": text.encode(), "a.csv": text.encode()}
    )
    for arguments in ([tmp_path / "d/list"], [tmp_path / "a.csv", f"--file-root={tmp_path}/d"]):
        assert {*check(*arguments)[1]} == {"cut", "gone.jpg"}


def test_check_reads_urls(check, tmp_path):
    pytest.importorskip("fsspec")
    write(tmp_path, {"a/1.jpg": GOOD, "a/b/cut.jpg": CUT})
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "a")
    for url in (f"file://{tmp_path}/a", f"zip://a::{archive}"):
        assert check(url)[2] == "1 bad of 2 samples checked"


def write_tar(path):
    with tarfile.open(path, "w") as archive:
        for number, image in enumerate(IMAGES):
            for name, contents in ((f"{number}.jpg", image), (f"{number}.cls", b"1")):
                (member := tarfile.TarInfo(name)).size = len(contents)
                archive.addfile(member, io.BytesIO(contents))


def datums(path):
    containers.write_lmdb(path, [containers.message("Datum", data=i, label=1) for i in IMAGES])


WRITERS = {
    "a.tar": write_tar,
    "a.rec": lambda path: containers.write_recordio(path, [(image, 1) for image in IMAGES]),
    "train-00000-of-00001": lambda path: containers.write_tfrecord(
        path, [{"photo": (i, "byte"), "id": (b"7", "byte"), "y": (1, "int")} for i in IMAGES]
    ),
    "caffe": datums,
    "bare": lambda path: containers.write_lmdb(path, IMAGES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_check_decodes_the_images_of_containers(check, tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    for given in (path, tmp_path):
        status, bad, count, _ = check(given)
        assert status == 1 and count.startswith("2 bad of 6 samples")
        assert all("cannot decode the image" in reason for reason in bad.values())
    file = path / "data.mdb" if path.is_dir() else path
    os.truncate(file, file.stat().st_size // 2 + 1)
    status, bad, *_ = check(path)
    assert status == 1 and any("cut off" in reason for reason in bad.values())


@pytest.mark.parametrize("name", ["a.tar", "a.rec", "train-00000-of-00001", "caffe"])
def test_check_knows_containers_by_their_first_bytes(check, tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    data = (path / "data.mdb" if path.is_dir() else path).read_bytes()
    write(tmp_path, {"plain": data, "packed": gzip.compress(data)})
    for given in ("plain", "packed"):
        assert check(tmp_path / given)[2] == "2 bad of 6 samples checked"


def test_check_takes_sounds_videos_and_arrays(check, tmp_path):
    pytest.importorskip("av")
    np.save(tmp_path / "a.npy", np.ones(100))
    videos.write(tmp_path / "a.webm", 8)
    write(tmp_path, {"a.flac": sounds.encode(sounds.sound(9000), "FLAC", "PCM_16")})
    write(tmp_path, {"a.wav": sounds.wav(sounds.sound(900))})
    write(tmp_path, {f"cut{p.suffix}": p.read_bytes()[:-200] for p in [*tmp_path.iterdir()]})
    _, bad, count, _ = check(tmp_path)
    assert {*bad} == {"cut.npy", "cut.webm", "cut.flac", "cut.wav"}
    assert count == "4 bad of 8 samples checked"
    assert {*check(tmp_path / "a.webm", "--max-pixels=100")[1]} == {"a.webm"}
    write(tmp_path, {"videos.txt": b"a.webm 0 0 1\ncut.webm 1", "arrays.txt": b"a.npy\ncut.npy"})
    assert [*check(tmp_path / "videos.txt")[1], *check(tmp_path / "arrays.txt")[1]] == [
        "cut.webm",
        "cut.npy",
    ]


def test_a_missing_extra_does_not_make_a_file_bad(check, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    status, bad, count, errors = check(write(tmp_path, {"a.mp4": b"x", "a.jpg": GOOD}))
    assert (status, bad, count) == (2, {}, "0 bad of 1 sample checked; 1 could not be checked")
    assert "`av`" in errors


def test_check_never_waits_for_a_fifo(check, tmp_path):
    for name in (names := ["a.jpg", "a.mp4", "a.npy", "a.tar", "a-0-of-1"]):
        os.mkfifo(tmp_path / name)
    assert {*check(tmp_path)[1]} == {*names}


def test_odd_names_take_one_line(check, tmp_path):
    write(tmp_path, {os.fsdecode(b"\xff\n\x1b.jpg"): b""})
    assert [*check(tmp_path)[1]] == [r"\xff\n\x1b.jpg"]


def sabotage(monkeypatch, action):
    """Make the workers do that for each PNG."""
    decode = sources.decode

    def patched(kind, contents, workspace):
        return action() if contents.sizes[0] == len(PNG) else decode(kind, contents, workspace)

    monkeypatch.setattr(sources, "decode", patched)


def test_a_crash_costs_only_its_file(check, tmp_path, monkeypatch):
    sabotage(monkeypatch, lambda: os._exit(9))
    _, bad, count, _ = check(write(tmp_path, {f"{n}.jpg": i for n, i in enumerate(IMAGES)}))
    assert "crashed" in bad["2.jpg"] and count == "3 bad of 6 samples checked"


def test_ctrl_c_reports_what_was_found(check, tmp_path, monkeypatch):
    psutil, parent = pytest.importorskip("psutil"), os.getpid()
    before = psutil.Process().children()
    sabotage(monkeypatch, lambda: (os.kill(parent, signal.SIGINT), time.sleep(1000)))
    write(tmp_path, {"a/cut.jpg": CUT, "b/a.png": PNG})
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        status, bad, count, _ = check(tmp_path, "--workers=1")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (status, [*bad], count) == (130, ["cut.jpg"], "interrupted: 1 bad of 1 sample checked")
    assert psutil.Process().children() == before


def test_a_closed_pipe_gives_no_traceback(tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    # Closing flushes them, as Python's exit would.
    with open(writer, "w") as output, open(tmp_path / "log", "w") as log:
        monkeypatch.setattr(sys, "stdout", output)
        monkeypatch.setattr(sys, "stderr", log)
        status = main(["check", str(write(tmp_path, {"a.jpg": b""}))])
        monkeypatch.undo()
    assert status == 141 and "Error" not in (tmp_path / "log").read_text()


def states(capsys):
    assert main(["info"]) == 0
    rows = re.findall(r"^(.+?)  +(yes|no)  +(.*)", capsys.readouterr().out, re.MULTILINE)
    return {name: f"{state} {detail}" for name, state, detail in rows}


def test_info_tries_each_path(capsys, monkeypatch):
    for module in ("lightning", "astropy", "s3fs", "pillow_heif", "pyarrow", "aiohttp"):
        monkeypatch.setitem(sys.modules, module, None)
    found = states(capsys)
    assert found["C helper"].startswith("yes")
    assert re.fullmatch("no .*pip install pillow-heif", found["extra heif"])
    assert found["extra arrow"].startswith("no") and found["extra remote"].startswith("no")
    for name in ("CUDA device", "NVRTC kernels", "nvJPEG engines"):
        assert found[name].startswith("yes") == torch.cuda.is_available(), found[name]
    monkeypatch.setattr(native, "library", Mock(side_effect=ImportError("it is not built")))
    assert re.match("no .*it is not built", states(capsys)["C helper"])


def test_bench_leaves_out_bad_files_and_survives_a_failing_peer(
    capsys, photo_folder, tmp_path, monkeypatch
):
    folder = write(shutil.copytree(photo_folder, tmp_path / "ä b"), {"class0/cut.jpg": CUT})
    write(tmp_path, {"broken_peer.py": b"raise OSError('no driver')"})
    monkeypatch.syspath_prepend(tmp_path)
    peers = {"Broken": "broken_peer", "Absent": "absent.peer"}
    monkeypatch.setattr(bench, "_LIBRARIES", {**bench._LIBRARIES, "DALI": "absent.dali", **peers})
    assert main(["bench", str(folder), "--seconds=0.05", "--threads=1", "--batch-size=2"]) == 0
    output, errors = capsys.readouterr()
    assert re.search(r"torchdali +[\d,]+ +1.00x\nDataLoader \+ Pillow +[\d,]+ +[\d.]+x", output)
    assert re.search("Broken .*failed: OSError: no driver\nAbsent .*not installed", output)
    assert "12 files" in output and "1 bad file" in errors


def test_bench_needs_images(capsys, tmp_path):
    assert main(["bench", str(write(tmp_path, {"a.jpg": CUT}))]) == 2
    assert "no images that can be decoded" in capsys.readouterr().err


def test_the_clip_that_tries_nvdec_suits_it(monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr(info, "_gpu", lambda: torch.device("cpu"))
    with pytest.raises(RuntimeError, match="PyAV cannot open it"):
        info._try_nvdec()
    video = index_video(info._clip(), 1 << 20)
    assert len(video) == 1 and nvdec.suits(video)


@pytest.mark.parametrize("kind", ["parquet", "arrow", "mds"])
def test_check_reads_the_rows_of_tables(check, tmp_path, kind):
    from support.data.streams import arrow_file, mds_shard, pa, parquet_file

    if kind == "mds":
        columns = {"photo": ("jpeg", None), "label": ("str_int", None), "other": ("pkl", None)}
        rows = [[image, b"x" if row == 4 else b"1", b""] for row, image in enumerate(IMAGES)]
        entry, data = mds_shard("a.mds", columns, rows)
        index = {"shards": [entry, mds_shard("cut.mds", columns, rows)[0]]}
        write(tmp_path, {"index.json": json.dumps(index).encode()})
    else:
        photos = [{"bytes": image, "path": None} for image in IMAGES]
        labels, times = [1, 1, 1, 1, None, 1], pa.array([0] * 6, pa.timestamp("s"))
        table = pa.table({"time": times, "label": labels, "image": ["text"] * 6, "photo": photos})
        data = arrow_file(table, 2) if kind == "arrow" else parquet_file(table, row_group_size=2)
    write(tmp_path, {f"a.{kind}": data, f"cut.{kind}": data[: len(data) // 2]})
    status, bad, count, errors = check(tmp_path)
    assert status == 1 and count == "3 bad of 7 samples checked"
    assert bad.keys() == {f"a.{kind} at row 1", f"a.{kind} at row 3", f"cut.{kind}"}
    assert "truncated" in bad[f"a.{kind} at row 1"] and "if 'label' is read" in errors
    assert check(tmp_path / f"a.{kind}")[2] == "2 bad of 6 samples checked"


def test_check_blames_the_rows_of_a_damaged_row_group(check, tmp_path):
    from support.data.streams import pa, parquet_file

    table = pa.table({"text": [f"row {n}" for n in range(6)]})
    plain = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    data = parquet_file(table, row_group_size=2, **plain).replace(b"row 3", b"rot 3")
    _, bad, count, _ = check(write(tmp_path, {"table": data}) / "table")
    assert [*bad] == ["table at row 2", "table at row 3"] and count.startswith("2 bad of 6")
