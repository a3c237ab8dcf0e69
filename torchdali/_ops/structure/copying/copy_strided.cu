// Copies single elements from anywhere in the source, by a stride for each of RANK axes.
#include "divisor.cuh"
#include "jobs.cuh"

// Axis 0 is the innermost. Everything counts elements.
struct Job : JobHeader { int count, offset, size[6], stride[6]; };

KERNEL(THREADS) copy_strided(Launch launch) {
  constexpr int GROUP = sizeof(TARGET) == 1 ? 8 : 4;
  Task<Job> task(launch);
  const Job job = task.job;
  Divisor sizes[RANK - 1];
#pragma unroll
  for (int axis = 0; axis < RANK - 1; axis++) sizes[axis].set(job.size[axis]);

  auto element = [&](u32 rest) {
    int offset = job.offset;
#pragma unroll
    for (int axis = 0; axis < RANK - 1; axis++) {
      offset += (int)sizes[axis].split(rest) * job.stride[axis];
    }
    return task.source[offset + (int)rest * job.stride[RANK - 1]];
  };
  auto group = [&](int first) {
    Pack<TARGET, GROUP> out;
#pragma unroll
    for (int k = 0; k < GROUP; k++) out.at[k] = element(first + k);
    out.store(task.target + first);
  };
  in_groups<1, GROUP>(task, task.target, job.count, group,
                      [&](int i) { task.target[i] = element(i); });
}
