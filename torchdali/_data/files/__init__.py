"""Folders and lists of files."""
