// Affine, perspective and quad warps. The job's matrix maps output coordinates to the source's.
#pragma once

// Pillow adds up steps when it only scales and shifts, which decides a tie.
DEVICE int stepped_index(double step, double shift, int index) {
  double position = shift + step * (index + 0.5);
  if (fabs(position - rint(position)) < 1e-6) {
    for (position = shift + step * 0.5; index; index--) position += step;
  }
  return position < 0 || position > 1e9 ? -1 : (int)position;
}

DEVICE long long fixed_point(double value) { return floor(value * 65536 + 0.5); }

DEVICE long long fixed_point_at(const double* row, int y, int x) {
  long long start = fixed_point(row[2] + row[0] * 0.5 + row[1] * 0.5);
  return start + x * fixed_point(row[0]) + y * fixed_point(row[1]);
}

DEVICE int only_scales(const double* matrix) { return matrix[1] == 0 && matrix[3] == 0; }

typedef struct { double y, x; } Position;

// Where Pillow looks for an output pixel, from the corner of the source.
DEVICE Position position_of(const double* m, int kind, int y, int x) {
  double u = x + 0.5, v = y + 0.5;
  Position at = {PILLOW_FMA(m[3], u, m[4] * v) + m[5], PILLOW_FMA(m[0], u, m[1] * v) + m[2]};
  if (kind == PERSPECTIVE) {
    double depth = PILLOW_FMA(m[6], u, m[7] * v) + 1;
    at.y /= depth, at.x /= depth;
  }
  if (kind == QUAD) {
    at.y = PILLOW_FMA(m[7] * u, v, PILLOW_FMA(m[6], v, PILLOW_FMA(m[5], u, m[4])));
    at.x = PILLOW_FMA(m[3] * u, v, PILLOW_FMA(m[2], v, PILLOW_FMA(m[1], u, m[0])));
  }
  return at;
}

// From v[0] to v[1], and from v[1] to v[2]. The CPU uses them on vectors.
#define LINEAR_BETWEEN(FMA, v, along) FMA(v[1] - v[0], along, v[0])
#define CUBIC_BETWEEN(FMA, v, along)                                                    \
  FMA(FMA(FMA(v[1] - v[0] - v[2] + v[3], along, 2 * (v[0] - v[1]) + v[2] - v[3]), along, \
          v[2] - v[0]),                                                                 \
      along, v[1])

// The value at (y, x), where pixels are centred on whole numbers and the edge repeats.
DEVICE float interpolated(const EffectJob* job, const float* plane, double y, double x) {
  int height = job->source_size[Y], width = job->source_size[X], top = floor(y), left = floor(x);
  double rows[4], row[4];
  if (job->interpolation == BILINEAR) {
    for (int j = 0; j < 2; j++) {
      const float* line = plane + clamped(top + j, height) * width;
      float first = line[clamped(left, width)];
      rows[j] = PILLOW_FMA(line[clamped(left + 1, width)] - first, x - left, first);
    }
    return (int)LINEAR_BETWEEN(PILLOW_FMA, rows, y - top);
  }
  for (int j = 0; j < 4; j++) {
    const float* line = plane + clamped(top + j - 1, height) * width;
    for (int i = 0; i < 4; i++) row[i] = line[clamped(left + i - 1, width)];
    rows[j] = CUBIC_BETWEEN(PILLOW_FMA, row, x - left);
  }
  return bounded((int)CUBIC_BETWEEN(PILLOW_FMA, rows, y - top), 255);
}

// Coordinates are in pixels from the image's corner. Those of an affine warp to the nearest pixel
// must be small enough for the 16.16 arithmetic that Pillow then uses.
DEVICE void warp_as_pillow(const EffectJob* job, int kind, const float* staged, int y, int x,
                           float* pixel) {
  const double* m = job->matrix;
  int height = job->source_size[Y], width = job->source_size[X];
  int nearest = job->interpolation == NEAREST;
  double across, down;
  if (nearest && kind == AFFINE && only_scales(m)) {
    across = stepped_index(m[0], m[2], x), down = stepped_index(m[4], m[5], y);
  } else if (nearest && kind == AFFINE) {
    across = (int)(fixed_point_at(m, y, x) >> 16), down = (int)(fixed_point_at(m + 3, y, x) >> 16);
  } else {
    Position at = position_of(m, kind, y, x);
    across = at.x, down = at.y;
  }
  int inside = across >= 0 && across < width && down >= 0 && down < height;
  for (int c = 0; c < COLOURS; c++) {
    if (c >= job->channels) break;
    const float* plane = staged + c * height * width;
    pixel[c] = !inside   ? job->fill[c]
               : nearest ? plane[(int)down * width + (int)across]
                         : interpolated(job, plane, down - 0.5, across - 0.5);
  }
}

DEVICE float grid_coordinate(const double* row, float u, float v, float last) {
  return fmaf(v, (float)row[1], u * (float)row[0]) + last;
}

// As in grid_sample, the source spans -1 to 1 and is zero outside. With `fades`, the fill value
// is blended in by the share of the taps that are outside.
DEVICE void warp_as_torch(const EffectJob* job, int kind, int type, const float* staged, int y,
                          int x, float* pixel) {
  const double* m = job->matrix;
  int height = job->source_size[Y], width = job->source_size[X];
  float u = x + 0.5f, v = y + 0.5f;
  if (kind == AFFINE) u -= 0.5f * job->size[X], v -= 0.5f * job->size[Y];
  float across = grid_coordinate(m, u, v, m[2]), down = grid_coordinate(m + 3, u, v, m[5]);
  if (kind == PERSPECTIVE) {
    float depth = grid_coordinate(m + 6, u, v, 1);
    across = across / depth - 1, down = down / depth - 1;
  }
  across = fmaf(across + 1, 0.5f * width, -0.5f), down = fmaf(down + 1, 0.5f * height, -0.5f);
  int taps = job->interpolation == NEAREST ? 1 : 2;
  if (taps == 1) across = rintf(across), down = rintf(down);
  float top = floorf(down), left = floorf(across), covered = 0;
  float below = down - top, beside = across - left;
  for (int j = 0; j < taps; j++) {
    for (int i = 0; i < taps; i++) {
      if (!(top + j >= 0 && top + j < height && left + i >= 0 && left + i < width)) continue;
      float weight = (j ? below : 1 - below) * (i ? beside : 1 - beside);
      const float* at = staged + (int)(top + j) * width + (int)(left + i);
      covered += weight;
      for (int c = 0; c < COLOURS; c++) {
        if (c < job->channels) pixel[c] += weight * at[c * height * width];
      }
    }
  }
  for (int c = 0; c < COLOURS; c++) {
    float fill = job->fill[c];
    if (job->fades) pixel[c] = taps == 1 && covered ? pixel[c] : (pixel[c] - fill) * covered + fill;
    if (type == BYTES) pixel[c] = rintf(pixel[c]);
  }
}

DEVICE void warp(const EffectJob* job, int kind, int type, const float* staged, int y, int x,
                 float* pixel) {
  if (type == BYTES && job->pillow) return warp_as_pillow(job, kind, staged, y, x, pixel);
  warp_as_torch(job, kind, type, staged, y, x, pixel);
}
