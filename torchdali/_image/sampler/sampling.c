// The CPU sampler for uint8 images: crop, resize, flip, normalise and transpose in one pass.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "sampling_rows.h"

enum Target { UINT8 = 0, FLOAT16 = 8, FLOAT32 = 9 };  // DALI's numbers
enum Method { COPY, FILTER, TABLES, MEANS };

// What all the images of a call share. Mirrored in _native_runner in _image/sampler/sampling.py.
typedef struct {
  const uint8_t* source;
  char* target;
  const char* table;  // the output for each channel and level, or NULL to normalise
  int64_t method, quantise, type, item_bytes;
} Settings;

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

static inline float normalised(const SamplingJob* job, int channel, float value) {
  return fmaf(value - job->mean[channel], job->gain[channel], job->shift);
}

// The output indices [*begin, *end) that show the image and not the fill value.
static inline void visible(const SamplingJob* job, int axis, int* begin, int* end) {
  int size = job->size[axis], first = job->first[axis];
  int low = job->direction[axis] > 0 ? -first : first - job->extent[axis] + 1;
  int high = low + job->extent[axis];
  if (job->border != CONSTANT) low = 0, high = size;
  *begin = low < 0 ? 0 : low > size ? size : low;
  *end = high < *begin ? *begin : high > size ? size : high;
}

// Once a value is rounded to a byte, the whole conversion is a table look-up.
#define LOOK_UP(Type)                                                        \
  for (int x = begin; x < end; x++) {                                        \
    ((Type*)target)[at + x * stride] = ((const Type*)table)[levels[4 * x]];  \
  }

static inline void look_up(const void* table, const uint8_t* levels, int begin, int end,
                           void* target, int item_bytes, int64_t at, int64_t stride) {
  if (item_bytes == 8) LOOK_UP(uint64_t)
  if (item_bytes == 4) LOOK_UP(uint32_t)
  if (item_bytes == 2) LOOK_UP(uint16_t)
  if (item_bytes == 1) LOOK_UP(uint8_t)
}

// It vectorises, unlike a look-up. Adding a shift of 0 needs no fused instruction to round once.
static inline void normalise_plane(const SamplingJob* job, int c, const Word* restrict words,
                                   int begin, int end, float* restrict plane) {
  float mean = job->mean[c], gain = job->gain[c], shift = job->shift;
  for (int x = begin; x < end; x++) plane[x] = (level_in(words[x], c) - mean) * gain + shift;
}

static inline void write_row(const Rows* rows, const Settings* settings, const char* table, int y,
                             int begin, int end) {
  const SamplingJob* job = rows->job;
  int width = job->size[X], type = settings->type, bytes = settings->item_bytes;
  for (int c = 0; c < job->target_channels; c++) {
    int64_t at = job->target + y * job->target_stride[Y] + c * job->target_channel_stride;
    int64_t stride = job->target_stride[X];
    int from = begin, to = c < job->channels ? end : begin;
    float fill = job->fill[c];
    for (int x = from ? 0 : to; x < width; x = x + 1 == from ? to : x + 1) {
      if (settings->table) rows->levels[4 * x + c] = fill;
      if (!settings->table) store(settings->target, type, at + x * stride, fill);
    }
    if (settings->table) from = 0, to = width;
    if (settings->quantise && type == FLOAT32 && stride == 1 && job->shift == 0) {
      normalise_plane(job, c, (const Word*)rows->levels, from, to, (float*)settings->target + at);
    } else if (settings->quantise) {
      const char* own = table + 256 * c * bytes;
      look_up(own, rows->levels + c, from, to, settings->target, bytes, at, stride);
    }
    for (int x = from; !settings->quantise && x < to; x++) {
      store(settings->target, type, at + x * stride, normalised(job, c, rows->line[4 * x + c]));
    }
  }
}

// Whether the levels are the output, as they are between two passes.
static inline bool keeps_levels(const SamplingJob* job, const Settings* settings) {
  bool keeps = !settings->table && settings->type == UINT8 && settings->quantise && !job->shift;
  for (int c = 0; c < 3; c++) keeps = keeps && job->mean[c] == 0 && job->gain[c] == 1;
  return keeps && job->channels == 3 && job->target_channels == 3;
}

static inline void write_levels(const Rows* rows, const Settings* settings, int y, int begin,
                                int end) {
  const SamplingJob* job = rows->job;
  int width = job->size[X];
  uint8_t fill[3];
  for (int c = 0; c < 3; c++) store(fill, UINT8, c, job->fill[c]);
  Word *words = (Word*)rows->levels, border = word_of(fill[0], fill[1], fill[2]);
  for (int x = 0; x < begin; x++) words[x] = border;
  for (int x = end; x < width; x++) words[x] = border;
  uint8_t* row = (uint8_t*)settings->target + job->target + y * job->target_stride[Y];
  store_words(words, row, width, job->target_stride[X], job->target_channel_stride);
}

CLONED_FOR_AVX2
static bool sample_image(const SamplingJob* job, const Settings* settings) {
  int top, bottom, method = settings->method;
  Rows rows = {job, settings->source + job->source};
  visible(job, Y, &top, &bottom);
  visible(job, X, &rows.left, &rows.right);
  rows.line = malloc(20ll * job->size[X]);
  bool ready = rows.line && (method == COPY     ? begin_copying(&rows)
                             : method == FILTER ? begin_filtering(&rows)
                             : method == TABLES ? begin_with_tables(&rows)
                                                : begin_averaging(&rows));
  if (ready) rows.levels = (uint8_t*)(rows.line + 4ll * job->size[X]);

  union { float reals[256 * MAX_CHANNELS]; uint16_t halves[256 * MAX_CHANNELS]; } normalising;
  bool is_plain = keeps_levels(job, settings);
  for (int i = 0; !settings->table && !is_plain && i < 256 * job->channels; i++) {
    store(&normalising, settings->type, i, normalised(job, i / 256, i % 256));
  }
  for (int y = 0; ready && y < job->size[Y]; y++) {
    bool shows = y >= top && y < bottom && rows.left < rows.right;
    if (shows && method == COPY) copy_row(&rows, y);
    if (shows && method == FILTER) filter_row(&rows, y, settings->quantise);
    if (shows && method == TABLES) row_from_tables(&rows, y);
    if (shows && method == MEANS) average_row(&rows, y);
    const char* table = settings->table ? settings->table : (const char*)&normalising;
    int end = shows ? rows.right : rows.left;
    if (is_plain) write_levels(&rows, settings, y, rows.left, end);
    if (!is_plain) write_row(&rows, settings, table, y, rows.left, end);
  }
  free(rows.memory);
  free(rows.line);
  return ready;
}

// Returns 0 if memory ran out.
int64_t sample_images(const SamplingJob* jobs, int64_t count, const Settings* settings) {
  for (int64_t i = 0; i < count; i++) {
    if (!sample_image(jobs + i, settings)) return 0;
  }
  return 1;
}
