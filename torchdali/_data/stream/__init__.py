"""Reads large files from start to end, and shuffles their samples in a buffer."""
