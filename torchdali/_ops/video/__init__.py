"""Operators that decode videos from memory, and what they share with the video readers."""
