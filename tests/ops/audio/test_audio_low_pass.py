"""Lowering a sound's rate keeps the frequencies that fit, and removes the others."""

import json

import numpy as np
import pytest
from support.pipelines import arrays, assert_alike, build, run
from support.sounds import RESAMPLING_ERROR, sound, wav

import torchdali
from torchdali import fn


def tone(cycles, length):
    """Of so many cycles a frame."""
    return np.sin(2 * np.pi * cycles * np.arange(length)).astype("f4")


def resampled(backend, sounds, *inputs, scale=None, **arguments):
    def graph(lib, x, *scales):
        return fn.audio_resample(x, **arguments, scale=scales[0] if scales else scale)

    pipe = build(torchdali, graph, sounds, *inputs, device=backend.device)
    result = arrays(pipe.run()[0])
    backend.assert_ran(pipe, "audio_resampling")
    return result


@pytest.mark.parametrize("step", [1.5, 2, 44100 / 16000, 3, 6, 37.3])
@pytest.mark.parametrize("quality, margin", [(0, 0.125), (50, 0.05), (100, 0.02)])
def test_tones_stay_or_go(backend, step, quality, margin):
    """`margin` is the distance from half the new rate, in cycles a new frame."""
    low, high = [0.03, 0.2, 0.5 - margin], [0.5 + margin, 0.7, 0.49 * step]
    length = int(250 * step)
    tones = [tone(cycles / step, length) for cycles in low + high]
    got = resampled(backend, tones, in_rate=step, out_rate=1, quality=quality)
    assert {len(values) for values in got} == {np.ceil(length / float(np.float32(step)))}
    for cycles, values in zip(low + high, got, strict=True):
        want = tone(cycles, len(values)) * (cycles < 0.5)
        assert abs(values - want)[70:-70].max() < 0.01, cycles


def test_kernel_and_reference_agree_with_the_definition_at_any_ratio(backend):
    """The steps are exact in float32, so that the places are too."""
    cases = [(1.125, 300), (3, 500), (2.75, 41), (50, 700), (1024, 900), (4, 1), (2.0**30, 50)]
    sounds = [sound(length, 2, seed) for seed, (_, length) in enumerate(cases)]

    def graph(lib, x, steps):
        return fn.audio_resample(x, in_rate=steps, out_rate=1)

    steps = [np.array(step, "f4") for step, _ in cases]
    want = []
    for (step, length), values in zip(cases, sounds, strict=True):
        distances = np.arange(np.ceil(length / step))[:, None] - np.arange(length) / step
        window = np.cos(np.pi * distances / (42 + 1 / 32)) ** 2 * (abs(distances) < 21)
        want.append((np.sinc(distances) * window @ values / step).astype("f4"))
    assert_alike(run(graph, sounds, steps, device=backend.device), want, atol=RESAMPLING_ERROR)


def test_a_batch_may_raise_some_rates_and_lower_others(backend):
    sounds, scales = [sound(400, seed=seed) for seed in range(3)], [0.3, 1.7, 1]
    got = resampled(backend, sounds, [np.array(scale, "f4") for scale in scales])
    alone = (resampled(backend, [x], scale=s)[0] for x, s in zip(sounds, scales, strict=True))
    assert_alike(got, [*alone])


@pytest.mark.parametrize("dtype", ["FLOAT", "INT16"])
def test_the_decoder_and_the_reader_make_no_new_tone(backend, tmp_path, dtype):
    pytest.importorskip("soundfile")
    file = wav(0.4 * tone(1 / 48, 3000) + 0.4 * tone(10 / 48, 3000), 48000)
    (tmp_path / "a.wav").write_bytes(file)
    (tmp_path / "m.json").write_text(json.dumps({"audio_filepath": "a.wav"}))
    arguments = {"sample_rate": 16000, "downmix": True, "dtype": getattr(torchdali.types, dtype)}

    def graph(lib, files):
        read = fn.readers.nemo_asr(manifest_filepaths=tmp_path / "m.json", **arguments)[0]
        both = read, fn.decoders.audio(files, **arguments)[0]
        return [node.gpu() if backend.device == "gpu" else node for node in both]

    for output in (pipe := build(torchdali, graph, [file])).run():
        values = arrays(output)[0] / (1 if dtype == "FLOAT" else 32767)
        assert abs(values - 0.4 * tone(1 / 16, 1000))[30:-30].max() < 1e-3
    backend.assert_ran(pipe, "audio_resampling")
