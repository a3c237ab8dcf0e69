"""Kernels for sound and spectra."""
