"""The secrets of URLs, and control characters, in everything that we write."""

import json
import random
import string
import tarfile
import traceback
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.data.storage import contents, shard, shard_reader
from support.data.storage import web as web
from support.pipelines import build
from torchvision import datasets, transforms

import torchdali
from torchdali import ArgumentError, OperatorError, fn, ops
from torchdali._cli import main
from torchdali._runtime.redaction import redact, safe_line, warn

HOSTILE = "\x1b[2J\n\r\x9b\u202e"


def signed(web, name, secret="SECRET"):
    return f"{web.url.replace('//', f'//me:{secret}@')}/{name}&X-Amz-Signature={secret}"


def files_reader(files, batch_size=2, **settings):
    graph = lambda lib: fn.readers.file(files=files)  # noqa: E731
    return build(torchdali, graph, batch_size=batch_size, **settings)


def all_that_shows(error):
    """A traceback without the lines of this file, and what a debugger shows of each cause."""
    texts, link = [], error
    while link is not None:
        texts += [*traceback.format_exception_only(link), repr(link), repr(link.args)]
        link = link.__cause__ or link.__context__
    return "".join(texts)


@pytest.mark.parametrize(
    "text, shown",
    [
        ("ftp://me:p@ss@host/a", "ftp://***@host/a"),
        ("sftp://me:a/b c@host:22/a", "sftp://***@host:22/a"),
        ("https://TOKEN@host/a", "https://***@host/a"),
        ("https:/me:pw@host/a", "https:/***@host/a"),
        ("got 'http://me:cutsho", "got 'http://***"),
        ("read http://h/a b?id=7&sig=x/y: gone", "read http://h/a b?id=7&sig=***: gone"),
        (
            "http://h/a.tar?se=1T00:00:00Z&sig=x:512:0.jpg",
            "http://h/a.tar?se=***&sig=***:512:0.jpg",
        ),
        (
            "zip://a?b::https://h/z?token=x at index 3",
            "zip://a?b::https://h/z?token=*** at index 3",
        ),
        (
            "http://h/a?token=x y z&sig=1#code=2 is no http://h/b?id=1&id=2",
            "http://h/a?token=***&sig=*** is no http://h/b?id=1&id=2",
        ),
        ("abfs://c@account/a?sig=x", "abfs://c@account/a?sig=***"),
        ("http://h/a#access_token=x", "http://h/a#access_token=***"),
        ("exceeded with url: /a?api_key=x", "exceeded with url: /a?api_key=***"),
    ],
)
def test_what_is_masked(text, shown):
    assert redact(text) == shown == redact(shown)


@pytest.mark.parametrize(
    "text",
    [
        *("photo.jpg?token=1", "/data/a:b@c", "http://host:8080/a@2x.jpg", "http://[::1]:80/a"),
        *("s3://bucket/what?.jpg", "zip://a:b@c::/d.zip", "hf://datasets/a@main/b"),
        "cannot reach http://host: write to me@example.org",
    ],
)
def test_what_is_left_alone(text):
    assert redact(text) == text


def test_no_secret_survives_in_any_part_of_a_url():
    rng = random.Random(0)
    urls = "https://u:{}@h/a", "https://h/a?{}", "https://h/a b?k={}&z=1", "s3://u:{}@b/a?sig={}"
    messages = "{}", "cannot read {}: no", "url={!r}", "({}) and [{!r}]"
    for _ in range(2000):
        pieces = ["".join(rng.choices(string.ascii_uppercase, k=8)) for _ in range(2)]
        secret = rng.choice(["", "/", "+", "%2F", ":", "'", ".", "-", "!"]).join(pieces)
        url = rng.choice(urls).replace("{}", secret + rng.choice(["", "=="]))
        shown = redact(rng.choice(messages).format(url, url))
        assert not any(piece in shown for piece in pieces) and redact(shown) == shown, (url, shown)


@pytest.mark.parametrize("answer", [403, 404, 500, "garbage", "loop", "no image"])
@pytest.mark.parametrize("way", ["file", "root", "list", "shard", "read"])
def test_errors_keep_secrets(web, way, answer):
    def respond(handler):
        if answer == "garbage":
            return handler.wfile.write(b"garbage\r\n\r\n")
        status = {"loop": 302, "no image": 200}.get(answer, answer)
        return not handler.answer(status, b"\x1b[2J\xff\0", {"Location": handler.path})

    web.intercept, url = respond, signed(web, "a?k=SECRET")
    graphs = {
        "file": lambda: fn.readers.file(files=[url])[0],
        "root": lambda: fn.readers.file(file_root=url)[0],
        "list": lambda: fn.readers.file(file_list=url)[0],
        "shard": lambda: fn.readers.webdataset(paths=url, ext="jpg"),
        "read": lambda: fn.io.file.read(np.frombuffer(url.encode(), np.uint8)),
    }
    with pytest.raises(OperatorError, match=r"127\.0\.0\.1") as caught:
        build(torchdali, lambda lib: fn.decoders.image(graphs[way]()), batch_size=1).run()
    assert "SECRET" not in all_that_shows(caught.value) and "\x1b" not in str(caught.value)


def test_the_errors_of_the_users_own_client_keep_secrets_and_types():
    class ClientError(Exception):
        def __str__(self):
            return "403 for https://host/a?" + "sig=secret".upper()

    def source(sample):
        try:
            raise ClientError
        except ClientError as error:
            raise OSError(5, "first\nsecond", "https://" + "secret@host".upper()) from error

    with pytest.raises(OperatorError, match="first") as caught:
        build(
            torchdali, lambda lib: fn.python_function(np.zeros(1), function=source), batch_size=1
        ).run()
    assert "SECRET" not in all_that_shows(caught.value)
    raised = caught.value.__cause__.__cause__
    assert "first\nsecond" in str(raised) and isinstance(raised.__cause__, ClientError)


def test_source_info_keeps_secrets_and_tells_samples_apart(web):
    web.files = {"a": b"1", "a.tar": shard([b"1"])}
    files, _ = files_reader([signed(web, f"a?k=SECRET{n}") for n in range(2)]).run()
    (members,) = shard_reader(signed(web, "a.tar?id=1"), 1).run()
    first, second, member = (sample.source_info() for sample in [*files, *members])
    assert first != second and "SECRET" not in first + second + member
    assert member.endswith("/a.tar?id=1&X-Amz-Signature=***:512:0.bin")


@pytest.mark.parametrize("query", ["id=", "k=SECRET", "token=SECRET"])
def test_urls_that_differ_in_their_query_are_skipped_apart(web, caplog, query):
    web.files["good"] = b"1"
    files = [signed(web, f"a?{query}1"), signed(web, f"a?{query}2"), signed(web, "good?")]
    pipe = files_reader(files, 3, on_error="skip")
    assert [contents(pipe), contents(pipe)] == [[b"1"] * 3] * 2
    assert len(pipe.skipped) == 2
    assert "SECRET" not in f"{pipe.skipped} {caplog.text} {pipe.checkpoint()} {pipe.explain()}"
    with pytest.raises(OperatorError, match="max_skipped"):
        files_reader(files, 3, on_error="skip", max_skipped=1).run()


def test_a_checkpoint_resumes_with_renewed_signatures(web):
    def pipeline(secret, names="a-cd", **settings):
        urls = [signed(web, f"{name}?k={secret}", secret) for name in names]
        return files_reader(urls, on_error="skip", max_skipped=2, **settings), urls

    web.files = {name: name.encode() for name in "acde"}
    pipe, urls = pipeline("SECRET")
    pipe.run()
    assert contents(pipeline("NEW", checkpoint=pipe.checkpoint())[0]) == [b"c", b"d"]
    with pytest.raises(ArgumentError, match="other files"):
        pipeline("NEW", "a-ce", checkpoint=pipe.checkpoint())[0].run()

    # As it was stored while secrets were: with the URLs in the checksum, and in the open.
    state, shared = pipe.state_dict(), urls[0].index("/a?") + 1
    state["data"][0]["names"] = zlib.crc32("\0".join(url[shared:] for url in urls).encode())
    state["skipped"] = [[urls[1], f"cannot read {urls[1]}: it does not exist"]]
    for secret in ("SECRET", "NEW"):
        resumed, _ = pipeline(secret, checkpoint=json.dumps(state))
        assert contents(resumed) == [b"c", b"d"]
        assert len(resumed.skipped) == 1 and b"SECRET" not in resumed.checkpoint()


def test_a_checkpoint_knows_the_order_of_urls_that_differ_in_their_query(web):
    def pipeline(ids, secret, **settings):
        return files_reader([signed(web, f"a?image={n}", secret) for n in ids], **settings)

    web.files["a"] = b"1"
    saved = pipeline("123", "SECRET").checkpoint()
    assert contents(pipeline("123", "NEW", checkpoint=saved)) == [b"1"] * 2
    with pytest.raises(ArgumentError, match="another order"):
        pipeline("132", "NEW", checkpoint=saved).run()


def test_the_command_keeps_secrets(web, capsys):
    assert main(["check", signed(web, "a.jpg?k=SECRET"), "--workers", "1"]) == 2
    printed = "".join(capsys.readouterr())
    assert "/a.jpg" in printed and "SECRET" not in printed


def test_names_are_escaped_in_messages_but_exact_as_data(tmp_path, caplog):
    (good := tmp_path / "good").write_bytes(b"1")
    files, shown = [str(tmp_path / HOSTILE), str(good)], r"\x1b[2J\n\r\x9b\u202e"
    with pytest.raises(OperatorError) as caught:
        files_reader(files).run()
    with pytest.raises(OperatorError) as unlisted:
        build(torchdali, lambda lib: fn.readers.file(file_root=files[0]), batch_size=1).run()
    (pipe := files_reader(files, on_error="skip")).run()
    with pytest.warns(UserWarning) as warned:
        warn(files[0])
    errors = [str(e.value).partition("\n  File")[0] for e in (caught, unlisted)]
    for text in (*errors, str(caught.value.__cause__), *caplog.messages, str(warned[0].message)):
        assert shown in text and text.isprintable()
    assert [source for source, _ in pipe.skipped] == files[:1]


def test_reprs_and_complaints_about_arguments_keep_secrets(capsys):
    url = f"https://{'SECRET' * 50}@host/a?k=SECRET"
    with pytest.raises(TypeError) as caught:
        fn.readers.file(files=[url, 1])
    with pytest.raises(SystemExit):
        main(["check", "a", url, HOSTILE])
    shown = f"{caught.value} {ops.readers.File(files=[url])!r} {capsys.readouterr().err}"
    assert shown.count("@host/a") == 3 and "SECRET" not in shown and "\x1b" not in shown


def test_no_reader_warns_past_the_redaction():
    package = Path(torchdali.__file__).parent
    folders = "_storage", "_data", "_image", "_ops/audio", "_ops/video"
    sources = [path for folder in folders for path in (package / folder).rglob("*.py")]
    assert sources and [p.name for p in sources if "warnings.warn(" in p.read_text()] == []


def test_a_loader_escapes_names_and_drops_the_secrets_of_a_stored_state(tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / f"{HOSTILE}.jpg").touch()
    dataset = datasets.ImageFolder(tmp_path, transforms.ToTensor())
    for data in (dataset, datasets.ImageFolder(tmp_path, lambda image: 0)):
        with pytest.raises(Exception, match=r"\\x1b\[2J\\n") as caught:
            next(iter(torchdali.DataLoader(data, device="cpu")))
        assert not {"\x1b", "\x9b", "\u202e"} & {*all_that_shows(caught.value)}
    loader = torchdali.DataLoader(dataset, device="cpu")
    skipped = [["index 0", "403 for https://host/a?sig=SECRET"]]
    loader.load_state_dict(loader.state_dict() | {"skipped": skipped})
    assert loader.skipped == [("index 0", "403 for https://host/a?sig=***")]
    assert "SECRET" not in str(loader.state_dict())


def test_ordinary_text_of_any_script_is_not_escaped():
    assert safe_line(text := "猫\u3000é می\u200cشود 👩\u200d🔬") == text


def test_check_names_the_member_of_a_signed_archive(web, tmp_path, capsys):
    (tmp_path / "7.jpg").write_bytes(b"junk")
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(tmp_path / "7.jpg", "7.jpg")
    web.files["a.tar"] = (tmp_path / "a.tar").read_bytes()
    assert main(["check", f"{web.url}/a.tar?sig=SECRET", "--workers=1"]) == 1
    assert "a.tar?sig=***:512:7.jpg: " in capsys.readouterr().out
