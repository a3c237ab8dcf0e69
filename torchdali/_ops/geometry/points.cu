// An affine map of points, from INPUTS coordinates to OUTPUTS. If IS_DIAGONAL, each coordinate
// depends only on itself, so that one that is not a number does not spoil the others.
#include "jobs.cuh"

struct Job : JobHeader {
  i64 points;
  float matrix[6][6], offset[6];
};

KERNEL(THREADS) transform_points(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;  // A copy stays in registers.
  map_pixels<INPUTS, OUTPUTS>(task, job.points, [&](const SOURCE* in, TARGET* out, i64) {
#pragma unroll
    for (int row = 0; row < OUTPUTS; row++) {
      float sum = 0;
#pragma unroll
      for (int k = 0; k < INPUTS; k++)
        if (!IS_DIAGONAL || k == row) sum += job.matrix[row][k] * to_float(in[k]);
      out[row] = convert<TARGET>(sum + job.offset[row]);
    }
  });
}
