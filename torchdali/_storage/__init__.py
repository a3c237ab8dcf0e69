"""Reads bytes and text from local files and from URLs."""
