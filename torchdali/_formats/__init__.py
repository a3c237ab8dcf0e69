"""Data set indexes, the order in which records are read, and the cache."""
