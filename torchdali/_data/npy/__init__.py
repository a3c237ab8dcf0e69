"""NumPy's arrays, and arrays in LZ4 blocks."""
