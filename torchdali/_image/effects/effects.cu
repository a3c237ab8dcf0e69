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
  if (STAGES ? !needs_staging(job.kind) : job.kind == BOX_BLUR) return;
  if (!STAGES && (job.kind == POINT || job.kind == FILTER)) {
    if (threadIdx.x == 0) job.table = (long long)task.table;
    __syncthreads();
  }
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

// MAX_BOX_BLUR_SIDE in effects.py.
constexpr int STRIP_PIXELS = 4096;

// Calls `visit(i, y, x)` without a division for each pixel, and waits for the whole block.
template <class Visit>
DEVICE void each_pixel(int pixels, int width, Visit visit) {
  int y = threadIdx.x / width, x = threadIdx.x % width;
  int down = THREADS / width, across = THREADS % width;
  for (int i = threadIdx.x; i < pixels; i += THREADS) {
    visit(i, y, x);
    y += down, x += across;
    if (x >= width) x -= width, y++;
  }
  __syncthreads();
}

// A block makes all the passes along one axis over a strip of whole lines, in shared memory.
// A pixel is one word there, so that red and blue can be summed side by side.
template <int AXIS>
DEVICE void blur_strips(const Launch& launch) {
  Task<EffectJob> task(launch);
  __shared__ EffectJob job;
  __shared__ u32 strips[2][STRIP_PIXELS];
  copy_to_shared<THREADS>(task.job, job);
  if (TYPE != BYTES || job.kind != BOX_BLUR) return;
  int length = job.size[AXIS], lines = job.size[1 - AXIS], most = STRIP_PIXELS / length;
  int radius = job.radius[AXIS], passes = job.numbers[PASSES];
  BoxWeights weights = box_weights(&job, AXIS);
  for (int first = task.block * most; first < lines; first += task.blocks * most) {
    int count = min(most, lines - first), pixels = count * length;
    int width = AXIS == X ? length : count, step = AXIS == X ? 1 : width;
    TARGET* corner = task.target + first * job.stride[1 - AXIS];
    each_pixel(pixels, width, [&](int i, int y, int x) {
      u32 word = 0;
      for (int c = 0; c < COLOURS; c++) {
        word |= (u32)read_value(corner, TYPE, offset_of(&job, y, x, c)) << 8 * c;
      }
      strips[0][i] = word;
    });
    for (int pass = 0; pass < passes; pass++) {
      each_pixel(pixels, width, [&](int i, int y, int x) {
        int along = AXIS == X ? x : y;
        const u32* line = strips[pass % 2] + (i - along * step);
        auto tap = [&](int k) { return line[clamped(along + k, length) * step]; };
        u32 outer = 0, green = 0, before = tap(-radius - 1), after = tap(radius + 1);
#pragma unroll 1
        for (int k = -radius; k <= radius; k++) {
          outer += tap(k) & 0xFF00FF, green += tap(k) & 0xFF00;
        }
        u32 ends = (before & 0xFF00FF) + (after & 0xFF00FF);
        u32 green_ends = (before & 0xFF00) + (after & 0xFF00);
        strips[1 - pass % 2][i] = box_level(weights, outer & 0xFFFF, ends & 0xFFFF) |
                                  box_level(weights, green >> 8, green_ends >> 8) << 8 |
                                  box_level(weights, outer >> 16, ends >> 16) << 16;
      });
    }
    each_pixel(pixels, width, [&](int i, int y, int x) {
      for (int c = 0; c < COLOURS; c++) {
        write_value(corner, TYPE, offset_of(&job, y, x, c), strips[passes % 2][i] >> 8 * c & 255);
      }
    });
  }
}

KERNEL(THREADS) blur_rows(Launch launch) { blur_strips<X>(launch); }

KERNEL(THREADS) blur_columns(Launch launch) { blur_strips<Y>(launch); }
