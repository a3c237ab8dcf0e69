"""CUDA kernels and the native host helper, each beside a twin in plain Python."""
