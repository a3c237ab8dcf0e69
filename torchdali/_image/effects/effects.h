// Changes to an image that keep its place in memory. Shared by the CPU and CUDA back ends.
//
// A job has three phases: `measure` fills its table, `stage` copies the pixels that it cannot
// change in place, and `write` makes the new ones. Each follows torchvision's arithmetic for
// tensors, or Pillow's if the job says so, including where they truncate instead of rounding.
//
// The includer defines read_value and write_value for an element type, and COUNT for histograms.
#pragma once
#include "pillow_fma.h"

enum { Y, X };
enum { LEVELS = 256, COLOURS = 3 };
enum Element { BYTES, REALS };
// Mirrored in effects.py. The order groups them by the phases they need.
enum Kind {
  ERASE, NOISE, BOX_BLUR, PERMUTE, GRAY, SATURATION, HUE,
  BRIGHTNESS, SOLARIZE, POSTERIZE, INVERT, POINT,
  CONTRAST, AUTOCONTRAST, CUT_AUTOCONTRAST, EQUALIZE,
  BLUR, SHARPNESS, FILTER, AFFINE, PERSPECTIVE, QUAD,
};
enum Interpolation { NEAREST, BILINEAR, BICUBIC };

// Pairs are (y, x), and strides count elements. A warp reads `source_size` pixels.
//
// These kinds are only for Pillow's bytes:
//   BOX_BLUR          see effects_box.h
//   PERMUTE           channel c shows channel `numbers[c]`
//   POINT             `table` has 256 bytes for each channel
//   CUT_AUTOCONTRAST  ignores the `numbers[0]` darkest and the `numbers[1]` brightest values
//   FILTER            `table` has a square of float weights, and the sums start at `value`
typedef struct {
  long long source, target, table, scratch;  // JobHeader of jobs.cuh; the image is at `target`
  unsigned long long seed;
  double value, matrix[8];
  int kind, pillow, channels, interpolation, size[2], source_size[2], radius[2];
  int stride[2], channel_stride, numbers[3], fades;  // for `fades`, see effects_warp.h
  float fill[3];
} EffectJob;

typedef float Table[COLOURS][LEVELS];
typedef struct { double gray; float low[COLOURS], high[COLOURS]; } Totals;

DEVICE int maps_values(int kind) { return kind >= BRIGHTNESS && kind <= EQUALIZE; }
DEVICE int needs_totals(int kind) { return kind >= CONTRAST && kind <= EQUALIZE; }
DEVICE int needs_staging(int kind) { return kind >= BLUR; }

DEVICE float bounded(float value, float high) {
  return value < 0 ? 0 : value > high ? high : value;
}

// Offsets within one image fit 32 bits; the launcher makes sure of that.
DEVICE int offset_of(const EffectJob* job, int y, int x, int c) {
  return y * job->stride[Y] + x * job->stride[X] + c * job->channel_stride;
}

// For an edge that repeats.
DEVICE int clamped(int index, int extent) {
  return index < 0 ? 0 : index < extent ? index : extent - 1;
}

#include "effects_box.h"
#include "effects_colour.h"
#include "effects_warp.h"

DEVICE void read_pixel(const EffectJob* job, int type, const void* image, int y, int x,
                       float* pixel) {
  for (int c = 0; c < COLOURS; c++) {
    pixel[c] = read_value(image, type, offset_of(job, y, x, c < job->channels ? c : 0));
  }
}

DEVICE Totals no_totals(void) {
  Totals totals = {0, {3e38f, 3e38f, 3e38f}, {-3e38f, -3e38f, -3e38f}};
  return totals;
}

DEVICE void tally(const EffectJob* job, int kind, int type, const void* image, int y, int x,
                  Totals* totals, int (*histogram)[LEVELS]) {
  float pixel[COLOURS];
  read_pixel(job, type, image, y, x, pixel);
  if (kind == CONTRAST) totals->gray += job->channels == 1 ? pixel[0] : gray_of(job, type, pixel);
  for (int c = 0; c < COLOURS; c++) {
    if (kind >= CUT_AUTOCONTRAST) COUNT(histogram[c][byte_of(type, pixel[c])]);
    if (kind == AUTOCONTRAST && pixel[c] < totals->low[c]) totals->low[c] = pixel[c];
    if (kind == AUTOCONTRAST && pixel[c] > totals->high[c]) totals->high[c] = pixel[c];
  }
}

// Fills row c of the table: what `map_value` needs of that channel, or a blur's taps on that axis.
DEVICE void summarise(const EffectJob* job, int c, const Totals* totals, const int* histogram,
                      float* row) {
  int pixels = job->size[Y] * job->size[X];
  if (job->kind == CONTRAST) {
    row[0] = job->pillow ? (int)(totals->gray / pixels + 0.5) : totals->gray / pixels;
  }
  if (job->kind == AUTOCONTRAST) row[0] = totals->low[c], row[1] = totals->high[c];
  if (job->kind == CUT_AUTOCONTRAST) uncut_range(histogram, job->numbers, row);
  if (job->kind == EQUALIZE) equalising_levels(histogram, pixels, row);
  if (job->kind == BLUR && c <= X) {
    float sum = 0;
    for (int k = 0; k <= 2 * job->radius[c]; k++) {
      float distance = (k - job->radius[c]) / (float)job->value;
      sum += row[k] = expf(-0.5f * distance * distance);
    }
    for (int k = 0; k <= 2 * job->radius[c]; k++) row[k] /= sum;
  }
}

// For an index that is less than `extent` outside.
DEVICE int reflected(int index, int extent) {
  return index < 0 ? -index : index < extent ? index : 2 * extent - 2 - index;
}

// Staged pixels are planes of floats. Those of a blur are already blurred along x.
DEVICE void stage_pixel(const EffectJob* job, int kind, int type, const void* image,
                        const Table table, int y, int x, float* staged) {
  int height = job->source_size[Y], width = job->source_size[X], radius = job->radius[X];
  for (int c = 0; c < job->channels; c++) {
    float value = kind == BLUR ? 0 : read_value(image, type, offset_of(job, y, x, c));
    for (int k = 0; kind == BLUR && k <= 2 * radius; k++) {
      int column = reflected(x + k - radius, width);
      value += table[X][k] * read_value(image, type, offset_of(job, y, column, c));
    }
    staged[(c * height + y) * width + x] = value;
  }
}

DEVICE float blurred(const EffectJob* job, int type, const Table table, const float* plane, int y,
                     int x) {
  float sum = 0;
  for (int k = 0, radius = job->radius[Y]; k <= 2 * radius; k++) {
    sum += table[Y][k] * plane[reflected(y + k - radius, job->size[Y]) * job->size[X] + x];
  }
  return type == BYTES ? rintf(sum) : sum;
}

DEVICE float sharpened(const EffectJob* job, int type, const float* plane, int y, int x) {
  int width = job->size[X];
  const float* at = plane + y * width + x;
  if (job->size[Y] <= 2 || width <= 2) return *at;
  if (!y || !x || y == job->size[Y] - 1 || x == width - 1) return bounded(*at, full_scale(type));
  float smooth = 4 * *at;
  for (int row = -width; row <= width; row += width) smooth += at[row - 1] + at[row] + at[row + 1];
  smooth = type == BYTES ? rintf(smooth / 13) : smooth / 13;
  if (job->pillow) return blended(job, type, *at, smooth);
  return bounded(fmaf(smooth - *at, (float)(1 - job->value), *at), full_scale(type));
}

// Where Pillow fuses, it rounds the second product of a row, and fuses the first with that.
DEVICE int term_of(int step) {
#ifdef PILLOW_FUSES
  if (step < 2) return 1 - step;
#endif
  return step;
}

// The weights' first row is for the lowest pixels. The order of the sums decides some results.
DEVICE float filtered(const EffectJob* job, const float* plane, int y, int x) {
  int radius = job->radius[X], width = job->size[X];
  const float *at = plane + y * width + x, *weight = (const float*)job->table;
  if (y < radius || x < radius || y >= job->size[Y] - radius || x >= width - radius) return *at;
  float sum = job->value;
  for (int j = radius; j >= -radius; j--) {
    float row = 0;
    for (int i = -radius; i <= radius; i++, weight++) {
      int shift = term_of(i + radius) - (i + radius);
      row = PILLOW_FMAF(at[j * width + i + shift], weight[shift], row);
    }
    sum += row;
  }
  return bounded(sum, 255);
}

// A standard normal number that depends on its arguments alone.
DEVICE float noise_at(unsigned long long seed, int index) {
  unsigned long long bits = seed + 0x9E3779B97F4A7C15ull * (index + 1ll);
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  bits ^= bits >> 31;
  float radius = sqrtf(-2 * logf(((int)(bits >> 40) + 1) / 16777216.f));
  return radius * cosf((int)(bits & 0xFFFFFF) * (6.2831853f / 16777216.f));
}

DEVICE void write_pixel(const EffectJob* job, int kind, int type, void* image, const Table table,
                        const float* staged, int y, int x) {
  float pixel[COLOURS] = {0, 0, 0};
  if (kind >= GRAY && !needs_staging(kind)) read_pixel(job, type, image, y, x, pixel);
  for (int c = 0; type == BYTES && kind == PERMUTE && c < COLOURS; c++) {
    pixel[c] = read_value(image, type, offset_of(job, y, x, job->numbers[c]));
  }
  if (kind == GRAY || kind == SATURATION || kind == HUE) map_colour(job, kind, type, pixel);
  if (kind >= AFFINE) warp(job, kind, type, staged, y, x, pixel);
  for (int c = 0; c < COLOURS; c++) {
    if (c >= job->channels) break;
    int plane = c * job->size[Y] * job->size[X];
    if (kind == ERASE) pixel[c] = job->fill[c];
    if (kind == NOISE) pixel[c] = noise_at(job->seed, plane + y * job->size[X] + x);
    if (maps_values(kind)) pixel[c] = map_value(job, kind, type, table, c, pixel[c]);
    if (kind == BLUR) pixel[c] = blurred(job, type, table, staged + plane, y, x);
    if (kind == SHARPNESS) pixel[c] = sharpened(job, type, staged + plane, y, x);
    if (type == BYTES && kind == FILTER) pixel[c] = filtered(job, staged + plane, y, x);
    write_value(image, type, offset_of(job, y, x, c), pixel[c]);
  }
}
