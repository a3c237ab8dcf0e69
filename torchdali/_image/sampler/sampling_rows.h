// The CPU sampler's ways to make one output row: copying, DALI's filters, tables and block means.
#pragma once
#include "pixel_words.h"
#include "sampling_weights.h"

typedef float Pixel __attribute__((vector_size(16), aligned(4), may_alias));
typedef int Sums __attribute__((vector_size(16), aligned(4), may_alias));

// One image's working memory. A method fills `levels`, or `line` if values are not rounded, with
// four channels for each of the columns from `left` to `right`.
typedef struct {
  const SamplingJob* job;
  const uint8_t* image;
  int left, right, y_bits;
  uint8_t* levels;
  float* line;
  void* memory;
  int *indices, *wide;
  float *weights, *blend;
  Weight* entries[2];
  uint8_t* narrowed;
} Rows;

static inline bool begin_copying(Rows* rows) {
  const SamplingJob* job = rows->job;
  rows->indices = rows->memory = malloc(sizeof(int) * job->size[X]);
  for (int x = rows->left; rows->memory && x < rows->right; x++) {
    rows->indices[x] = stored_index(job, X, resampled_index(job, X, x)) * job->source_stride[X];
  }
  return rows->memory;
}

static inline void copy_row(Rows* rows, int y) {
  const SamplingJob* job = rows->job;
  int64_t row = stored_index(job, Y, resampled_index(job, Y, y)) * job->source_stride[Y];
  const int* restrict columns = rows->indices;
  if (job->channels == 3 && job->border == CONSTANT) {
    return load_words((Word*)rows->levels + rows->left, rows->image + row + columns[rows->left],
                      rows->right - rows->left, job->direction[X] * job->source_stride[X],
                      job->source_channel_stride);
  }
  for (int c = 0; c < job->channels; c++) {
    const uint8_t* restrict plane = rows->image + row + c * job->source_channel_stride;
    uint8_t* restrict levels = rows->levels + c;
    for (int x = rows->left, end = rows->right; x < end; x++) levels[4 * x] = plane[columns[x]];
  }
}

// Elements from one pixel to the next if a row can be read in order, else 0.
static inline int interleaved_pitch(const SamplingJob* job) {
  int64_t stride = job->source_stride[X];
  return job->source_channel_stride == 1 && stride >= job->channels && stride <= 4 ? stride : 0;
}

// Writes the stored index and the normalised weight of each tap of output index i.
static inline void weigh(const SamplingJob* job, int axis, int i, int* indices, float* weights) {
  Taps taps = taps_of(job, axis, job->filter[axis], resampled_index(job, axis, i));
  int count = tap_count(job, axis);
  float sum = 0, per_radius = 1 / job->radius[axis];
  for (int k = 0; k < count; k++) {
    indices[k] = stored_index(job, axis, taps.first + k);
    sum += weights[k] = filter_weight(job->filter[axis], (taps.distance + k) * per_radius);
  }
  for (int k = 0; k < count; k++) weights[k] /= sum;
}

// The taps of the current row come first, then those of every column.
static inline bool begin_filtering(Rows* rows) {
  const SamplingJob* job = rows->job;
  int64_t x_taps = tap_count(job, X), y_taps = tap_count(job, Y);
  int64_t taps = job->size[X] * x_taps + y_taps;
  if (!(rows->memory = calloc(2 * taps + 4 * (job->stored[X] + 1ll), 4))) return false;
  rows->indices = rows->memory;
  rows->weights = (float*)(rows->indices + taps);
  rows->blend = rows->weights + taps;
  for (int64_t x = rows->left, at = y_taps + x * x_taps; x < rows->right; x++, at += x_taps) {
    weigh(job, X, x, rows->indices + at, rows->weights + at);
  }
  int pitch = interleaved_pitch(job) ? interleaved_pitch(job) : 4;
  for (int64_t i = y_taps; i < taps; i++) rows->indices[i] *= pitch;
  return true;
}

static inline void blend_rows(const Rows* rows, float* restrict blend) {
  const SamplingJob* job = rows->job;
  int pitch = interleaved_pitch(job), width = job->stored[X];
  int64_t length = (int64_t)(width - 1) * (pitch ? pitch : 4) + job->channels;
  memset(blend, 0, length * sizeof(float));
  for (int k = 0, count = tap_count(job, Y); k < count; k++) {
    const uint8_t* restrict row = rows->image + rows->indices[k] * job->source_stride[Y];
    float weight = rows->weights[k];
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

static inline void filter_row(Rows* rows, int y, bool quantise) {
  int64_t x_taps = tap_count(rows->job, X), y_taps = tap_count(rows->job, Y);
  int64_t left = rows->left, right = rows->right;
  float *weights = rows->weights, *blend = rows->blend, *restrict line = rows->line;
  int* indices = rows->indices;
  weigh(rows->job, Y, y, indices, weights);
  blend_rows(rows, blend);
  for (int64_t x = left; x < right; x++) {
    Pixel sum = {0};
    for (int64_t k = y_taps + x * x_taps, stop = k + x_taps; k < stop; k++) {
      sum += weights[k] * *(const Pixel*)(blend + indices[k]);
    }
    *(Pixel*)(line + 4 * x) = sum;
  }
  uint8_t* restrict levels = rows->levels;
  for (int64_t i = 4 * left; quantise && i < 4 * right; i++) {
    int level = rintf(line[i]);
    levels[i] = level < 0 ? 0 : level > 255 ? 255 : level;
  }
}

// Sets `wide` to a stored row times a weight, or adds that to it.
static inline void weigh_row(const Rows* rows, int64_t y, int weight, bool adds) {
  const SamplingJob* job = rows->job;
  const uint8_t* restrict row = rows->image + y * job->source_stride[Y];
  int* restrict wide = rows->wide;
  int64_t pitch = interleaved_pitch(job), width = job->stored[X], stride = job->source_stride[X];
  for (int64_t i = 0, end = pitch ? (width - 1) * pitch + job->channels : 0; i < end; i++) {
    wide[i] = (adds ? wide[i] : 0) + weight * row[i];
  }
  for (int c = 0; !pitch && c < job->channels; c++) {
    const uint8_t* plane = row + c * job->source_channel_stride;
    for (int64_t x = 0; x < width; x++) {
      wide[4 * x + c] = (adds ? wide[4 * x + c] : 0) + weight * plane[x * stride];
    }
  }
}

static inline bool begin_averaging(Rows* rows) {
  return (rows->wide = rows->memory = calloc(rows->job->stored[X] + 1ll, sizeof(Sums)));
}

static inline void average_row(Rows* rows, int y) {
  const SamplingJob job = *rows->job;  // A copy, which writing bytes is known not to change.
  Block lines = block_of(&job, Y, y);
  for (int k = 0; k < lines.count; k++) weigh_row(rows, lines.first + k, 1, k);
  int64_t pitch = interleaved_pitch(&job) ? interleaved_pitch(&job) : 4;
  const int* wide = rows->wide;
  Word* words = (Word*)rows->levels;
  for (int x = rows->left, end = rows->right; x < end; x++) {
    Block columns = block_of(&job, X, x);
    Sums sum = {0};
    const int* first = wide + columns.first * pitch;
    for (int k = 0; k < columns.count; k++) sum += *(const Sums*)(first + k * pitch);
    int pixels = lines.count * columns.count;
    words[x] = word_of(mean_of(sum[0], pixels), mean_of(sum[1], pixels), mean_of(sum[2], pixels));
  }
}

// Filters the levels in `wide` along x.
static inline void narrow(const Rows* rows, uint8_t* restrict levels) {
  int64_t pitch = interleaved_pitch(rows->job) ? interleaved_pitch(rows->job) : 4;
  int64_t left = rows->left, right = rows->right, fields = WEIGHTS + rows->job->taps[X];
  const Weight* entries = rows->entries[X];
  const int* wide = rows->wide;
  int* restrict sums = (int*)rows->line;
  for (int64_t x = left; x < right; x++) {
    const Weight* entry = entries + x * fields;
    const int* pixels = wide + entry[FIRST_TAP].fixed * pitch;
    Sums sum = (Sums){0} + HALF_LEVEL;
    for (int k = 0, count = entry[TAP_COUNT].fixed; k < count; k++) {
      sum += entry[WEIGHTS + k].fixed * *(const Sums*)(pixels + k * pitch);
    }
    *(Sums*)(sums + 4 * x) = sum;
  }
  for (int64_t i = 4 * left; i < 4 * right; i++) levels[i] = level_of(sums[i]);
}

static inline bool begin_with_tables(Rows* rows) {
  const SamplingJob* job = rows->job;
  int64_t y_fields = WEIGHTS + job->taps[Y], x_fields = WEIGHTS + job->taps[X];
  int64_t width = job->size[X], wide_size = 4 * (job->stored[X] + 1ll);
  int64_t words = y_fields + x_fields * width + wide_size, kept = job->y_first ? 0 : job->stored[Y];
  if (!(rows->memory = malloc(4 * (words + width * kept)))) return false;
  rows->entries[Y] = rows->memory;
  rows->entries[X] = rows->entries[Y] + y_fields;
  rows->wide = memset(rows->entries[X] + x_fields * width, 0, 4 * wide_size);
  rows->narrowed = (uint8_t*)rows->memory + 4 * words;
  rows->y_bits = weight_bits(job, Y, 0, 1);
  for (int x = rows->left, bits = weight_bits(job, X, 0, 1); x < rows->right; x++) {
    tabulate(job, X, x, bits, rows->entries[X] + x * x_fields, 1);
  }
  for (int64_t y = 0; y < kept; y++) {
    weigh_row(rows, y, 1, false);
    narrow(rows, rows->narrowed + 4 * width * y);
  }
  return true;
}

static inline void row_from_tables(Rows* rows, int y) {
  Weight* entry = rows->entries[Y];
  tabulate(rows->job, Y, y, rows->y_bits, entry, 1);
  int first = entry[FIRST_TAP].fixed, count = entry[TAP_COUNT].fixed;
  if (rows->job->y_first) {
    for (int k = 0; k < count; k++) weigh_row(rows, first + k, entry[WEIGHTS + k].fixed, k);
    int* restrict wide = rows->wide;
    for (int64_t i = 0, end = 4ll * rows->job->stored[X]; i < end; i++) {
      wide[i] = level_of(wide[i] + HALF_LEVEL);
    }
    return narrow(rows, rows->levels);
  }
  int64_t begin = 4 * rows->left, end = 4 * rows->right, pitch = 4ll * rows->job->size[X];
  int* restrict sums = (int*)rows->line;
  for (int64_t i = begin; i < end; i++) sums[i] = HALF_LEVEL;
  for (int k = 0; k < count; k++) {
    const uint8_t* restrict row = rows->narrowed + (first + k) * pitch;
    int weight = entry[WEIGHTS + k].fixed;
    for (int64_t i = begin; i < end; i++) sums[i] += weight * row[i];
  }
  uint8_t* restrict levels = rows->levels;
  for (int64_t i = begin; i < end; i++) levels[i] = level_of(sums[i]);
}
