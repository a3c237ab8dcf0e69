"""A sound that is cut off is a bad sample, and one that states no length is read whole."""

import contextlib
import io
import itertools
import json
import struct
import sys

import numpy as np
import pytest
from support.pipelines import arrays, assert_equal, build, paths, run
from support.sounds import encode, sound, wav

import torchdali
from torchdali import OperatorError, fn
from torchdali._ops.audio.decode import mp3
from torchdali._ops.audio.decode.sound_file import read_sound
from torchdali._ops.audio.decode.sound_length import judge
from torchdali._ops.audio.decode.waveforms import FORMAT
from torchdali._runtime.limits import Limits

soundfile = pytest.importorskip("soundfile")

SOUND = sound(24000, 2) / 2
KINDS = [
    *[(container, "PCM_16") for container in ("WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST")],
    *[("WAV", "IMA_ADPCM"), ("WAVEX", "DOUBLE"), ("AIFF", "ULAW"), ("FLAC", "PCM_16")],
    *[("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III")],
]
# RAW and SD2 have no header in the file itself. libsndfile lists codings that it cannot write.
ALL_KINDS = [
    (container, coding)
    for container in sorted(soundfile.available_formats().keys() - {"RAW", "SD2"})
    for coding in soundfile.available_subtypes(container)
    if coding not in ("DWVW_12", "MPEG_LAYER_I", "MPEG_LAYER_II")
    and (container, coding) != ("WAV", "MPEG_LAYER_III")
]
WITHOUT_LENGTH = "IRCAM", "PAF", "PVF"


def decode(*files):
    return run(lambda lib, x: fn.decoders.audio(x)[0], files)


def piped(container, codec, values=SOUND, **options):
    """As FFmpeg writes it when it cannot go back to the header."""
    av = pytest.importorskip("av")

    class Pipe(bytearray):
        write = bytearray.extend

    with av.open(pipe := Pipe(), "w", container, container_options=options) as file:
        stream = file.add_stream(codec, 8000, options={"abr": "1"} if codec == "libmp3lame" else {})
        stream.bit_rate = 32000
        frame = av.AudioFrame.from_ndarray((values * 32767).astype("i2").reshape(1, -1))
        frame.rate = 8000
        file.mux([*stream.encode(frame), *stream.encode()])
    return bytes(pipe)


def utterances(folder, file, *times, **settings):
    (folder / "long.snd").write_bytes(file)
    lines = ({"audio_filepath": "long.snd", "offset": a, "duration": b} for a, b in times)
    (manifest := folder / "m.json").write_text("\n".join(map(json.dumps, lines)))

    def graph(lib):
        return fn.readers.nemo_asr(manifest_filepaths=manifest, downmix=False)[0]

    return run(graph, batch_size=len(times), **settings)


@pytest.mark.parametrize("kind", KINDS, ids="-".join)
def test_a_cut_anywhere_is_an_error(kind, tmp_path):
    file = encode(SOUND, *kind)
    assert len(decode(file)[0]) >= len(SOUND)
    for end in len(file) // 2, len(file) - 300:
        with pytest.raises(OperatorError, match=r"sample 1.*(cut off|lost sync)"):
            decode(file, file[:end])
        for times in (0, -1), (0, 3.1), (1, 2.1), (2.999, 1):
            with pytest.raises(OperatorError, match=r"long\.snd.*cannot decode"):
                utterances(tmp_path, file[:end], times)
    for end in [*range(1, 130), *np.random.default_rng(0).integers(130, len(file) - 300, 8)]:
        with pytest.raises((ValueError, RuntimeError)):
            read_sound(io.BytesIO(file[:end]), Limits())


def read(file, *times):
    return read_sound(io.BytesIO(file), Limits(), *times)[FORMAT.itemsize :]


def variants(container, coding):
    """The files of each byte order and number of channels that libsndfile can write."""
    for order, channels in itertools.product(("FILE", "LITTLE", "BIG"), (1, 2, 3)):
        with contextlib.suppress(ValueError, soundfile.LibsndfileError):
            values = sound(4010, channels) / 2
            soundfile.write(file := io.BytesIO(), values, 8000, coding, order, container)
            yield file.getvalue(), channels


@pytest.mark.parametrize(("container", "coding"), ALL_KINDS)
def test_every_format_is_read_whole_or_not_at_all(container, coding):
    files = [*variants(container, coding)]
    assert files
    for file, channels in files:
        whole, info = read(file), soundfile.info(io.BytesIO(file))
        assert info.frames >= 4010 and len(whole) in [info.frames * channels * n for n in (2, 4)]
        times, width = (
            (1000.5 / info.samplerate, 2000.5 / info.samplerate),
            len(whole) // info.frames,
        )
        if container not in ("MP3", "OGG"):  # Their decoders start afresh after a seek.
            assert_equal([read(file, *times)], [whole[1000 * width : 3000 * width]])
        if container in WITHOUT_LENGTH:
            is_one_byte = channels == 1 and coding in ("PCM_S8", "ULAW", "ALAW")
            cuts = [] if is_one_byte else [file[:-1]]
        else:
            if container == "XI":  # Trackers state the size, but libsndfile does not.
                file = file[:298] + struct.pack("<I", len(file) - 338) + file[302:]
                assert_equal([read(file)], [whole])
            cuts = [file[: len(file) // 2], file[:-2]]
            with pytest.raises((ValueError, RuntimeError)):
                read(cuts[0], 3000 / info.samplerate, 500 / info.samplerate)
        for cut in *cuts, file[:13]:
            with pytest.raises((ValueError, RuntimeError)):
                read(cut)


def test_the_blocks_of_a_voc_file_are_joined():
    av = pytest.importorskip("av")
    with av.open(buffer := io.BytesIO(), "w", "voc") as container:
        stream = container.add_stream("pcm_s16le", 8000)
        for values in (SOUND * 32767).astype("i2").reshape(24, 1, -1):
            frame = av.AudioFrame.from_ndarray(values)
            frame.rate = 8000
            container.mux(stream.encode(frame))
    file = buffer.getvalue()
    assert len(file) == 42 + SOUND.size * 2 + 23 * 4 + 1
    assert_equal(decode(file), decode(wav(SOUND)))
    assert_equal([read(file, 1, 0.5)], [read(wav(SOUND), 1, 0.5)])
    with pytest.raises(OperatorError, match="cut off"):
        decode(file[: len(file) // 2])
    with pytest.raises(OperatorError, match="block of type 3"):
        decode(file[:-1] + b"\3\3\0\0\xff\0\x83\0")


def test_a_voc_file_may_state_too_little():
    file = encode(SOUND, "VOC", "PCM_16")
    as_sox = file[:27] + (len(file) - 39).to_bytes(3, "little") + file[30:]
    assert_equal(decode(as_sox), decode(file))
    assert len(read(encode(np.ones((1 << 23) + 99, "i2"), "VOC", "PCM_16"))) == (1 << 24) + 198


def test_a_header_that_is_written_twice_is_an_error():
    with pytest.raises(OperatorError, match="written to a pipe"):
        decode(encode(SOUND[:0, 0], "SDS", "PCM_16") + encode(SOUND[:, 0], "SDS", "PCM_16"))


def test_an_utterance_before_the_cut_is_whole(tmp_path):
    file, times = wav(SOUND), [(0, 0.5), (0.5, 0.5)]
    assert_equal(utterances(tmp_path, file[:40000], *times), utterances(tmp_path, file, *times))


def test_a_cut_off_sound_is_skipped_and_check_reports_it(tmp_path, capsys):
    from torchdali._cli import main

    for name, file in {"a.wav": wav(SOUND), "cut.wav": wav(SOUND)[:-4]}.items():
        (tmp_path / name).write_bytes(file)

    def graph(lib):
        return fn.decoders.audio(fn.readers.file(file_root=tmp_path)[0])[0]

    pipe = build(torchdali, graph, batch_size=2, on_error="skip")
    assert pipe.run()[0].shape() == [SOUND.shape] * 2
    assert [source for source, _ in pipe.skipped] == ["cut.wav"]
    assert main(["check", str(tmp_path)]) == 1
    assert "cut off at offset 96040" in capsys.readouterr().out


@pytest.mark.parametrize("coding", ["PCM_16", "ULAW"])
def test_many_notes_do_not_hide_a_cut(coding):
    file = encode(SOUND, "WAV", coding)
    file = file[:12] + b"note\2\0\0\0ab" * 300 + file[12:]
    assert len(decode(file)[0]) == len(SOUND)
    with pytest.raises(OperatorError, match="cut off"):
        decode(file[:-2])


def test_an_ogg_file_is_not_cut_between_pages_or_joined():
    file = encode(SOUND, "OGG", "VORBIS")
    with pytest.raises(OperatorError, match="cut off"):
        decode(file[: file.rindex(b"OggS")])
    with pytest.raises(OperatorError, match=f"joined.*offset {len(file)}"):
        decode(file * 2)
    assert_equal(decode(file + b"TAG" + bytes(125)), decode(file))


@pytest.mark.parametrize("sizes", ["stated", "open"])
def test_mp3_within_wav_gives_all_its_frames(sizes):
    # After a loud start, the first packet's size says little about the number of packets.
    file = piped("wav", "libmp3lame", values := np.concatenate([SOUND[:4000], SOUND * 0]))
    start = file.index(b"data") + 8
    if sizes == "stated":
        file = with_sizes(file, len(file) - 8, len(file) - start)
    (got,) = decode(file)
    assert len(got) >= len(values)
    assert_equal([got], decode(file[start:]))
    with pytest.raises(OperatorError, match="cut off"):
        decode(file[:-5])


def with_sizes(file, whole, data):
    at = file.index(b"data") + 4
    return (
        file[:4] + struct.pack("<I", whole) + file[8:at] + struct.pack("<I", data) + file[at + 4 :]
    )


SIZES = [(0, 0), (36, 0), (2**32 - 1,) * 2, (0x7FFFF024, 0x7FFFF000), (2**31 + 36, 2**31)]


@pytest.mark.parametrize("coding", ["PCM_16", "PCM_24", "ULAW", "DOUBLE"])
@pytest.mark.parametrize("values", [SOUND[:999], np.zeros((50, 1))], ids=["sound", "silence"])
def test_wav_sizes_that_were_never_filled_in(monkeypatch, coding, values):
    file = encode(values, "WAV", coding)
    if coding.startswith("PCM"):
        monkeypatch.setitem(sys.modules, "soundfile", None)
    files = [with_sizes(file, *sizes) for sizes in SIZES]
    pipe = build(torchdali, lambda lib, x: fn.decoders.audio(x)[0], files)
    assert_equal(arrays(pipe.run()[0]), decode(file) * len(files))
    assert paths(pipe)["audio.wav" if coding.startswith("PCM") else "audio.soundfile"]


def test_a_manifest_reads_streamed_files_too(tmp_path):
    times = (0, -1), (1, 0.5), (2.5, 0.5)
    want = utterances(tmp_path, wav(SOUND), *times)
    for sizes in SIZES:
        assert_equal(utterances(tmp_path, with_sizes(wav(SOUND), *sizes), *times), want)


@pytest.mark.parametrize("coding", ["PCM_16", "ULAW"])
def test_a_size_may_really_be_nothing_or_gigabytes(coding):
    assert not len(decode(encode(SOUND[:0], "WAV", coding) + b"LIST\4\0\0\0INFO")[0])
    with pytest.raises(OperatorError, match="cut off"):
        decode(with_sizes(encode(SOUND, "WAV", coding), 3 * 10**9 + 36, 3 * 10**9))


def test_what_ffmpeg_writes_to_pipes():
    files = [piped(name, "pcm_s16le") for name in ("wav", "w64", "caf")]
    files += [piped(name, "pcm_s16be") for name in ("aiff", "au")]
    files += [piped("wav", "pcm_s16le", rf64="always")]
    assert_equal(decode(*files), decode(wav(SOUND)) * len(files))


def test_a_flac_file_need_not_state_its_length():
    stated = encode(SOUND, "FLAC", "PCM_16")
    file = stated[:22] + bytes(4) + stated[26:]
    assert_equal(decode(file), decode(stated))
    with pytest.raises(OperatorError, match="lost sync"):
        decode(file[:-300])
    with pytest.raises(ValueError, match="`max_sample_bytes` is 999"):
        read_sound(io.BytesIO(file), Limits(max_sample_bytes=999))


@pytest.mark.parametrize("direction", [1, -1])
def test_an_mp3_file_need_not_state_its_length(direction, tmp_path):
    """The size of its first packet makes libsndfile guess too much, or too little."""
    av = pytest.importorskip("av")
    file = piped("mp3", "libmp3lame", (SOUND * (np.arange(24000) > 16000)[:, None])[::direction])
    with av.open(io.BytesIO(file)) as container:
        want = np.hstack([frame.to_ndarray() for frame in container.decode()]).T
    for got in *decode(file, file + b"TAG" + bytes(125)), *utterances(tmp_path, file, (0, 9)):
        np.testing.assert_allclose(got, want, atol=1e-4)
    with pytest.raises(OperatorError, match="cut off"):
        decode(file[:-5])


def test_joined_mp3_files_give_all_their_sound():
    file = encode(SOUND, "MP3", "MPEG_LAYER_III")
    assert_equal(decode(file + b"APETAGEX" + np.random.default_rng(0).bytes(3000)), decode(file))
    assert len(decode(file + b"ID3\4\0\0\0\0\0\4" + bytes(4) + file)[0]) >= 2 * len(SOUND)


def test_mutated_headers_get_a_verdict():
    random, verdicts = np.random.default_rng(0), set()
    originals = [encode(SOUND[:900], *kind) for kind in KINDS]
    originals += [encode(SOUND[:900, 0], name, None) for name in dict(ALL_KINDS) if name != "OGG"]
    for index in range(4000):
        data = bytearray(originals[index % len(originals)])
        for place in random.integers(100, size=3):
            data[place : place + 4] = (random.bytes(4), bytes(4), b"\xff" * 4)[random.integers(3)]
        data = bytes(data[: random.integers(len(data))] if index % 5 == 0 else data)
        assert mp3.measure(data[:500]).packets <= 500 // 24
        try:
            verdicts.add(judge(io.BytesIO(data)).is_cut_off)
        except ValueError as error:
            assert "joined" in str(error) or "block of type" in str(error)
    assert verdicts == {False, True}
