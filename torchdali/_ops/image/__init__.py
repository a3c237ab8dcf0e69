"""Operators on images, sequences and volumes."""
