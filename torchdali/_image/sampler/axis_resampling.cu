// Resamples the middle axis of [outer][extent][inner] elements, with the filters of sampling.h.
// The scratch memory has each output index's first tap, and then their weights tap by tap.
#include "jobs.cuh"
#include "sampling.h"

struct Job : JobHeader {
  int outer, extent, size, inner, filter, taps, anchor, is_last_axis;
  float origin, step, radius;
};

KERNEL(THREADS) tabulate_taps(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  SamplingJob line;
  line.origin[Y] = line.origin[X] = job.origin, line.step[Y] = line.step[X] = job.step;
  line.radius[Y] = line.radius[X] = job.radius;
  for (int index = task.thread(); index < job.size; index += task.threads()) {
    Taps taps = job.is_last_axis ? taps_of(&line, X, job.filter, index)
                                 : taps_of(&line, Y, job.filter, index);
    ((int*)task.scratch)[index] = taps.first + job.anchor;
    float* weights = (float*)task.scratch + job.size + index;
    float total = 0;
    for (int k = 0; k < job.taps; k++) {
      total += weights[k * job.size] = filter_weight(job.filter, (taps.distance + k) / job.radius);
    }
    for (int k = 0; k < job.taps; k++) weights[k * job.size] /= total;
  }
}

// A thread takes COUNT neighbours along the inner axis, which share their weights.
template <int COUNT>
DEVICE void resample(const Task<Job>& task) {
  const Job job = task.job;
  const int* __restrict__ firsts = (const int*)task.scratch;
  const float* __restrict__ weights = (const float*)task.scratch + job.size;
  u32 groups = job.inner / COUNT, size = job.size, item = task.thread(), stride = task.threads();
  // The three indices advance like the digits of a number, which spares a division for each item.
  u32 group = item % groups, index = item / groups % size, outer = item / groups / size;
  u32 group_step = stride % groups, index_step = stride / groups % size;
  for (u32 outer_step = stride / groups / size; outer < job.outer; item += stride) {
    const SOURCE* line = task.source + (outer * job.extent * job.inner + group * COUNT);
    int first = firsts[index];
    float sums[COUNT] = {};
    for (int k = 0; k < job.taps; k++) {
      float weight = weights[k * size + index];
      Pack<SOURCE, COUNT> in;
      in.load(line + clamp(first + k, 0, job.extent - 1) * job.inner);
#pragma unroll
      for (int i = 0; i < COUNT; i++) sums[i] = fmaf(weight, to_float(in.at[i]), sums[i]);
    }
    Pack<TARGET, COUNT> out;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      out.at[i] = convert<TARGET>(is_real<TARGET> ? sums[i] : rintf(sums[i]));
    }
    out.store(task.target + item * COUNT);
    group += group_step, index += index_step, outer += outer_step;
    if (group >= groups) group -= groups, index++;
    if (index >= size) index -= size, outer++;
  }
}

KERNEL(THREADS) resample_axis(Launch launch) {
  Task<Job> task(launch);
  int inner = task.job.inner;
  if (!inner || !task.job.size) return;
  if (inner % 4 == 0) resample<4>(task);
  else if (inner % 3 == 0) resample<3>(task);
  else resample<1>(task);
}
