// Multiplies along an axis by a matrix that has one run of weights in each row.
#include "jobs.cuh"

struct Job : JobHeader {
  int count, inputs, outputs, columns;
};

// The table starts with one for each row. `weights` counts floats from the table's start.
struct Band { int first, length, weights; };

KERNEL(THREADS) sum_bands(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  for (int i = task.thread(); i < job.count; i += task.threads()) {
    u32 line = (u32)i / job.columns, slab = line / job.outputs;
    const Band band = ((const Band*)task.table)[line - slab * job.outputs];
    const float* weights = (const float*)task.table + band.weights;
    const SOURCE* in = task.source + (slab * job.inputs + band.first) * job.columns;
    in += i - line * job.columns;
    float sum = 0;
#pragma unroll 4
    for (int k = 0; k < band.length; k++)
      sum = fmaf(weights[k], to_float(in[k * job.columns]), sum);
    task.target[i] = sum;
  }
}
