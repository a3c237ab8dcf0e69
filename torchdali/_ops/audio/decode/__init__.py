"""Decodes sound files."""
