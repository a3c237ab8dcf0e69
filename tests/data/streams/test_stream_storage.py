"""What a stream asks of remote storage, and what it keeps."""

import gzip
import os
import random
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.data.storage import web  # noqa: F401
from support.data.streams import (
    FORMATS,
    data_set,
    numbered,
    pa,
    parquet_file,
    paths_taken,
    payload,
    save,
    take,
    tar_file,
)

from torchdali import tfrecord
from torchdali._data.stream import reader
from torchdali._data.stream.feed import StreamFeed
from torchdali._storage import fetcher
from torchdali._storage.stores.range_cache import RangeCache

# ruff: noqa: F811


def downloaded(web, since=0):
    return {path for method, path in web.requests[since:] if method == "GET"}


def streams(pipe):
    return isinstance(pipe._reader_feed("reader"), StreamFeed)


@pytest.mark.parametrize("kind", FORMATS)
def test_failing_requests_lose_no_sample_and_change_no_order(web, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(fetcher, "_PART_BYTES", 8192 if kind == "tar" else 200)
    web.files, draw, failed = data_set(kind, [9, 14, 0, 11]), random.Random(0), set()

    def intercept(handler):
        if (request := (handler.path, handler.headers["Range"])) in failed or draw.random() > 0.3:
            return False
        failed.add(request)
        handler.answer(draw.choice([500, 503]))
        return True

    web.intercept = intercept
    local, remote = (
        numbered(kind, root, web.files, 8, random_shuffle=True)
        for root in (save(tmp_path, web.files), web.url)
    )
    given = take(remote, 34)
    assert sorted(given) == [*range(34)] and given == take(local, 34)
    assert failed and paths_taken(remote)["read.ranges"] >= 4


@pytest.mark.parametrize("kind", FORMATS)
def test_any_file_system_of_fsspec_streams(monkeypatch, kind):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    monkeypatch.setattr(type(memory), "store", {})
    files = data_set(kind, [9, 14, 11])
    memory.pipe({f"/set/{name}": data for name, data in files.items()})
    pipe = numbered(kind, "memory://set", files, 4, random_shuffle=True)
    assert sorted(take(pipe, 34)) == [*range(34)] and streams(pipe)


def test_parquet_columns_that_are_not_wanted_are_not_downloaded(web):
    columns = {"id": [0], "other": [os.urandom(3 << 20)], "bin": [payload(0)]}
    web.files = {"0.parquet": parquet_file(pa.table(columns))}
    assert take(numbered("parquet", web.url, web.files, 1), 1) == [0]
    assert web.sent < 1 << 20


@pytest.mark.parametrize(("cell_bytes", "requests"), [(1000, 1), (40_000, 2)])
def test_small_row_groups_take_few_requests(web, cell_bytes, requests):
    table = pa.table({"bin": [os.urandom(cell_bytes) for _ in range(60)], "id": range(60)})
    data = parquet_file(table, row_group_size=3, write_statistics=False)
    web.files = {f"{n}.parquet": data for n in range(9)}
    pipe = numbered("parquet", web.url, web.files, 60, cache="host")
    for _ in web.files:
        images, numbers = pipe.run()
        assert numbers.as_array().tolist() == [*range(60)]
        assert images.as_array().tobytes() == b"".join(table["bin"].to_pylist())
    # The first three files show how large they are.
    assert web.downloads() <= 9 * requests + 3


@pytest.mark.parametrize("kind", ["parquet", "mds", "tar"])
def test_starting_and_resuming_touch_few_files(web, monkeypatch, kind):
    monkeypatch.setattr(reader, "_MOST_BLOCKS", 4)
    monkeypatch.setattr("torchdali._data.arrow.parquet.reader.ParquetFiles.files_at_once", 6)
    web.files = data_set(kind, [4] * 60)
    pipe = numbered(kind, web.url, web.files, 4, random_shuffle=True)
    take(pipe, 4)
    assert len(downloaded(web)) < 25
    take(pipe, 160)
    state, expected = pipe.checkpoint(), take(pipe, 4)
    web.files |= {f"moved/{name}": data for name, data in web.files.items()}
    names = [name for name in web.files if "/" not in name]
    settings = {"checkpoint": state}
    resumed = numbered(kind, f"{web.url}/moved", names, 4, settings, random_shuffle=True)
    assert take(resumed, 4) == expected
    assert sum("moved" in path for path in downloaded(web)) < 30


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("cache", [None, "host", "disk"])
def test_a_file_that_changes_is_noticed(web, tmp_path, monkeypatch, kind, cache):
    monkeypatch.setattr(reader, "_MOST_BLOCKS", 1)
    web.files = data_set(kind, [4] * 5)
    arguments = {"disk_cache": tmp_path} if cache == "disk" else {"cache": cache}
    pipe = numbered(kind, web.url, web.files, 4, **arguments)
    take(pipe, 20)
    web.files[f"0003.{kind}"] = web.files[f"0004.{kind}"]
    with pytest.raises(RuntimeError, match=rf"0003\.{kind} has changed"):
        take(pipe, 40)


def test_an_outage_is_an_error_and_no_reason_to_skip(web):
    web.files = data_set("mds", [4] * 3)
    pipe = numbered("mds", web.url, web.files, 4, {"on_error": "skip"})
    pipe.build()
    web.refuse(500)
    with pytest.raises(RuntimeError, match="HTTP 500"):
        pipe.run()
    web.intercept = lambda handler: False
    for _ in range(4):  # Batches that were prefetched have failed too.
        try:
            assert len({*take(pipe, 12)}) == 12 and not pipe.skipped
            return
        except RuntimeError as error:
            assert "HTTP 500" in str(error)
    pytest.fail("the stream did not recover")


def test_the_host_cache_saves_later_downloads(web):
    web.files = data_set("mds", [4] * 3)
    pipe = numbered("mds", web.url, web.files, 4, cache="host")
    assert take(pipe, 48) == [*range(12)] * 4
    assert web.downloads() == 4 and paths_taken(pipe)["read.cache"] >= 36


def test_ranks_share_the_disk_cache_across_signatures(web, tmp_path):
    web.files = data_set("tar", [4] * 6)

    def epoch(signature):
        names = [f"{name}?X-Amz-Signature={signature}" for name in web.files]
        pipe = numbered("tar", web.url, names, 4, disk_cache=tmp_path / "cache")
        assert take(pipe, 24) == [*range(24)]
        assert "hunter" not in pipe.checkpoint().decode() + pipe.run()[0][0].source_info()
        return paths_taken(pipe)["read.disk_cache"]

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(epoch, ["hunter1", "hunter2"])) >= 6
    # Each checkpoint has read the start of every file.
    assert web.downloads() == 6 + 2 * 6
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "cache").glob("*.range"))


def test_the_disk_cache_is_bounded_and_evicts_only_what_earlier_runs_left(tmp_path):
    def hits(cache, names):
        found = [cache.fetch(name, lambda name=name: name.encode() * 96) for name in names]
        assert [data for data, _ in found] == [name.encode() * 96 for name in names]
        assert sum(path.stat().st_size for path in tmp_path.glob("*.range")) <= 300
        return "".join(name for name, (_, was_kept) in zip(names, found, strict=True) if was_kept)

    (tmp_path / "notes.txt").write_text("the user's own")
    cache, other = RangeCache(tmp_path, 300), RangeCache(tmp_path, 300)
    assert hits(cache, "ab") + hits(other, "cde") == "" and hits(cache, "abcde") == "abc"
    later = RangeCache(tmp_path, 300)
    assert hits(later, "axyz") == "a" and hits(later, "axyz") == "axy"
    for path in tmp_path.glob("*.range"):
        path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert hits(later, "axy") == "" and hits(later, "axy") == "axy"
    assert (tmp_path / "notes.txt").exists()


def test_one_of_several_processes_downloads_a_range(tmp_path):
    downloads, start = [], threading.Barrier(4)

    def download():
        downloads.append(time.sleep(0.05))
        return b"data"

    def fetch(_):
        cache = RangeCache(tmp_path, 100)
        start.wait()
        return cache.fetch("key", download)[0]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(fetch, range(4))] == [b"data"] * 4 and len(downloads) == 1


def test_which_archives_stream_unasked(web, tmp_path):
    web.files = data_set("tar", [4, 4])
    save(tmp_path, web.files)
    assert streams(numbered("tar", web.url, web.files, 4, stream=None))
    assert streams(numbered("tar", tmp_path, web.files, 4, stream=None, shuffle_blocks=2))
    assert not streams(numbered("tar", tmp_path, web.files, 4, stream=None))
    assert not streams(numbered("tar", web.url, ["0000.tar"], 4, stream=None))
    assert not streams(numbered("tar", web.url, web.files, 4, stream=None, cache="host"))


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_checkpoint_keeps_its_way_of_reading(web, tmp_path, is_remote):
    web.files = data_set("tar", [5, 6, 7])
    old, new = (web.url, save(tmp_path, web.files))[:: 1 if is_remote else -1]
    pipe = numbered("tar", old, web.files, 4, stream=None, random_shuffle=True)
    take(pipe, 8)
    state = pipe.state_dict()
    if not is_remote:
        del state["readers"]  # As release 0.1.0 saved it.
    settings = {"checkpoint": state}
    resumed = numbered("tar", new, web.files, 4, settings, stream=None, random_shuffle=True)
    assert streams(resumed) == is_remote and take(resumed, 24) == take(pipe, 24)


def test_streamed_archives_may_be_compressed_unsorted_or_cut_off(tmp_path):
    members = [(f"{n}.bin", payload(n)) for n in range(3)]
    members += [(f"{n}.id", n.to_bytes(8, "little")) for n in (2, 0, 1)]
    files = {"a.tar": tar_file(members), "b.tgz": gzip.compress(tar_file(members))}
    pipe = numbered("tar", save(tmp_path, files), files, 6)
    assert take(pipe, 6) == [0, 1, 2] * 2
    assert pipe.run()[1][4].source_info().endswith("b.tgz:5632:1.id")
    save(tmp_path, {"a.tar": files["a.tar"][:2000]})
    with pytest.raises(RuntimeError, match=r"a\.tar is cut off"):
        numbered("tar", tmp_path, files, 6, {"on_error": "skip"}).run()


def test_index_files_count_the_samples_and_are_checked(web, tmp_path):
    web.files = data_set("tar", [3, 4, 5])
    for name in save(tmp_path, web.files).glob("*.tar"):
        with tarfile.open(name) as archive:
            parts = [f"{m.name.split('.')[1]} {m.offset_data} {m.size} {m.name}" for m in archive]
        lines = [" ".join(parts[at : at + 2]) for at in range(0, len(parts), 2)]
        name.with_suffix(".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines]))
    indexes = sorted(tmp_path.glob("*.idx"))
    pipe = numbered("tar", web.url, web.files, 4, index_paths=indexes)
    assert pipe.epoch_size("reader") == 12 and not web.downloads()
    assert take(pipe, 12) == [*range(12)]
    indexes[2].write_text(indexes[2].read_text().replace(" 8 9.id", " 16 9.id"))
    with pytest.raises(RuntimeError, match=r"0002\.idx does not fit"):
        take(numbered("tar", web.url, web.files, 4, index_paths=indexes), 12)


def test_streamed_tfrecords_are_verified_and_their_names_checked(web):
    web.files = data_set("tfrecord", [3, 4, 5])
    web.files["0001.tfrecord"] = gzip.compress(web.files["0001.tfrecord"])
    web.files["0002.tfrecord"] = web.files["0002.tfrecord"].replace(b"sample 9", b"simple 9")
    pipe = numbered("tfrecord", web.url, web.files, 4, {"on_error": "skip"}, stream=None)
    assert streams(pipe) and {*take(pipe, 12)} == {*range(12)} - {9}
    ((name, reason),) = pipe.skipped
    assert "0002.tfrecord at index" in name and "checksum of its data is wrong" in reason
    features = {"Bin": tfrecord.FixedLenFeature((), tfrecord.string, "")}
    with pytest.raises(RuntimeError, match="did you mean 'bin'"):
        numbered("tfrecord", web.url, web.files, 4, features=features).run()


def test_an_error_while_counting_shows_no_signature(web):
    web.files = data_set("parquet", [4] * 5) | {"0001.parquet": b"no footer"}
    names = [f"{name}?X-Amz-Signature=hunter2" for name in web.files]
    pipe = numbered("parquet", web.url, names, 4)
    pipe.build()
    with pytest.raises(ValueError, match=r"0001\.parquet.* is cut off") as caught:
        pipe.epoch_size()
    assert "hunter2" not in str(caught.value)
