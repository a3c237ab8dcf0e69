// The logarithm of a ratio to a reference, which is the sample's maximum if the job gives 0.
#include "jobs.cuh"

constexpr int PARTS = 16;  // The scratch memory has the maximum of each.

struct Job : JobHeader {
  i64 count;
  float reference, least_ratio, multiplier;
};

KERNEL(THREADS) find_peaks(Launch launch) {
  Task<Job> task(launch);
  const i64 count = task.job.count, size = (count + PARTS - 1) / PARTS;
  for (int part = task.block; part < PARTS; part += task.blocks) {
    float peak = 0;
    const i64 end = min(count, (part + 1) * size);
#pragma unroll 4
    for (i64 i = part * size + threadIdx.x; i < end; i += THREADS)
      peak = fmaxf(peak, to_float(task.source[i]));
    peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
    if (threadIdx.x == 0) ((float*)task.scratch)[part] = peak;
  }
}

KERNEL(THREADS) take_logarithms(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  float reference = job.reference;
  if (reference == 0)
    for (int part = 0; part < PARTS; part++)
      reference = fmaxf(reference, ((const float*)task.scratch)[part]);
  if (reference == 0) reference = 1;
  map_pixels<1, 1>(task, job.count, [&](const SOURCE* in, float* out, i64) {
    *out = job.multiplier * log10f(fmaxf(to_float(*in) / reference, job.least_ratio));
  });
}
