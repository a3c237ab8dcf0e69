"""Operators on tensors of any shape."""
