"""Pillow: the reader of all other formats, and a tool for those that have a folder."""
