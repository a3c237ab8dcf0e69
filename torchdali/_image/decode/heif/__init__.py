"""AVIF and HEIC files."""
