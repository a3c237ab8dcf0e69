// Pastes regions onto a canvas of zeros. Each element is written once, from the last region on it.
#include "jobs.cuh"

// Columns count elements, not pixels.
struct Job : JobHeader { int rows, columns, regions; };

// The table. `source` is the address of the region's first element.
struct alignas(16) Region {
  int top, left, bottom, right;
  i64 source, pitch;
};

template <int COUNT>
DEVICE void paste(const Task<Job>& task, u32 columns, int regions, u32 first) {
  Pack<TARGET, COUNT> out;
#pragma unroll
  for (int k = 0; k < COUNT; k++) out.at[k] = TARGET{};
  u32 missing = (1 << COUNT) - 1;
  // Element k is in column `x + k`, for those k that are in row y.
  for (int y = first / columns, x = first % columns; x + COUNT > 0; y++, x -= columns) {
    for (int index = regions - 1; index >= 0 && missing; index--) {
      const Region& region = ((const Region*)task.table)[index];
      int from = max(region.left - x, 0), to = min(region.right - x, COUNT);
      if (y < region.top || y >= region.bottom || from >= to) continue;
      u32 covered = ((1 << to) - (1 << from)) & missing;
      missing &= ~covered;
      const SOURCE* in = (const SOURCE*)region.source;
      in += (y - region.top) * region.pitch + (x - region.left);
#pragma unroll
      for (int k = 0; k < COUNT; k++) {
        if (covered >> k & 1) out.at[k] = convert<TARGET>(in[k]);
      }
    }
  }
  out.store(task.target + first);
}

KERNEL(THREADS) paste_regions(Launch launch) {
  constexpr int GROUP = 16 / sizeof(TARGET);
  Task<Job> task(launch);
  int columns = task.job.columns, regions = task.job.regions;
  in_groups<1, GROUP>(
      task, task.target, task.job.rows * columns,
      [&](u32 first) { paste<GROUP>(task, columns, regions, first); },
      [&](u32 index) { paste<1>(task, columns, regions, index); });
}
