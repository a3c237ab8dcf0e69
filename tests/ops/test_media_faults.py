"""Bad and oversized audio and video files: each is one sample's named error."""

import errno
import io
import json
import os
import re
import weakref

import numpy as np
import pytest
from support import videos
from support.pipelines import arrays, assert_equal, build
from support.sounds import encode, sound, wav
from support.waiting import soon

import torchdali
from torchdali import OperatorError, fn, types
from torchdali._data.nemo.manifest import Manifest
from torchdali._data.video.lists import read_video_list
from torchdali._ops.video.length import require_whole
from torchdali._runtime.errors import SampleError
from torchdali._storage import storage

pytest.importorskip("av")
pytest.importorskip("soundfile")

WAV = wav(sound(400, 2))
FRAME = 32 * 48 * 3


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    for name in "a.mp4", "a.mkv", "a.ts", "a.m2ts", "a.avi":
        videos.write(folder / name, 8, "mpeg4", g="4")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, contents):
    with open(name, "wb") as file:
        file.write(contents)
    return name


def nemo(names, **arguments):
    lines = "\n".join(json.dumps({"audio_filepath": name}) for name in names)
    return fn.readers.nemo_asr(
        manifest_filepaths=save(f"{len(names)}.json", lines.encode()), **arguments
    )


def audio(names, **arguments):
    return fn.decoders.audio(fn.readers.file(files=names)[0], **arguments)


def resampled(names):
    return fn.audio_resample(audio(names)[0], scale=3)


def video(names, **arguments):
    return fn.decoders.video(fn.readers.file(files=names)[0], **arguments)


def clips(names, sequence_length=8, **arguments):
    return fn.readers.video(filenames=names, sequence_length=sequence_length, **arguments)


def pipeline(graph, names, arguments=(), **settings):
    return build(torchdali, lambda lib: graph(names, **dict(arguments)), batch_size=2, **settings)


def assert_second_fails(pipe, message):
    with pytest.raises(OperatorError, match=rf"on sample 1 \(bad\).*{message}") as caught:
        pipe.run()
    assert isinstance(caught.value.__cause__, SampleError)


@pytest.mark.parametrize("graph", [audio, nemo, video, clips])
@pytest.mark.parametrize("fault", ["empty", "cut", "text", "vanished", "folder"])
def test_a_bad_file_costs_only_its_batch(films, graph, fault):
    good = save("good", WAV if graph in (audio, nemo) else films["a.mkv"])
    contents = {"empty": b"", "cut": WAV[:45] if graph in (audio, nemo) else films["a.mkv"][:-99]}
    if fault == "folder":
        os.mkdir("bad")
    elif fault != "vanished":
        save("bad", contents.get(fault, b"some words " * 50))
    causes = {"text": "not recognised|not a video", "vanished": "No such|not exist"}
    want = arrays(pipeline(graph, [good]).run()[0])
    message = f"({(causes | {'folder': 'directory'}).get(fault, fault)})"
    skipping = pipeline(graph, [good, "bad", good, good], on_error="skip")
    assert_equal(arrays(skipping.run()[0]), want)
    ((source, reason),) = skipping.skipped
    assert source == "bad" and re.search(message, reason)
    pipe = pipeline(graph, [good, "bad", good, good])
    if graph is clips:
        with pytest.raises(OperatorError, match=f"bad.*{message}"):
            pipe.build()
        return
    for _ in range(2):
        assert_second_fails(pipe, message)
        assert_equal(arrays(pipe.run()[0]), want)


@pytest.mark.parametrize("code", [errno.EIO, errno.EMFILE])
def test_a_failing_disk_is_the_files_fault_and_a_lack_of_descriptors_is_not(monkeypatch, code):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            raise OSError(code, os.strerror(code))

    pipe = pipeline(nemo, [save("a.wav", WAV)])
    pipe.build()
    monkeypatch.setattr(storage, "open_file", lambda path: Failing(WAV))
    with pytest.raises(OperatorError, match=os.strerror(code)) as caught:
        pipe.run()
    assert isinstance(caught.value.__cause__, SampleError) == (code == errno.EIO)


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
def test_a_transport_stream_may_be_padded_but_not_end_within_a_packet(films, name):
    pipeline(clips, [save(name, films[name] + bytes(50))]).run()
    with pytest.raises(OperatorError, match=f"{name}: it is cut off.*{len(films[name])} bytes"):
        pipeline(clips, [save(name, films[name][:-50])]).build()


def test_notes_and_thumbnails_in_a_folder_are_not_videos(films):
    os.makedirs("root/x")
    save("root/x/a.mp4", films["a.mp4"])
    save("root/x/notes.txt", b"some words\n" * 400)
    save("root/x/poster.pgm", b"P5 2 2 255 abcd")
    pipe = pipeline(lambda _: fn.readers.video(file_root="root", sequence_length=1, name="r"), [])
    with pytest.warns(UserWarning, match="skipped 2 file"):
        assert pipe.epoch_size("r") == 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_cut_off_video_in_a_folder_is_noticed_by_any_name(films, name):
    os.makedirs("root/x")
    save("root/x/a.mp4", films["a.mp4"])
    save("root/x/clip_0042", films[name][:-99])
    with pytest.raises(OperatorError, match="clip_0042: it is cut off"):
        pipeline(lambda _: fn.readers.video(file_root="root", sequence_length=1), []).build()


@pytest.mark.parametrize(
    ("graph", "source", "arguments", "limit", "claim"),
    [
        (audio, "wav", {}, "max_sample_bytes", 3200),
        (audio, "flac", {"downmix": True, "dtype": types.INT16}, "max_sample_bytes", 1600),
        (audio, "wav", {"sample_rate": 16000}, "max_sample_bytes", 6400),
        (resampled, "wav", {}, "max_sample_bytes", 9600),
        (nemo, "flac", {"sample_rate": 24000}, "max_sample_bytes", 4800),
        (video, "a.mp4", {}, "max_sample_bytes", 8 * FRAME),
        (clips, "a.mp4", {"dtype": types.FLOAT}, "max_sample_bytes", 32 * FRAME),
        (video, "a.avi", {}, "max_pixels", 32 * 48),
        (clips, "a.ts", {}, "max_pixels", 32 * 48),
    ],
)
def test_limits_are_exact(films, graph, source, arguments, limit, claim):
    files = films | {"wav": WAV, "flac": encode(sound(400, 2), "FLAC", "PCM_16")}
    names = [save("large", files[source])]
    assert len(pipeline(graph, names, arguments, **{limit: claim}).run()[0]) == 2
    with pytest.raises(OperatorError, match=rf"large.* {claim} .*`{limit}` is {claim - 1}"):
        pipeline(graph, names, arguments, **{limit: claim - 1}).run()


def test_absurd_claims_are_refused_by_default(films):
    slow = save("bad", WAV[:24] + (1).to_bytes(4, "little") + WAV[28:])
    pipe = pipeline(audio, [save("good", WAV), slow], {"sample_rate": 2e6})
    assert_second_fails(pipe, "6400000000 bytes")
    padded = {"sequence_length": 2**31 - 1, "pad_sequences": True}
    with pytest.raises(OperatorError, match="`max_sample_bytes`"):
        pipeline(clips, [save("a.mp4", films["a.mp4"])], padded).run()
    with pytest.raises(OperatorError, match="far beyond"):
        pipeline(video, ["a.mp4"], {"sequence_length": 2**62, "stride": 4}).run()


def test_videos_are_closed_with_their_pipeline(films, tmp_path):
    def count():
        return sum(str(tmp_path) in file.path for file in process.open_files())

    process = pytest.importorskip("psutil").Process()
    pipe = pipeline(clips, [save(f"{index}.mp4", films["a.mp4"]) for index in range(24)])
    for _ in range(36):
        pipe.run()
    assert 0 < count() <= 16 + 2  # Idle ones, and one for each thread.
    del pipe
    assert soon(lambda: not count())


def test_decoded_sound_does_not_keep_its_pipeline_alive():
    pipe = pipeline(audio, [save("a.wav", WAV)])
    decoded, workspace = pipe.run()[0], weakref.ref(pipe._work_source.workspace)
    del pipe
    assert soon(lambda: workspace() is None)
    assert decoded.shape() == [(400, 2)] * 2


def mutants(originals, count, reach=None):
    random = np.random.default_rng(0)
    pieces = (
        b"",
        b"\0",
        b"\1\0\0\0",
        b"\0\0\0\1",
        b"\xff" * 4,
        b" ",
        b",",
        b'"',
        b"\n",
        b"-",
        b"9e99",
    )
    for index in range(count):
        data = bytearray(originals[index % len(originals)])
        for place in random.integers(reach or len(data), size=random.integers(1, 4)):
            piece = random.bytes(1) if index % 3 else pieces[random.integers(len(pieces))]
            data[place : place + (len(piece) or 2)] = piece
        yield bytes(data[: random.integers(len(data))] if index % 7 == 0 else data)


def assert_read_or_named(read, originals, count, reach=None):
    refusals = []
    for data in mutants(originals, count, reach):
        try:
            read(save("mutant", data))
        except (OperatorError, ValueError) as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < count
    assert [message for message in refusals if "mutant" not in message] == []


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_mutated_wav_headers():
    def read(name):
        pipeline(audio, [name], {"sample_rate": 8000}, max_sample_bytes=1 << 16).run()

    originals = [WAV, encode(sound(90), "WAVEX", "PCM_24"), encode(sound(90), "RF64", "PCM_16")]
    assert_read_or_named(read, originals, 200, reach=70)


def test_mutated_videos(films):
    def read(name):
        pipeline(clips, [name], {"sequence_length": 1}, max_pixels=1 << 16).run()

    assert_read_or_named(read, [*films.values()], 80)
    for data in mutants([*films.values()], 1500, reach=60):
        try:
            require_whole(io.BytesIO(data), lambda _: iter(()))
        except ValueError as error:
            assert f"cut off at offset {len(data)}," in str(error) or not data


def test_mutated_lists_and_manifests():
    lists = b"a.mp4 0 1.5 2\nb c.mp4 1\n", b'path,label,start\n"a.mp4",0,1e1\n'
    assert_read_or_named(read_video_list, lists, 400)
    line = b'{"audio_filepath": "a.wav", "text": "\\u00e9", "offset": 0.5, "duration": 2}\n'
    assert_read_or_named(lambda name: Manifest([name]), [line, line * 2], 400)


@pytest.mark.parametrize("run", [" ", "1", "a", "label"])
def test_long_lines_of_a_list_are_refused_without_backtracking(run):
    line = " ".join(["a", *[run * 100_000] * 3, "!"])
    with pytest.raises(ValueError, match="list, line 1: expected"):
        read_video_list(save("list", line.encode()))
