// The CPU sampler for uint8 images: crop, resize, flip, normalise and transpose in one pass.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "sampling.h"

enum Target { UINT8 = 0, FLOAT16 = 8, FLOAT32 = 9 };  // DALI's numbers

typedef float Pixel __attribute__((vector_size(16), aligned(4), may_alias));

static inline uint16_t to_half(float value) {
  union { float real; uint32_t bits; } x = {value};
  uint16_t sign = x.bits >> 16 & 0x8000;
  if (value != value) return 0x7E00;
  x.real = fminf(fabsf(value), 65504);
  if (x.real < 0x1p-14f) return sign | (uint16_t)rintf(x.real * 0x1p24f);
  return sign | (x.bits - (112u << 23) + 0xFFF + (x.bits >> 13 & 1)) >> 13;
}

static inline void store(void* target, int type, int64_t at, float value) {
  if (type == FLOAT32) ((float*)target)[at] = value;
  if (type == FLOAT16) ((uint16_t*)target)[at] = to_half(value);
  if (type == UINT8) ((uint8_t*)target)[at] = roundf(value > 255 ? 255 : value > 0 ? value : 0);
}

// Writes the stored index and the normalised weight of each tap of output index i.
static inline void weigh(const SamplingJob* job, int axis, int i, int* indices, float* weights) {
  Taps taps = taps_of(job, axis, job->filter[axis], job->first[axis] + job->direction[axis] * i);
  int count = tap_count(job, axis);
  float sum = 0, per_radius = 1 / job->radius[axis];
  for (int k = 0; k < count; k++) {
    indices[k] = stored_index(job, axis, taps.first + k);
    sum += weights[k] = filter_weight(job->filter[axis], (taps.distance + k) * per_radius);
  }
  for (int k = 0; k < count; k++) weights[k] /= sum;
}

// The output indices [*begin, *end) that show the image and not the fill value.
static inline void visible(const SamplingJob* job, int axis, int* begin, int* end) {
  int size = job->size[axis], first = job->first[axis];
  int low = job->direction[axis] > 0 ? -first : first - job->extent[axis] + 1;
  int high = low + job->extent[axis];
  *begin = low < 0 ? 0 : low > size ? size : low;
  *end = high < *begin ? *begin : high > size ? size : high;
}

// Floats from one pixel to the next in a blended row; 0 if the channels must be gathered.
static inline int interleaved_pitch(const SamplingJob* job) {
  int64_t stride = job->source_stride[X];
  return job->source_channel_stride == 1 && stride >= job->channels && stride <= 4 ? stride : 0;
}

static inline void blend_rows(const SamplingJob* job, const uint8_t* image, const int* rows,
                              const float* weights, float* restrict blend) {
  int pitch = interleaved_pitch(job), width = job->stored[X];
  int64_t length = (int64_t)(width - 1) * (pitch ? pitch : 4) + job->channels;
  memset(blend, 0, length * sizeof(float));
  for (int k = 0, count = tap_count(job, Y); k < count; k++) {
    const uint8_t* restrict row = image + rows[k] * job->source_stride[Y];
    float weight = weights[k];
    if (weight == 0) continue;
    if (pitch) {
      for (int64_t i = 0; i < length; i++) blend[i] += weight * row[i];
      continue;
    }
    for (int c = 0; c < job->channels; c++) {
      const uint8_t* plane = row + c * job->source_channel_stride;
      for (int64_t x = 0; x < width; x++) {
        blend[4 * x + c] += weight * plane[x * job->source_stride[X]];
      }
    }
  }
}

// Once a value is rounded to a byte, the whole conversion is a table look-up.
#define LOOK_UP(Type)                                                        \
  for (int x = begin; x < end; x++) {                                        \
    ((Type*)target)[at + x * stride] = ((const Type*)table)[levels[4 * x]];  \
  }

static inline void look_up(const void* table, const uint8_t* levels, int begin, int end,
                           void* target, int type, int64_t at, int64_t stride) {
  if (type == FLOAT32) LOOK_UP(float)
  if (type == FLOAT16) LOOK_UP(uint16_t)
  if (type == UINT8) LOOK_UP(uint8_t)
}

static inline float normalised(const SamplingJob* job, int channel, float value) {
  return fmaf(value - job->mean[channel], job->gain[channel], job->shift);
}

CLONED_FOR_AVX2
static bool sample_image(const SamplingJob* job, const uint8_t* source, void* target, int type,
                         bool quantise) {
  int64_t width = job->size[X], x_taps = tap_count(job, X), y_taps = tap_count(job, Y);
  int64_t taps = width * x_taps + y_taps, blend_size = 4 * (job->stored[X] + 1ll);
  float* weights = calloc(2 * taps + blend_size + 5 * width, 4);
  if (!weights) return false;
  float *blend = weights + taps, *line = blend + blend_size;
  int* indices = (int*)(line + 4 * width);
  uint8_t* levels = (uint8_t*)(indices + taps);

  union { float reals[256]; uint16_t halves[256]; } tables[MAX_CHANNELS];
  for (int c = 0; c < job->channels; c++) {
    for (int level = 0; level < 256; level++) {
      store(&tables[c], type, level, normalised(job, c, level));
    }
  }
  int top, bottom, left, right, pitch = interleaved_pitch(job) ? interleaved_pitch(job) : 4;
  visible(job, Y, &top, &bottom);
  visible(job, X, &left, &right);
  for (int64_t x = left; x < right; x++) {
    weigh(job, X, x, indices + y_taps + x * x_taps, weights + y_taps + x * x_taps);
  }
  for (int64_t i = y_taps; i < taps; i++) indices[i] *= pitch;

  for (int y = 0; y < job->size[Y]; y++) {
    int begin = left, end = y >= top && y < bottom ? right : left;
    if (begin < end) {
      weigh(job, Y, y, indices, weights);
      blend_rows(job, source + job->source, indices, weights, blend);
    }
    for (int64_t x = begin; x < end; x++) {
      Pixel sum = {0};
      for (int64_t k = y_taps + x * x_taps, stop = k + x_taps; k < stop; k++) {
        sum += weights[k] * *(const Pixel*)(blend + indices[k]);
      }
      *(Pixel*)(line + 4 * x) = sum;
    }
    for (int64_t i = 4 * begin; quantise && i < 4 * end; i++) {
      int level = rintf(line[i]);
      levels[i] = level < 0 ? 0 : level > 255 ? 255 : level;
    }
    for (int c = 0; c < job->target_channels; c++) {
      int64_t at = job->target + y * job->target_stride[Y] + c * job->target_channel_stride;
      int64_t stride = job->target_stride[X];
      int stop = c < job->channels ? end : begin;
      for (int x = 0; x < begin; x++) store(target, type, at + x * stride, job->fill[c]);
      for (int x = stop; x < width; x++) store(target, type, at + x * stride, job->fill[c]);
      if (quantise) look_up(&tables[c], levels + c, begin, stop, target, type, at, stride);
      for (int x = begin; !quantise && x < stop; x++) {
        store(target, type, at + x * stride, normalised(job, c, line[4 * x + c]));
      }
    }
  }
  free(weights);
  return true;
}

// Returns 0 if memory ran out.
int64_t sample_images(const SamplingJob* jobs, int64_t count, const uint8_t* source, void* target,
                      int64_t type, int64_t quantise) {
  for (int64_t i = 0; i < count; i++) {
    if (!sample_image(jobs + i, source, target, type, quantise)) return 0;
  }
  return 1;
}
