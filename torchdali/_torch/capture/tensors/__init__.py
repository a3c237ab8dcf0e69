"""Tensors whose values are deferred."""
