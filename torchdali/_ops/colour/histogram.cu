// Maps the bytes of each of CHANNELS channels through a table that depends on their histograms.
#include "jobs.cuh"

constexpr int LEVELS = 256;
static_assert(LEVELS == THREADS, "each thread has one level");
enum Method { EQUALIZE, STRETCH, CONTRAST };  // As in _ops/colour/levels.py.

struct Job : JobHeader {
  i64 pixels;
  int method;
  float factor;
};

struct Scratch {
  u32 counts[CHANNELS][LEVELS];
  u8 levels[CHANNELS][LEVELS];
};

KERNEL(THREADS) clear_counts(Launch launch) {
  Scratch& scratch = *(Scratch*)Task<Job>(launch).scratch;
  for (int c = 0; c < CHANNELS; c++) scratch.counts[c][threadIdx.x] = 0;
}

KERNEL(THREADS) count_levels(Launch launch) {
  __shared__ u32 counts[CHANNELS][LEVELS];
  constexpr int GROUP = 16;
  Task<Job> task(launch);
  for (int c = 0; c < CHANNELS; c++) counts[c][threadIdx.x] = 0;
  __syncthreads();
  auto group = [&](i64 first) {
    Pack<u8, GROUP * CHANNELS> in;
    in.load(task.source + first * CHANNELS);
#pragma unroll
    for (int i = 0; i < GROUP * CHANNELS; i++) atomicAdd(&counts[i % CHANNELS][in.at[i]], 1u);
  };
  auto single = [&](i64 pixel) {
    for (int c = 0; c < CHANNELS; c++) atomicAdd(&counts[c][task.source[pixel * CHANNELS + c]], 1u);
  };
  in_groups<CHANNELS, GROUP>(task, task.source, task.job.pixels, group, single);
  __syncthreads();
  for (int c = 0; c < CHANNELS; c++) {
    u32 count = counts[c][threadIdx.x];
    if (count) atomicAdd(&((Scratch*)task.scratch)->counts[c][threadIdx.x], count);
  }
}

KERNEL(THREADS) make_tables(Launch launch) {
  __shared__ u32 counts[CHANNELS][LEVELS];
  Task<Job> task(launch);
  Scratch& scratch = *(Scratch*)task.scratch;
  int level = threadIdx.x, method = task.job.method;
  for (int c = 0; c < CHANNELS; c++) counts[c][level] = scratch.counts[c][level];
  __syncthreads();
  if (method == CONTRAST) {
    double luma = 0;
    for (int c = 0; c < (CHANNELS < 3 ? 1 : 3); c++) {
      u64 sum = 0;
      for (int i = 0; i < LEVELS; i++) sum += (u64)counts[c][i] * i;
      luma += sum * (CHANNELS < 3 ? 1 : c == 0 ? 0.299 : c == 1 ? 0.587 : 0.114);
    }
    float centre = luma / max(task.job.pixels, 1ll);
    u8 mapped = convert<u8>(centre + task.job.factor * (level - centre));
    for (int c = 0; c < CHANNELS; c++) scratch.levels[c][level] = mapped;
    return;
  }
  for (int c = 0; c < CHANNELS; c++) {
    int low = 0, high = LEVELS - 1;
    while (low < high && !counts[c][low]) low++;
    while (low < high && !counts[c][high]) high--;
    float mapped = level;
    if (low < high && method == STRETCH) mapped = (level - low) * (255.f / (high - low));
    if (low < high && method == EQUALIZE) {
      u32 below = 0;
      for (int i = low + 1; i <= level; i++) below += counts[c][i];
      mapped = rintf(below * (255.f / (task.job.pixels - counts[c][low])));
    }
    scratch.levels[c][level] = convert<u8>(mapped);
  }
}

KERNEL(THREADS) map_levels(Launch launch) {
  __shared__ u8 levels[CHANNELS][LEVELS];
  Task<Job> task(launch);
  for (int c = 0; c < CHANNELS; c++) {
    levels[c][threadIdx.x] = ((const Scratch*)task.scratch)->levels[c][threadIdx.x];
  }
  __syncthreads();
  map_pixels<CHANNELS, CHANNELS>(task, task.job.pixels, [&](const u8* in, u8* out, i64) {
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) out[c] = levels[c][in[c]];
  });
}
