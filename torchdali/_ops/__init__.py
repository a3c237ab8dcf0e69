"""The operators, by family. Each has its launcher, kernel and reference beside it."""
