"""Moving elements without looking at them. Kernels here only know the size of an element."""
