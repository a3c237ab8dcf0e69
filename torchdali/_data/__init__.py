"""Readers. Each format has a folder, with its parser and its reader."""
