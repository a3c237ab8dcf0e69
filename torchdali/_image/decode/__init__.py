"""Decodes windows of images. `router.py` finds the decoder for a file."""
