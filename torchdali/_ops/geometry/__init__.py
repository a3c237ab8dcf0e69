"""Warps of images, and the matrices and coordinates that go with them."""
