// Zeroes the squares of a turned grid. Pixels have CHANNELS elements, or if that is 0 the job's.
#include "jobs.cuh"

// Angles and shifts are in tiles.
struct Job : JobHeader {
  int height, width, channels;
  float sine, cosine, shift_x, shift_y, ratio;
};

DEVICE bool is_masked(const Job& job, float y, float x) {
  float u = (-job.shift_x - y * job.sine) + x * job.cosine;
  float v = (-job.shift_y + y * job.cosine) + x * job.sine;
  return u - floorf(u) < job.ratio && v - floorf(v) < job.ratio;
}

KERNEL(THREADS) mask_grid(Launch launch) {
  constexpr int WIDTH = CHANNELS ? CHANNELS : 1;
  constexpr int GROUP = WIDTH == 1 ? 16 / sizeof(SOURCE) : 4;
  Task<Job> task(launch);
  const Job job = task.job;
  // An item is a pixel, or without CHANNELS an element.
  u32 per_pixel = CHANNELS ? 1 : job.channels, per_row = job.width * per_pixel;
  auto group = [&](u32 first) {
    Pack<SOURCE, WIDTH * GROUP> pack;
    pack.load(task.source + first * WIDTH);
    u32 y = first / per_row, x = first % per_row / per_pixel, part = first % per_pixel;
#pragma unroll
    for (int k = 0; k < GROUP; k++) {
      bool masked = is_masked(job, y, x);
#pragma unroll
      for (int c = 0; c < WIDTH; c++) pack.at[k * WIDTH + c] = masked ? 0 : pack.at[k * WIDTH + c];
      if (++part == per_pixel) part = 0, x++;
      if (x == job.width) x = 0, y++;
    }
    pack.store(task.target + first * WIDTH);
  };
  auto single = [&](u32 item) {
    bool masked = is_masked(job, item / per_row, item % per_row / per_pixel);
    for (u32 i = item * WIDTH; i < (item + 1) * WIDTH; i++) {
      task.target[i] = masked ? 0 : task.source[i];
    }
  };
  in_groups<WIDTH, GROUP>(task, task.target, job.height * per_row, group, single);
}
