// Replaces each integer by an entry of a table. The entry after the last is for all other keys.
#include "jobs.cuh"

struct Job : JobHeader { i64 count, keys; };

KERNEL(THREADS) look_up(Launch launch) {
  Task<Job> task(launch);
  const TARGET* table = (const TARGET*)task.table;
  if constexpr (is_same<SOURCE, u8>) {
    __shared__ TARGET levels[THREADS];
    levels[threadIdx.x] = table[min((i64)threadIdx.x, task.job.keys)];
    __syncthreads();
    map_pixels<1, 1>(task, task.job.count,
                     [&](const SOURCE* in, TARGET* out, i64) { *out = levels[(u8)*in]; });
  } else {
    u64 keys = task.job.keys;
    map_pixels<1, 1>(task, task.job.count,
                     [&](const SOURCE* in, TARGET* out, i64) { *out = table[min((u64)*in, keys)]; });
  }
}
