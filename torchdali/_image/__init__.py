"""Plans for images, and the decoders and kernels that carry them out."""
