"""Operators on the colours of images."""
