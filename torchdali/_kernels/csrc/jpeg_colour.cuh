// Chroma upsampling by libjpeg's "fancy" triangle filter, and its conversion from YCbCr to RGB.
#pragma once
#include "jpeg_batch.cuh"

constexpr int COLOUR_THREADS = 256;

// A plane addressed by coordinates in the whole component.
struct Samples {
  const u8* origin;
  int pitch;

  DEVICE Samples(const Batch& batch, int index, int component) {
    Plane plane(batch, index, component);
    const Image& image = batch.images[index];
    pitch = 8 * plane.columns;
    origin = plane.samples - (i64)image.first_mcu[0] * 8 * plane.mcu_rows * pitch -
             image.first_mcu[1] * 8 * plane.mcu_columns;
  }

  DEVICE const u8* row(int y) const { return origin + (i64)y * pitch; }
};

DEVICE void unpack(const u8* samples, int (&values)[4]) {
  u32 word = *(const u32*)samples;
#pragma unroll
  for (int i = 0; i < 4; i++) values[i] = word >> 8 * i & 255;
}

struct Upsampler {
  bool wide, tall;
  int last_row, last_column;

  DEVICE Upsampler(const JpegHeader& h)
      : wide(h.luma_columns != h.chroma_columns), tall(h.luma_rows != h.chroma_rows),
        last_row((h.height - 1) >> tall), last_column((h.width - 1) >> wide) {}

  // The chroma of the four pixels from (y, x). The rounding alternates as it does in libjpeg.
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

KERNEL(COLOUR_THREADS) convert_colour(Batch batch) {
  int tile, index = batch.locate(COLOUR_TILES, tile);
  const Status& status = batch.statuses[index];
  if (status.bad_markers || status.bad_codes || status.out_of_range) {
    if (tile == 0 && threadIdx.x == 0) batch.rejected[index] = 1;
    return;
  }
  const JpegHeader& h = batch.headers[index];
  const Image& image = batch.images[index];
  Samples lumas(batch, index, 0), blues(batch, index, 1), reds(batch, index, 2);
  Upsampler upsample(h);
  bool gray = h.components == 1 || batch.luma_only;
  int top = image.corner[0], left = image.corner[1];
  u32 row_quads = image.size[1] / 4;
  u32 end = min((tile + 1) * COLOUR_TILE, image.size[0] * (int)row_quads);
  uint4* out = (uint4*)(batch.pixels + image.pixels_at);
  for (u32 quad = tile * COLOUR_TILE + threadIdx.x; quad < end; quad += COLOUR_THREADS) {
    int y = top + quad / row_quads, x = left + quad % row_quads * 4;
    int luma[4], blue[4] = {128, 128, 128, 128}, red[4] = {128, 128, 128, 128};
    unpack(lumas.row(y) + x, luma);
    if (!gray) upsample(blues, y, x, blue), upsample(reds, y, x, red);
    out[quad] = make_uint4(to_rgbx(luma[0], blue[0], red[0]), to_rgbx(luma[1], blue[1], red[1]),
                           to_rgbx(luma[2], blue[2], red[2]), to_rgbx(luma[3], blue[3], red[3]));
  }
}
