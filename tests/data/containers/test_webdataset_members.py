"""Archives as tar and other tools write them, with and without an index."""

import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from support.data.container_files import epoch, without_index, write_tar

from torchdali import OperatorError
from torchdali._cli.check import check

HARD, SOFT = tarfile.LNKTYPE, tarfile.SYMTYPE
PAIRS = [(b"image 0", b"0"), (b"image 1", b"1")]
A, a, B, b = ("0.jpg", b"image 0"), ("0.cls", b"0"), ("1.jpg", b"image 1"), ("1.cls", b"1")
FAR = "d" * 120


@pytest.fixture(params=["scanned", "indexed"])
def read(request, tmp_path):
    def read(members, form=tarfile.PAX_FORMAT, **arguments):
        files = write_tar(tmp_path / "a.tar", members, form)
        files = files if request.param == "indexed" else without_index(files)
        return epoch("webdataset", **{"ext": ["jpg", "cls"]} | files | arguments)

    return read


@pytest.mark.parametrize(
    "members",
    [
        [A, B, b, a],
        [("./0.jpg", A[1]), ("/1.jpg", B[1]), a, ("././1.cls", b"1")],
        [A, a, ("1.JPG", B[1]), ("1.Cls", b"1")],
        [A, a, ("0.JPG", b"unread"), B, b],
        [("README.md", b"text"), A, a, ("labels.csv", b"text"), B, b],
        [A, a, ("0.txt", b"x"), ("0.txt", b"y"), B, b],
        [A, a, B, b, ("0.jpg", HARD, "0.jpg"), ("0.cls", HARD, "./0.cls")],
        [("blob", B[1]), A, a, ("1.jpg", HARD, "blob"), b],
        [(FAR, B[1]), A, a, ("1.jpg", SOFT, FAR), b],
        [A, a, ("x/1.jpg", SOFT, "../to"), ("x/1.cls", b"1"), ("to", SOFT, "y/z"), ("y/z", B[1])],
        [A, a, ("v1.0", SOFT, "/elsewhere"), B, b],
    ],
)
def test_the_same_samples_as_from_a_tidy_archive(read, members):
    assert read(members) == PAIRS


def test_a_long_link_in_gnus_format(tmp_path):
    files = write_tar(tmp_path / "a", [(FAR, B[1]), A, a, ("1.jpg", HARD, FAR), b])
    assert epoch("webdataset", paths=files["paths"], ext=["jpg", "cls"]) == PAIRS


def test_a_sample_of_nothing_but_links(read):
    assert read([A, a, ("2.jpg", HARD, "0.jpg"), ("2.cls", SOFT, "1.cls"), B, b]) == [
        PAIRS[0],
        (A[1], b"1"),
        PAIRS[1],
    ]


def test_any_order_keeps_the_pairs(read):
    rng = np.random.default_rng(0)
    members = [(f"d/{n}.{e}", f"{e}{n}".encode()) for n in range(9) for e in ("jpg", "cls", "x")]
    for _ in range(5):
        shuffled = [members[i] for i in rng.permutation(len(members))]
        order = dict.fromkeys(name[2] for name, _ in shuffled)
        assert read(shuffled) == [(f"jpg{n}".encode(), f"cls{n}".encode()) for n in order]


def test_a_key_may_be_used_again(read):
    assert read([A, a, B, b, ("0.jpg", b"new"), ("0.cls", b"2")]) == [*PAIRS, (b"new", b"2")]


@pytest.mark.parametrize(
    "members, arguments, cause",
    [
        ([A, a], {"ext": ["jpg", "label"]}, "extension 'label', only 'jpg', 'cls'"),
        ([A, a, B], {}, r"1\.jpg has no component with the extension 'cls'"),
        ([A, ("1.jpeg", b"x")], {"ext": "jpg"}, "only 'jpeg'"),
        ([A, a, ("1.txt", b"x")], {}, "only 'txt'"),
        ([("0.JPG", b"x"), a], {"case_sensitive_extensions": True}, "only 'JPG'"),
        ([A, a, ("0.cls", b"1")], {}, r"0\.cls both match .* duplicate"),
        ([A, a, B, b, ("0.cls", b"1")], {}, "a duplicate name"),
        ([A, ("0.png", b"x")], {"ext": "jpg;png"}, r"0\.jpg and .*0\.png both match"),
        ([A, a, ("1.jpg", SOFT, "../0.jpg"), b], {}, r"1\.jpg is a link to a file that is not"),
        ([A, a, ("1.jpg", SOFT, "1.jpg"), b], {}, r"1\.jpg is a link"),
        ([A, a, ("1.jpg", HARD, "gone"), b], {}, r"1\.jpg is a link"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused(read, members, arguments, cause):
    with pytest.raises(OperatorError, match=rf"a\.tar.*{cause}"):
        read(members, **arguments)


def test_check_points_out_incomplete_samples_and_broken_links(tmp_path, capsys):
    members = [(f"{n}.{e}", b"x") for n in range(3) for e in ("bin", "cls")]
    write_tar(tmp_path / "a.tar", [*members[1:], ("3.jpg", SOFT, "gone"), ("3.cls", b"3")])
    assert check(str(tmp_path / "a.tar"), None, 1 << 20, 1) == 1
    output, errors = capsys.readouterr()
    assert "3.jpg: it is a link to a file that is not in the archive" in output
    assert "1 of its samples lack a file or have one twice, such as 0.cls" in errors


def test_a_chosen_behaviour_is_dalis(read):
    members = [A, a, ("1.JPG", b"x"), b, ("2.jpg", SOFT, "gone"), ("2.cls", b"2")]
    assert read(members, missing_component_behavior="skip") == PAIRS[:1]
    assert read(members, missing_component_behavior="empty")[1:] == [(b"", b"1"), (b"", b"2")]


@pytest.mark.parametrize(
    "options", ["--format=gnu", "--format=gnu -z", "--format=pax", "--sparse-version=0.1 -Hpax"]
)
def test_sparse_files(tmp_path, options):
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    with open(tmp_path / "0.bin", "wb") as file:
        for piece in range(30):
            os.pwrite(file.fileno(), b"data", 20000 + (piece << 15))
        file.truncate(1 << 20)
    for name in (names := ["0.bin", "0.cls", "1.bin", "1.cls"])[1:]:
        (tmp_path / name).write_text(name)
    subprocess.run(["tar", "-cSf", "a.tar", *options.split(), *names], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "a.tar") as archive:
        if not archive.next().issparse():
            pytest.skip("this file system has no holes")
    want = [((tmp_path / "0.bin").read_bytes(), b"0.cls"), (b"1.bin", b"1.cls")]
    assert epoch("webdataset", paths=tmp_path / "a.tar", ext=["bin", "cls"]) == want
