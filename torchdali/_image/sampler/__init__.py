"""Crops, resizes, flips and normalises in one pass."""
