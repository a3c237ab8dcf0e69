// On the CPU, for slabs of rows x columns: sums down the columns, and standardising by them.
#include <math.h>

#include "host_jobs.h"

// `centres` and `factors` are addresses of a float for each column of each slab, or of one for all
// if their step is 0.
typedef struct {
  long long source, target, slabs, rows, columns, centres, centre_step, factors, factor_step;
  double divisor;
  float shift;
  int squares, root;
} Job;

// Some neighbouring columns of a slab. Short rows are taken several at a time, so that loops over
// the `lanes` are long. The elements of a lane lie `pitch` apart, from `start` to `end`.
typedef struct { int64_t first_result, columns, lanes, pitch, start, end; } Strip;

static inline Strip strip_at(const Job* job, int64_t slab, int64_t column) {
  int64_t size = job->rows * job->columns, columns = chunk_of(job->columns - column);
  int64_t rows = size <= CHUNK ? job->rows : job->columns > CHUNK ? 1 : CHUNK / columns;
  return (Strip){slab * job->columns + column, columns, rows * columns, rows * job->columns,
                 slab * size + column, (slab + 1) * size};
}

static inline int64_t lanes_at(const Strip* strip, int64_t at) {
  return strip->end - at < strip->lanes ? strip->end - at : strip->lanes;
}

static inline void spread(const Strip* strip, int64_t address, int64_t step, float* lanes) {
  for (int64_t i = 0; i < strip->lanes; i++) {
    if (i >= strip->columns) lanes[i] = lanes[i - strip->columns];
    else lanes[i] = address ? ((const float*)address)[(strip->first_result + i) * step] : 0;
  }
}

static inline void sum_strip(const Job* job, const Strip* strip, bool from_floats) {
  float centres[CHUNK];
  double totals[CHUNK];  // So the order of the terms all but never shows in a result.
  spread(strip, job->centres, job->centre_step, centres);
  for (int64_t i = 0; i < strip->lanes; i++) totals[i] = 0;
  for (int64_t at = strip->start; at < strip->end; at += strip->pitch) {
    for (int64_t i = 0, lanes = lanes_at(strip, at); i < lanes; i++) {
      float term = value_at((const void*)job->source, from_floats, at + i) - centres[i];
      totals[i] += job->squares ? term * term : term;
    }
  }
  for (int64_t c = 0; c < strip->columns; c++) {
    double total = 0;
    for (int64_t i = c; i < strip->lanes; i += strip->columns) total += totals[i];
    total /= job->divisor;
    ((float*)job->target)[strip->first_result + c] = job->root ? sqrt(total) : total;
  }
}

static inline void standardise_strip(const Job* job, const Strip* strip, bool from_floats,
                                     bool to_floats) {
  float centres[CHUNK], factors[CHUNK];
  const void* restrict source = (const void*)job->source;
  void* restrict target = (void*)job->target;
  spread(strip, job->centres, job->centre_step, centres);
  spread(strip, job->factors, job->factor_step, factors);
  for (int64_t at = strip->start; at < strip->end; at += strip->pitch) {
    for (int64_t i = 0, lanes = lanes_at(strip, at); i < lanes; i++) {
      float value = value_at(source, from_floats, at + i);
      set_value(target, to_floats, at + i, (value - centres[i]) * factors[i] + job->shift);
    }
  }
}

CLONED_FOR_AVX2
static void visit_strips(Job job, bool sums, bool from_floats, bool to_floats) {
  for (int64_t slab = 0; slab < job.slabs; slab++) {
    for (int64_t column = 0; column < job.columns; column += CHUNK) {
      Strip strip = strip_at(&job, slab, column);
      if (sums) sum_strip(&job, &strip, from_floats);
      else standardise_strip(&job, &strip, from_floats, to_floats);
    }
  }
}

// The results are always floats.
int64_t sum_columns(const Job* jobs, int64_t count, int64_t from_floats, int64_t to_floats) {
  for (int64_t i = 0; i < count; i++) visit_strips(jobs[i], true, from_floats, true);
  return 1;
}

int64_t standardise_columns(const Job* jobs, int64_t count, int64_t from_floats,
                            int64_t to_floats) {
  for (int64_t i = 0; i < count; i++) visit_strips(jobs[i], false, from_floats, to_floats);
  return 1;
}
