// Retouches uint8 and float32 images on the CPU.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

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
#include "retouch.h"

#define FOR_EACH_PIXEL(size) \
  for (int y = 0; y < (size)[Y]; y++) for (int x = 0; x < (size)[X]; x++)

// The job is a copy, so that the compiler knows that writing pixels does not change it.
DEVICE void retouch(RetouchJob job, int kind, int type, void* image, float* restrict staged) {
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
    for (int i = 0; i < LEVELS; i++) levels[i] = (int)map_value(&job, kind, type, table[c], i);
    FOR_EACH_PIXEL(job.size) {
      bytes[offset_of(&job, y, x, c)] = levels[bytes[offset_of(&job, y, x, c)]];
    }
  }
}

// Each kind and type gets loops of its own.
#define CASE(kind)                                                                 \
  case kind:                                                                       \
    return is_real ? retouch(*job, kind, REALS, (float*)images + job->image, staged) \
                   : retouch(*job, kind, BYTES, (uint8_t*)images + job->image, staged);

CLONED_FOR_AVX2
static void retouch_image(const RetouchJob* job, void* images, bool is_real, float* staged) {
  switch (job->kind) {
    CASE(ERASE) CASE(NOISE) CASE(GRAY) CASE(SATURATION) CASE(HUE) CASE(BRIGHTNESS) CASE(SOLARIZE)
    CASE(POSTERIZE) CASE(INVERT) CASE(CONTRAST) CASE(AUTOCONTRAST) CASE(EQUALIZE) CASE(BLUR)
    CASE(SHARPNESS) CASE(AFFINE) CASE(PERSPECTIVE)
  }
}

// Does the jobs in order. Returns 0 if memory ran out.
int64_t retouch_images(const RetouchJob* jobs, int64_t count, void* images, int64_t is_real) {
  for (const RetouchJob* job = jobs; job < jobs + count; job++) {
    int64_t values = (int64_t)job->channels * job->source_size[Y] * job->source_size[X];
    float* staged = malloc(sizeof(float) * (needs_staging(job->kind) ? values : 1));
    if (!staged) return 0;
    retouch_image(job, images, is_real, staged);
    free(staged);
  }
  return 1;
}
