// Chroma upsampling by libjpeg's "fancy" triangle filter, and its conversion from YCbCr to RGB.
#pragma once
#include "jpeg_arithmetic.cuh"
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
