"""Cheaper ways to the same batches, for work that allows them."""
