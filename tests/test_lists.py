"""File lists and image folders as people save them."""

import os
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
from support.file_reader import reader, records

import torchdali
from torchdali import OperatorError
from torchdali._formats import file_lists

LISTED = [("B/é 1.JPG", 7), ("loose.jpg", 0)]
LITTER = [".DS_Store", "a/._1.jpg", "a/Thumbs.db", "a/.DS_Store", "b/desktop.ini"]


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())


def samples(lib=torchdali, **arguments):
    pipe = reader(lib, 1, **arguments)
    pipe.build()
    return [(name, label) for name, _, label in records(pipe, pipe.epoch_size("r"))]


def listed(root, contents):
    (root / "list.txt").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return samples(file_list=root / "list.txt")


@pytest.mark.parametrize(
    "contents",
    [
        "\ufeffB/é 1.JPG 7\r\nloose.jpg 0\r\n",
        "\n  B/é 1.JPG \t 7  \n\nloose.jpg\t00",
        "B/é 1.JPG 7\rloose.jpg 0\r",
        "B/é 1.JPG\t7\r\nloose.jpg\t0\r\n".encode("utf-16"),
        "path label\nB/é 1.JPG 7\nloose.jpg 0\n",
        '"B/é 1.JPG" 7\nloose.jpg 0\n',
        "B/é 1.JPG,7\nloose.jpg,0",
        "B\\é 1.JPG 7\r\nloose.jpg 0\r\n",
        "path,label\r\nB\\é 1.JPG,7\r\nloose.jpg,0\r\n",
        "B/é 1.JPG, 7\nloose.jpg, 0\n",
        "B/é 1.JPG,\t7\nloose.jpg,\t0\n",
        "\ufeffpath,label\r\n\r\nB/é 1.JPG,7\r\n,\r\nloose.jpg,0\r\n",
        '"Datei";"Klasse"\n"B/é 1.JPG";"7"\n"loose.jpg";"0"\n',
        "sep=;\nB/é 1.JPG;7;\nloose.jpg;0;\n",
        "file name\tclass\nB/é 1.JPG\t7\nloose.jpg\t0\n",
        "label,image\n7,B/é 1.JPG\n0,loose.jpg\n",
        ",filename,split,target\n0,B/é 1.JPG,train,7.0\n1,loose.jpg,,0.0\n",
    ],
)
def test_every_way_to_save_a_list_gives_the_same_samples(tmp_path, contents):
    make(tmp_path, *dict(LISTED))
    assert listed(tmp_path, contents) == LISTED


def test_a_backslash_may_belong_to_a_name(dali, tmp_path):
    make(tmp_path, "a\\b.jpg", "a/b.jpg")
    assert listed(tmp_path, "a\\b.jpg 3\n") == [("a\\b.jpg", 3)]
    assert samples(dali, file_list=str(tmp_path / "list.txt")) == [("a\\b.jpg", 3)]


def test_a_point_that_may_part_thousands_is_refused(tmp_path):
    with pytest.raises(OperatorError, match=r"line 2: expected .* integer label, .*b\.jpg;1\.000"):
        listed(tmp_path, "a.jpg;999\nb.jpg;1.000\n")


def test_quoted_fields(tmp_path):
    make(tmp_path, "a, b 1.jpg", 'c".jpg')
    assert listed(tmp_path, '"a, b 1.jpg",-1\n"c"".jpg",2\n') == [("a, b 1.jpg", -1), ('c".jpg', 2)]


@pytest.mark.parametrize("name", ["a,1.jpg", "a,", "a;b", '"a"', "path", "a 1"])
def test_a_list_that_dali_reads_is_not_taken_for_a_table(dali, tmp_path, name):
    make(tmp_path, name, "b.jpg")
    got = listed(tmp_path, f"{name} 3\nb.jpg 4\n")
    assert got == samples(dali, file_list=str(tmp_path / "list.txt")) == [(name, 3), ("b.jpg", 4)]


def test_whole_blocks_are_parsed_as_single_lines_are(tmp_path, monkeypatch):
    random, blocks, parse = np.random.default_rng(0), [], file_lists._tidy_pairs
    forms = ["é/{0} 5.jpg {1}", "{0}\t{1}", "", "\u3000{0} {1}", "{0}\xa0 {1}", "{0}  -{1} "]
    forms = random.choice(forms, 3000, p=[0.45, 0.45, 0.07, 0.01, 0.01, 0.01])
    labels = random.integers(2**31, size=3000) >> random.integers(31, size=3000)
    lines = [form.format(*pair) for form, pair in zip(forms, enumerate(labels), strict=True)]
    (tmp_path / "list.txt").write_text("\n".join(lines), "utf-8")
    monkeypatch.setattr(file_lists, "_CHARACTERS_AT_ONCE", 100)
    monkeypatch.setattr(file_lists, "_tidy_pairs", lambda b: blocks.append(parse(b)) or blocks[-1])
    index = file_lists.read_file_list(str(tmp_path / "list.txt"), None)
    pairs = [line.strip().rsplit(None, 1) for line in lines if line]
    assert [*index.names] == [name for name, _ in pairs]
    assert index.labels.tolist() == [int(label) for _, label in pairs]
    assert 0 < blocks.count(None) < len(blocks) * 0.7
    with pytest.raises(OperatorError, match="line 3001: "):
        listed(tmp_path, "\n".join([*lines, "a.jpg"]))


def test_a_list_may_come_through_a_pipe(tmp_path):
    make(tmp_path, "a.jpg")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["a.jpg 2\n"], daemon=True).start()
    assert samples(file_list=pipe) == [("a.jpg", 2)]


def test_file_lists_do_not_depend_on_the_locale(tmp_path):
    (tmp_path / "txt").write_text("é 1.jpeg 7", "utf-8")
    (tmp_path / "csv").write_text("é 1.jpeg,7", "utf-8")
    program = (
        "import sys; from torchdali._formats.file_lists import read_file_list\n"
        "for path in sys.argv[1:]: sys.stdout.buffer.write(read_file_list(path, None).names.blob)"
    )
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", program, tmp_path / "txt", tmp_path / "csv"]
    assert subprocess.check_output(command, env=ascii_only).count("é 1.jpeg\0".encode()) == 2


@pytest.mark.parametrize(
    "contents, message",
    [
        ("a.jpg 0\nb.jpg\n", ", line 2: expected"),
        ("\n\na.jpg 0\n 5\n", ", line 4: expected"),
        ("a.jpg cat\nb.jpg 0\n", ", line 1: expected"),
        ("a.jpg 1.5\n", ", line 1: expected"),
        ("a.jpg 4294967296\n", ", line 1: expected"),
        ("a.jpg,O\nb.jpg,1\n", ", line 1: expected"),
        ("path,label\na.jpg,cat\n", ", line 2: expected .* integer label"),
        ("a.jpg,1,5\n", ", line 1: expected 2 fields"),
        ("a.jpg,0\nb.jpg 1\n", ", line 2: expected"),
        ('a.jpg,0\n"b.jpg,1\n', ", line 2: expected .* quotes"),
        ("path,label,class\na.jpg,0,1\n", ", line 1: expected .* one `label` column"),
        ("a.jpg 0\n".encode("utf-16-le"), " is not a UTF-8"),
        ("a.jpg 0\n".encode("utf-16")[:-1], " is not a UTF-8"),
        ("\n", " lists no files"),
        ("path,label\n", " lists no files"),
    ],
)
def test_bad_file_lists(tmp_path, contents, message):
    with pytest.raises(OperatorError, match=rf"list\.txt{message}"):
        listed(tmp_path, contents)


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
    with warnings.catch_warnings(action="error"):
        assert samples(file_root=tmp_path) == [(name, label) for label, name in enumerate(names)]


def test_a_hidden_folder_can_be_asked_for(tmp_path):
    make(tmp_path, ".a/1.jpg", "b/2.jpg")
    assert samples(file_root=tmp_path, dir_filters=[".a", "*"]) == [(".a/1.jpg", 0), ("b/2.jpg", 1)]
