// An affine map of each pixel, from INPUTS channels to OUTPUTS channels.
#include "jobs.cuh"

struct Job : JobHeader {
  i64 pixels;
  float matrix[3][3], offset[3];
};

KERNEL(THREADS) transform_colours(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;  // A copy stays in registers.
  map_pixels<INPUTS, OUTPUTS>(task, job.pixels, [&](const SOURCE* in, TARGET* out, i64) {
#pragma unroll
    for (int row = 0; row < OUTPUTS; row++) {
      float sum = job.offset[row];
#pragma unroll
      for (int c = 0; c < INPUTS; c++) sum = fmaf(job.matrix[row][c], to_float(in[c]), sum);
      out[row] = convert<TARGET>(sum);
    }
  });
}
