// Replaces random pixels by one of two values. SOURCE and TARGET are unsigned, of the right size.
//
// CHANNELS is the number of neighbouring elements that share a draw, or 0 for any arrangement.
#include "jobs.cuh"
#include "random.cuh"

struct Job : JobHeader {
  i64 count;
  u64 salt, pepper;
  u32 keys[2], below_salt, below_any;  // Bounds for a draw of 31 bits.
  u32 channels, inner;                 // `inner` is the stride of the channels.
};

KERNEL(THREADS) salt_and_pepper(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const Random random{job.keys[0], job.keys[1]};
  constexpr int WIDTH = CHANNELS ? CHANNELS : 1;
  map_pixels<WIDTH, WIDTH>(task, job.count / WIDTH, [&](const SOURCE* in, TARGET* out, u32 index) {
    if (!CHANNELS) index = index / (job.channels * job.inner) * job.inner + index % job.inner;
    u32 draw = random.bits(index) >> 1;
    TARGET grain = draw < job.below_salt ? job.salt : job.pepper;
#pragma unroll
    for (int c = 0; c < WIDTH; c++) out[c] = draw < job.below_any ? grain : in[c];
  });
}
