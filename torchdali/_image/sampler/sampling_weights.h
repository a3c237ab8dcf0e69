// Resize weights as Pillow and torch define them, tabulated once for each output row and column.
//
// Unlike DALI's filters they stop at the image's edge. Bytes are filtered along one axis, rounded,
// and then filtered along the other, in their fixed-point arithmetic and so with their results.
#pragma once
#include "pillow_fma.h"
#include "sampling.h"

// Mirrored by TableFilter in _image/sampler/sampling_plan.py.
enum TableFilter {
  BOX = 8, TRIANGLE, HAMMING, CATMULL_ROM, LANCZOS,  // widened when shrinking
  NARROW_TRIANGLE, NARROW_CUBIC,
  NEAREST_PILLOW, NEAREST_CORNER, NEAREST_CENTRE,
};
// An entry has the first tap's stored index, the number of taps, and their weights.
enum { FIRST_TAP, TAP_COUNT, WEIGHTS };
enum { WEIGHT_BITS = 22, HALF_LEVEL = 1 << (WEIGHT_BITS - 1) };

typedef union { int fixed; float real; } Weight;

DEVICE int level_of(int sum) {
  sum >>= WEIGHT_BITS;
  return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

DEVICE double sinc(double x) {
  x *= 3.14159265358979323846;
  return x == 0 ? 1 : sin(x) / x;
}

DEVICE double table_weight(int filter, double x) {
  if (filter == BOX) return x > -0.5 && x <= 0.5;
  x = fabs(x);
  if (filter == TRIANGLE || filter == NARROW_TRIANGLE) return x < 1 ? 1 - x : 0;
  if (filter == LANCZOS) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  if (filter == HAMMING) {
    return x == 0 ? 1 : x < 1 ? sinc(x) * (0.54f + 0.46f * cos(x * 3.14159265358979323846)) : 0;
  }
  double a = filter == CATMULL_ROM ? -0.5 : -0.75;
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

DEVICE int nearest_source(int filter, int index, double origin, double scale) {
  if (filter == NEAREST_CORNER) return index * (float)scale;
  if (filter == NEAREST_CENTRE) return (index + 0.5f) * (float)scale;
  double centre = origin + (index + 0.5) * scale;
  if (fabs(centre - rint(centre)) > 1e-3) return centre;
  // Pillow adds up steps, which decides a tie.
  for (centre = origin + scale / 2; index; index--) centre += scale;
  return centre;
}

// The source pixels under one resampled pixel. `reach` may go past the image.
typedef struct {
  int filter, first, end, reach[2];
  double centre, per_width, total;
} Span;

DEVICE double raw_weight(const Span* span, int k) {
  return table_weight(span->filter, (k - span->centre + 0.5) * span->per_width);
}

DEVICE Span span_of(const SamplingJob* job, int axis, int index) {
  int filter = job->filter[axis], limit = job->source_extent[axis];
  double length = job->box_size[axis] ? (double)job->box_size[axis] : limit;
  double scale = length / job->extent[axis], origin = job->origin[axis];
  double centre = PILLOW_FMA(index + 0.5, scale, origin);
  double width = filter < NARROW_TRIANGLE && scale > 1 ? scale : 1;
  int is_cubic = filter == CATMULL_ROM || filter == NARROW_CUBIC;
  double radius = width * (filter == BOX ? 0.5 : filter == LANCZOS ? 3 : is_cubic ? 2 : 1);
  int from = floor(centre - radius + 0.5), to = floor(centre + radius + 0.5);
  if (filter >= NEAREST_PILLOW) from = nearest_source(filter, index, origin, scale), to = from + 1;
  int first = from < 0 ? 0 : from < limit ? from : limit - 1, end = to < limit ? to : limit;
  Span span = {filter, first, end, {from, to}, centre, 1 / width, filter == NARROW_CUBIC};
  for (int k = first; k < end && filter != NARROW_CUBIC; k++) span.total += raw_weight(&span, k);
  return span;
}

DEVICE double weight_of(const Span* span, int k) {
  if (span->end - span->first == 1 && span->filter >= NARROW_TRIANGLE) return 1;
  if (span->total == 0) return 0;  // A tie can leave a box without pixels.
  if (span->filter != NARROW_CUBIC) return raw_weight(span, k) / span->total;
  // This one repeats the edge.
  int from = k == span->first ? span->reach[0] : k;
  int to = k == span->end - 1 ? span->reach[1] : k + 1;
  double sum = 0;
  for (int j = from; j < to; j++) sum += raw_weight(span, j);
  return sum;
}

// torch keeps weights in 16 bits, with as many after the point as the axis's largest allows.
// This looks at every `stride`-th index from `index` on.
DEVICE int weight_bits(const SamplingJob* job, int axis, int index, int stride) {
  int bits = WEIGHT_BITS;
  for (; job->short_weights && index < job->extent[axis]; index += stride) {
    Span span = span_of(job, axis, index);
    for (int k = span.first; k < span.end; k++) {
      for (double weight = weight_of(&span, k); weight * (1 << bits) + 0.5 >= 1 << 15;) bits--;
    }
  }
  return bits;
}

// For Pillow's `reduce`: the stored pixels under an output index, which must show the image.
typedef struct { int first, count; } Block;

DEVICE Block block_of(const SamplingJob* job, int axis, int i) {
  int step = job->step[axis], first = resampled_index(job, axis, i) * step;
  int rest = job->source_extent[axis] - first;
  Block block = {first - job->stored_from[axis], step < rest ? step : rest};
  return block;
}

// Pillow multiplies by a truncated reciprocal, so this can be below the nearest level.
DEVICE int mean_of(unsigned sum, int pixels) {
  return (sum + pixels / 2) * (unsigned)(16777216.f / pixels) >> 24;
}

// Fills the entry of output index i, whose fields are `pitch` apart. Weights are rounded to `bits`
// after the point, or are real if that is 0.
DEVICE void tabulate(const SamplingJob* job, int axis, int i, int bits, Weight* entry,
                     long long pitch) {
  int index = resampled_index(job, axis, i);
  entry[FIRST_TAP * pitch].fixed = entry[TAP_COUNT * pitch].fixed = 0;
  if (index < 0 || index >= job->extent[axis]) return;
  Span span = span_of(job, axis, index);
  entry[FIRST_TAP * pitch].fixed = span.first - job->stored_from[axis];
  entry[TAP_COUNT * pitch].fixed = span.end - span.first;
  for (int k = span.first; k < span.end; k++) {
    double weight = weight_of(&span, k);
    int rounded = weight * (1 << bits) + (weight < 0 ? -0.5 : 0.5);
    Weight* slot = entry + (WEIGHTS + k - span.first) * pitch;
    if (bits) slot->fixed = rounded * (1 << (WEIGHT_BITS - bits));
    if (!bits) slot->real = weight;
  }
}
