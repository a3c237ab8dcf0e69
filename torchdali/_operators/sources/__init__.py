"""Operators that produce data."""
