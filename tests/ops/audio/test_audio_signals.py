"""Operators on sound and spectra against DALI."""

import numpy as np
import pytest
import torch
from support.pipelines import (
    alike,
    arrays,
    assert_alike,
    assert_equal,
    assert_parity,
    paths,
    resolve,
    run,
)
from support.sounds import RESAMPLING_ERROR, low_sound, sound, wav

from torchdali import OperatorError, fn
from torchdali.tensors import TensorListCPU

SOUNDS = [sound(length, seed=seed) for seed, length in enumerate((700, 41, 1303))]
STEREO = [sound(length, 2, seed) for seed, length in enumerate((300, 5, 77))]
SPECTRA = [sound(bins, frames, frames) ** 2 for bins, frames in ((65, 5), (33, 40), (65, 1))]
CUBES = [sound(2 * 17, 3 + seed, seed).reshape(2, 17, -1) ** 2 for seed in range(2)]
# An FFT spreads the roundings of its strongest bins, here up to 1e5, over the weakest ones.
FFTS_ALIKE = alike(atol=2e-4)


def call(name, arguments):
    return lambda lib, x: getattr(lib.fn, name)(x, **resolve(lib, arguments))


def check(dali, backend, kernel, graph, *inputs, compare=assert_alike, **options):
    pipe = assert_parity(dali, graph, *inputs, compare=compare, device=backend.device, **options)
    backend.assert_ran(pipe, f"audio_{kernel}")
    return pipe


def integers(sounds, dtype):
    limits = np.iinfo(dtype)
    return [np.interp(s, (-1, 1), (limits.min, limits.max)).astype(dtype) for s in sounds]


def paused(seed, length, begin, end):
    values = sound(length, seed=seed)
    values[:begin] *= 1e-4
    values[end:] = 0
    return values


@pytest.mark.parametrize("sounds", [SOUNDS, STEREO])
@pytest.mark.parametrize(
    "arguments",
    [
        {"in_rate": 16000, "out_rate": 44100},
        {"scale": 1.1, "quality": 0},
        {"out_length": 1333, "quality": 100},
        {"out_length": 0},
    ],
)
def test_resampling(dali, backend, sounds, arguments):
    graph = call("audio_resample", arguments)
    check(dali, backend, "resampling", graph, sounds, compare=alike(atol=RESAMPLING_ERROR))


@pytest.mark.parametrize("channels", [None, 2])
@pytest.mark.parametrize(
    "arguments, length, highest",
    [
        ({"in_rate": 44100, "out_rate": 16000}, 700, 0.06),
        ({"scale": 0.004, "quality": 83}, 20000, 0.0008),
        ({"out_length": 333, "quality": 100}, 500, 0.05),
    ],
)
def test_lowering_the_rate_of_what_fits(dali, backend, channels, arguments, length, highest):
    """DALI would keep anything higher, as other frequencies."""
    sounds = [low_sound(count, channels, highest) for count in (length, 2 * length + 3)]
    graph = call("audio_resample", arguments)
    check(dali, backend, "resampling", graph, sounds, compare=alike(atol=RESAMPLING_ERROR))


@pytest.mark.parametrize("source", ["u1", "i1", "u2", "i2", "i4", "u4", "f4"])
@pytest.mark.parametrize("target", ["UINT8", "INT16", "UINT16", "FLOAT"])
def test_resampling_scales_between_types(dali, source, target):
    graph = call("audio_resample", {"scale": 1.5, "dtype": f"types.{target}"})
    sounds = STEREO if source == "f4" else integers(STEREO, source)
    assert_parity(dali, graph, sounds, compare=assert_alike)


def test_resampling_integers_at_a_rate_for_each_sample(dali, backend):
    def graph(lib, x, rates):
        return lib.fn.audio_resample(x, in_rate=rates, out_rate=8000, dtype=lib.types.INT16)

    rates = [*map(np.array, np.float32([8000, 3000, 7350]))]
    check(dali, backend, "resampling", graph, integers(SOUNDS, "u1"), rates, layout="t")


def test_resampling_has_its_former_name():
    got = run(lambda lib, x: lib.fn.experimental.audio_resample(x, scale=2), SOUNDS)
    assert_equal(got, run(call("audio_resample", {"scale": 2}), SOUNDS))


@pytest.mark.parametrize("border", ["zero", "clamp", "reflect"])
def test_preemphasis(dali, backend, border):
    def graph(lib, x, shares):
        return lib.fn.preemphasis_filter(x, preemph_coeff=shares, border=border)

    shares = [*map(np.array, np.float32([0.9, 0, -0.4]))]
    check(dali, backend, "preemphasis", graph, STEREO, shares, layout="tc")


@pytest.mark.parametrize("source, target", [("i2", "INT16"), ("u1", "FLOAT"), ("i4", "FLOAT64")])
def test_preemphasis_of_integers(dali, source, target):
    graph = call("preemphasis_filter", {"dtype": f"types.{target}"})
    assert_parity(dali, graph, integers(SOUNDS, source), compare=assert_alike)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"window_length": 1, "cutoff_db": -10},
        {"window_length": 64, "cutoff_db": -20, "reset_interval": 128},
        {"window_length": 300, "reference_power": 0.5, "cutoff_db": -12, "reset_interval": -1},
        {"window_length": 16, "reference_power": 1e9},
    ],
)
def test_nonsilent_region(dali, backend, arguments):
    sounds = [paused(0, 40000, 9000, 35001), paused(1, 900, 0, 900), paused(2, 384, 128, 256)]
    sounds += [np.zeros(50, "f4"), np.ones(1, "f4")]
    graph = call("nonsilent_region", arguments)
    check(dali, backend, "silence", graph, sounds, compare=assert_equal)


@pytest.mark.parametrize("dtype, scale", [("f4", 1), ("i2", 3e4), ("i4", 2e9)])
@pytest.mark.parametrize("interval", [-1, 8192])
def test_the_end_of_a_slow_fade_is_exact(dali, backend, dtype, scale, interval):
    """There the rounding of the running sum decides."""
    fade = scale * np.exp(-(np.linspace(-3, 4, 12000) ** 2))
    sounds = [(sound(len(fade), seed=seed) * fade).astype(dtype) for seed in range(4)]
    graph = call("nonsilent_region", {"window_length": 32, "reset_interval": interval})
    check(dali, backend, "silence", graph, sounds, compare=assert_equal)


@pytest.mark.parametrize(
    "inputs, arguments",
    [
        (SOUNDS, {}),
        (SOUNDS, {"nfft": 100, "power": 1}),
        (SOUNDS, {"nfft": 8192}),
        (STEREO, {"axis": 0, "nfft": 128}),
        (CUBES, {"axis": 1}),
    ],
)
def test_power_spectrum(dali, backend, inputs, arguments):
    graph = call("power_spectrum", arguments)
    check(dali, backend, "magnitudes", graph, inputs, compare=FFTS_ALIKE)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"window_length": 75, "window_step": 17, "nfft": 128, "power": 1},
        {"window_length": 30, "window_step": 41, "layout": "tf", "reflect_padding": False},
        {"window_length": 48, "window_step": 16, "center_windows": False},
        {"window_length": 5, "window_step": 3, "nfft": 11, "window_fn": [1, 0.5, 0, -2, 3.0]},
    ],
)
def test_spectrogram(dali, backend, arguments):
    sounds = [values[:, None] for values in SOUNDS]
    graph = call("spectrogram", arguments)
    pipe = check(dali, backend, "magnitudes", graph, sounds, compare=FFTS_ALIKE)
    assert backend.name == "native" or paths(pipe)["fft.batched"]


@pytest.mark.parametrize(
    "inputs, layout, arguments",
    [
        (SPECTRA, "ft", {}),
        (SPECTRA, None, {"nfilter": 9, "sample_rate": 16000, "freq_low": 300, "freq_high": 7600}),
        ([s.T.copy() for s in SPECTRA], "tf", {"nfilter": 20, "mel_formula": "htk"}),
        (CUBES, None, {"nfilter": 5, "normalize": False, "freq_low": 1500}),
    ],
)
def test_mel_filter_bank(dali, backend, inputs, layout, arguments):
    check(dali, backend, "bands", call("mel_filter_bank", arguments), inputs, layout=layout)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"multiplier": 20, "cutoff_db": -35}, {"reference": 0.3}, {"cutoff_db": -1000}],
)
def test_to_decibels(dali, backend, arguments):
    odd = [np.zeros((2, 2), "f4"), np.float32([[-1, 2, np.nan, 0]]), np.float32([[-1, -2]])]
    check(dali, backend, "decibels", call("to_decibels", arguments), SPECTRA + odd, layout="ft")


@pytest.mark.parametrize("dct_type", [1, 2, 3, 4])
def test_mfcc(dali, backend, dct_type):
    graph = call("mfcc", {"dct_type": dct_type, "n_mfcc": 13, "lifter": 22})
    check(dali, backend, "bands", graph, SPECTRA, layout="ft")
    graph = call("mfcc", {"dct_type": dct_type, "axis": 1, "normalize": dct_type > 1})
    check(dali, backend, "bands", graph, CUBES)


def test_settings_for_fast_products_change_nothing(device):
    spectra = TensorListCPU(SPECTRA, "ft")
    want = arrays(fn.mfcc(spectra, device=device))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cuda" if device == "gpu" else "cpu"):
            assert_equal(arrays(fn.mfcc(spectra, device=device)), want)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_speech_recognisers_front_end(dali, backend):
    def graph(lib, files):
        fn, is_ours = lib.fn, lib is not dali
        speech, _ = fn.decoders.audio(files, downmix=True)
        speech = speech.gpu() if is_ours and backend.device == "gpu" else speech
        begin, length = fn.nonsilent_region(speech, cutoff_db=-40, window_length=256)
        speech = fn.preemphasis_filter(fn.slice(speech, begin, length, axes=[0]))
        spectra = fn.spectrogram(speech, nfft=256, window_length=160, window_step=80)
        mels = fn.mel_filter_bank(spectra, sample_rate=8000, nfilter=24)
        features = fn.normalize(fn.to_decibels(mels, cutoff_db=-80), axes=[1])
        features = fn.pad(features, axes=[1], align=16)
        return fn.erase(features, anchor=[3, 11], shape=[2, 4], axis_names="t"), begin, length

    files = [wav(paused(seed, 4000 + 900 * seed, 700, 3000 + 800 * seed)) for seed in range(3)]
    pipe = assert_parity(dali, graph, files, compare=FFTS_ALIKE)
    for kernel in ("pcm", "silence", "preemphasis", "magnitudes", "bands", "decibels"):
        backend.assert_ran(pipe, f"audio_{kernel}")


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("audio_resample", {}, "give either `scale`"),
        ("audio_resample", {"in_rate": 3}, "together"),
        ("audio_resample", {"scale": 2, "quality": 101}, "quality"),
        ("nonsilent_region", {"window_length": 0}, "window_length"),
        ("nonsilent_region", {"reference_power": 0}, "positive"),
        ("spectrogram", {"nfft": 256}, "below `window_length`"),
        ("spectrogram", {"window_fn": [1.0, 2.0]}, "2 values"),
        ("spectrogram", {"window_step": 0}, "window_step"),
        ("power_spectrum", {"power": 3}, "1 or 2"),
        ("mel_filter_bank", {"freq_low": 30000}, "freq_low"),
        ("to_decibels", {"reference": 0}, "reference"),
        ("mfcc", {"dct_type": 1, "normalize": True}, "normalize"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        run(call(name, arguments), SOUNDS)


@pytest.mark.parametrize(
    "name, arguments, inputs, message",
    [
        ("audio_resample", {"scale": float("nan")}, SOUNDS, "finite"),
        ("audio_resample", {"scale": 1e30}, SOUNDS, "`max_sample_bytes`"),
        ("audio_resample", {"scale": 2}, CUBES, "3-D"),
        ("spectrogram", {}, STEREO, "sample 0.*downmix"),
        ("spectrogram", {"center_windows": False}, SOUNDS, "sample 1.*too short"),
        ("spectrogram", {"nfft": 2**29, "window_step": 1}, SOUNDS, "the limit is"),
        ("mfcc", {"axis": 2}, SPECTRA, "`axis` 2 is out of range"),
    ],
)
def test_bad_samples(name, arguments, inputs, message):
    with pytest.raises(OperatorError, match=message):
        run(call(name, arguments), inputs)
