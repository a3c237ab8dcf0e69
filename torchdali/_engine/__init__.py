"""Turns a graph into a stream of batches."""
