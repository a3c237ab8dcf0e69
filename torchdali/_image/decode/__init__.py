"""Decodes windows of images. A format is one folder: see `interface.py`, then `router.py`."""
