"""Operators that reshape, cut, join and reorder tensors of any rank and type."""
