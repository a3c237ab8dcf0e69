// Copies each sample as it is.
#include "jobs.cuh"

struct Job : JobHeader { i64 bytes; };

KERNEL(THREADS) copy_bytes(Launch launch) {
  Task<Job> task(launch);
  map_pixels<1, 1>(task, task.job.bytes, [](const u8* in, u8* out, i64) { *out = *in; });
}
