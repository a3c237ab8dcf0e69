// The CPU's loops for bytes. They have the results of effects.h, but take whole rows of words.
#pragma once
#include "pixel_words.h"

typedef double Doubles __attribute__((vector_size(32)));
typedef int Ints __attribute__((vector_size(16)));

// Not inlined, as every effect would get its own copy of their loops.
CLONED_FOR_AVX2 __attribute__((noinline))
static void load_row(const EffectJob* job, const uint8_t* image, int y, int count, Word* row) {
  int to_next = job->channels == 1 ? 0 : job->channel_stride;
  load_words(row, image + y * job->stride[Y], count, job->stride[X], to_next);
}

CLONED_FOR_AVX2 __attribute__((noinline))
static void store_row(const EffectJob* job, uint8_t* image, int y, const Word* row) {
  int width = job->size[X], step = job->stride[X];
  image += y * job->stride[Y];
  if (job->channels == COLOURS) return store_words(row, image, width, step, job->channel_stride);
  for (int x = 0; x < width; x++) image[x * step] = level_in(row[x], 0);
}

DEVICE void load_image(const EffectJob* job, const uint8_t* image, Word* words) {
  int width = job->source_size[X];
  for (int y = 0; y < job->source_size[Y]; y++) load_row(job, image, y, width, words + y * width);
}

DEVICE Word fill_word(const EffectJob* job) {
  return word_of(job->fill[0], job->fill[1], job->fill[2]);
}

DEVICE void erase_rows(const EffectJob* job, uint8_t* image, Word* row) {
  for (int x = 0; x < job->size[X]; x++) row[x] = fill_word(job);
  for (int y = 0; y < job->size[Y]; y++) store_row(job, image, y, row);
}

// The kinds from PERMUTE to SOLARIZE. With a copy of the job, `pillow` is a constant.
DEVICE void mix_rows(const EffectJob* given, int kind, int pillow, uint8_t* image, Word* row) {
  EffectJob job = *given;
  job.pillow = pillow;
  static const Table unused;
  for (int y = 0; y < job.size[Y]; y++) {
    load_row(given, image, y, job.size[X], row);
    for (int x = 0; x < job.size[X]; x++) {
      float pixel[COLOURS];
      for (int c = 0; c < COLOURS; c++) {
        pixel[c] = level_in(row[x], kind == PERMUTE ? job.numbers[c] : c);
      }
      if (kind >= GRAY && kind <= HUE) map_colour(&job, kind, BYTES, pixel);
      for (int c = 0; maps_values(kind) && c < COLOURS; c++) {
        pixel[c] = map_value(&job, kind, BYTES, unused, c, pixel[c]);
      }
      row[x] = word_of(pixel[0], pixel[1], pixel[2]);
    }
    store_row(given, image, y, row);
  }
}

DEVICE void tally_row(const EffectJob* job, const Word* row, Totals* totals,
                      int (*histogram)[LEVELS]) {
  int width = job->size[X];
  if (job->kind == CONTRAST) {
    int64_t sum = 0;
    for (int x = 0; x < width; x++) {
      float pixel[COLOURS] = {level_in(row[x], 0), level_in(row[x], 1), level_in(row[x], 2)};
      sum += (int)(job->channels == 1 ? pixel[0] : gray_of(job, BYTES, pixel));
    }
    totals->gray += sum;
  }
  for (int c = 0; job->kind == AUTOCONTRAST && c < COLOURS; c++) {
    int low = LEVELS - 1, high = 0;
    for (int x = 0; x < width; x++) {
      int level = level_in(row[x], c);
      low = level < low ? level : low, high = level > high ? level : high;
    }
    if (low < totals->low[c]) totals->low[c] = low;
    if (high > totals->high[c]) totals->high[c] = high;
  }
  for (int x = job->kind >= CUT_AUTOCONTRAST ? 0 : width; x < width; x++) {
    Word word = row[x];
    for (int c = 0; c < COLOURS; c++) histogram[c][level_in(word, c)]++;
  }
}

// The other kinds for which `maps_values` holds.
DEVICE void look_up_rows(const EffectJob* job, uint8_t* image, Word* row) {
  int width = job->size[X], histogram[COLOURS][LEVELS] = {{0}};
  Totals totals = no_totals();
  for (int y = 0; needs_totals(job->kind) && y < job->size[Y]; y++) {
    load_row(job, image, y, width, row);
    tally_row(job, row, &totals, histogram);
  }
  Table table = {{0}};
  Word levels[COLOURS][LEVELS];
  for (int c = 0; c < COLOURS; c++) {
    summarise(job, c, &totals, histogram[c], table[c]);
    for (int i = 0; i < LEVELS; i++) {
      levels[c][i] = (int)map_value(job, job->kind, BYTES, table, c, i) << 8 * c;
    }
  }
  for (int y = 0; y < job->size[Y]; y++) {
    load_row(job, image, y, width, row);
    for (int x = 0; x < width; x++) {
      const uint8_t* at = (const uint8_t*)(row + x);
      row[x] = levels[0][at[0]] | levels[1][at[1]] | levels[2][at[2]];
    }
    store_row(job, image, y, row);
  }
}

// FILTER, and Pillow's SHARPNESS. `words` has room for the image and a row.
DEVICE void filter_rows(const EffectJob* given, int kind, int radius, uint8_t* image, Word* words) {
  EffectJob job = *given;
  job.pillow = 1;
  int width = job.size[X], side = 2 * radius + 1;
  float weights[25];
  if (kind == FILTER) memcpy(weights, (const float*)job.table, sizeof(float) * side * side);
  load_image(given, image, words);
  for (int y = radius; y < job.size[Y] - radius; y++) {
    uint8_t* restrict row = memcpy(words + job.size[Y] * width, words + y * width, 4 * width);
    const uint8_t* restrict at = (const uint8_t*)(words + y * width);
    for (int64_t i = 4 * radius; i < 4 * (width - radius); i++) {
      float sum = job.value;
      int whole_sum = 4 * at[i];
#pragma GCC unroll 5
      for (int j = 0; j < side; j++) {
        const uint8_t* line = at + i + 4 * ((int64_t)(radius - j) * width - radius);
        float own = 0;
#pragma GCC unroll 5
        for (int k = 0; k < side; k++) {
          int term = term_of(k);
          if (kind == FILTER) own = PILLOW_FMAF(line[4 * term], weights[j * side + term], own);
          whole_sum += line[4 * k];
        }
        sum += own;
      }
      row[i] = (int)(kind == FILTER ? bounded(sum, 255)
                                    : blended(&job, BYTES, at[i], rintf(whole_sum / 13.f)));
    }
    store_row(given, image, y, (Word*)row);
  }
}

enum { STRIP_LINES = 32, STRIP_BYTES = 4 * STRIP_LINES };
typedef uint8_t StripRow[STRIP_BYTES];

DEVICE void move_box(int* restrict sums, uint8_t* restrict levels, const uint8_t* before,
                     const uint8_t* last, const uint8_t* after, BoxWeights weights) {
  for (int i = 0; i < STRIP_BYTES; i++) {
    sums[i] += last[i] - before[i];
    levels[i] = box_level(weights, sums[i], before[i] + after[i]);
  }
}

// One pass of a box down the columns of a strip.
DEVICE void blur_strip(const StripRow* from, StripRow* to, int length, int radius,
                       BoxWeights weights) {
  int sums[STRIP_BYTES] = {0};
  for (int k = -radius - 1; k < radius; k++) {
    for (int i = 0; i < STRIP_BYTES; i++) sums[i] += from[clamped(k, length)][i];
  }
  for (int at = 0; at < length; at++) {
    move_box(sums, to[at], from[clamped(at - radius - 1, length)],
             from[clamped(at + radius, length)], from[clamped(at + radius + 1, length)], weights);
  }
}

// Lines along either axis are copied to the columns of a strip, where their sums vectorise.
// `words` has room for the image and two strips.
DEVICE void blur_with_boxes(const EffectJob* job, uint8_t* image, Word* words) {
  int width = job->size[X], passes = job->numbers[PASSES];
  StripRow* strips = (StripRow*)(words + job->size[Y] * width);
  load_image(job, image, words);
  for (int axis = X; axis >= Y; axis--) {
    int length = job->size[axis], lines = job->size[1 - axis];
    int64_t along = axis == X ? 1 : width, across = axis == X ? width : 1;
    memset(strips, 0, sizeof(StripRow) * length);
    for (int first = 0; first < lines; first += STRIP_LINES) {
      int count = lines - first < STRIP_LINES ? lines - first : STRIP_LINES;
      Word* corner = words + first * across;
      for (int at = 0; at < length; at++) {
        for (int i = 0; i < count; i++) ((Word*)strips[at])[i] = corner[at * along + i * across];
      }
      for (int pass = 0; pass < passes; pass++) {
        blur_strip(strips + pass % 2 * length, strips + (1 - pass % 2) * length, length,
                   job->radius[axis], box_weights(job, axis));
      }
      for (int at = 0; at < length; at++) {
        const Word* blurred = (const Word*)strips[passes % 2 * length + at];
        for (int i = 0; i < count; i++) corner[at * along + i * across] = blurred[i];
      }
    }
  }
  for (int y = 0; y < job->size[Y]; y++) store_row(job, image, y, words + y * width);
}

#ifdef PILLOW_FUSES
DEVICE Doubles FMA_LANES(Doubles a, double b, Doubles c) {
  for (int i = 0; i < 4; i++) c[i] = fma(a[i], b, c[i]);
  return c;
}
#else
#define FMA_LANES PILLOW_FMA
#endif

// `interpolated` for all the channels at once.
DEVICE Word interpolated_word(const Word* words, int height, int width, int taps, double y,
                              double x) {
  int top = floor(y), left = floor(x), before = taps / 2 - 1;
  Doubles rows[4], row[4];
#pragma GCC unroll 4
  for (int j = 0; j < taps; j++) {
    const Word* line = words + clamped(top + j - before, height) * width;
#pragma GCC unroll 4
    for (int i = 0; i < taps; i++) {
      Ints at = ((Ints){0} + (int)line[clamped(left + i - before, width)]) >> (Ints){0, 8, 16, 24};
      at &= 255;
      row[i] = (Doubles){at[0], at[1], at[2], at[3]};
    }
    rows[j] = taps == 2 ? LINEAR_BETWEEN(FMA_LANES, row, x - left)
                        : CUBIC_BETWEEN(FMA_LANES, row, x - left);
  }
  Doubles value = taps == 2 ? LINEAR_BETWEEN(FMA_LANES, rows, y - top)
                            : CUBIC_BETWEEN(FMA_LANES, rows, y - top);
  Ints levels = __builtin_convertvector(value, Ints);
  if (taps == 4) levels = (levels | (levels > 255)) & (levels > 0) & 255;
  return word_of(levels[0], levels[1], levels[2]);
}

// The index of the nearest source pixel for each of a row's, or -1 if it is outside.
DEVICE void nearest_pixels(const EffectJob* job, int y, const int* restrict columns,
                           int* restrict found) {
  const double* m = job->matrix;
  int count = job->size[X], height = job->source_size[Y], width = job->source_size[X];
  if (job->kind != AFFINE) {
    for (int x = 0; x < count; x++) {
      Position at = position_of(m, job->kind, y, x);
      int inside = (at.x >= 0) & (at.x < width) & (at.y >= 0) & (at.y < height);
      found[x] = (int)(inside ? at.y : 0) * width + (int)(inside ? at.x : -1);
    }
  } else if (only_scales(m)) {
    int line = stepped_index(m[4], m[5], y);
    for (int x = 0; x < count; x++) {
      found[x] = (unsigned)line < height && (unsigned)columns[x] < width ? line * width + columns[x]
                                                                          : -1;
    }
  } else {
    unsigned across = fixed_point_at(m, y, 0), down = fixed_point_at(m + 3, y, 0);
    unsigned across_step = fixed_point(m[0]), down_step = fixed_point(m[3]);
    for (int x = 0; x < count; x++, across += across_step, down += down_step) {
      unsigned column = (int)across >> 16, line = (int)down >> 16;
      found[x] = ((column < width) & (line < height)) ? line * width + column : -1;
    }
  }
}

// Pillow's warps. `words` has room for the image, one word more and three rows of the result.
DEVICE void warp_rows(const EffectJob* given, int interpolation, uint8_t* image, Word* words) {
  EffectJob job = *given;
  int count = job.size[X], height = job.source_size[Y], width = job.source_size[X];
  Word fill = *words++ = fill_word(&job), *row = words + height * width;  // Index -1 has the fill.
  int *columns = (int*)row + count, *found = columns + count;
  load_image(given, image, words);
  for (int x = 0; interpolation == NEAREST && only_scales(job.matrix) && x < count; x++) {
    columns[x] = stepped_index(job.matrix[0], job.matrix[2], x);
  }
  for (int y = 0; y < job.size[Y]; y++) {
    if (interpolation == NEAREST) nearest_pixels(&job, y, columns, found);
    for (int x = 0; interpolation == NEAREST && x < count; x++) row[x] = words[found[x]];
    for (int x = 0; interpolation != NEAREST && x < count; x++) {
      Position at = position_of(job.matrix, job.kind, y, x);
      int inside = at.x >= 0 && at.x < width && at.y >= 0 && at.y < height;
      int taps = interpolation == BILINEAR ? 2 : 4;
      row[x] = fill;
      if (inside) row[x] = interpolated_word(words, height, width, taps, at.y - 0.5, at.x - 0.5);
    }
    store_row(given, image, y, row);
  }
}

// torchvision's blur, sharpness and warps need floats.
DEVICE bool takes_rows(const EffectJob* job) {
  return job->kind != NOISE && job->kind != BLUR && (job->pillow || !needs_staging(job->kind));
}

DEVICE int64_t words_needed(const EffectJob* job) {
  int64_t pixels = (int64_t)job->source_size[Y] * job->source_size[X], width = job->size[X];
  if (job->kind == BOX_BLUR) return pixels + 2 * STRIP_LINES * (job->size[Y] + width);
  return needs_staging(job->kind) ? pixels + 1 + 3 * width : width;
}

#define MIX(kind) \
  case kind: return job->pillow ? mix_rows(job, kind, 1, image, words) \
                                : mix_rows(job, kind, 0, image, words);

CLONED_FOR_AVX2
static void apply_to_rows(const EffectJob* job, uint8_t* image, Word* words) {
  switch (job->kind) {
    MIX(GRAY) MIX(SATURATION) MIX(HUE)
    case BRIGHTNESS: return mix_rows(job, BRIGHTNESS, 1, image, words);
    case SOLARIZE: return mix_rows(job, SOLARIZE, 1, image, words);
    case PERMUTE: return mix_rows(job, PERMUTE, 1, image, words);
    case ERASE: return erase_rows(job, image, words);
    case BOX_BLUR: return blur_with_boxes(job, image, words);
    case SHARPNESS: return filter_rows(job, SHARPNESS, 1, image, words);
    case FILTER: return job->radius[X] == 1 ? filter_rows(job, FILTER, 1, image, words)
                                            : filter_rows(job, FILTER, 2, image, words);
  }
  if (maps_values(job->kind)) return look_up_rows(job, image, words);
  if (job->interpolation == NEAREST) warp_rows(job, NEAREST, image, words);
  if (job->interpolation == BILINEAR) warp_rows(job, BILINEAR, image, words);
  if (job->interpolation == BICUBIC) warp_rows(job, BICUBIC, image, words);
}
