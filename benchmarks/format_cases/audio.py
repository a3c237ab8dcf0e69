"""From WAV files to normalised log-mel spectrograms, as for training a speech recogniser."""

import wave
from pathlib import Path
from typing import Any

import numpy as np

from format_cases import FormatCase

RATE = 16000


def write(folder: Path, photographs: list[Path], count: int) -> None:
    """Excerpts of 2 to 15 seconds from a minute of gliding tones and noise."""
    generator, time = np.random.default_rng(0), np.arange(60 * RATE) / RATE
    tones = np.sin(2 * np.pi * 600 * time + 900 * np.sin(3 * time)) * np.sin(5 * time) ** 2
    sound = (12000 * tones + 300 * generator.standard_normal(len(time))).astype("<i2")
    (folder / "speaker").mkdir()
    for index in range(count):
        start, length = generator.integers((0, 2 * RATE), (45 * RATE, 15 * RATE))
        with wave.open(str(folder / "speaker" / f"{index:06}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, length, "NONE", ""))
            file.writeframes(sound[start : start + length].tobytes())


def graph(library: Any, folder: Path, gpu: bool, decoding: dict[str, Any]) -> tuple[Any, ...]:
    fn = library.fn
    files, labels = fn.readers.file(file_root=str(folder), random_shuffle=True, name="reader")
    sound, _ = fn.decoders.audio(files, dtype=library.types.FLOAT, downmix=True)
    sound = fn.preemphasis_filter(sound.gpu() if gpu else sound)
    spectra = fn.spectrogram(sound, nfft=512, window_length=320, window_step=160)
    mels = fn.mel_filter_bank(spectra, sample_rate=RATE, nfilter=80)
    decibels = fn.to_decibels(mels, reference=1.0, cutoff_db=-100.0)
    return fn.pad(fn.normalize(decibels, axes=[1])), labels


CASES = {"audio-mel": FormatCase(write, graph, batch_size=64, samples=1920)}
