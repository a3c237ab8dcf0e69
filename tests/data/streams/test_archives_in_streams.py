"""How well large tar and TFRecord files are mixed, and when they are read to be counted."""

import gzip
import io
import itertools
import random
import tarfile
import warnings

import numpy as np
import pytest
from support.data.storage import web  # noqa: F401
from support.data.streams import data_set, numbered, payload, save, take, tar_file, tfrecord_of

from torchdali._data.stream import cut, held, reader
from torchdali._data.stream.feed import StreamFeed
from torchdali._data.webdataset import tar
from torchdali._runtime.limits import Limits
from torchdali._storage.contents import HeldContents
from torchdali.plugin.pytorch import DALIRaggedIterator, LastBatchPolicy

# ruff: noqa: F811


def tar_index(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        members = sorted(archive, key=lambda member: int(member.name.split(".")[0]))
    parts = [f"{m.name.split('.')[1]} {m.offset_data} {m.size} {m.name}" for m in members]
    lines = [" ".join(parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return "\n".join([f"v1.2 {len(lines)}", *lines]).encode()


def tfrecord_index(data):
    lines, start = [], 0
    while start < len(data):
        size = int.from_bytes(data[start : start + 8], "little") + 16
        lines.append(f"{start} {size}")
        start += size
    return "\n".join(lines).encode()


def indexes_of(kind, files, folder):
    write, name = (tar_index, "index_paths") if kind == "tar" else (tfrecord_index, "index_path")
    save(folder, indexes := {f"{name}.idx": write(data) for name, data in files.items()})
    return {name: [folder / index for index in indexes]}


def scale_down(monkeypatch, kind, files, samples_in_block):
    """As if each file had 1 GiB."""
    monkeypatch.setattr(reader, "_BUFFER_BYTES", 2 * max(map(len, files.values())) + 1)
    sample_bytes = 1060 if kind == "tar" else len(tfrecord_of(2))
    monkeypatch.setattr(cut, "_BLOCK_BYTES", samples_in_block * sample_bytes)


def streams(pipe):
    return isinstance(pipe._reader_feed("reader"), StreamFeed)


@pytest.mark.parametrize(("kind", "has_index"), [("tar", True), ("tfrecord", True), ("tar", False)])
def test_by_default_large_sorted_files_are_well_mixed(web, tmp_path, monkeypatch, kind, has_index):
    web.files = data_set(kind, [60] * 10)
    scale_down(monkeypatch, kind, web.files, 3)
    own = indexes_of(kind, web.files, tmp_path) if has_index else {}
    pipe = numbered(kind, web.url, web.files, 60, random_shuffle=True, stream=None, **own)
    given = np.array(take(pipe, 600))
    classes = [len({*batch}) for batch in (given // 30).reshape(-1, 60)]
    assert sorted(given) == [*range(600)] and streams(pipe) == has_index
    # An exact shuffle has 19 of the 20 classes in a batch. A buffer of whole files has 2 to 6.
    assert min(classes) >= 7 and np.median(classes) >= 14
    assert streams(numbered(kind, web.url, web.files, 60, stream=None, **own))


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_cut_files_are_sharded_and_resumed(tmp_path, monkeypatch, kind):
    save(tmp_path, files := data_set(kind, [30, 9, 21, 40]))
    scale_down(monkeypatch, kind, files, 4)
    own = indexes_of(kind, files, tmp_path) | {"num_shards": 2, "random_shuffle": True}
    pipes = [numbered(kind, tmp_path, files, 5, shard_id=rank, **own) for rank in range(2)]
    seen = take(pipes[0], 50) + take(pipes[1], 20)
    resumed = numbered(
        kind, tmp_path, files, 5, {"checkpoint": pipes[1].checkpoint()}, shard_id=1, **own
    )
    assert (rest := take(resumed, 30)) == take(pipes[1], 30)
    assert sorted(seen + rest) == [*range(100)]
    assert isinstance(resumed._reader_feed("reader").order.shards, cut.CutContainers)


def test_cut_archives_may_be_unsorted_compressed_or_damaged(tmp_path, monkeypatch):
    files = data_set("tar", [12] * 5)
    scattered = [(f"{n}.bin", payload(n)) for n in range(12)]
    scattered += [(f"{n}.id", n.to_bytes(8, "little")) for n in range(12)][::-1]
    files["0000.tar"] = tar_file(scattered)
    own = indexes_of("tar", files, tmp_path)
    scale_down(monkeypatch, "tar", files, 3)
    monkeypatch.setattr(held, "_GAP_BYTES", 600)
    files["0001.tar"] = gzip.compress(files["0001.tar"])
    (damaged := bytearray(files["0003.tar"]))[5 * 2048 + 130] ^= 1
    save(tmp_path, files | {"0003.tar": damaged})
    pipe = numbered("tar", tmp_path, files, 6, {"on_error": "skip"}, **own)
    given = take(pipe, 60)
    assert given[:41] + given[42:] == [*range(41), *range(42, 60)]
    ((name, reason),) = pipe.skipped
    assert name.endswith(":41.bin") and "its tar header is damaged" in reason


def test_the_helper_finds_the_members_that_python_finds(monkeypatch):
    monkeypatch.setattr(tar, "_SKIMMED_AT_ONCE", 3)
    draw, skim, skimmed = random.Random(0), tar._usual_members, []

    def watched(*arguments):
        skimmed.extend((result := skim(*arguments))[0])
        return result

    def outcome(data, usual_members):
        monkeypatch.setattr(tar, "_usual_members", usual_members)
        with HeldContents("a.tar", data, Limits()) as contents:
            try:
                return [*tar.members(contents, contents.reader())]
            except ValueError as error:
                return str(error)

    for _ in range(300):
        names = [draw.choices(["a.b", "x" * 100, "é/" * 60], [9, 3, 1])[0] for _ in range(7)]
        data = bytearray(tar_file((name, bytes(draw.choice([0, 1, 512]))) for name in names))
        if draw.random() < 0.5:
            data[draw.randrange(4096)] = draw.randrange(256)
        data = bytes(data[: draw.choice([None, None, draw.randrange(1, 6000)])])
        assert outcome(data, watched) == outcome(data, lambda _, offset: ([], offset))
    assert len(skimmed) > 600


def iterator_over(pipe, policy):
    tags = [DALIRaggedIterator.SPARSE_LIST_TAG, DALIRaggedIterator.DENSE_TAG]
    settings = {"output_types": tags, "last_batch_policy": policy}
    return DALIRaggedIterator(pipe, ["bin", "id"], reader_name="reader", **settings)


def numbers_of(steps):
    return [step["id"].flatten().tolist() for (step,) in steps]


@pytest.mark.parametrize("shuffles", [False, True])
def test_an_iterator_starts_without_counting(web, monkeypatch, shuffles):
    monkeypatch.setattr(reader, "_MOST_BLOCKS", 4)
    web.files = data_set("tar", [4] * 40)
    pipe = numbered("tar", web.url, web.files, 4, random_shuffle=shuffles, pad_last_batch=True)
    iterator = iterator_over(pipe, LastBatchPolicy.PARTIAL)
    first = numbers_of(itertools.islice(iterator, 5))
    assert web.downloads() < 20
    rest = numbers_of(iter(iterator.next, None))
    assert sorted(itertools.chain(*first, *rest)) == [*range(160)] and len(iterator) == 40
    assert web.downloads() < 40 + 15  # The next epoch has begun.


@pytest.mark.parametrize("policy", LastBatchPolicy)
@pytest.mark.parametrize(("last", "pads"), [(0, False), (1, False), (3, True)])
def test_counting_late_changes_no_epoch_and_no_warning(tmp_path, policy, last, pads):
    save(tmp_path, files := data_set("tar", [5, 0, 7, 4, last]))
    outcomes = []
    for counts_first in (True, False):
        own = {"random_shuffle": True, "shuffle_blocks": 2, "pad_last_batch": pads}
        pipe = numbered("tar", tmp_path, files, 4, **own)
        assert not counts_first or pipe.epoch_size()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            iterator = iterator_over(pipe, policy)
            epochs = [numbers_of(iterator) for _ in range(3)]
        outcomes.append((epochs, [str(warning.message) for warning in caught]))
    assert outcomes[0] == outcomes[1]


def test_a_resumed_job_does_not_count_again(web, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_BLOCKS", 2)
    web.files = data_set("tar", [4] * 40)
    pipe = numbered("tar", web.url, web.files, 4, num_shards=2)
    state, expected = pipe.checkpoint(), take(pipe, 4)
    web.files |= {f"moved/{name}": data for name, data in web.files.items()}
    names, root = [*web.files][:40], f"{web.url}/moved"
    assert take(numbered("tar", root, names, 4, {"checkpoint": state}, num_shards=2), 4) == expected
    assert len({path for _, path in web.requests if "moved" in path}) < 20
