"""Decoding audio, and reading NeMo's manifests."""

import json
import struct
import sys

import numpy as np
import pytest
from support.pipelines import (
    alike,
    arrays,
    assert_alike,
    assert_equal,
    assert_parity,
    build,
    paths,
    resolve,
    run,
)
from support.sounds import RESAMPLING_ERROR, encode, low_sound, sound, wav

import torchdali
from torchdali import OperatorError

SOUNDS = [sound(400, 1), sound(333, 2, seed=1), sound(90, 3, seed=2)]
FILES = [wav(values, rate) for values, rate in zip(SOUNDS, (8000, 11025, 8000), strict=True)]
# To compare with DALI at a lower rate, where it would keep the frequencies that no longer fit.
LOW_FILES = [FILES[0], wav(low_sound(333, 2), 11025), wav(low_sound(290, 3))]


def decoder(**arguments):
    return lambda lib, files: lib.fn.decoders.audio(files, **resolve(lib, arguments))


def moved(graph, device):
    def both(lib, *nodes):
        outputs = graph(lib, *nodes)
        return [node.gpu() for node in outputs] if device == "gpu" and lib is torchdali else outputs

    return both


@pytest.mark.parametrize("dtype", ["types.FLOAT", "types.INT16", "types.INT32"])
def test_plain_wav_of_every_width_is_exact(dali, backend, dtype):
    kinds = [(c, f"PCM_{bits}") for c in ("WAV", "WAVEX") for bits in ("U8", 16, 24, 32)]
    kinds += [("WAV", "FLOAT"), ("WAVEX", "FLOAT")] * (dtype == "types.FLOAT")
    # The spare byte puts the next file at an odd address.
    files = [encode(SOUNDS[i % 3], *kind) + b"\0" for i, kind in enumerate(kinds)]
    pipe = assert_parity(dali, moved(decoder(dtype=dtype), backend.device), files)
    backend.assert_ran(pipe, "audio_pcm")
    assert paths(pipe)["audio.wav"] and not paths(pipe)["audio.soundfile"]


@pytest.mark.parametrize("dtype", ["types.FLOAT", "types.INT16"])
def test_other_formats_beside_wav(dali, device, dtype):
    kinds = [("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("WAV", "PCM_16"), ("OGG", "VORBIS")]
    kinds += [("OGG", "OPUS"), ("WAV", "ULAW"), ("WAV", "IMA_ADPCM"), ("RF64", "PCM_16")]
    files = [encode(SOUNDS[index % 2] / 2, *kind) for index, kind in enumerate(kinds)]
    assert_parity(dali, moved(decoder(dtype=dtype), device), files, compare=assert_alike)


@pytest.mark.parametrize(
    "arguments",
    [
        {"downmix": True},
        {"downmix": True, "dtype": "types.INT16"},
        {"sample_rate": 16000, "quality": 20},
        {"sample_rate": 8000, "downmix": True},
    ],
)
def test_mixing_and_resampling(dali, backend, arguments):
    files = LOW_FILES if arguments.get("sample_rate") == 8000 else FILES
    graph = moved(decoder(**arguments), backend.device)
    assert_parity(dali, graph, files, compare=alike(atol=RESAMPLING_ERROR))


def test_a_sample_that_keeps_its_rate_keeps_its_values(dali):
    def graph(lib, files, rates):
        return lib.fn.decoders.audio(files, sample_rate=rates, dtype=lib.types.INT16)

    rates = [*map(np.array, np.float32([8000, 9000, 7000]))]
    # A level of 16 bits is hardly more than RESAMPLING_ERROR.
    assert_parity(dali, graph, LOW_FILES, rates, compare=alike(share=0.15))
    assert_equal(run(graph, FILES, rates)[:1], [(SOUNDS[0] * 32767).astype("i2")])


def test_decoding_is_planned_with_the_operators_that_follow(dali, kernels):
    def graph(lib, files):
        sound = moved(decoder(sample_rate=11025, downmix=True), kernels.device)(lib, files)[0]
        return lib.fn.preemphasis_filter(sound), sound

    assert paths(assert_parity(dali, graph, FILES, compare=assert_alike))["audio.chained"]


def test_float_files_fill_the_range_of_integers():
    file = encode(np.float32([0, 0.25, -1, 1.5]), "WAV", "FLOAT")
    got = run(decoder(dtype="types.INT16", downmix=True), [file])
    assert_equal(got, [np.int16([0, 8192, -32767, 32767])])


def test_plain_wav_needs_no_library_and_others_say_which(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    file = FILES[0]
    with_notes = file[:36] + b"LIST\3\0\0\0abc\0" + file[36:] + b"id3 \2\0\0\0xy"
    streamed = file[:40] + b"\xff" * 4 + file[44:]
    got = run(lambda lib, x: lib.ops.AudioDecoder()(x), [with_notes, streamed, wav(SOUNDS[0][:0])])
    want = (SOUNDS[0] * 32767).astype("i2") / np.float32(32768)
    assert_equal(got, [want, want, want[:0]])
    with pytest.raises(OperatorError, match=r"torchdali\[audio\]"):
        run(decoder(), [b"fLaC" + bytes(99)])


@pytest.mark.gpu
def test_sound_for_the_gpu_is_never_converted_on_the_host():
    pipe = build(torchdali, moved(decoder(sample_rate=8000), "gpu"), FILES)
    assert_alike(arrays(pipe.run()[0]), run(decoder(sample_rate=8000), FILES))
    assert paths(pipe)["audio_resampling.cuda"] and not paths(pipe)["audio_pcm.torch"]


def read_file(path):
    def graph(lib):
        return lib.fn.decoders.audio(lib.fn.readers.file(files=[str(path)])[0])

    return run(graph, batch_size=1)[0]


def claiming(flac, frames):
    (fields,) = struct.unpack_from(">Q", flac, 18)
    return flac[:18] + struct.pack(">Q", fields >> 36 << 36 | frames) + flac[26:]


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda flac: b"", "cannot decode"),
        (lambda flac: FILES[0][:30], "cannot decode"),
        (lambda flac: FILES[0][:22] + bytes(2) + FILES[0][24:], "cannot decode"),
        (lambda flac: flac[: len(flac) // 2], "cannot decode"),
        (lambda flac: claiming(flac, 2**28), "cannot decode"),
        (lambda flac: claiming(flac, 2**35), "68719476736 bytes.*`max_sample_bytes` is 4294967296"),
    ],
)
def test_damaged_files_are_named(tmp_path, damage, message):
    (tmp_path / "bad.flac").write_bytes(damage(encode(sound(9000), "FLAC", "PCM_16")))
    with pytest.raises(OperatorError, match=rf"bad\.flac.*{message}"):
        read_file(tmp_path / "bad.flac")


ENTRIES = [
    {"audio_filepath": "a b.WAV", "text": "grüß dich, 世界", "duration": 0.05},
    {"audio_filepath": "é.flac", "offset": 0.10007, "duration": 0.20009, "text": 'a "b"\tc'},
    {"audio_filepath": "é.flac", "offset": 0.4, "duration": 9, "speaker": 3},
    {"audio_filepath": "a b.WAV", "offset": 0.01, "text": ""},
]
LINES = [json.dumps(entry, ensure_ascii=False) for entry in ENTRIES]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    (tmp_path / "a b.WAV").write_bytes(FILES[0])
    (tmp_path / "é.flac").write_bytes(encode(sound(5000, 2), "FLAC", "PCM_16", 11025))
    (tmp_path / "m.json").write_text("\n".join(LINES) + "\n", "utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def reader(*manifests, **arguments):
    arguments["manifest_filepaths"] = [*map(str, manifests)]
    return lambda lib: lib.fn.readers.nemo_asr(**resolve(lib, arguments))


def everything(manifest, **arguments):
    pipe = build(torchdali, reader(manifest, **arguments), batch_size=4)
    return [sample for _ in range(2) for output in pipe.run() for sample in arrays(output)]


@pytest.mark.parametrize(
    "arguments, compare",
    [
        ({"downmix": False, "dtype": "types.INT16", "read_idxs": True}, assert_equal),
        ({"min_duration": 0.1, "max_duration": 5, "read_idxs": True}, assert_equal),
        ({"max_duration": 0.1, "read_sample_rate": False, "read_text": False}, assert_equal),
        ({"num_shards": 3, "shard_id": 1, "pad_last_batch": True}, assert_equal),
        ({"sample_rate": 12000, "quality": 30, "read_sample_rate": False}, assert_alike),
    ],
)
def test_manifests(dali, corpus, arguments, compare):
    assert_parity(dali, reader("m.json", "m.json", **arguments), batch_size=9, compare=compare)


def test_a_manifests_rates_are_those_of_its_sounds(corpus):
    def rates(**arguments):
        return run(lambda lib: reader("m.json", **arguments)(lib)[1], batch_size=2)

    assert (rates(), rates(sample_rate=16000)) == ([8000, 11025], [16000, 16000])


@pytest.mark.parametrize(
    "limits, want", [({"min_duration": 0.1}, "ac"), ({"max_duration": 0.1}, "bd")]
)
def test_durations_that_are_not_stated_are_looked_up(corpus, limits, want):
    entries = [("é.flac", 0, "a"), ("a b.WAV", 0, "b"), ("é.flac", 0.3, "c"), ("é.flac", 0.4, "d")]
    keys = "audio_filepath", "offset", "text"
    lines = (json.dumps(dict(zip(keys, entry, strict=True))) for entry in entries)
    (corpus / "bare.json").write_text("\n".join(lines))
    pipe = build(torchdali, reader("bare.json", read_idxs=True, **limits), batch_size=4)
    *_, texts, places = map(arrays, pipe.run())
    assert (b"".join(texts).decode(), np.ravel(places).tolist()) == (want * 2, [0, 1] * 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifests_as_people_save_them(corpus, encoding):
    lines = ["", f"\t{LINES[0]} ", json.dumps(ENTRIES[1]), "", LINES[2].replace("9", '"9"')]
    (corpus / "saved.json").write_bytes("\r\n".join([*lines, LINES[3]]).encode(encoding))
    assert_equal(everything("saved.json"), everything("m.json"))


def test_paths_may_count_from_the_manifest_and_be_cached(corpus, monkeypatch):
    want = everything("m.json")
    monkeypatch.chdir(corpus.parent)
    assert_equal(everything(corpus / "m.json", cache="host"), want)
    pytest.importorskip("fsspec")
    assert_equal(everything(f"file://{corpus}/m.json"), want)


def test_the_cache_serves_no_sound_whose_file_has_changed(corpus):
    pipe = build(torchdali, reader("m.json", cache="host"), batch_size=4)
    assert arrays(pipe.run()[0])[3].shape == (320,)
    (corpus / "new.wav").write_bytes(wav(sound(500)))
    (corpus / "new.wav").replace(corpus / "a b.WAV")
    *_, last = (arrays(pipe.run()[0])[3] for _ in range(600))  # Past all that was prefetched.
    assert last.shape == (420,)


def test_the_former_name_of_the_reader(corpus):
    got = run(lambda lib: lib.ops.NemoAsrReader(manifest_filepaths="m.json")()[2], batch_size=1)
    assert got[0].tobytes().decode() == ENTRIES[0]["text"]


@pytest.mark.parametrize(
    "line, message",
    [
        (b'{"audio_filepath": "a b.WAV"', "bad.json, line 3: expected one whole JSON"),
        (b'{"text": "a"}', "bad.json, line 3: expected a path"),
        (b'{"audio_filepath": "a b.WAV", "duration": "0,5"}', "line 3: expected a number"),
        (b'{"audio_filepath": "a b.WAV", "text": "\xe9"}', "line 3: expected UTF-8"),
        (b'{"audio_filepath": "a b.WAV", "offset": 7}', r"a b\.WAV.*only 0\.05 s long"),
        (b'{"audio_filepath": "gone.wav"}', r"sample 1 \(gone\.wav\).*No such file"),
    ],
)
def test_bad_entries(corpus, line, message):
    (corpus / "bad.json").write_bytes(LINES[0].encode() + b"\n\n" + line)
    with pytest.raises((ValueError, OperatorError), match=message):
        everything("bad.json")
