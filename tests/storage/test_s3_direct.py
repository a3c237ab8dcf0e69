"""A stream's downloads from S3, which pass s3fs by once it has shown how to ask."""

import gc
import re
import shutil
import ssl
import subprocess

import pytest
from support.data.storage import point_s3_at, web  # noqa: F401
from support.data.streams import data_set, numbered, take
from support.waiting import soon

from torchdali._storage import fetcher
from torchdali._storage.stores import connections, s3_direct, scope

# ruff: noqa: F811
fsspec = pytest.importorskip("fsspec")


@pytest.fixture
def direct(web, monkeypatch):
    """For each reply to a request that passed s3fs by, whether it was used."""
    point_s3_at(web.url, monkeypatch)
    contents, used = s3_direct._contents, []

    def watched(*arguments):
        used.append((found := contents(*arguments)) is not None)
        return found

    monkeypatch.setattr(s3_direct, "_contents", watched)
    return used


def serve(web, kind):
    files = {f"a b+é%2F/{name}": data for name, data in data_set(kind, [4] * 8).items()}
    web.files = {f"set/{name}": data for name, data in files.items()}
    return files


def is_direct(handler):
    return "amz-sdk-invocation-id" not in handler.headers


def has_a_good_signature(handler, url):
    from botocore import auth, awsrequest, credentials

    names, given = re.search(
        r"Headers=(.*), Signature=(.*)", handler.headers["Authorization"]
    ).groups()
    headers = {name: handler.headers[name] for name in names.split(";")}
    request = awsrequest.AWSRequest(handler.command, url + handler.path, headers)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = auth.S3SigV4Auth(credentials.Credentials("dummy", "dummy"), "s3", "eu-west-3")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request) == given


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_requests_are_signed_and_configured_as_the_clients_are(web, direct, monkeypatch, kind):
    monkeypatch.setattr(fetcher, "_PART_BYTES", 4096)
    options = {"requester_pays": True, "client_kwargs": {"region_name": "eu-west-3"}}
    monkeypatch.setitem(fsspec.config.conf, "s3", options | {"token": "passing"})
    fsspec.config.conf["s3"] |= {"key": "dummy", "secret": "dummy"}
    seen = set()

    def intercept(handler):
        own = handler.headers["x-amz-request-payer"], handler.headers["x-amz-security-token"]
        seen.add((is_direct(handler), has_a_good_signature(handler, web.url), *own))

    web.intercept = intercept
    assert take(numbered(kind, "s3://set", serve(web, kind), 4), 32) == [*range(32)]
    assert seen == {(way, True, "requester", "passing") for way in (False, True)}
    assert len(direct) >= 5 and all(direct)


def test_a_public_bucket_gets_no_credentials(web, direct, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    signatures = set()
    web.intercept = lambda handler: signatures.add(handler.headers["Authorization"])
    assert take(numbered("tar", "s3://set", serve(web, "tar"), 4), 32) == [*range(32)]
    assert signatures == {None} and len(direct) >= 8 and all(direct)


@pytest.mark.parametrize("fault", ["refused", "busy", "cut off", "other bytes", "hung up"])
def test_s3fs_takes_over_whatever_goes_wrong(web, direct, fault):
    faults = []

    def intercept(handler):
        if not is_direct(handler):
            return False
        faults.append(fault)
        if fault in ("refused", "busy"):
            handler.answer(403 if fault == "refused" else 503)
        elif fault != "hung up":
            size, first = len(web.files[min(web.files)]), int(fault == "other bytes")
            headers = {"Content-Range": f"bytes {first}-{first + size - 1}/{size}", "ETag": '"a"'}
            handler.answer(206, bytes(size - 1 + first), headers | {"Content-Length": size})
        return True

    web.intercept = intercept
    assert take(numbered("tar", "s3://set", serve(web, "tar"), 4), 32) == [*range(32)]
    assert faults and not any(direct)


def test_connections_end_with_their_pipeline(web, direct):
    take(pipe := numbered("tar", "s3://set", serve(web, "tar"), 4), 32)
    templates = scope._scopes[pipe._work_source.workspace].templates
    assert templates
    del pipe
    assert soon(lambda: (gc.collect(), not templates)[1])


def test_a_connection_is_used_again_unless_it_is_old_or_has_unread_bytes(web, monkeypatch):
    monkeypatch.setattr(web.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    web.files, clients = {"a": b"abc"}, []
    web.intercept = lambda handler: clients.append(handler.client_address)
    own = connections.Connections(f"127.0.0.1:{web.server_port}", None, (5, 5))
    for count, idle_seconds in ((3, 99), (1, 99), (3, 99), (3, 99), (3, -1)):
        monkeypatch.setattr(connections, "_IDLE_SECONDS", idle_seconds)
        with own.get("/a", {}) as reply:
            assert reply.read(count) == b"abc"[:count]
    assert [*map(clients.index, clients)] == [0, 0, 2, 2, 4]


def test_a_proxy_is_not_passed_by(web, direct, monkeypatch):
    options = {"config_kwargs": {"proxies": {"http": web.url}}}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    asked_as_proxy = set()

    def intercept(handler):
        asked_as_proxy.add(handler.path.startswith(web.url))
        handler.path = handler.path.removeprefix(web.url)

    web.intercept = intercept
    assert take(numbered("tar", "s3://set", serve(web, "tar"), 4), 32) == [*range(32)]
    assert asked_as_proxy == {True} and not direct


def test_only_a_trusted_certificate_is_accepted(tmp_path, web, direct, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is missing")
    pem = str(tmp_path / "own.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    options = "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    accept = web.get_request
    web.get_request = lambda: (tls.wrap_socket((own := accept())[0], server_side=True), own[1])
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url.replace("http", "https"))
    monkeypatch.setenv("AWS_CA_BUNDLE", pem)
    assert take(numbered("tar", "s3://set", serve(web, "tar"), 4), 32) == [*range(32)]
    assert len(direct) >= 8 and all(direct)
    for host, verify in (("127.0.0.1", True), ("localhost", pem)):
        address = f"{host}:{web.server_port}"
        others = connections.Connections(address, s3_direct._tls(verify), (5, 5))
        with pytest.raises(ssl.SSLCertVerificationError), others.get("/", {}):
            pass


def test_old_credentials_are_not_used(web, direct, monkeypatch):
    monkeypatch.setattr(s3_direct, "_LIFE_SECONDS", -1)
    assert take(numbered("tar", "s3://set", serve(web, "tar"), 4), 32) == [*range(32)]
    assert not direct


def test_a_file_that_changes_is_noticed(web, direct):
    files = serve(web, "tar")
    pipe = numbered("tar", "s3://set", files, 4)
    pipe.build()
    web.files[min(web.files)] = web.files[max(web.files)]
    with pytest.raises(RuntimeError, match=r"0000\.tar has changed"):
        pipe.run()
    assert any(direct)
