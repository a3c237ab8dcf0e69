"""Fixtures and data for the tests of storage."""

import io
import tarfile

import pytest

import torchdali
from support.data.web import Web
from support.pipelines import arrays, build
from torchdali import fn
from torchdali._storage import remote
from torchdali._storage.stores import scope


@pytest.fixture
def web(monkeypatch):
    pytest.importorskip("fsspec"), pytest.importorskip("aiohttp")
    monkeypatch.setattr(remote, "_PAUSES", [0] * len(remote._PAUSES))
    monkeypatch.setattr(remote, "_FURTHER_PAUSES_IF_BUSY", [0, 0])
    earlier = {*scope._scopes}
    with Web() as server:
        yield server
        # An error's traceback may keep a pipeline alive, and it would go on prefetching.
        for workspace in {*scope._scopes} - earlier:
            workspace.workers.abandon()


def point_s3_at(endpoint, patch):
    """With dummy credentials, so that the client never looks for real ones."""
    pytest.importorskip("s3fs")
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "AWS_MAX_ATTEMPTS"):
        patch.delenv(name, raising=False)
    patch.setitem(pytest.importorskip("fsspec").config.conf, "s3", {})
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }.items():
        patch.setenv(name, value)


def shard(samples):
    """A tar archive with these bytes as its `bin` components."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for number, data in enumerate(samples):
            member = tarfile.TarInfo(f"{number}.bin")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def shard_reader(path, batch_size, **arguments):
    def graph(lib):
        return fn.readers.webdataset(paths=str(path), ext="bin", **arguments)

    return build(torchdali, graph, batch_size=batch_size)


def contents(pipe):
    """The bytes of the first output of the next batch."""
    return [sample.tobytes() for sample in arrays(pipe.run()[0])]
