// The steps from coefficients to pixels, with the integer arithmetic of libjpeg.
#pragma once
#include "common.cuh"

// One pass of the Loeffler-Ligtenberg-Moschytz inverse DCT with 13-bit constants, which is the
// arithmetic that libjpeg calls "islow". Unsigned, so that damaged data wraps in a defined way.
template <int STRIDE, int SHIFT>
DEVICE void idct_pass(u32* v, u32 bias) {
  u32 rotated = (v[2 * STRIDE] + v[6 * STRIDE]) * 4433;
  u32 inner = rotated - v[6 * STRIDE] * 15137, outer = rotated + v[2 * STRIDE] * 6270;
  u32 sum = (v[0] + v[4 * STRIDE]) * 8192 + bias, difference = (v[0] - v[4 * STRIDE]) * 8192 + bias;
  u32 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  u32 v1 = v[STRIDE], v3 = v[3 * STRIDE], v5 = v[5 * STRIDE], v7 = v[7 * STRIDE];
  u32 all = (v1 + v3 + v5 + v7) * 9633;
  u32 v17 = (v1 + v7) * 7373, v35 = (v3 + v5) * 20995;
  u32 v37 = all - (v3 + v7) * 16069, v15 = all - (v1 + v5) * 3196;
  u32 odd[4] = {v1 * 12299 - v17 + v15, v3 * 25172 - v35 + v37, v5 * 16819 - v35 + v15,
                v7 * 2446 - v17 + v37};
#pragma unroll
  for (int i = 0; i < 4; i++) {
    v[i * STRIDE] = (int)(even[i] + odd[i]) >> SHIFT;
    v[(7 - i) * STRIDE] = (int)(even[i] - odd[i]) >> SHIFT;
  }
}

DEVICE u32 pack_samples(const u32* v) {
  return clamp(v[0], 0, 255) | clamp(v[1], 0, 255) << 8 | clamp(v[2], 0, 255) << 16 |
         (u32)clamp(v[3], 0, 255) << 24;
}

DEVICE void unpack(const u8* samples, int (&values)[4]) {
  u32 word = *(const u32*)samples;
#pragma unroll
  for (int i = 0; i < 4; i++) values[i] = word >> 8 * i & 255;
}

struct Upsampler {
  bool wide, tall;
  int last_row, last_column;

  template <class Header>
  DEVICE Upsampler(const Header& h)
      : wide(h.luma_columns != h.chroma_columns), tall(h.luma_rows != h.chroma_rows),
        last_row((h.height - 1) >> tall), last_column((h.width - 1) >> wide) {}

  // The chroma of the four pixels from (y, x). The rounding alternates as it does in libjpeg.
  template <class Samples>
  DEVICE void operator()(const Samples& plane, int y, int x, int (&out)[4]) const {
    const u8* near = plane.row(y >> tall);
    if (!wide && !tall) return unpack(near + x, out);
    const u8* far = tall ? plane.row(clamp(y / 2 + (y % 2 ? 1 : -1), 0, last_row)) : near;
    int values[4];
    if (!wide) {
      unpack(near + x, out);
      unpack(far + x, values);
#pragma unroll
      for (int i = 0; i < 4; i++) out[i] = (3 * out[i] + values[i] + 1 + y % 2) >> 2;
    } else if (last_column < 2) {  // libjpeg just repeats the samples of so narrow a plane.
#pragma unroll
      for (int i = 0; i < 4; i++) out[i] = near[min((x + i) / 2, last_column)];
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        int column = clamp(x / 2 - 1 + i, 0, last_column);
        values[i] = 3 * near[column] + far[column];
      }
      int even = tall ? 8 : 4, odd = tall ? 7 : 8;
      out[0] = (3 * values[1] + values[0] + even) >> 4;
      out[1] = (3 * values[1] + values[2] + odd) >> 4;
      out[2] = (3 * values[2] + values[1] + even) >> 4;
      out[3] = (3 * values[2] + values[3] + odd) >> 4;
    }
  }
};

DEVICE u32 to_rgbx(int luma, int blue, int red) {
  blue -= 128, red -= 128;
  int base = (luma << 16) + 32768;
  return clamp((base + 91881 * red) >> 16, 0, 255) |
         clamp((base - 22554 * blue - 46802 * red) >> 16, 0, 255) << 8 |
         clamp((base + 116130 * blue) >> 16, 0, 255) << 16;
}
