// What the CPU and CUDA samplers share.
#pragma once

#ifndef DEVICE
#define DEVICE static inline
#endif
#ifndef MAY_FOLD
#define MAY_FOLD 1
#endif

enum { MAX_CHANNELS = 4 };
enum { Y, X };
enum Filter { NEAREST, LINEAR, CUBIC, LANCZOS3, TRIANGULAR, GAUSSIAN };  // DALI's numbers
enum Border { CONSTANT, CLAMP, REFLECT_1001, REFLECT_101, WRAP };

// One output image. Pairs are (y, x); offsets and strides count elements.
//
// Output index i shows index `first + direction * i` of the resampled image, or the border where
// that lies outside [0, extent). Resampled index j is centred on source coordinate
// `origin + (j + 0.5) * step`. Source index k is stored at `clamp(k - stored_from, 0, stored - 1)`.
// `tables`, `source_extent`, `taps`, `y_first`, `short_weights` and `box_size` are for
// sampling_weights.h. A `box_size` of 0 stands for the whole source.
typedef struct {
  long long source, source_stride[2], source_channel_stride;
  long long target, target_stride[2], target_channel_stride, tables[2];
  int size[2], first[2], direction[2], extent[2], stored_from[2], stored[2], filter[2];
  int source_extent[2], taps[2], channels, target_channels, border, y_first, short_weights;
  float origin[2], step[2], radius[2], box_size[2];
  float mean[4], gain[4], fill[4], shift;  // for each of MAX_CHANNELS
} SamplingJob;

// The source pixels under one output pixel, along one axis.
typedef struct {
  int first;
  float distance;  // from the filter's centre to the first one
} Taps;

// Only a constant border leaves it outside [0, extent).
DEVICE int resampled_index(const SamplingJob* job, int axis, int output_index) {
  int index = job->first[axis] + job->direction[axis] * output_index, extent = job->extent[axis];
  if (!MAY_FOLD || job->border == CONSTANT || (index >= 0 && index < extent)) return index;
  if (job->border == CLAMP || extent == 1) return index < 0 ? 0 : extent - 1;
  int period = job->border == WRAP ? extent : 2 * extent - 2 * (job->border == REFLECT_101);
  index = (index % period + period) % period;
  return index < extent ? index : period - index - (job->border == REFLECT_1001);
}

DEVICE int tap_count(const SamplingJob* job, int axis) {
  return job->filter[axis] == NEAREST ? 1 : (int)ceilf(2 * job->radius[axis]);
}

// DALI finds the nearest row by adding up steps. Doing so at ties alone picks the same rows
// without the drift that such a sum has in large images.
DEVICE float nearest_row(const SamplingJob* job, int index, float centre) {
  float edge = rintf(centre), sum = fmaf(0.5f, job->step[Y], job->origin[Y]);
  if (fabsf(centre - edge) > 0.01f) return floorf(centre);
  for (int i = 0; i < index; i++) sum += job->step[Y];
  return sum < edge ? edge - 1 : edge;
}

DEVICE Taps taps_of(const SamplingJob* job, int axis, int filter, int index) {
  // Rounded step by step as in DALI, which decides the nearest pixel and a Gaussian's tail at a
  // tie.
  float step = job->step[axis], origin = job->origin[axis];
  float centre = (index + 0.5f) * step + origin;
  float edge = index * step + (origin + (0.5f * step - 0.5f - job->radius[axis]));
  float first = filter != NEAREST ? ceilf(edge)
                : axis == Y       ? nearest_row(job, index, centre)
                                  : floorf(centre);
  Taps taps = {(int)first, first + 0.5f - centre};
  return taps;
}

DEVICE int stored_index(const SamplingJob* job, int axis, int source_index) {
  int index = source_index - job->stored_from[axis], last = job->stored[axis] - 1;
  return index < 0 ? 0 : index > last ? last : index;
}

// The unnormalised weight at `x` radii from the centre.
DEVICE float filter_weight(int filter, float x) {
  x = fabsf(x);
  if (filter == LINEAR) return fmaxf(1 - x, 0);
  if (filter == NEAREST) return 1;
  if (filter == GAUSSIAN) return x <= 1 ? expf(-4 * x * x) : fmaxf(33 - 32 * x, 0) * expf(-4.f);
  if (x >= 1) return 0;
  if (filter == CUBIC) {
    x *= 2;
    return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((-0.5f * x + 2.5f) * x - 4) * x + 2;
  }
  x *= 3.14159265f;
  return x < 1e-4f ? 1 : sinf(3 * x) * sinf(x) / (3 * x * x);
}
