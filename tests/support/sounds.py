"""Sounds and audio files for tests."""

import io
import wave

import numpy as np
import pytest

# Of a full scale of 1. Resampling interpolates its window from a table, at places in float32.
RESAMPLING_ERROR = 5e-5


def sound(length, channels=None, seed=0):
    """A tone and noise, as float32 within [-1, 1]."""
    shape = (length,) if channels is None else (length, channels)
    tone = np.sin(np.arange(np.prod(shape)) * (0.1 + 0.07 * seed)).reshape(shape)
    return (0.5 * tone + np.random.default_rng(seed).uniform(-0.3, 0.3, shape)).astype("f4")


def low_sound(length, channels=None, highest=0.04):
    """Tones of up to `highest` cycles a frame that fade in and out, so that none is higher."""
    pitches = highest / (1 + np.arange(channels or 1))
    tones = np.cos(2 * np.pi * np.arange(length)[:, None] * pitches + 1)
    values = (0.7 * tones * np.hanning(length)[:, None] ** 2).astype("f4")
    return values if channels else values[:, 0]


def wav(values, rate=8000):
    """A 16-bit file, without any optional library."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((values[0].size if len(values) else 1, 2, rate, 0, "NONE", ""))
        file.writeframes((values * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def encode(values, container, coding, rate=8000):
    buffer = io.BytesIO()
    pytest.importorskip("soundfile").write(buffer, values, rate, coding, format=container)
    return buffer.getvalue()
