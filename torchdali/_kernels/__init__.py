"""Compiles, loads and launches kernels, and chains those that take one job for each sample."""
