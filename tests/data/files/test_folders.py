"""Data sets that are found by searching folders."""

import os
import warnings

import numpy as np
import pytest
from support.data.file_reader import make, samples
from support.pipelines import build
from torchvision.datasets import ImageFolder

import torchdali
from torchdali import OperatorError, fn
from torchdali._cli import main
from torchdali._data.files.folders import find_files, scan_folders, scan_streams
from torchdali._data.files.walk import Walk

LITTER = [".DS_Store", "a/._1.jpg", "a/Thumbs.db", "a/.DS_Store", "b/desktop.ini"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=["", "file://"])
def root(request, tmp_path):
    """`tmp_path` as a path or as a URL."""
    if request.param:
        pytest.importorskip("fsspec")
    return f"{request.param}{tmp_path}"


def test_class_folders_are_read_as_image_folder_reads_them(tmp_path, root):
    make(tmp_path / "set", "a/z.jpg", "a/x/1.jpg", "a/x/y/2.jpg", "a/x y/3.jpg", "a b/é/d/4.PNG")
    make(tmp_path, "elsewhere/more/5.jpg")
    (tmp_path / "set/a/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    found = ImageFolder(tmp_path / "set").samples
    want = [(os.path.relpath(path, tmp_path / "set"), label) for path, label in found]
    assert samples(file_root=f"{root}/set") == want and len(want) == 7


@pytest.mark.parametrize("target", [".", "..", "../..", "../../.."])
def test_a_cycle_of_links_repeats_no_file(tmp_path, root, target):
    make(tmp_path, "set/a/x/1.jpg", "set/b/2.jpg", "other/3.jpg")
    for name in ("loop", "again"):
        (tmp_path / "set/a/x" / name).symlink_to(target)
    assert samples(file_root=f"{root}/set") == [("a/x/1.jpg", 0), ("b/2.jpg", 1)]


@pytest.mark.parametrize("link", ["001.albatross", "b/more"])
def test_a_link_that_has_lost_its_folder_is_an_error(tmp_path, root, link):
    make(tmp_path, "b/1.jpg", "b/1.npy")
    (tmp_path / link).symlink_to("unmounted")
    with pytest.raises(OperatorError, match=f"{link} is a broken link"):
        samples(file_root=root)
    with pytest.raises(FileNotFoundError, match=f"{link} is a broken link"):
        find_files(root, ["*.npy"])


def test_check_follows_links_as_readers_do(tmp_path, root, capsys):
    (tmp_path / "a/x").mkdir(parents=True)
    np.save(tmp_path / "a/x/1.npy", 1)
    (tmp_path / "a/x/loop").symlink_to("../..")
    (tmp_path / "b").symlink_to("unmounted")
    assert main(["check", root, "--workers=1"]) == 1
    assert capsys.readouterr().out.endswith("b: it is a broken link\n1 bad of 2 samples checked\n")


def test_check_reads_tables_without_labels(tmp_path, capsys):
    np.save(tmp_path / "1.npy", 1)
    (tmp_path / "list.csv").write_text('note,path\n"x\ny",1.npy\n')
    assert main(["check", str(tmp_path / "list.csv"), "--workers=1"]) == 0
    assert "0 bad of 1 sample" in capsys.readouterr().out


def test_a_stray_file_is_no_sample(tmp_path):
    make(tmp_path, "cat/images/0.jpg", "dog/images/0.jpg", "preview.png")
    with pytest.warns(UserWarning, match=r"preview\.png.* belong to no class"):
        assert samples(file_root=tmp_path) == [("cat/images/0.jpg", 0), ("dog/images/0.jpg", 1)]


@pytest.mark.parametrize(
    "names, message",
    [
        (["1.jpg", "2.jpg", "3.jpg", "old/deep/4.jpg"], "3 samples of its own.*old/deep/4.jpg"),
        (["1.jpg", "2.jpg", "a/1.png", "a/2.png", "b/1.png", "b/2.png"], "unclear"),
        (["preview.png", "cat/0.dcm", "dog/0.dcm"], "cat/0.dcm.*preview.png"),
        (["cat/0.jpg", "dog/0.jxl"], "no file of the class 'dog'"),
    ],
)
def test_a_part_of_a_data_set_does_not_pass_for_the_whole(tmp_path, names, message):
    make(tmp_path, *names)
    with pytest.raises(OperatorError, match=message):
        samples(file_root=tmp_path)


def test_dir_filters_say_that_the_subfolders_are_meant(tmp_path):
    make(tmp_path, "1.jpg", "2.jpg", "a/3.jpg")
    assert samples(file_root=tmp_path, dir_filters="*") == [("a/3.jpg", 0)]


def test_a_flat_folder_may_have_subfolders_of_companions(tmp_path):
    make(tmp_path, "1.jpg", "2.jpg", "labels/a.txt", "labels/b.txt", "labels/c.txt")
    make(tmp_path, *(f"{kind}/{n}_{kind}.npy" for kind in ("depth", "normals") for n in "12"))
    assert samples(file_root=tmp_path) == [("1.jpg", 0), ("2.jpg", 0)]


def test_files_of_unknown_kinds_are_named(tmp_path):
    make(tmp_path, "a/1.jpg", "a/1.mat", "a/notes.txt", "a/2.jxl")
    with pytest.warns(UserWarning, match=r"^1 file.*a/2\.jxl"):
        assert samples(file_root=tmp_path) == [("a/1.jpg", 0)]


def test_ground_truth_beside_the_images_is_no_class(tmp_path):
    make(tmp_path, "ground_truth/GT_1.mat", "images/1.jpg", "velodyne/1.bin")
    with pytest.warns(UserWarning, match=r"^2 file.*GT_1\.mat"):
        assert samples(file_root=tmp_path) == [("images/1.jpg", 1)]


def test_what_can_be_decoded_is_taken(tmp_path):
    names = [f"a/1.{extension}" for extension in ("HEIC", "avif", "gif", "jfif", "mp3", "opus")]
    make(tmp_path, *names)
    assert samples(file_root=tmp_path) == [(name, 0) for name in names]


def test_documents_do_not_count_among_samples_of_any_kind(tmp_path):
    make(tmp_path / "classes", "README", "a.csv", "b.csv", "a/1.mxf")
    make(tmp_path / "flat", "1.mp4", "frames/1/0.jpg", "frames/1/1.jpg")
    assert [*scan_folders(Walk(f"{tmp_path}/classes", ["*"])).names] == ["a/1.mxf"]
    assert [*scan_folders(Walk(f"{tmp_path}/flat", ["*"]), None, (".mp4",)).names] == ["1.mp4"]


def test_each_folder_of_frames_is_a_stream(tmp_path):
    make(tmp_path, "a/0.png", "a/x/0.png", "a/x/1.png", "a/x/1.gif", "b/y/0.png")
    index = scan_streams(str(tmp_path))
    assert [*index.names] == ["a/0.png", "a/x/0.png", "a/x/1.png", "b/y/0.png"]
    assert index.labels.tolist() == [0, 1, 1, 2]


def test_arrays_are_found_at_any_depth(tmp_path, root):
    (tmp_path / "a/x").mkdir(parents=True)
    for number, name in enumerate(["z", "a/z", "a/x/1"]):
        np.save(tmp_path / name, number)
    (arrays,) = build(torchdali, lambda _: fn.readers.numpy(file_root=root), batch_size=4).run()
    assert arrays.as_array().tolist() == [0, 1, 2, 0]


def test_fits_files_go_by_several_extensions(tmp_path):
    make(tmp_path, *(names := ["a/1.FIT", "a/2.fits", "a/3.fits.gz"]))
    assert [*torchdali.ops.readers.Fits(file_root=tmp_path).listing()[1]] == names


@pytest.mark.parametrize("filters", [{}, {"file_filters": "*", "dir_filters": "*"}])
def test_litter_is_neither_a_sample_nor_a_class(dali, tmp_path, filters):
    make(tmp_path, "a/1.jpg", "b/2.jpg")
    clean = samples(dali, file_root=str(tmp_path), **filters)
    make(tmp_path, *LITTER, ".ipynb_checkpoints/1-checkpoint.jpg", "__MACOSX/a/._1.jpg")
    with pytest.warns(UserWarning, match=r"checkpoints, __MACOSX in .* 3 in place of 1") as caught:
        assert samples(file_root=tmp_path, **filters) == clean
    assert len(caught) == 1
    assert samples(dali, file_root=str(tmp_path))[-1] == ("b/2.jpg", 3)


@pytest.mark.parametrize("names", [["A/1.jpg", "B/2.jpg"], ["1.jpg"]])
def test_litter_that_changes_no_label_gives_no_warning(tmp_path, names):
    make(tmp_path, *names, "__MACOSX/1.jpg", "._1.jpg")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert samples(file_root=tmp_path) == [(name, label) for label, name in enumerate(names)]


def test_a_hidden_folder_can_be_asked_for(tmp_path):
    make(tmp_path, ".a/1.jpg", "b/2.jpg")
    assert samples(file_root=tmp_path, dir_filters=[".a", "*"]) == [(".a/1.jpg", 0), ("b/2.jpg", 1)]
