// How filters and warps go on beyond the edges of an image, as in _kernels/borders.py.
#pragma once
#include "common.cuh"

// Those from REFLECT_1001 on repeat the image.
enum Border { CONSTANT, CLAMP, REFLECT_1001, REFLECT_101, WRAP };

DEVICE int period_of(int border, int extent) {
  return border == WRAP ? extent : max(2 * extent - 2 * (border == REFLECT_101), 1);
}

// The index that a position within the first period reads.
DEVICE int reflected(int position, int border, int extent, int period) {
  return position < extent ? position : period - position - (border == REFLECT_1001);
}
