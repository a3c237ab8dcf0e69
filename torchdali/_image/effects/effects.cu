// Changes a ragged batch in place, each image in its own way.
// A job's scratch memory has its table if it needs one, and then its staged pixels.
#include "jobs.cuh"

constexpr int TILE_PIXELS = 4 * THREADS;

DEVICE float read_value(const void* image, int, int at) {
  return to_float(((const TARGET*)image)[at]);
}

DEVICE void write_value(void* image, int, int at, float value) {
  ((TARGET*)image)[at] = from_float<TARGET>(sizeof(TARGET) == 1 ? truncf(value) : value);
}

#define COUNT(bin) atomicAdd(&(bin), 1)
#include "effects.h"

constexpr int TYPE = sizeof(TARGET) == 1 ? BYTES : REALS;

DEVICE bool needs_table(int kind) { return needs_totals(kind) || kind == BLUR; }

// One block for each job, so that sums are made in the same order every time.
KERNEL(THREADS) measure(Launch launch) {
  Task<EffectJob> task(launch);
  __shared__ EffectJob job;
  __shared__ Totals shares[THREADS];
  __shared__ int histogram[COLOURS][LEVELS];
  static_assert(THREADS == LEVELS, "each thread clears one level");
  for (int c = 0; c < COLOURS; c++) histogram[c][threadIdx.x] = 0;
  copy_to_shared<THREADS>(task.job, job);
  if (!needs_table(job.kind)) return;

  Totals totals = no_totals();
  int width = job.size[X], pixels = needs_totals(job.kind) ? job.size[Y] * width : 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < pixels; i += THREADS) {
    tally(&job, job.kind, TYPE, task.target, i / width, i % width, &totals, histogram);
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
  summarise(&job, c, &totals, histogram[c], global((float*)task.scratch) + c * LEVELS);
}

template <bool STAGES>
DEVICE void visit_tiles(const Launch& launch) {
  Task<EffectJob> task(launch);
  __shared__ EffectJob job;
  copy_to_shared<THREADS>(task.job, job);
  if (STAGES && !needs_staging(job.kind)) return;
  const int* size = STAGES ? job.source_size : job.size;
  int width = size[X], pixels = size[Y] * width;
  Table* table = global((Table*)task.scratch);
  float* staged = (float*)(table + needs_table(job.kind));
  for (int begin = task.block * TILE_PIXELS; begin < pixels; begin += task.blocks * TILE_PIXELS) {
    int end = min(begin + TILE_PIXELS, pixels);
#pragma unroll 1
    for (int i = begin + threadIdx.x; i < end; i += THREADS) {
      int y = i / width, x = i % width;
      if (STAGES) stage_pixel(&job, job.kind, TYPE, task.target, *table, y, x, staged);
      if (!STAGES) write_pixel(&job, job.kind, TYPE, task.target, *table, staged, y, x);
    }
  }
}

KERNEL(THREADS) stage(Launch launch) { visit_tiles<true>(launch); }

KERNEL(THREADS) apply_effect(Launch launch) { visit_tiles<false>(launch); }
