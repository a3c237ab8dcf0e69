"""Operators that work on the neighbourhood of each pixel."""
