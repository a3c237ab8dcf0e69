"""Noise, and the artefacts of JPEG compression."""
