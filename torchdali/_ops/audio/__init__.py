"""Operators on sound and spectra."""
