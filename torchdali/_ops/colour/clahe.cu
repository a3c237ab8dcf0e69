// Equalises the clipped histogram of each tile, and blends the four nearest tiles at each pixel.
// The scratch memory holds 256 levels for each plane of each tile.
#include "jobs.cuh"
#include "lab.cuh"

struct Job : JobHeader {
  int height, width, channels, planes, tiles[2], tile_size[2], limit;
  float per_tile[2], level_scale;
};

// Three channels with one plane are equalised by their lightness.
DEVICE void load_tables(const Task<Job>& task, LabTables& lab, int bytes) {
  if (task.job.planes == task.job.channels) return;
  for (int i = threadIdx.x; i < bytes / 16; i += THREADS) {
    ((uint4*)&lab)[i] = ((const uint4*)task.table)[i];
  }
}

DEVICE int mirrored(int index, int extent) {
  if (index < extent) return index;
  int period = max(2 * extent - 2, 1);
  index %= period;
  return index < extent ? index : period - index;
}

template <int CHANNELS, int PLANES>
DEVICE void tabulate(const Task<Job>& task, const LabTables& lab, u32* counts) {
  const Job job = task.job;
  int t = threadIdx.x, rows = job.tile_size[0], columns = job.tile_size[1];
  int down = THREADS / columns, right = THREADS % columns;
  for (int tile = task.block; tile < job.tiles[0] * job.tiles[1]; tile += task.blocks) {
    for (int plane = 0; plane < PLANES; plane++) counts[plane * 256 + t] = 0;
    __syncthreads();
    int top = tile / job.tiles[1] * rows, left = tile % job.tiles[1] * columns;
    for (int y = t / columns, x = t % columns; y < rows;) {
      int at = mirrored(top + y, job.height) * job.width + mirrored(left + x, job.width);
      const u8* pixel = task.source + at * CHANNELS;
#pragma unroll
      for (int plane = 0; plane < PLANES; plane++) {
        int level = PLANES < CHANNELS ? lab.lightness(pixel) : pixel[plane];
        atomicAdd(counts + plane * 256 + level, 1u);
      }
      y += down, x += right;
      if (x >= columns) x -= columns, y++;
    }
    __syncthreads();
    for (int plane = 0; plane < PLANES; plane++) {
      u32 kept = min(counts[plane * 256 + t], (u32)job.limit), total;
      u32 sum = exclusive_sum<THREADS>(kept, total) + kept;
      // What was clipped is shared out evenly, and the remainder goes to evenly spaced levels.
      u32 clipped = rows * columns - total, remainder = clipped % 256;
      sum += clipped / 256 * (t + 1) + min(t / (256 / max(remainder, 1u)) + 1, remainder);
      int level = min(__float2int_rn(sum * job.level_scale), 255);
      ((u8*)task.scratch)[(tile * PLANES + plane) * 256 + t] = level;
    }
  }
}

KERNEL(THREADS) tabulate_tiles(Launch launch) {
  __shared__ LabTables lab;
  __shared__ u32 counts[3 * 256];
  Task<Job> task(launch);
  if (!task.job.height || !task.job.width) return;
  load_tables(task, lab, LabTables::FORWARD_BYTES);
  if (task.job.channels == 1) tabulate<1, 1>(task, lab, counts);
  else if (task.job.planes == 1) tabulate<3, 1>(task, lab, counts);
  else tabulate<3, 3>(task, lab, counts);
}

// Along one axis: the offsets of the tiles whose centres lie around a pixel, and the later's share.
struct Between {
  int before, after;
  float share;

  DEVICE Between(int index, float per_tile, int tiles, int stride) {
    float position = index * per_tile - 0.5f;
    int first = __float2int_rd(position);
    share = position - first;
    before = clamp(first, 0, tiles - 1) * stride, after = min(first + 1, tiles - 1) * stride;
  }

  DEVICE float blend(float a, float b) const { return a * (1 - share) + b * share; }
};

template <int CHANNELS, int PLANES>
DEVICE void equalise(const Task<Job>& task, const LabTables& lab) {
  const Job job = task.job;
  const u8* __restrict__ levels = (const u8*)task.scratch;
  auto rows_of = [&](int y) {
    return Between(y, job.per_tile[0], job.tiles[0], job.tiles[1] * PLANES * 256);
  };
  auto map = [&](const Between& rows, int x, const u8* in, u8* out) {
    Between columns(x, job.per_tile[1], job.tiles[1], PLANES * 256);
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) {
      int entry = PLANES < CHANNELS ? lab.lightness(in) : plane * 256 + in[plane];
      auto across = [&](int row) {
        return columns.blend(levels[row + entry + columns.before],
                             levels[row + entry + columns.after]);
      };
      int level = __float2int_rn(rows.blend(across(rows.before), across(rows.after)));
      if (PLANES < CHANNELS) lab.relight(in, level, out); else out[plane] = level;
    }
  };
  auto group = [&](u32 first) {
    Pack<u8, 4 * CHANNELS> in, out;
    in.load(task.source + first * CHANNELS);
    int y = first / job.width, x = first % job.width;
    Between rows = rows_of(y);
#pragma unroll
    for (int k = 0; k < 4; k++) {
      map(rows, x, in.at + k * CHANNELS, out.at + k * CHANNELS);
      if (++x == job.width) x = 0, rows = rows_of(++y);
    }
    out.store(task.target + first * CHANNELS);
  };
  auto single = [&](u32 i) {
    u32 at = i * CHANNELS;
    map(rows_of(i / job.width), i % job.width, task.source + at, task.target + at);
  };
  in_groups<CHANNELS, 4>(task, task.target, job.height * job.width, group, single);
}

KERNEL(THREADS) blend_tiles(Launch launch) {
  __shared__ LabTables lab;
  Task<Job> task(launch);
  load_tables(task, lab, sizeof lab);
  __syncthreads();
  if (task.job.channels == 1) equalise<1, 1>(task, lab);
  else if (task.job.planes == 1) equalise<3, 1>(task, lab);
  else equalise<3, 3>(task, lab);
}
