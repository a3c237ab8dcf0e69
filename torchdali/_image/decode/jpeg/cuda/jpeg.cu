// A JPEG decoder on CUDA cores whose pixels equal libjpeg-turbo's. docs/architecture.md has the
// outline; _image/decode/jpeg/kernels.py launches the kernels in the order of these files.
#include "jpeg_walk.cuh"
#include "jpeg_markers.cuh"
#include "jpeg_huffman.cuh"
#include "jpeg_idct.cuh"
#include "jpeg_progressive.cuh"
#include "jpeg_colour.cuh"
