"""File lists as people save them."""

import csv
import os
import threading
from random import Random

import numpy as np
import pytest
from support.data.file_reader import make, samples

from torchdali import OperatorError
from torchdali._data.files import lists
from torchdali._data.files.lists import read_names
from torchdali._storage import text

LISTED = [("B/é 1.JPG", 7), ("loose.jpg", 0)]


def listed(root, contents):
    (root / "list.txt").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return samples(file_list=root / "list.txt")


@pytest.mark.parametrize(
    "contents",
    [
        "\ufeffB/é 1.JPG 7\r\nloose.jpg 0\r\n",
        "\n  B/é 1.JPG \t 7  \n\nloose.jpg\t00",
        "B/é 1.JPG 7\rloose.jpg 0\r",
        "\n \nsep=,\n\nB/é 1.JPG,7\nloose.jpg,0\n",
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
        "\tpath\tlabel\n0\tB/é 1.JPG\t7\n1\tloose.jpg\t0\n",
        'path,note,label\r\nB/é 1.JPG,"two\r\n\r\nlines, a.jpg,3",7\r\nloose.jpg,,0\r\n',
        '"a\nnote";Class ID;File Name\n"x;y";7;B/é 1.JPG\n;0;loose.jpg\n',
        "path,label,size (w/h),fold 1\nB/é 1.JPG,7,1.5,2\nloose.jpg,0,1,2\n",
        "path;label;notes, if any\nB/é 1.JPG;7;a, b\nloose.jpg;0;\n",
        "name|path|label\ncat|B/é 1.JPG|7\ndog|loose.jpg|0\n",
        "Export 2024,,\n,,\n# by hand\npath,label,id\nB/é 1.JPG,7,1\nloose.jpg,0,2\n",
        "# path,label\nB/é 1.JPG,7\nloose.jpg,0\n",
        "\ufeffpath,label\nB/é 1.JPG,7\n\ufeffpath,label\nloose.jpg,0\n",
        "\ufeffB/é 1.JPG 7\n\ufeffloose.jpg 0\n",
        "B/é 1.JPG,7.000000000000000000e+00\nloose.jpg,0E+00\n",
        "label,Datei\n7,B/é 1.JPG\n0,loose.jpg\n",
        'label path\n7 "B/é 1.JPG"\n0 loose.jpg\n',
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


def test_a_mark_in_every_name_is_not_the_delimiter(tmp_path):
    make(tmp_path, "tench, Tinca/1.jpg", "tench, Tinca/2.jpg")
    got = listed(tmp_path, "tench, Tinca/1.jpg;0\ntench, Tinca/2.jpg;0\n")
    assert got == [("tench, Tinca/1.jpg", 0), ("tench, Tinca/2.jpg", 0)]


def test_quoted_fields(tmp_path):
    make(tmp_path, "a, b 1.jpg", 'c".jpg')
    assert listed(tmp_path, '"a, b 1.jpg",-1\n"c"".jpg",2\n') == [("a, b 1.jpg", -1), ('c".jpg', 2)]


@pytest.mark.parametrize("name", ["a,1.jpg", "a,", "a;b", '"a"', "path", "a 1"])
def test_a_list_that_dali_reads_is_not_taken_for_a_table(dali, tmp_path, name):
    make(tmp_path, name, "b.jpg")
    got = listed(tmp_path, f"{name} 3\nb.jpg 4\n")
    assert got == samples(dali, file_list=str(tmp_path / "list.txt")) == [(name, 3), ("b.jpg", 4)]


def test_whole_blocks_are_parsed_as_single_lines_are(tmp_path, monkeypatch):
    random, blocks, parse = np.random.default_rng(0), [], lists._tidy_pairs
    forms = ["é/{0} 5.jpg {1}", "{0}\t{1}", "", "\u3000{0} {1}", "{0}\xa0 {1}", "{0}  -{1} "]
    forms = random.choice(forms, 3000, p=[0.45, 0.45, 0.07, 0.01, 0.01, 0.01])
    labels = random.integers(2**31, size=3000) >> random.integers(31, size=3000)
    lines = [form.format(*pair) for form, pair in zip(forms, enumerate(labels), strict=True)]
    (tmp_path / "list.txt").write_text("\n".join(lines), "utf-8")
    monkeypatch.setattr(text, "_CHARACTERS_AT_ONCE", 100)
    monkeypatch.setattr(lists, "_tidy_pairs", lambda b: blocks.append(parse(b)) or blocks[-1])
    index = lists.read_file_list(str(tmp_path / "list.txt"), None)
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
        ("a.jpg,1.2E+05\n", ", line 1: expected"),
        ("a.jpg,1.5e+00\n", ", line 1: expected"),
        ("a.jpg,1,5\n", ", line 1: expected 2 fields"),
        ("a.jpg,0\nb.jpg 1\n", ", line 2: expected"),
        ('a.jpg,0\n"b.jpg,1\n', ", line 2: expected .* quotes"),
        ("path,label,class\na.jpg,0,1\n", ", line 1: expected .* one `label` column"),
        ("a.jpg 0\n\0\0\0", " is not a UTF-8"),
        ("a.jpg 0\n".encode("utf-16")[:-1], " is not a UTF-8"),
        ("\n", " lists no files"),
        ('path,label,note\na.jpg,0,"x\ny"\nb.jpg,cat,\n', ", line 4: expected"),
        ('path,label,note\na.jpg,0,"x\nb.jpg,1,y\n', ", line 2: expected .* quotes"),
        ("a.jpg,0\npath,label\nb.jpg,1\n", ", line 2: expected"),
        ("é.jpg,0\n".encode("cp1252"), " is not a UTF-8"),
        ("path,label\n", " lists no files"),
    ],
)
def test_bad_file_lists(tmp_path, contents, message):
    with pytest.raises(OperatorError, match=rf"list\.txt{message}"):
        listed(tmp_path, contents)


def test_random_tables_come_back_as_the_csv_module_wrote_them(tmp_path):
    random, path = Random(0), tmp_path / "list.csv"

    def cell():
        return "".join(random.choices('ab1 ,;|\t"\n#é', k=random.randrange(8)))

    for _ in range(300):
        names = [f"x{cell()}.jpg".replace("\n", "") for _ in range(random.randint(1, 4))]
        pairs = [(name, random.randrange(-5, 99)) for name in names]
        titles = random.sample(["path", "label", "note", "id"], 4)
        delimiter, quoting = random.choice(",;\t|"), random.choice([0, csv.QUOTE_ALL])
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, titles, delimiter=delimiter, quoting=quoting)
            writer.writeheader()
            writer.writerows(
                {"path": p, "label": n, "note": cell(), "id": cell()} for p, n in pairs
            )
        index = lists.read_file_list(str(path), None)
        assert [*zip(index.names, index.labels.tolist(), strict=True)] == pairs, path.read_text()


def untidy_table(random):
    delimiter, titles = random.choice(",;\t| "), random.sample(["path", "label", "note"], 3)
    marks = [*'a/.,;|\t \n"\x1c\xa0\x85\u1680\u2003\u205f\u3000é\u2014あ', '""', '" \n']
    labels = ["-2147483648", "2147483647", "+0", "007", "3.", "3.0", "3.0000"]
    odd_labels = ["2147483648", "-", "3.000", "3.5", "1 2", "7.0e+00", "", "00000000001", "label"]

    def cell(title):
        text = random.choice(labels) if title == "label" else f"{random.randrange(999)}.jpg"
        if random.random() < 0.02:
            odd = "".join(random.choices([*marks, text], k=random.randrange(4)))
            text = random.choice(odd_labels) if title == "label" else odd + text * (len(odd) % 2)
            text = text[:: random.choice([1, -1])]
        text = f'"{text}"' if random.random() < 0.3 else text
        return random.choices(["{}", " {}", "{} ", "\t{}"], [200, 20, 2, 1])[0].format(text)

    def row():
        if random.random() < 0.1:
            return random.choice(["", " ", delimiter * 3, delimiter.join(titles)])
        return delimiter.join([*map(cell, titles), *[""] * random.randrange(2)])

    return "\n".join([delimiter.join(titles), *(row() for _ in range(12))])


def test_the_helper_reads_any_table_as_the_csv_module_does(tmp_path, monkeypatch):
    random, path, taken, tidy_rows = Random(0), tmp_path / "list.csv", [], lists._tidy_rows

    def counted(*arguments):
        for part in tidy_rows(*arguments):
            taken.append(len(part[0]))
            yield part

    def outcome(reader):
        monkeypatch.setattr(lists, "_tidy_rows", reader)
        try:
            index = lists.read_file_list(str(path), None)
        except ValueError as error:
            return str(error)
        return [*index.names], index.labels.tolist()

    monkeypatch.setattr(lists, "_ROWS_IN_PYTHON", 1)
    errors = 0
    for _ in range(600):
        path.write_text(untidy_table(random), "utf-8")
        monkeypatch.setattr(text, "_CHARACTERS_AT_ONCE", random.choice([30, 1000]))
        got = outcome(counted)
        assert got == outcome(lambda *_: ()), path.read_text("utf-8")
        errors += isinstance(got, str)
    assert 100 < errors < 500 and sum(taken) > 3000


def test_a_cell_past_the_limit_of_the_csv_module_is_refused_in_any_row(tmp_path):
    rows = "path,label,note\n" + "a.jpg,0,\n" * 99 + f"a.jpg,0,{'x' * 200_000}\n"
    with pytest.raises(OperatorError, match=r"line 101: .* field limit"):
        listed(tmp_path, rows)


@pytest.mark.parametrize(
    "contents",
    [
        'a, b.npy\n"c.npy"\n',
        'path\n"a, b.npy"\nc.npy\n',
        'id;note;filename\n1;"x\ny";a, b.npy\n2;;c.npy\n',
    ],
)
def test_lists_without_labels(tmp_path, contents):
    (tmp_path / "list").write_text(contents)
    assert [*read_names(str(tmp_path / "list"), None)[1]] == ["a, b.npy", "c.npy"]


def test_a_file_that_is_named_like_a_title_is_no_header(tmp_path):
    make(tmp_path, "image")
    (tmp_path / "list").write_text("image\nmask\n")
    assert [*read_names(str(tmp_path / "list"), None)[1]] == ["image", "mask"]


@pytest.mark.parametrize("argument, pattern", [("file_filters", "*.jpg"), ("dir_filters", "a")])
def test_a_filter_that_would_shorten_a_list_is_refused(tmp_path, argument, pattern):
    make(tmp_path, "a/1.jpg", "b/2.png")
    arguments = {"file_root": tmp_path, argument: pattern}
    assert samples(files=["a/1.jpg"], **arguments) == [("a/1.jpg", 0)]
    with pytest.raises(OperatorError, match=f"`{argument}` does not match the listed"):
        samples(files=["a/1.jpg", "b/2.png"], **arguments)
