// A PNG decoder. In each kernel, one thread block takes one file. _image/decode/png/kernels.py
// launches the kernels in the order of these files.
#include "png_chunks.cuh"
#include "png_inflate.cuh"
#include "png_matches.cuh"
#include "png_filters.cuh"
