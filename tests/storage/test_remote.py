"""Data sets in object storage and on other fsspec file systems."""

import collections
import multiprocessing
import pathlib
import sys
import tarfile
import threading
import zipfile

import pytest
from support.data import container_files
from support.data.file_reader import reader, records
from support.data.storage import point_s3_at
from support.pipelines import build, paths, run

import torchdali
from torchdali import OperatorError, fn
from torchdali._storage import remote, storage

fsspec = pytest.importorskip("fsspec")

FILES = {name: name.encode() for name in ("B/é 1+%.JPG", "a/10.jpg", "a/9.png", "a/._9.png")}
FILES |= {"c/empty.jpg": b"", "a/deeper/3.jpg": b"3", "list.txt": b"./a/9.png 4\r\nc/empty.jpg 2"}
FILES |= {"lists/up.csv": "path,label\n../B/é 1+%.JPG,1\n".encode()}


@pytest.fixture(scope="module")
def bucket():
    server_module = pytest.importorskip("moto.server")
    pytest.importorskip("s3fs")
    server = server_module.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        point_s3_at("http://{}:{}".format(*server.get_host_and_port()), patch)
        storage.remotely("s3://data", lambda fs, path: fs.mkdir(path))
        # Consoles mark a folder with an empty object.
        for name, contents in (FILES | {"a/": b""}).items():
            put = {"Bucket": "data", "Key": f"set/{name}", "Body": contents}
            storage.remotely("s3://data", lambda fs, _, put=put: fs.call_s3("put_object", **put))
        yield "s3://data/set"
    server.stop()


@pytest.fixture
def local(tmp_path):
    for name, contents in FILES.items():
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return tmp_path / "set"


@pytest.fixture(params=["s3", "file", "zip"])
def url(request, local):
    if request.param == "zip":
        with zipfile.ZipFile(local.with_suffix(".zip"), "w") as archive:
            for name, contents in FILES.items():
                archive.writestr(f"set/{name}", contents)
        return f"zip://set{{}}::file://{local}.zip"
    return (
        request.getfixturevalue("bucket") if request.param == "s3" else f"file://{local}"
    ) + "{}"


@pytest.fixture
def flaky(local, monkeypatch):
    """A file system that calls `before` ahead of each request."""

    class Flaky(fsspec.AbstractFileSystem):
        protocol, root_marker, cachable = "flaky", "/", False

        def _local(self, method, path, **arguments):
            # An earlier test's pipeline may still be alive, and knows the same protocol.
            if not path.startswith(str(local)):
                raise FileNotFoundError(path)
            self.requests[path] += 1
            Flaky.before(path, self.requests[path])
            return getattr(fsspec.filesystem("file"), method)(path, **arguments)

        def ls(self, path, detail=True):
            return self._local("ls", path, detail=detail)

        def cat_file(self, path, start=None, end=None):
            return self._local("cat_file", path, start=start, end=end)

    Flaky.requests = collections.Counter()
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(remote, "_PAUSES", [0] * len(remote._PAUSES))
    return Flaky


def read(**arguments):
    return records(reader(torchdali, 4, **arguments))


def test_a_url_gives_what_a_folder_gives(local, url):
    pipe = reader(torchdali, 4, file_root=url.format(""))
    assert records(pipe) == read(file_root=local)
    assert set(paths(pipe)) == {"read.requests"}
    for name in ("list.txt", "lists/up.csv"):
        assert read(file_list=url.format(f"/{name}")) == read(file_list=local / name)
    listed = {"file_list": local / "list.txt"}
    assert read(file_root=url.format("/"), **listed) == read(**listed)
    names = [url.format("/a/9.png"), str(local / "a/10.jpg")]
    assert [contents for _, contents, _ in read(files=names)] == [b"a/9.png", b"a/10.jpg"] * 2
    got = run(lambda lib, names: fn.io.file.read(names), [name.encode() for name in names])
    assert [sample.tobytes() for sample in got] == [b"a/9.png", b"a/10.jpg"]


def test_an_archive_in_a_bucket(local, bucket):
    with tarfile.open(local / "a.tar", "w") as archive:
        archive.add(local / "a/9.png", "9.png")
        archive.add(local / "list.txt", "9.txt")
    storage.remotely("s3://data/a.tar", lambda fs, path: fs.put_file(str(local / "a.tar"), path))

    def graph(lib):
        return fn.readers.webdataset(paths="s3://data/a.tar", ext=["txt", "png"])

    outputs = build(torchdali, graph, batch_size=1).run()
    assert [batch.at(0).tobytes() for batch in outputs] == [FILES["list.txt"], FILES["a/9.png"]]


@pytest.mark.parametrize("format_", ["caffe", "mxnet", "tfrecord"])
def test_a_container_in_a_bucket(tmp_path, bucket, format_):
    files, arguments = [b"first", b"", bytes(5000)], {}
    if format_ == "caffe":
        datums = [container_files.message("Datum", data=file) for file in files]
        container_files.write_lmdb(tmp_path / "data", datums)
    elif format_ == "mxnet":
        container_files.write_recordio(tmp_path / "data", [(file, 0) for file in files])
    else:
        container_files.write_tfrecord(tmp_path / "data", [{"a": (f, "byte")} for f in files])
        arguments["features"] = lambda t: {"a": t.FixedLenFeature((), t.string, "")}
    root = f"s3://data/{format_}"
    storage.remotely(root, lambda fs, path: fs.put(f"{tmp_path}/", path, recursive=True))
    for index in [{}] if format_ == "caffe" else [{}, {"index_path": f"{root}/data.idx"}]:
        images, *_ = container_files.read(format_, 3, path=f"{root}/data", **arguments, **index)
        assert [image.tobytes() for image in images] == files


def test_keys_are_taken_literally(bucket):
    names = sorted(f"{name}.jpg" for name in ("a b", "a%20b", "a#1", "a?x=1", "a::b::c", "a*"))
    for name in names:
        put = {"Bucket": "data", "Key": f"odd/{name}", "Body": name.encode()}
        storage.remotely(bucket, lambda fs, _, put=put: fs.call_s3("put_object", **put))
    got = records(reader(torchdali, len(names), file_root="s3://data/odd"))
    assert [contents.decode() for _, contents, _ in got] == names


def test_a_url_survives_pathlib(local, bucket):
    for root in (pathlib.Path(bucket), pathlib.Path(f"file://{local}")):
        assert read(file_root=root) == read(file_root=local)
        assert read(files=[root / "a/9.png"])[0][1] == b"a/9.png"


def test_a_local_name_may_look_like_a_url(tmp_path):
    (tmp_path / "http:/a").mkdir(parents=True)
    (tmp_path / "http:/a/1.jpg").write_bytes(b"1")
    assert read(files=[f"{tmp_path}/http://a/1.jpg"])[0][1] == b"1"


def test_ranges_end_with_the_file(url):
    name = url.format("/a/10.jpg")
    ranges = [(2, 4), (5, 99), (8, 9), (20, None)]
    assert [storage.read_bytes(name, *r) for r in ranges] == [b"10", b"jpg", b"", b""]
    assert storage.read_bytes(url.format("/c/empty.jpg"), 0, 4) == b""


@pytest.mark.parametrize("argument", ["file_root", "file_list", "files"])
def test_what_is_missing_is_named(bucket, argument):
    with pytest.raises(OperatorError, match=f"{bucket}/absent"):
        read(**{argument: f"{bucket}/absent"})


def test_a_listing_is_never_stale(bucket):
    for count, name in enumerate("ab", 1):
        put = {"Bucket": "data", "Key": f"growing/{name}.jpg", "Body": b"1"}
        storage.remotely(bucket, lambda fs, _, put=put: fs.call_s3("put_object", **put))
        assert len({name for name, *_ in read(file_root="s3://data/growing")}) == count


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_with_its_own_client(bucket):
    want = read(file_root=bucket)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(read(file_root=bucket)), daemon=True)
    child.start()
    assert results.get(timeout=60) == want == read(file_root=bucket)
    child.join()


def test_passing_failures_are_retried(local, flaky):
    def fail_thrice(path, attempt):
        if attempt <= 3:
            raise ConnectionResetError

    flaky.before = fail_thrice
    assert read(file_root=f"flaky://{local}") == read(file_root=local)


@pytest.mark.parametrize(
    "error, requests",
    [(TimeoutError("slow"), 4), (PermissionError("no"), 1), (FileNotFoundError(), 1)],
)
def test_retries_are_bounded(local, flaky, error, requests):
    def fail(path, attempt):
        raise error

    flaky.before = fail
    with pytest.raises(OperatorError, match=f"flaky://{local}"):
        read(file_root=f"flaky://{local}")
    assert flaky.requests == {str(local): requests}


def test_folders_are_listed_and_files_are_read_concurrently(local, flaky):
    # Four subfolders, and then four samples, are only served once all are asked for.
    together = threading.Barrier(4, timeout=30)
    alone = str(local), str(local / "a/deeper")
    flaky.before = lambda path, attempt: path in alone or together.wait()
    assert read(file_root=f"flaky://{local}") == read(file_root=local)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises((ImportError, OperatorError), match=r"torchdali\[s3\]"):
        read(file_root="s3://data/set")


@pytest.mark.parametrize("kind", ["parquet", "tar"])
@pytest.mark.parametrize("store", ["s3://data", "memory://data"])
def test_streams_read_any_store_and_notice_a_change(bucket, monkeypatch, store, kind):
    streams = pytest.importorskip("support.data.streams")
    monkeypatch.setattr("torchdali._storage.fetcher._PART_BYTES", 4096)
    files, root = streams.data_set(kind, [5, 7, 6]), f"{store}/streams/{kind}"

    def put(name, contents):
        storage.remotely(f"{root}/{name}", lambda fs, path: fs.pipe_file(path, contents))

    for name, contents in files.items():
        put(name, contents)
    pipe = streams.numbered(kind, root, files, 6, random_shuffle=True)
    assert sorted(streams.take(pipe, 18)) == [*range(18)]
    put(f"0001.{kind}", b"")
    with pytest.raises(RuntimeError, match=rf"0001\.{kind} has changed"):
        streams.take(pipe, 180)
    with pytest.raises(RuntimeError, match=rf"0001\.{kind} is cut off"):
        streams.take(streams.numbered(kind, root, files, 6), 18)
