"""A cache never serves a file that has changed or gone."""

import json
import os
from concurrent.futures import wait

import numpy as np
import pytest
from support import images
from support.data import container_files
from support.data.file_reader import reader
from support.data.storage import contents, point_s3_at, shard, shard_reader
from support.data.storage import web as web
from support.pipelines import arrays, assert_equal, build, paths

import torchdali
from torchdali import OperatorError, fn
from torchdali._engine import executor
from torchdali._storage.files import status_of

pytestmark = pytest.mark.filterwarnings("ignore:no CUDA device")
SAMPLES = [bytes([number]) * 600 for number in range(4)]


@pytest.fixture(params=["host", "gpu"])
def cache(request):
    return request.param


@pytest.fixture(autouse=True)
def no_groups(monkeypatch):
    """A group would read many epochs ahead."""
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)


def settled(pipe, read=contents):
    """A batch that was not prefetched before this call. No file is being read afterwards."""
    batch = [read(pipe) for _ in range(4)][-1]
    wait([pending.future for pending in pipe._scheduler._waves])
    return batch


def rewrite(path, data):
    """In place, and with the same time of the last write."""
    before, changed = path.stat(), status_of(str(path))[2]
    while status_of(str(path))[2] == changed:
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def from_cache(pipe):
    """Whether later epochs read no file."""

    def reads():
        return {path: count for path, count in paths(pipe).items() if path.startswith("read.")}

    settled(pipe)
    before = reads()
    settled(pipe)
    return [path for path, count in reads().items() if count != before.get(path)] == ["read.cache"]


def test_a_changed_image_is_decoded_afresh_and_kept_again(backend, tmp_path, cache):
    def graph(lib):
        files, _ = fn.readers.file(file_root=tmp_path, cache=cache)
        return fn.decoders.image(files, device=backend.decoder_device)

    files = [images.encode(images.picture(8 + 8 * n, 16, seed=n)) for n in range(3)]
    for number in range(2):
        (tmp_path / f"{number}.jpg").write_bytes(files[number])
    pipe = build(torchdali, graph, batch_size=2)
    settled(pipe)
    rewrite(tmp_path / "0.jpg", files[2])
    got = settled(pipe, lambda pipe: arrays(pipe.run()[0]))
    assert_equal(got, [fn.decoders.image(files[number]).numpy() for number in (2, 1)])
    assert paths(pipe)[backend.decode_path] and paths(pipe)["read.cache"] >= 4


@pytest.mark.parametrize("budget", [None, 608])
def test_a_file_of_the_same_size_and_time_and_one_that_is_gone(tmp_path, cache, budget):
    for number in range(2):
        (tmp_path / f"{number}.jpg").write_bytes(SAMPLES[number])
    pipe = reader(torchdali, 2, file_root=tmp_path, cache=cache, cache_bytes=budget)
    assert from_cache(pipe) == (budget is None) and paths(pipe)["read.cache"]
    rewrite(tmp_path / "0.jpg", SAMPLES[3])
    assert settled(pipe) == [SAMPLES[3], SAMPLES[1]] and from_cache(pipe) == (budget is None)
    (tmp_path / "0.jpg").unlink()
    with pytest.raises(OperatorError, match=r"0\.jpg: No such file"):
        settled(pipe)


@pytest.mark.parametrize("way", ["http", "s3", "no versions"])
def test_a_remote_file_is_asked_about_in_each_epoch(web, monkeypatch, way):
    web.files, web.gives_tags = {"set/a": b"old"}, way != "no versions"
    if way == "s3":
        point_s3_at(web.url, monkeypatch)
    root = "s3://set" if way == "s3" else f"{web.url}/set"
    pipe = reader(torchdali, 1, file_root=root, files=["a"], cache="host")
    assert settled(pipe) == [b"old"] and (web.downloads() == 1) == web.gives_tags
    web.files["set/a"] = b"new"
    assert settled(pipe) == [b"new"]


def test_a_remote_shard_is_asked_about_once_in_an_epoch(web, cache):
    web.files["a.tar"] = shard(SAMPLES)
    pipe = shard_reader(f"{web.url}/a.tar", 1, cache=cache)
    assert [contents(pipe)[0] for _ in range(12)] == SAMPLES * 3
    assert paths(pipe)["read.requests"] == 4 and 3 <= paths(pipe)["check.requests"] <= 8
    web.files["a.tar"] = shard(SAMPLES[::-1])
    with pytest.raises(OperatorError, match=r"a\.tar has changed"):
        for _ in range(8):
            pipe.run()


@pytest.mark.parametrize("change", ["replaced", "gone"])
@pytest.mark.parametrize("format_", ["webdataset", "mxnet"])
def test_a_container_that_has_changed_is_an_error(tmp_path, cache, format_, change):
    def write(samples):
        if format_ == "mxnet":
            return container_files.write_recordio(tmp_path / "data", [(s, 0) for s in samples])
        (tmp_path / "data").write_bytes(shard(samples))
        return {"paths": str(tmp_path / "data"), "ext": "bin"}

    pipe = container_files.pipeline(format_, 4, **write(SAMPLES), cache=cache)
    assert from_cache(pipe)
    write(SAMPLES[::-1]) if change == "replaced" else (tmp_path / "data").unlink()
    with pytest.raises(OperatorError, match=str(tmp_path / "data")):
        settled(pipe)


def test_a_record_that_is_patched_in_place_is_read_afresh(tmp_path, cache):
    samples = [sample * 500 for sample in SAMPLES]  # The patch lies between the checked parts.
    (path := tmp_path / "a.tar").write_bytes(shard(samples))
    assert from_cache(pipe := shard_reader(path, 4, cache=cache))
    samples[1] = b"new" + samples[1][3:]
    rewrite(path, shard(samples))
    assert settled(pipe) == samples and from_cache(pipe)


@pytest.mark.parametrize("format_", ["numpy", "coco", "nemo_asr"])
def test_the_other_readers_of_files(tmp_path, format_):
    def write(value):
        if format_ == "nemo_asr":
            soundfile.write(path, np.full(9 + value, value, np.int16), 8000, format="WAV")
        else:
            with open(path, "wb") as file:
                np.save(file, np.full(9 + value, value))

    soundfile, path = pytest.importorskip("soundfile"), tmp_path / "a"
    image = {"id": 1, "file_name": "a", "width": 1, "height": 1}
    listing = {"images": [image], "annotations": [], "categories": [], "audio_filepath": str(path)}
    (listed := tmp_path / "list.json").write_text(json.dumps(listing | {"text": ""}))
    arguments = {
        "numpy": {"files": [str(path)]},
        "coco": {"file_root": str(tmp_path), "annotations_file": str(listed)},
        "nemo_asr": {"manifest_filepaths": [str(listed)]},
    }[format_]
    write(1)
    old = settled(pipe := container_files.pipeline(format_, 1, **arguments, cache="host"))
    assert paths(pipe)["read.cache"]
    write(2)
    assert old != settled(pipe) == contents(container_files.pipeline(format_, 1, **arguments))
