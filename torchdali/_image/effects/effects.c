// Changes uint8 and float32 images on the CPU.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"

#ifdef __SANITIZE_ADDRESS__  // Checking every specialised copy would take a minute to compile.
#define DEVICE static
#else
#define DEVICE static inline __attribute__((always_inline))
#endif

DEVICE float read_value(const void* image, int is_real, int at) {
  return is_real ? ((const float*)image)[at] : ((const uint8_t*)image)[at];
}

DEVICE void write_value(void* image, int is_real, int at, float value) {
  if (is_real) ((float*)image)[at] = value;
  if (!is_real) ((uint8_t*)image)[at] = (int)value;
}

#define COUNT(bin) (bin)++
#include "effects.h"

#define FOR_EACH_PIXEL(size) \
  for (int y = 0; y < (size)[Y]; y++) for (int x = 0; x < (size)[X]; x++)

// The job is a copy, so that the compiler knows that writing pixels does not change it.
DEVICE void apply_effect(EffectJob job, int kind, int type, void* image, float* restrict staged) {
  Table table = {{0}};
  Totals totals = no_totals();
  int histogram[COLOURS][LEVELS] = {{0}};
  if (needs_totals(kind)) FOR_EACH_PIXEL(job.size) {
    tally(&job, kind, type, image, y, x, &totals, histogram);
  }
  for (int c = 0; c < COLOURS; c++) summarise(&job, c, &totals, histogram[c], table[c]);
  if (needs_staging(kind)) FOR_EACH_PIXEL(job.source_size) {
    stage_pixel(&job, kind, type, image, table, y, x, staged);
  }
  if (type == REALS || !maps_values(kind)) {
    FOR_EACH_PIXEL(job.size) write_pixel(&job, kind, type, image, table, staged, y, x);
    return;
  }
  for (int c = 0; c < job.channels; c++) {
    uint8_t levels[LEVELS], *bytes = image;
    for (int i = 0; i < LEVELS; i++) levels[i] = (int)map_value(&job, kind, type, table, c, i);
    FOR_EACH_PIXEL(job.size) {
      bytes[offset_of(&job, y, x, c)] = levels[bytes[offset_of(&job, y, x, c)]];
    }
  }
}

static inline void add_weighted(float* restrict sums, const float* restrict values, float weight,
                                int count) {
  for (int x = 0; x < count; x++) sums[x] += weight * values[x];
}

// The same sums as the shared code's, but a row at a time, which vectorises.
DEVICE void blur(EffectJob job, int type, void* image, float* staged) {
  Table table;
  for (int axis = Y; axis <= X; axis++) summarise(&job, axis, NULL, NULL, table[axis]);
  int height = job.size[Y], width = job.size[X], down = job.radius[Y], across = job.radius[X];
  float* line = staged + height * width;
  for (int c = 0; c < job.channels; c++) {
    memset(staged, 0, sizeof(float) * height * width);
    for (int y = 0; y < height; y++) {
      for (int x = -across; x < width + across; x++) {
        line[x + across] = read_value(image, type, offset_of(&job, y, reflected(x, width), c));
      }
      for (int k = 0; k <= 2 * across; k++) {
        add_weighted(staged + y * width, line + k, table[X][k], width);
      }
    }
    for (int y = 0; y < height; y++) {
      memset(line, 0, sizeof(float) * width);
      for (int k = 0; k <= 2 * down; k++) {
        add_weighted(line, staged + reflected(y + k - down, height) * width, table[Y][k], width);
      }
      for (int x = 0; x < width; x++) {
        float value = type == BYTES ? rintf(line[x]) : line[x];
        write_value(image, type, offset_of(&job, y, x, c), value);
      }
    }
  }
}

enum { STRIP_LINES = 32, STRIP_BYTES = STRIP_LINES * COLOURS };
typedef uint8_t StripRow[STRIP_BYTES];

// One pass of a box down the columns of a strip.
DEVICE void blur_strip(const StripRow* restrict from, StripRow* restrict to, int length, int radius,
                       BoxWeights weights) {
  uint16_t sums[STRIP_BYTES] = {0};
  for (int k = -radius - 1; k < radius; k++) {
    for (int i = 0; i < STRIP_BYTES; i++) sums[i] += from[clamped(k, length)][i];
  }
  for (int at = 0; at < length; at++) {
    const uint8_t* before = from[clamped(at - radius - 1, length)];
    const uint8_t* last = from[clamped(at + radius, length)];
    const uint8_t* after = from[clamped(at + radius + 1, length)];
    for (int i = 0; i < STRIP_BYTES; i++) {
      sums[i] += last[i] - before[i];
      to[at][i] = box_level(weights, sums[i], before[i] + after[i]);
    }
  }
}

// Lines along either axis are copied to the columns of a strip, where their sums vectorise.
DEVICE void blur_with_boxes(EffectJob job, uint8_t* image, StripRow* strips) {
  for (int axis = X; axis >= Y; axis--) {
    int length = job.size[axis], lines = job.size[1 - axis], passes = job.numbers[PASSES];
    int along = job.stride[axis], across = job.stride[1 - axis];
    memset(strips, 0, sizeof(StripRow) * length);
    for (int first = 0; first < lines; first += STRIP_LINES) {
      int count = lines - first < STRIP_LINES ? lines - first : STRIP_LINES;
#define FOR_EACH_VALUE                                                  \
  for (int at = 0; at < length; at++) for (int i = 0; i < count; i++) \
    for (int c = 0; c < COLOURS; c++)
#define IN_IMAGE image[at * along + (first + i) * across + c * job.channel_stride]
      FOR_EACH_VALUE strips[at][i * COLOURS + c] = IN_IMAGE;
      for (int pass = 0; pass < passes; pass++) {
        blur_strip(strips + pass % 2 * length, strips + (1 - pass % 2) * length, length,
                   job.radius[axis], box_weights(&job, axis));
      }
      FOR_EACH_VALUE IN_IMAGE = strips[passes % 2 * length + at][i * COLOURS + c];
    }
  }
}

// The common cases get loops of their own.
#define CASE(kind, type) case kind: return apply_effect(*job, kind, type, image, staged);

CLONED_FOR_AVX2
static void apply_to_bytes(const EffectJob* job, void* image, float* staged) {
  switch (job->kind) {
    CASE(SATURATION, BYTES) CASE(HUE, BYTES) CASE(CONTRAST, BYTES)
    CASE(GRAY, BYTES) CASE(SHARPNESS, BYTES) CASE(AFFINE, BYTES)
    case BLUR: return blur(*job, BYTES, image, staged);
    case BOX_BLUR: return blur_with_boxes(*job, image, (StripRow*)staged);
  }
  apply_effect(*job, job->kind, BYTES, image, staged);
}

CLONED_FOR_AVX2
static void apply_to_reals(const EffectJob* job, void* image, float* staged) {
  switch (job->kind) {
    CASE(ERASE, REALS)
    case BLUR: return blur(*job, REALS, image, staged);
  }
  apply_effect(*job, job->kind, REALS, image, staged);
}

// Does the jobs in order. Returns 0 if memory ran out.
int64_t apply_effects(const EffectJob* jobs, int64_t count, char* images, int64_t is_real) {
  for (const EffectJob* job = jobs; job < jobs + count; job++) {
    // A blur also needs one line with its margins.
    int64_t values = (job->channels * job->source_size[Y] + 3ll) * job->source_size[X];
    int64_t bytes = needs_staging(job->kind) ? sizeof(float) * values : 1;
    if (job->kind == BOX_BLUR) bytes = 2 * sizeof(StripRow) * (job->size[Y] + job->size[X]);
    float* staged = malloc(bytes);
    if (!staged) return 0;
    (is_real ? apply_to_reals : apply_to_bytes)(job, images + job->target, staged);
    free(staged);
  }
  return 1;
}
