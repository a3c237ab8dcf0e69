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
#include "effects_rows.h"

#define FOR_EACH_PIXEL(size) \
  for (int y = 0; y < (size)[Y]; y++) for (int x = 0; x < (size)[X]; x++)

// The job is a copy, so that the compiler knows that writing pixels does not change it.
DEVICE void apply_effect(EffectJob job, int kind, int type, void* image, float* restrict staged) {
  job.pillow = 0;  // Pillow's jobs take whole rows.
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
  FOR_EACH_PIXEL(job.size) write_pixel(&job, kind, type, image, table, staged, y, x);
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

// The common cases get loops of their own. For bytes, these are all that effects_rows.h leaves.
#define CASE(kind, type) case kind: return apply_effect(*job, kind, type, image, staged);

CLONED_FOR_AVX2
static void apply_to_bytes(const EffectJob* job, void* image, float* staged) {
  switch (job->kind) {
    CASE(SHARPNESS, BYTES) CASE(AFFINE, BYTES) CASE(PERSPECTIVE, BYTES)
    case BLUR: return blur(*job, BYTES, image, staged);
  }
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
    bool in_rows = !is_real && takes_rows(job);
    int64_t words = in_rows ? words_needed(job) : needs_staging(job->kind) ? values : 1;
    void* staged = malloc(4 * words);
    if (!staged) return 0;
    if (in_rows) apply_to_rows(job, (uint8_t*)images + job->target, staged);
    if (!in_rows) (is_real ? apply_to_reals : apply_to_bytes)(job, images + job->target, staged);
    free(staged);
  }
  return 1;
}
