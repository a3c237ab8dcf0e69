"""Files on web servers of all kinds, and on servers that fail."""

import contextvars
import gzip
import io
import os
import random
import tempfile
import threading
import time
import weakref
import zipfile
from concurrent.futures import CancelledError, ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.data.file_reader import reader, records
from support.data.storage import contents, point_s3_at, shard, shard_reader
from support.data.storage import web as web
from support.pipelines import build
from support.waiting import soon

import torchdali
from torchdali import OperatorError, fn
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage import remote, storage
from torchdali._storage.stores import copies, scope
from torchdali._storage.stores.resource import Version

fsspec = pytest.importorskip("fsspec")

HABITS = {
    "plain": {},
    "no ranges": {"gives_ranges": False},
    "no lengths": {"gives_lengths": False},
    "nothing": {"gives_ranges": False, "gives_lengths": False, "gives_tags": False},
    "short ranges": {"longest_range": 3000},
    "gzip": {"compresses": True, "gives_ranges": False},
    "ranges of gzip": {"compresses": True},
}
SAMPLES = [random.Random(seed).randbytes(4000) for seed in range(8)]
ODD_NAMES = ["a b", "a%20b", "a#1", "a?x=1", "100%", "é+&;", "a::b", "a::b::c", "'\"<"]


@pytest.fixture(params=["http", "s3"])
def root(request, web, monkeypatch):
    """Where the server's folder `set` is, to either client."""
    if request.param == "http":
        return f"{web.url}/set"
    point_s3_at(web.url, monkeypatch)
    return "s3://set"


@pytest.fixture
def requests_have_ended():
    """Of those that this test makes."""
    earlier = {*threading.enumerate()}

    def have_ended():
        return all(t.name != "torchdali-request" for t in {*threading.enumerate()} - earlier)

    return lambda: soon(have_ended)


@pytest.mark.parametrize("query", ["", "?token=a%2Fb/c%3D"])
def test_names_and_listings_give_the_files_and_labels_of_a_folder(web, tmp_path, query):
    for name in (f"set/{folder}/{file}.jpg" for folder in ("a b", "a!", "é") for file in ODD_NAMES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        web.files[name] = name.encode()
        (tmp_path / name).write_bytes(name.encode())
    want = records(reader(torchdali, 27, file_root=tmp_path / "set"))
    assert records(reader(torchdali, 27, file_root=f"{web.url}/set/{query}")) == want
    assert all(path.endswith(query) for _, path in web.requests)


def test_a_name_cannot_take_a_login_to_another_host():
    joined = storage.join("https://me:pw@host/set?k=v", "../../other/a.jpg")
    assert joined == "https://me:pw@host/other/a.jpg?k=v"


@pytest.mark.parametrize("query, kept", [("?token=a/b", True), ("?X-Amz-Signature=1", False)])
def test_a_list_passes_on_its_query_unless_that_is_for_it_alone(web, query, kept):
    web.files = {"set/list.txt": b"a#1.jpg 3\n", "set/a#1.jpg": b"1"}
    got = records(reader(torchdali, 1, file_list=f"{web.url}/set/list.txt{query}"))
    assert got == [("a#1.jpg", b"1", 3)]
    assert ("GET", "/set/a%231.jpg" + query * kept) in web.requests


def test_the_headers_of_fsspecs_configuration_are_sent(web, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"X-Key": "1"}})
    web.intercept = lambda handler: handler.answer(200, handler.headers["X-Key"].encode()) or True
    assert storage.read_bytes(f"{web.url}/a") == b"1"


@pytest.mark.parametrize("habit", HABITS)
def test_any_range_gives_the_right_bytes(web, habit):
    vars(web).update(HABITS[habit])
    rng = random.Random(habit)
    for size in (0, 1, 100, 7000):
        web.files["a"] = data = rng.randbytes(size // 2).ljust(size)
        assert storage.size_of(f"{web.url}/a") == size
        for _ in range(5):
            start = rng.choice([0, 1, size, rng.randrange(size + 9)])
            end = rng.choice([None, start + 1, start + size, rng.randrange(size + 9)])
            assert storage.read_bytes(f"{web.url}/a", start, end) == data[start:end], (start, end)


@pytest.mark.parametrize("habit", HABITS)
def test_a_shard_is_read_right_and_not_again_for_each_sample(web, habit):
    vars(web).update(HABITS[habit])
    web.files["a.tar"] = shard(SAMPLES)
    assert contents(shard_reader(f"{web.url}/a.tar", 8)) == SAMPLES
    assert web.sent < (3 if web.gives_ranges else 1.01) * len(web.files["a.tar"])


def test_copies_have_no_name_and_go_with_their_pipeline(web, tmp_path, monkeypatch):
    def note(segment):
        start(segment)
        segments.add(segment)
        # As a client's idle connections do.
        kept_contexts.append(contextvars.copy_context())

    start, segments, kept_contexts = copies._Segment.__init__, weakref.WeakSet(), []
    monkeypatch.setattr(copies._Segment, "__init__", note)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    vars(web).update(HABITS["nothing"])
    for samples in (SAMPLES, SAMPLES[::-1]):
        web.files["a.tar"] = shard(samples)
        pipe = shard_reader(f"{web.url}/a.tar", 8)
        assert contents(pipe) == samples and segments and not any(tmp_path.iterdir())
    del pipe
    assert soon(lambda: not segments)


def test_clients_are_made_outside_of_the_callers_context(web, root, monkeypatch):
    def note(*args, **kwargs):
        seen.append(held.get(None))
        return make(*args, **kwargs)

    held, seen, kind = contextvars.ContextVar("held"), [], type(fsspec.AbstractFileSystem)
    make = kind.__call__
    monkeypatch.setattr(kind, "__call__", note)
    web.files["set/a"] = b"1"
    token = held.set("a loader's memory")
    assert storage.read_bytes(f"{root}/a") == b"1"
    held.reset(token)
    assert set(seen) == {None}


def test_the_oldest_copies_make_room(monkeypatch):
    kept = copies.Copies()

    def usage(folder):
        return SimpleNamespace(free=1000 - sum(segment.size for segment in kept._segments))

    monkeypatch.setattr(copies.shutil, "disk_usage", usage)
    for name in "abcd":
        kept.keep(name, io.BytesIO(name.encode() * 200), Version())
    found = [kept.read(name, 198, 999) for name in "abcd"]
    assert [piece and piece.data for piece in found] == [None, None, b"cc", b"dd"]


@pytest.mark.parametrize("status", [403, 501, 200])
def test_a_server_whose_answer_to_head_is_of_no_use(web, status):
    web.files["a.tar"] = shard(SAMPLES)
    web.intercept = lambda handler: handler.command == "HEAD" and not handler.answer(status)
    assert contents(shard_reader(f"{web.url}/a.tar", 8)) == SAMPLES


@pytest.mark.parametrize("says_length", [True, False])
def test_a_short_body_is_never_a_sample(web, says_length):
    def break_off(handler):
        if cuts := handler.command == "GET" and web.downloads() <= failures:
            web.gives_lengths = False
            handler.answer(200, b"12", {"Content-Length": 4} if says_length else {})
            web.gives_lengths = True
        return cuts

    web.files["a"], web.intercept, failures = b"1234", break_off, 1
    assert storage.read_bytes(f"{web.url}/a") == b"1234"
    failures = 99
    with pytest.raises(OSError, match=f"4 requests for {web.url}/a failed"):
        storage.read_bytes(f"{web.url}/a")


@pytest.mark.parametrize(
    "status, body, headers, cause",
    [
        (206, b"34", {"Content-Range": "bytes 3-4/9"}, "with others"),
        (206, b"012345678", {}, "with others"),
        (204, b"", {}, "204 No Content"),
        (200, b"?", {"Content-Encoding": "br"}, "Content-Encoding 'br'"),
        (200, gzip.compress(b"012345678")[:-6], {"Content-Encoding": "gzip"}, "cut off"),
    ],
    ids=["late", "long", "empty", "brotli", "cut gzip"],
)
def test_an_answer_with_other_bytes_is_an_error(web, status, body, headers, cause):
    web.intercept = lambda handler: not handler.answer(status, body, headers)
    with pytest.raises(OSError, match=cause):
        storage.read_bytes(f"{web.url}/a", 2, 4)


@pytest.mark.parametrize("way", ["gzip", "zip"])
def test_a_bomb_is_refused(web, tmp_path, way):
    web.files["a"], web.compresses = bytes(100_000), True
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", web.files["a"])
    url = f"{web.url}/a" if way == "gzip" else f"zip://a::{tmp_path}/a.zip"
    graph = lambda lib: fn.readers.file(files=[url])  # noqa: E731
    with pytest.raises(OperatorError, match="max_sample_bytes"):
        build(torchdali, graph, batch_size=1, max_sample_bytes=99_999).run()


def test_an_answer_that_grows_like_a_bomb_is_refused_early(web, monkeypatch):
    monkeypatch.setattr("torchdali._storage.stores.web_replies._ANY_GROWTH_BYTES", 0)
    web.files["noise"], web.files["zeros"] = os.urandom(1 << 20), bytes(1 << 20)
    web.compresses = True

    def read(name):
        graph = lambda lib: fn.readers.file(files=[f"{web.url}/{name}"])  # noqa: E731
        return build(torchdali, graph, batch_size=1, max_sample_bytes=4 << 20).run()[0].at(0)

    assert read("noise").tobytes() == web.files["noise"]
    with pytest.raises(OperatorError, match=f"/zeros.* more than the {1 << 19} bytes"):
        read("zeros")


@pytest.mark.parametrize("step", ["zipfile.ZipExtFile.read1", "torchdali._storage.files.staged"])
def test_a_member_that_exceeds_the_memory_is_named(tmp_path, monkeypatch, step):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bomb", bytes(1000))

    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(step, fail)
    graph = lambda lib: fn.readers.file(files=[f"zip://bomb::{tmp_path}/a.zip"])  # noqa: E731
    with pytest.raises(OperatorError, match=r"zip://bomb.* more than fits in memory"):
        build(torchdali, graph, batch_size=1, on_error="skip").run()


@pytest.mark.parametrize("status, times", [(429, 5), (500, 3), (503, 5)])
def test_a_passing_failure_is_waited_out(web, status, times):
    web.files["set/a.tar"] = shard(SAMPLES)
    for request in (storage.exists, storage.size_of, storage.read_bytes):
        web.refuse(status, times)
        assert request(f"{web.url}/set/a.tar")
    web.refuse(status, times)
    assert storage.files_and_folders(f"{web.url}/set") == (["a.tar"], [])


def test_a_busy_bucket_is_waited_out(web, monkeypatch):
    point_s3_at(web.url, monkeypatch)
    web.files["set/a.tar"] = shard(SAMPLES)
    web.refuse(503, 4)
    assert contents(shard_reader("s3://set/a.tar", 8)) == SAMPLES


def test_retry_after_is_obeyed(web, monkeypatch):
    pauses = {}
    monkeypatch.setattr(remote.scopes, "pause", lambda s: pauses.update({threading.get_ident(): s}))
    web.files["a"] = b"1"
    web.refuse(429, 1, {"Retry-After": 7})
    assert (storage.read_bytes(f"{web.url}/a"), pauses[threading.get_ident()]) == (b"1", 7)


@pytest.mark.parametrize("status, words", [(401, "denied"), (403, "denied"), (500, "failed")])
def test_a_refusal_is_no_missing_file(web, root, status, words):
    web.refuse(status)
    for request in (storage.exists, storage.read_bytes):
        with pytest.raises(OSError, match=f"{words}.*HTTP {status}") as caught:
            request(f"{root}/a")
        assert not isinstance(caught.value, FileNotFoundError)


def test_a_silent_server_gets_two_chances_and_then_short_ones(web, root, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE", 0.25)
    web.fall_silent()
    pipe = reader(torchdali, 1, files=[f"{root}/a"])
    with pytest.raises(OperatorError, match=r"2 requests .* timed out.* 0\.25 s"):
        pipe.run()
    with pytest.raises(OperatorError, match=r"the request .* timed out.* 0\.05 s"):
        pipe.run()


@pytest.mark.parametrize("stalls", [False, True])
def test_a_download_may_be_slow_but_not_stall(web, root, monkeypatch, stalls):
    def trickle(handler):
        handler.answer(200, b"0", {"Content-Length": 8})
        for _ in range(7):
            web.is_closing.wait(None if stalls else 0.08)
            handler.wfile.write(b"0")
        return True

    monkeypatch.setattr(remote, "PATIENCE", 0.1 if stalls else 0.5)
    web.intercept = trickle
    if stalls:
        with pytest.raises(OSError, match="timed out"):
            storage.read_bytes(f"{root}/a")
    else:
        assert storage.read_bytes(f"{root}/a") == b"0" * 8


@pytest.mark.parametrize("failure", ["busy", "silent"])
def test_a_pipeline_that_is_gone_makes_no_more_requests(
    web, root, monkeypatch, requests_have_ended, failure
):
    monkeypatch.setattr(remote, "_PAUSES", [20] * 3)
    web.refuse(503) if failure == "busy" else web.fall_silent()
    pipe = reader(torchdali, 40, files=[f"{root}/{number}" for number in range(40)])
    pipe.schedule_run()
    assert soon(lambda: len(web.requests) == remote.REQUESTS_AT_ONCE)
    del pipe
    assert requests_have_ended() and len(web.requests) == remote.REQUESTS_AT_ONCE


def test_the_workers_of_a_pipeline_stop_their_requests_too(web, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", [20] * 3)
    web.refuse(503)
    with scope.serving(workspace := Workspace(CPU, 2)):
        tasks = workspace.workers.start(storage.read_bytes, [f"{web.url}/a", f"{web.url}/b"])
    assert soon(lambda: len(web.requests) == 2)
    workspace.workers.abandon()
    assert [type(task.exception(15)) for task in tasks] == [CancelledError] * 2


def test_a_failure_ends_the_retries_of_its_batch(web, monkeypatch, requests_have_ended):
    def answer(handler):
        soon(lambda: len(web.requests) == 2)
        handler.answer(404 if handler.path == "/a" else 503)
        return True

    monkeypatch.setattr(remote, "_PAUSES", [20] * 3)
    web.intercept = answer
    with pytest.raises(FileNotFoundError):
        storage.concurrently(storage.read_bytes, [f"{web.url}/a", f"{web.url}/b"])
    assert requests_have_ended() and len(web.requests) == 2


@pytest.fixture(params=["simplecache", "filecache"])
def cached(request, web, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, request.param, {"cache_storage": str(tmp_path)})
    web.files["a.tar"] = shard(SAMPLES)
    return f"{request.param}::{web.url}/a.tar"


def test_a_disk_cache_downloads_once_for_all_its_users(web, cached):
    web.intercept = lambda handler: time.sleep(0.02)
    with ThreadPoolExecutor(4) as pool:
        got = [*pool.map(lambda _: storage.read_bytes(cached, 512, 4512), range(4))]
    assert got == [SAMPLES[0]] * 4
    assert contents(shard_reader(cached, 8)) == SAMPLES and web.downloads() == 1


def test_a_disk_cache_keeps_neither_old_nor_half_files(web, cached):
    def break_off(handler):
        return handler.command == "GET" and not handler.answer(200, b"1", {"Content-Length": 9})

    assert contents(shard_reader(cached, 8)) == SAMPLES
    web.files["a.tar"], web.intercept = shard(SAMPLES[::-1]), break_off
    with pytest.raises(OSError, match="failed"):
        storage.read_bytes(cached)
    web.intercept = lambda handler: False
    assert contents(shard_reader(cached, 8)) == SAMPLES[::-1]


def test_a_disk_cache_without_a_folder_downloads_once_for_each_pipeline(web):
    web.files["a.tar"] = shard(SAMPLES)
    assert contents(shard_reader(f"simplecache::{web.url}/a.tar", 8)) == SAMPLES
    assert web.downloads() == 1
