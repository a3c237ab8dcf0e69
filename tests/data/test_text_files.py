"""Every reader of text takes the same encodings and line ends."""

import json
import os

import pytest
from support.data.file_reader import make

from torchdali._data.coco import preprocessed
from torchdali._data.coco.annotations import AnnotationFile, Options
from torchdali._data.containers.index_files import read_pairs
from torchdali._data.files.lists import read_file_list, read_names
from torchdali._data.nemo.manifest import Manifest
from torchdali._data.video.lists import read_video_list

NAMES = ["é 1.x", "b.x"]
IMAGES = [{"id": number, "file_name": name} for number, name in enumerate(NAMES)]
COCO = json.dumps({"images": IMAGES}, ensure_ascii=False, indent=1)


def annotations(path):
    return AnnotationFile(path, Options()).index()


def preprocessed_names(path):
    folder = os.path.dirname(path)
    with open(source := f"{folder}/a.json", "w", encoding="utf-8") as file:
        file.write(COCO)
    preprocessed.save(annotations(source), folder, {})
    os.replace(path, f"{folder}/filenames.dat")
    return preprocessed.PreprocessedFolder(folder).index(False, False, False).names


LISTS = {
    "pairs": ("é 1.x 0\nb.x 1\n", lambda path: read_file_list(path, None).names),
    "table": ('path;label\n"é 1.x";0\nb.x;1\n', lambda path: read_file_list(path, None).names),
    "names": ("é 1.x\nb.x\n", lambda path: read_names(path, None)[1]),
    "videos": ("é 1.x 0 1 2\nb.x 1\n", lambda path: [e.name for e in read_video_list(path)]),
    "manifest": (
        '{"audio_filepath": "é 1.x"}\n{"audio_filepath": "b.x"}\n',
        lambda path: Manifest([path]).names,
    ),
}
FORMATS = LISTS | {
    "coco": (COCO, lambda path: annotations(path).names),
    "preprocessed": ("é 1.x\nb.x\n", preprocessed_names),
}
SAVINGS = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n{text}".replace("\n", "\n \n").rstrip().encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "list").write_bytes(data)
        return str(tmp_path / "list")

    return save


@pytest.mark.parametrize("saving", SAVINGS)
def test_any_unicode_file_gives_the_same(saved, saving):
    for kind, (text, read) in FORMATS.items():
        assert [*read(saved(SAVINGS[saving](text)))] == NAMES, kind
    assert read_pairs(saved(SAVINGS[saving]("0 7\n7\t9\n")), "").tolist() == [[0, 7], [7, 9]]


@pytest.mark.parametrize("kind", LISTS)
def test_files_may_have_been_joined(saved, kind):
    text, read = LISTS[kind]
    assert [*read(saved(text.encode("utf-8-sig") * 2))] == NAMES * 2


@pytest.mark.parametrize("kind", LISTS)
def test_a_code_page_is_right_only_if_the_files_are_named_in_it(saved, tmp_path, kind):
    text, read = LISTS[kind]
    path = saved(text.encode("cp1252"))
    make(tmp_path, *NAMES)
    with pytest.raises(ValueError, match="list is not a UTF-8 text file"):
        read(path)
    (tmp_path / (name := os.fsdecode(b"\xe9 1.x"))).touch()
    assert [*read(path)] == [name, "b.x"]


@pytest.mark.parametrize("kind", LISTS)
def test_names_do_not_depend_on_the_locale(saved, monkeypatch, kind):
    text, read = LISTS[kind]
    path, ascii_only = saved(text.encode()), ("ascii", "surrogateescape")
    with monkeypatch.context() as patch:
        patch.setattr("torchdali._runtime.strings._ENCODING", "ascii")
        patch.setattr(os, "fsencode", lambda p: p.encode(*ascii_only) if type(p) is str else p)
        patch.setattr(os, "fsdecode", lambda p: p.decode(*ascii_only) if type(p) is bytes else p)
        assert [*map(os.fsencode, read(path))] == [name.encode() for name in NAMES]


@pytest.mark.parametrize("kind", LISTS)
def test_what_is_no_text_is_refused(saved, kind):
    text, read = LISTS[kind]
    for data in (text.encode("utf-16")[:-1], text.encode() + bytes(99), bytes(100)):
        with pytest.raises(ValueError, match="list is not a UTF-8 text file"):
            read(saved(data))


def test_any_white_space_parts_the_numbers_of_an_index(saved):
    blanks = [c for c in map(chr, range(0x3001)) if c.isspace() and c not in "\r\n"]
    text = "".join(f"{blank}1{blank}2{blank}\n{blank}\n" for blank in blanks)
    assert read_pairs(saved(text.encode()), "").T.tolist() == [[1, 2]] * len(blanks)
