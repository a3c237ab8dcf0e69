"""Operators that route samples, or hand them to the user's code."""
