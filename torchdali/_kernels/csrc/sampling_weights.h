// Resize weights as Pillow and torch define them, tabulated once for each output row and column.
//
// Unlike DALI's filters they stop at the image's edge. Bytes are filtered along one axis, rounded,
// and then filtered along the other, in Pillow's fixed-point arithmetic and so with its results.
#pragma once
#include "sampling.h"

// Mirrored by TableFilter in _kernels/sampling_plan.py.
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

DEVICE int nearest_source(int filter, int index, double scale) {
  if (filter == NEAREST_CORNER) return index * (float)scale;
  if (filter == NEAREST_CENTRE) return (index + 0.5f) * (float)scale;
  double centre = (index + 0.5) * scale;
  if (fabs(centre - rint(centre)) > 1e-3) return centre;
  // Pillow adds up steps, which decides a tie.
  for (centre = scale / 2; index; index--) centre += scale;
  return centre;
}

// Fills the entry of output index i. Its fields are `pitch` apart.
DEVICE void tabulate(const SamplingJob* job, int axis, int i, int fixed_point, Weight* entry,
                     long long pitch) {
  int filter = job->filter[axis], limit = job->source_extent[axis];
  int index = resampled_index(job, axis, i);
  entry[FIRST_TAP * pitch].fixed = entry[TAP_COUNT * pitch].fixed = 0;
  if (index < 0 || index >= job->extent[axis]) return;

  double scale = (double)limit / job->extent[axis], centre = (index + 0.5) * scale;
  double width = filter < NARROW_TRIANGLE && scale > 1 ? scale : 1, per_width = 1 / width;
  double radius = width * (filter == BOX                                     ? 0.5
                           : filter == LANCZOS                               ? 3
                           : filter == CATMULL_ROM || filter == NARROW_CUBIC ? 2
                                                                             : 1);
  int reach_from = floor(centre - radius + 0.5), reach_to = floor(centre + radius + 0.5);
  if (filter >= NEAREST_PILLOW) reach_to = (reach_from = nearest_source(filter, index, scale)) + 1;
  int first = reach_from < 0 ? 0 : reach_from < limit ? reach_from : limit - 1;
  int end = reach_to < limit ? reach_to : limit;
  entry[FIRST_TAP * pitch].fixed = first - job->stored_from[axis];
  entry[TAP_COUNT * pitch].fixed = end - first;

  double total = filter == NARROW_CUBIC;
  for (int k = first; k < end && filter != NARROW_CUBIC; k++) {
    total += table_weight(filter, (k - centre + 0.5) * per_width);
  }
  for (int k = first; k < end; k++) {
    double weight = table_weight(filter, (k - centre + 0.5) * per_width);
    if (filter == NARROW_CUBIC) {  // This one repeats the edge.
      for (int j = reach_from; k == first && j < k; j++) {
        weight += table_weight(filter, j - centre + 0.5);
      }
      for (int j = end; k == end - 1 && j < reach_to; j++) {
        weight += table_weight(filter, j - centre + 0.5);
      }
    }
    weight = end - first == 1 ? 1 : weight / total;
    Weight* slot = entry + (WEIGHTS + k - first) * pitch;
    if (fixed_point) slot->fixed = weight * (1 << WEIGHT_BITS) + (weight < 0 ? -0.5 : 0.5);
    if (!fixed_point) slot->real = weight;
  }
}
