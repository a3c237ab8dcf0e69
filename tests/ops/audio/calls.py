import numpy as np
from support.sounds import sound, wav

from examples import Example

SOUNDS = [sound(length, seed=seed) for seed, length in enumerate((300, 77, 530))]
SPECTRA = [sound(9, frames, seed=frames) ** 2 for frames in (5, 12, 3)]
FILES = [np.frombuffer(wav(values), np.uint8).copy() for values in SOUNDS]


def real(inputs, kernel, layout=None, refuses_empty=False, **arguments):
    return Example([inputs], arguments, layout, f"audio_{kernel}", 1e-5, refuses_empty)


EXAMPLES = {
    "AudioResample": real(SOUNDS, "resampling", in_rate=441, out_rate=160),
    "MFCC": real(SPECTRA, "bands", "ft", True, n_mfcc=4, lifter=3),
    "MelFilterBank": real(SPECTRA, "bands", "ft", True, nfilter=4, sample_rate=8000),
    "NonsilentRegion": Example(
        [SOUNDS], {"window_length": 8, "cutoff_db": -1}, None, "audio_silence"
    ),
    "PowerSpectrum": real(SOUNDS, "magnitudes", None, True, nfft=128),
    "PreemphasisFilter": real(SOUNDS, "preemphasis", border="reflect"),
    "Spectrogram": real(SOUNDS, "magnitudes", None, True, window_length=32, window_step=12),
    "ToDecibels": real(SPECTRA, "decibels", "ft", cutoff_db=-30),
    "decoders.Audio": Example([FILES], {"downmix": True}, None, "audio_pcm", refuses_empty=True),
}
