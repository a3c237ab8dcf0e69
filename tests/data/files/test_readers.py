import os

import numpy as np
import pytest
from support.data.file_reader import reader, records
from support.images import encode, picture
from support.pipelines import arrays, build, paths, run

import torchdali
from torchdali import OperatorError, fn

NAMES = [
    *("a/10.jpg", "a/9.JPG", "a/.hidden.png", "a/notes.txt", "a/deeper/1.bin", "B/é 1.jpeg"),
    *("B/2.wav", "c/nothing.txt", "d/[1].jpg", "d/1.jpg", "loose.jpg"),
]
pytestmark = pytest.mark.filterwarnings(r"ignore:1 file\(s\) in")


@pytest.fixture
def root(tmp_path):
    """Each file holds its own name."""
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(name.encode())
    (tmp_path / "list.txt").write_bytes("B/é 1.jpeg 7\na/notes.txt\t3\nloose.jpg 7\n".encode())
    return tmp_path


def order(lib, root, size, batch_size, runs, **arguments):
    pipe = reader(lib, batch_size, files=[str(root / "loose.jpg")] * size, **arguments)
    return [pipe.run()[1].as_array().ravel().tolist() for _ in range(runs)]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"file_filters": "*.txt"},
        {"file_filters": ["*.jpg", "?.wav"], "case_sensitive_filter": True},
        {"file_filters": ["[^1].*"]},
        {"file_filters": [r"\[1\].*", "[!1]*.jpg"]},
        {"dir_filters": ["d", "b"]},
        {"dir_filters": ["d", "b"], "case_sensitive_filter": True},
        {"files": ["loose.jpg", "a/deeper/1.bin"]},
        {"files": ["loose.jpg", "a/notes.txt"], "labels": [5, -2]},
        {"files": ["{}/loose.jpg"], "file_root": None},
        {"file_list": "{}/list.txt"},
        {"file_list": "{}/list.txt", "file_root": None},
        {"num_shards": 2, "shard_id": 1, "pad_last_batch": True, "read_ahead": True},
    ],
    ids=str,
)
def test_files_and_labels_equal_dalis(dali, root, arguments):
    def fill(value):
        if isinstance(value, list):
            return [fill(item) for item in value]
        return value.format(root) if isinstance(value, str) else value

    arguments = {name: fill(value) for name, value in ({"file_root": "{}"} | arguments).items()}
    ours, theirs = (reader(lib, 4, **arguments) for lib in (torchdali, dali))
    assert records(ours, 3) == records(theirs, 3)
    assert (ours.reader_meta(), ours.epoch_size()) == (theirs.reader_meta(), theirs.epoch_size())
    assert set(paths(ours)) == {"read.native"}


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("stick", [False, True])
@pytest.mark.parametrize("size, shards, batch_size", [(11, 3, 3), (7, 1, 4), (5, 4, 6), (8, 2, 2)])
def test_shards_equal_dalis(dali, root, size, shards, batch_size, stick, pad):
    arguments = {"num_shards": shards, "stick_to_shard": stick, "pad_last_batch": pad}
    for shard in {0, shards - 1}:
        ours, theirs = (
            order(lib, root, size, batch_size, 10, shard_id=shard, **arguments)
            for lib in (torchdali, dali)
        )
        assert ours == theirs


@pytest.mark.parametrize("mode", ["random_shuffle", "shuffle_after_epoch"])
def test_shuffled_shards_cover_each_epoch_once_whatever_their_seeds(root, mode):
    ranks = [
        order(torchdali, root, 60, 20, 4, shard_id=rank, num_shards=3, seed=rank, **{mode: True})
        for rank in range(3)
    ]
    for epoch in zip(*ranks, strict=True):
        assert sorted(np.concatenate(epoch)) == list(range(60))
    assert len({tuple(batch) for batch in ranks[0]}) == 4


def test_shuffled_padding_repeats_the_last_sample(root):
    for batch in order(torchdali, root, 5, 8, 3, random_shuffle=True, pad_last_batch=True):
        assert sorted(batch[:5]) == list(range(5))
        assert batch[5:] == [batch[4]] * 3


@pytest.mark.parametrize("shards", [1, 8])
def test_the_first_shuffled_batch_holds_most_classes(root, shards):
    def first(seed):
        arguments = {"random_shuffle": True, "num_shards": shards, "seed": seed}
        return order(torchdali, root, 20_000, 64, 1, **arguments)[0]

    assert len({index // 1000 for index in first(1)}) >= 17
    assert first(1) == first(1) != first(2)


def test_a_flat_folder_has_label_zero(tmp_path):
    for index in range(5):
        (tmp_path / f"{index}.jpg").write_bytes(encode(picture(8, 8 + index)))

    def graph(lib):
        files, labels = fn.readers.file(file_root=tmp_path)
        return fn.decoders.image(files), labels

    images, labels = build(torchdali, graph, batch_size=5).run()
    assert images.shape() == [(8, 8 + index, 3) for index in range(5)]
    assert labels.as_array().tolist() == [[0]] * 5


def test_paths_and_arrays_as_arguments(root):
    pipe = reader(
        torchdali, 2, files=[root / "loose.jpg", root / "d/1.jpg"], labels=np.arange(3, 5)
    )
    assert [record[1:] for record in records(pipe)] == [(b"loose.jpg", 3), (b"d/1.jpg", 4)]


def test_empty_files_links_and_names_that_are_not_utf8(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/empty.jpg").touch()
    odd = os.fsdecode(b"\xff.jpg")
    (tmp_path / "a" / odd).write_bytes(b"x")
    (tmp_path / "b").symlink_to("a")
    assert records(reader(torchdali, 4, file_root=tmp_path)) == [
        (f"{folder}/{name}", contents, label)
        for label, folder in enumerate("ab")
        for name, contents in (("empty.jpg", b""), (odd, b"x"))
    ]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"file_root": None}, "give `file_root`"),
        ({"file_root": "no/such/folder"}, "no/such/folder"),
        ({"file_list": "absent.txt"}, "absent.txt"),
        ({"file_filters": "*.gif"}, r"no files found in .* \*\.gif"),
        ({"file_filters": "[[:digit:]].jpg"}, "character classes"),
        ({"dir_filters": []}, "`dir_filters` must be"),
        ({"files": []}, "`files` must be at least one"),
        ({"files": ["a"], "labels": [1, 2]}, "2 `labels` for 1 `files`"),
        ({"files": ["a"], "file_list": "b"}, "not both"),
        ({"shard_id": 2, "num_shards": 2}, "`shard_id` must be"),
        ({"num_shards": 99}, "7 samples cannot be split into 99 shards"),
        ({"shuffle_after_epoch": True, "random_shuffle": True}, "excludes"),
    ],
)
def test_bad_arguments(root, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        reader(torchdali, 1, **{"file_root": root} | arguments).build()


@pytest.mark.parametrize("name", ["absent.jpg", "a"])
def test_an_unreadable_file_fails_only_its_batch(root, name):
    pipe = reader(torchdali, 1, file_root=root, files=["loose.jpg", name, "d/1.jpg"])
    assert records(pipe)[0][0] == "loose.jpg"
    with pytest.raises(OperatorError, match=f"fn.readers.file .* cannot read {root / name}: "):
        pipe.run()
    assert records(pipe)[0][0] == "d/1.jpg"


def test_io_file_read(root):
    def graph(lib, names):
        return fn.io.file.read(names)

    got = run(graph, [os.fsencode(root / name) for name in NAMES])
    assert [sample.tobytes().decode() for sample in got] == NAMES
    with pytest.raises(OperatorError, match=r"sample 1 .*absent\.jpg"):
        run(graph, [os.fsencode(root / name) for name in ("loose.jpg", "absent.jpg")])
    with pytest.raises(OperatorError, match="1-D array of bytes"):
        run(graph, [np.zeros(3)])


def test_properties_survive_the_image_operators(dali, photo_folder):
    def graph(lib):
        files, _ = lib.fn.readers.file(file_root=str(photo_folder))
        images = lib.fn.resize(lib.fn.decoders.image(files), size=[8, 9])
        images = lib.fn.crop_mirror_normalize(images)
        keys = [lib.fn.get_property(images, key=key) for key in ("source_info", "layout")]
        return images, *keys, files.source_info(), images.shape()

    def properties(lib):
        images, *others = build(lib, graph, batch_size=5).run()
        names = [image.source_info() for image in images]
        return names, [[sample.tolist() for sample in arrays(batch)] for batch in others]

    assert properties(torchdali) == properties(dali)
