// Each target pixel takes the source's value at the point that a mapping gives for it.
//
// MAPPING is a struct of warp_maps.cuh, AXES is 2 or 3, TAPS is the filter's width (1, 2 or 4), and
// CHANNELS is 1, 3, or 0 for any number. Frames have under 2^31 elements.
#include "jobs.cuh"

// Extents are in the order x, y, z. Channels beyond the fourth share its fill value.
struct Job : JobHeader {
  i64 inputs[2];
  int source_extents[3], target_extents[3], channels, border, is_copied;
  float fill[4], parameters[12];
};

// Pixel i reaches from i to i + 1.
struct Point { float at[3]; };

#include "warp_maps.cuh"
#include "warp_sampler.cuh"

// A thread makes GROUP pixels of a row, and LANES threads are side by side. Under a rotation a
// square tile reads far fewer cache lines than a run of one row would.
constexpr int GROUP = CHANNELS ? 4 : 1, LANES = 32 / GROUP;
constexpr int TILE_WIDTH = LANES * GROUP, TILE_HEIGHT = THREADS / LANES;

DEVICE void warp_group(const MAPPING& mapping, const Sampler& sampler, TARGET* row, int first,
                       int width, int y, int z) {
  if constexpr (CHANNELS == 0) {
    sampler.sample(mapping(first, 0, y, z), row + first * sampler.channels);
  } else {
    // Groups start at aligned addresses, so the first may start before the row.
    first -= (u32)((u64)row / sizeof(TARGET)) * CHANNELS % GROUP;
    if (first >= width) return;
    Point points[GROUP];
#pragma unroll
    for (int k = 0; k < GROUP; k++) points[k] = mapping(first, k, y, z);
    Pack<TARGET, GROUP * (CHANNELS ? CHANNELS : 1)> out;
    sampler.sample_all<GROUP, MAPPING::IS_STRAIGHT>(points, out.at);
    if (first >= 0 && first + GROUP <= width) return out.store(row + first * CHANNELS);
#pragma unroll
    for (int k = 0; k < GROUP; k++) {
      if ((u32)(first + k) >= (u32)width) continue;
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) row[(first + k) * CHANNELS + c] = out.at[k * CHANNELS + c];
    }
  }
}

KERNEL(THREADS) warp(Launch launch) {
  Task<Job> task(launch);
  const MAPPING mapping(task);
  const Sampler sampler(task);
  const u32 width = task.job.target_extents[0], height = task.job.target_extents[1];
  const u32 rows = height * task.job.target_extents[2], row_size = width * sampler.channels;
  if (!row_size) return;
  if (task.job.is_copied) {
    return map_pixels<1, 1>(task, rows * row_size, [](const SOURCE* in, TARGET* out, i64) {
      *out = convert<TARGET>(*in);
    });
  }
  const u32 across = ceil_div(width + GROUP - 1, TILE_WIDTH), span = across * TILE_WIDTH;
  const u32 right = task.blocks % across * TILE_WIDTH, down = task.blocks / across * TILE_HEIGHT;
  u32 x = task.block % across * TILE_WIDTH + threadIdx.x % LANES * GROUP;
  u32 row = task.block / across * TILE_HEIGHT + threadIdx.x / LANES;
  while (row < rows) {
    const u32 z = AXES == 3 ? row / height : 0;
    if (x < width + GROUP - 1)
      warp_group(mapping, sampler, task.target + row * row_size, x, width, row - z * height, z);
    x += right, row += down;
    if (x >= span) x -= span, row += TILE_HEIGHT;
  }
}
