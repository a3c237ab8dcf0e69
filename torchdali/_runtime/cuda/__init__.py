"""What we use of CUDA's driver: our own streams and scratch memory."""
