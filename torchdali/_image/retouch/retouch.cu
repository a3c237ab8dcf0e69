// Retouches a ragged batch in place, each image in its own way. ELEMENT is the type of its values.
#include "elements.cuh"

constexpr int THREADS = 256, TILE_PIXELS = 4 * THREADS;

DEVICE float read_value(const void* image, int, int at) {
  return to_float(((const ELEMENT*)image)[at]);
}

DEVICE void write_value(void* image, int, int at, float value) {
  ((ELEMENT*)image)[at] = from_float<ELEMENT>(sizeof(ELEMENT) == 1 ? truncf(value) : value);
}

#define COUNT(bin) atomicAdd(&(bin), 1)
#include "retouch.h"

constexpr int TYPE = sizeof(ELEMENT) == 1 ? BYTES : REALS;

// No two of the jobs are for the same image.
struct Arguments {
  const RetouchJob* jobs;
  const i64* first_tiles;
  i64 first_tile, count;
  ELEMENT* images;
  Table* tables;
  float* staged;
};

DEVICE void share(const RetouchJob* from, RetouchJob& job) {
  if (threadIdx.x < sizeof(RetouchJob) / 4) ((u32*)&job)[threadIdx.x] = ((u32*)from)[threadIdx.x];
  __syncthreads();
}

// One block for each job, so that sums are made in the same order every time.
KERNEL(THREADS) measure(Arguments arguments) {
  __shared__ RetouchJob job;
  __shared__ Totals shares[THREADS];
  __shared__ int histogram[COLOURS][LEVELS];
  static_assert(THREADS == LEVELS, "each thread clears one level");
  for (int c = 0; c < COLOURS; c++) histogram[c][threadIdx.x] = 0;
  share(arguments.jobs + blockIdx.x, job);
  if (!needs_totals(job.kind) && job.kind != BLUR) return;

  Totals totals = no_totals();
  int width = job.size[X], pixels = needs_totals(job.kind) ? job.size[Y] * width : 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < pixels; i += THREADS) {
    tally(&job, job.kind, TYPE, arguments.images + job.image, i / width, i % width, &totals,
          histogram);
  }
  shares[threadIdx.x] = totals;
  __syncthreads();
  if (threadIdx.x >= COLOURS) return;
  int c = threadIdx.x;
  for (int t = 0; t < THREADS; t++) {
    if (t != c) totals.gray += shares[t].gray;
    for (int k = 0; k < COLOURS; k++) {
      totals.low[k] = fminf(totals.low[k], shares[t].low[k]);
      totals.high[k] = fmaxf(totals.high[k], shares[t].high[k]);
    }
  }
  summarise(&job, c, &totals, histogram[c], arguments.tables[blockIdx.x][c]);
}

template <bool STAGES>
DEVICE void visit_tile(const Arguments& arguments) {
  __shared__ RetouchJob job;
  int tile = arguments.first_tile + blockIdx.x;
  int index = owner_of(arguments.first_tiles, arguments.count, tile);
  share(arguments.jobs + index, job);
  if (STAGES && !needs_staging(job.kind)) return;
  const int* size = STAGES ? job.source_size : job.size;
  int begin = (tile - arguments.first_tiles[index]) * TILE_PIXELS;
  int width = size[X], end = min(begin + TILE_PIXELS, size[Y] * width);
  ELEMENT* image = arguments.images + job.image;
  float* staged = arguments.staged + job.staged;
#pragma unroll 1
  for (int i = begin + threadIdx.x; i < end; i += THREADS) {
    int y = i / width, x = i % width;
    if (STAGES) stage_pixel(&job, job.kind, TYPE, image, arguments.tables[index], y, x, staged);
    if (!STAGES) write_pixel(&job, job.kind, TYPE, image, arguments.tables[index], staged, y, x);
  }
}

KERNEL(THREADS) stage(Arguments arguments) { visit_tile<true>(arguments); }

KERNEL(THREADS) retouch(Arguments arguments) { visit_tile<false>(arguments); }
