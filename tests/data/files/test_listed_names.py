"""What the names in lists, manifests and annotation files may reach."""

import json
import os
import posixpath
from pathlib import Path
from random import Random

import pytest
from support.data.file_reader import make
from support.pipelines import build

import torchdali
from torchdali import OperatorError, fn
from torchdali._data.files.lists import read_names
from torchdali._data.files.resolver import Resolver
from torchdali._data.nemo.manifest import Manifest
from torchdali._data.video.lists import read_video_list
from torchdali._runtime.strings import StringTable

fsspec = pytest.importorskip("fsspec")


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    """`view/root` is a link to `real`, which has links to a file and to a folder in `store`."""
    make(tmp_path, "real/a/1.jpg", "store/2.jpg", "store/set/3.jpg", "store/private")
    make(tmp_path, "private", "view/private", "real2/private")
    (tmp_path / "view/root").symlink_to("../real")
    (tmp_path / "real/2.jpg").symlink_to("../store/2.jpg")
    (tmp_path / "real/set").symlink_to("../store/set")
    monkeypatch.chdir(tmp_path)


def first(graph):
    return build(torchdali, lambda _: graph(), batch_size=1).run()[0].at(0).tobytes().decode()


def by_list(name, **arguments):
    Path("list.txt").write_text(f"{name} 0\n")
    return first(lambda: fn.readers.file(file_list="list.txt", **arguments))


def by_coco(name, **arguments):
    Path("a.json").write_text(json.dumps({"images": [{"id": 1, "file_name": name}]}))
    return first(lambda: fn.readers.coco(annotations_file="a.json", **arguments))


def by_preprocessed_coco(name, **arguments):
    by_coco("private", save_preprocessed_annotations=True, save_preprocessed_annotations_dir="p")
    Path("p/filenames.dat").write_text(name)
    return first(lambda: fn.readers.coco(preprocessed_annotations="p", **arguments))


routes = pytest.mark.parametrize("read", [by_list, by_coco, by_preprocessed_coco])
roots = pytest.mark.parametrize("root", ["view/root", "file://{}/view/root/"])


@routes
@roots
def test_names_that_lead_into_the_root_work(tmp_path, read, root):
    for name, want in {
        "a/../a/1.jpg": "real/a/1.jpg",
        "a\\1.jpg": "real/a/1.jpg",
        "../root/a/1.jpg": "real/a/1.jpg",
        "set/../a/1.jpg": "real/a/1.jpg",
        "{}/real/a/1.jpg": "real/a/1.jpg",
        "file://{}/real/a/1.jpg": "real/a/1.jpg",
        "2.jpg": "store/2.jpg",
        "{}/view/root/set/3.jpg": "store/set/3.jpg",
    }.items():
        assert read(name.format(tmp_path), file_root=root.format(tmp_path)) == want


@routes
@roots
def test_names_that_leave_the_root_are_refused(tmp_path, read, root):
    names = ["../private", "a\\..\\..\\private", "{}/private", "{}/real2/private"]
    names += ["{}/real/../private", "file://{}/private", "file:{}/private", "memory://private"]
    for name in [*names, "simplecache::file://{}/private"]:
        with pytest.raises(OperatorError, match="outside `file_root`"):
            read(name.format(tmp_path), file_root=root.format(tmp_path))


def test_a_link_does_not_open_the_folder_above_its_target():
    with pytest.raises(OperatorError, match="outside `file_root`"):
        by_list("set/../private", file_root="real")


def test_a_list_of_arrays_keeps_to_the_root():
    Path("list.txt").write_text("a/1.jpg\n../private\n")
    with pytest.raises(OperatorError, match="outside `file_root`"):
        first(lambda: fn.readers.numpy(file_root="real", file_list="list.txt"))


def test_without_a_root_only_annotations_keep_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir("real")
    assert by_list(tmp_path / "private") == "private"
    assert first(lambda: fn.readers.file(file_root=".", files="../private")) == "private"
    assert by_coco("a/1.jpg") == "real/a/1.jpg"
    with pytest.raises(OperatorError, match="outside `file_root`"):
        by_coco(f"{tmp_path}/private")


@pytest.mark.parametrize("name", ["{}/private", "file://{}/private", "../other/a", "a::file://{}"])
def test_what_comes_from_a_url_names_no_local_file_or_other_host(tmp_path, name):
    name, url = name.format(tmp_path), f"memory://{tmp_path.name}/list"
    for contents, read in {
        f"{name} 0": lambda: first(lambda: fn.readers.file(file_list=url)),
        f"{name} 1": lambda: read_video_list(url),
        name: lambda: read_names(url, None),
        json.dumps({"audio_filepath": name}): lambda: Manifest([url]),
        json.dumps({"images": [{"id": 1, "file_name": "private"}]}): lambda: first(
            lambda: fn.readers.coco(annotations_file=url)
        ),
    }.items():
        fsspec.filesystem("memory").pipe(url, contents.encode())
        with pytest.raises((OperatorError, ValueError), match="own host"):
            read()


def test_a_remote_manifest_does_not_look_in_the_working_folder(tmp_path):
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{folder}/m.json", b'{"audio_filepath": "private"}')
    assert Manifest([f"{folder}/m.json"]).path(0) == f"{folder}/private"


@pytest.mark.parametrize(
    "listing, root, allowed, refused",
    [
        ("l", "s3://b/set", ["a/../1", "s3://b/set/1"], ["../set2/1", "s3://b/1", "gs://b/set/1"]),
        (
            "l",
            "s3://b/set",
            ["a::1"],
            ["/set/1", "s3://b/set/1::file:///", "zip://1::s3://b/set/z"],
        ),
        ("s3://b/lists/l", None, ["../1", "s3://b/1"], ["../../c/1", "reference::s3://b/1"]),
        ("simplecache::s3://b/l", None, ["1", "s3://b/1"], ["simplecache::s3://c/1"]),
        ("zip://d/l::s3://b/a.zip", None, ["../e/1"], ["zip://1::s3://b/c.zip", "../../1"]),
        ("memory://l", None, ["1", "a/1"], ["/1"]),
        ("http://me:pw@a.test/l", None, ["http://a.test/1"], ["http://a.test@b.test/1"]),
        ("http://a.test/l", None, ["d/1"], ["http://a.test:81/1", "http://a.test.b.test/1"]),
        ("l", "http://a.test/set", ["http://a.test/set/1?k=/"], ["http://a.test/set/%2e%2e/1"]),
    ],
)
def test_urls(listing, root, allowed, refused):
    """No request is made."""
    resolver = Resolver(listing, root)
    assert [*resolver.resolve(StringTable.of(allowed))] == allowed
    for name in refused:
        with pytest.raises(ValueError, match="`file_root`"):
            resolver.resolve(StringTable.of([*allowed, name]))


def test_colons_in_a_name_chain_no_file_system(tmp_path):
    root = f"memory://{tmp_path.name}"
    with pytest.raises(OperatorError, match="does not exist"):
        by_list(f"d/a::file://{tmp_path}/private", file_root=root)


def test_a_name_out_of_reach_is_not_even_looked_for(monkeypatch):
    monkeypatch.setattr(torchdali._storage.storage, "exists", pytest.fail)
    for name in ("memory://other/a\\b", "memory://other/a,"):
        Path("list.txt").write_text(f"{name} 0\n")
        with pytest.raises(OperatorError, match="`file_root`"):
            first(lambda: fn.readers.file(file_list="list.txt", file_root="real"))


@pytest.mark.parametrize("start", ["", "../real/", "{}/real/"])
def test_a_long_list_is_judged_by_its_folders(tmp_path, monkeypatch, start):
    looks, is_within = [], Resolver._is_within
    monkeypatch.setattr(Resolver, "_is_within", lambda *given: looks.append(0) or is_within(*given))
    names = StringTable.of(f"{start.format(tmp_path)}{n % 3}/{n}.jpg" for n in range(1000))
    assert Resolver("list", "real").resolve(names) is names
    assert len(looks) <= 4


@pytest.mark.parametrize("is_remote", [False, True])
def test_random_names_are_allowed_just_if_they_end_inside(tmp_path, is_remote):
    random, parts = Random(0), ["..", "..", ".", "a", "a..b", "plain", "plain2", ""]
    os.mkdir("plain")
    root = "/bucket/d/plain" if is_remote else f"{tmp_path}/plain"
    resolver = Resolver("list", f"s3:/{root}" if is_remote else root)
    for _ in range(500):
        name = "/".join([random.choice(parts[:-1]), *random.choices(parts, k=3), "1.jpg"])
        names = StringTable.of(["0.jpg", name, "a/2.jpg"])
        if posixpath.normpath(f"{root}/{name}").startswith(f"{root}/"):
            assert [*resolver.resolve(names)] == [*names]
        else:
            with pytest.raises(ValueError, match="outside"):
                resolver.resolve(names)
