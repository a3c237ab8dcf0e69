"""JPEG: its headers, the CUDA decoder, and nvJPEG."""
