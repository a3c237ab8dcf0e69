"""Batches, element types, errors and the resources that operators run with."""
