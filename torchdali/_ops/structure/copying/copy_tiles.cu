// Transposes matrices whose entries are UNIT elements, through tiles in shared memory.
#include "jobs.cuh"

// The sizes are the target's. Steps count the source's elements; that of the rows is UNIT.
struct Job : JobHeader { int offset, frames, rows, columns, frame_step, column_step; };

constexpr int LANES = 32, WARPS = THREADS / LANES;
constexpr int TILE = UNIT * sizeof(TARGET) <= 4 ? 64 : 32, LINE = TILE * UNIT;
// An odd number of words between lines spreads a column over the banks.
constexpr int PITCH = LINE + (sizeof(TARGET) < 4 ? 4 / sizeof(TARGET) : 1);

KERNEL(THREADS) copy_tiles(Launch launch) {
  __shared__ TARGET tile[TILE * PITCH];
  Task<Job> task(launch);
  const Job job = task.job;
  const int lane = threadIdx.x % LANES, warp = threadIdx.x / LANES;
  const int across = ceil_div(job.columns, TILE), per_frame = across * ceil_div(job.rows, TILE);
  for (int index = task.block; index < job.frames * per_frame; index += task.blocks) {
    const int frame = index / per_frame, place = index % per_frame;
    const int top = place / across * TILE, left = place % across * TILE;
    const int height = min(job.rows - top, TILE), width = min(job.columns - left, TILE);
    const SOURCE* from =
        task.source + (job.offset + frame * job.frame_step + left * job.column_step + top * UNIT);
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TILE / WARPS; turn++) {
      const int column = turn * WARPS + warp;
#pragma unroll
      for (int part = 0; part < LINE / LANES; part++) {
        const int i = part * LANES + lane;
        if (column < width && i < height * UNIT) {
          tile[column * PITCH + i] = from[column * job.column_step + i];
        }
      }
    }
    __syncthreads();
    TARGET* to = task.target + ((frame * job.rows + top) * job.columns + left) * UNIT;
    for (int row = warp; row < height; row += WARPS) {
#pragma unroll
      for (int part = 0; part < LINE / LANES; part++) {
        const int i = part * LANES + lane;
        if (i < width * UNIT) {
          to[row * job.columns * UNIT + i] = tile[i / UNIT * PITCH + row * UNIT + i % UNIT];
        }
      }
    }
  }
}
