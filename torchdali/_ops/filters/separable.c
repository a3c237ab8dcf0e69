// Slides a window along each axis of a volume in turn, on the CPU. No border is constant.
#include <math.h>
#include <stdlib.h>

#include "host_jobs.h"

enum Border { CLAMP = 1, REFLECT_1001, REFLECT_101, WRAP };     // As in _kernels/borders.py.
enum Fold { WEIGHTED_SUM = 1, UNFUSED_SUM, LEAST, GREATEST };  // As in sliding.py.

// The extents are the depth, height, width and channels. There is a window for `rank` axes from
// `first_axis` on, and its weights begin at that index of the table.
typedef struct {
  long long source, target, table;
  int extents[4], taps[3], anchor[3], first_weights[3], first_axis, rank, border, fold;
} Job;

// One axis of one frame, which is slabs of `extent` rows of `pitch` elements.
typedef struct {
  const void* source;
  void* target;
  bool from_floats, to_floats;
  int64_t extent, pitch;
  int taps, anchor, border, fold;
  const float* weights;
} Pass;

static inline int64_t row_read_at(const Pass* pass, int64_t position) {
  int64_t extent = pass->extent;
  if (position >= 0 && position < extent) return position;
  if (pass->border == CLAMP || extent == 1) return position < 0 ? 0 : extent - 1;
  int64_t period = pass->border == WRAP ? extent : 2 * extent - 2 * (pass->border == REFLECT_101);
  position = (position % period + period) % period;
  return position < extent ? position : period - position - (pass->border == REFLECT_1001);
}

// Minima and maxima pass over a NaN.
static inline void fold_in(float* restrict folded, int64_t count, int fold, float weight,
                           const void* restrict source, bool from_floats, int64_t at) {
  for (int64_t i = 0; i < count; i++) {
    float value = value_at(source, from_floats, at + i), old = folded[i];
    folded[i] = fold == LEAST         ? (((value < old) | (old != old)) ? value : old)
                : fold == GREATEST    ? (((value > old) | (old != old)) ? value : old)
                : fold == UNFUSED_SUM ? weight * value + old
                                      : multiply_add(weight, value, old);
  }
}

// Makes `length` elements from the start of a row on. If they go past its end, then no window may
// reach over an edge.
static inline void slide_run(const Pass* pass, int64_t slab, int64_t row, int64_t length) {
  const float* w = pass->weights;
  float folded[CHUNK];
  for (int64_t first = 0; first < length; first += CHUNK) {
    int64_t count = chunk_of(length - first);
    for (int64_t i = 0; i < count; i++) folded[i] = pass->fold < LEAST ? 0 : NAN;
    for (int k = 0; k < pass->taps; k++) {
      int64_t at = slab + row_read_at(pass, row + k - pass->anchor) * pass->pitch + first;
      const void* source = pass->source;
      bool floats = pass->from_floats;
      switch (pass->fold) {  // Each constant gets a loop of its own.
        case LEAST: fold_in(folded, count, LEAST, 0, source, floats, at); break;
        case GREATEST: fold_in(folded, count, GREATEST, 0, source, floats, at); break;
        case WEIGHTED_SUM: fold_in(folded, count, WEIGHTED_SUM, w[k], source, floats, at); break;
        case UNFUSED_SUM: fold_in(folded, count, UNFUSED_SUM, w[k], source, floats, at); break;
      }
    }
    int64_t at = slab + row * pass->pitch + first;
    for (int64_t i = 0; i < count; i++) set_value(pass->target, pass->to_floats, at + i, folded[i]);
  }
}

CLONED_FOR_AVX2
static void slide(Pass pass, int64_t size) {
  int64_t inner_rows = pass.extent - pass.taps + 1;
  for (int64_t slab = 0; slab < size; slab += pass.extent * pass.pitch) {
    for (int64_t row = 0, rows; row < pass.extent; row += rows) {
      rows = row == pass.anchor && inner_rows > 0 ? inner_rows : 1;
      slide_run(&pass, slab, row, rows * pass.pitch);
    }
  }
}

static bool slide_frame(const Job* job, bool from_floats, bool to_floats) {
  int64_t size = 1;
  for (int axis = 0; axis < 4; axis++) size *= job->extents[axis];
  float* between = malloc(sizeof(float) * size * (job->rank - 1) + 1);
  Pass pass = {.target = (void*)job->source, .to_floats = from_floats};
  for (int step = 0; between && step < job->rank; step++) {
    int window = job->fold == UNFUSED_SUM ? job->rank - 1 - step : step;
    int axis = job->first_axis + window;
    bool is_last = step == job->rank - 1;
    pass = (Pass){pass.target, is_last ? (void*)job->target : between + step * size,
                  pass.to_floats, !is_last || to_floats, job->extents[axis], 1,
                  job->taps[window], job->anchor[window], job->border, job->fold,
                  (const float*)job->table + job->first_weights[window]};
    while (++axis < 4) pass.pitch *= job->extents[axis];
    slide(pass, size);
  }
  bool had_memory = between;
  free(between);
  return had_memory;
}

int64_t slide_windows(const Job* jobs, int64_t count, int64_t from_floats, int64_t to_floats) {
  for (int64_t i = 0; i < count; i++) {
    if (!slide_frame(jobs + i, from_floats, to_floats)) return 0;
  }
  return 1;
}
