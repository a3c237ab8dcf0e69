// One window down the columns of an image of CHANNELS channels, and then one along its rows.
// The results equal those of two passes of filter.cu to the last bit.
#include "sliding.cuh"

struct Job : JobHeader {
  int extents[2], taps[2], anchor[2];  // Height, width.
  int first_weights[2];                // Indices into the table.
};

// A tile has a column for each thread, which includes those that only the window along x reads.
constexpr int ROWS = sizeof(TARGET) == 1 ? 32 : sizeof(TARGET) < 8 ? 16 : 8;
constexpr int DOWN = ROWS < 16 ? ROWS : 16, ALONG = 8;

KERNEL(FOUR_BLOCKS) separable(Launch launch) {
  // In the second pass a warp's threads have different rows, so rows start in different banks.
  __shared__ float between[ROWS][THREADS + 1];
  __shared__ TARGET finished[ROWS][THREADS + (sizeof(TARGET) < 4 ? 4 / sizeof(TARGET) : 1)];
  Task<Job> task(launch);
  const Job job = task.job;
  const float* weights = (const float*)task.table;
  const int height = job.extents[0], width = job.extents[1], pitch = width * CHANNELS;
  const int span = (THREADS / CHANNELS - job.taps[1] + 1) / ALONG * ALONG;
  const u32 across = ceil_div(width, span), tiles = across * ceil_div(height, ROWS);
  const int thread = threadIdx.x, pixel = threadIdx.x / CHANNELS;
  for (u32 tile = task.block; tile < tiles; tile += task.blocks) {
    const int top = tile / across * ROWS, left = tile % across * span;
    const int rows = min(ROWS, height - top), pixels = min(span, width - left);
    if (pixel < pixels + job.taps[1] - 1) {
      int x = Walk(left + pixel - job.anchor[1], width).next();
      const SOURCE* column = task.source + (thread + (x - pixel) * CHANNELS);
#pragma unroll 1
      for (int row = 0; row < rows; row += DOWN) {
        Run<DOWN, SOURCE> run;
        run.slide_down(column, pitch, height, top + row - job.anchor[0], job.taps[0],
                       weights + job.first_weights[0], 1);
#pragma unroll
        for (int i = 0; i < DOWN; i++) between[row + i][thread] = run[i];
      }
    }
    __syncthreads();
    const u32 row = threadIdx.x % ROWS, runs = ceil_div(pixels, ALONG) * CHANNELS;
#pragma unroll 1
    for (u32 index = threadIdx.x / ROWS; index < runs; index += THREADS / ROWS) {
      int first = index / CHANNELS * (ALONG * CHANNELS) + index % CHANNELS;
      const float* at = between[row] + first;
      Run<ALONG, float> run;
      run.slide(job.taps[1], weights + job.first_weights[1], 1,
                [&] { return (at += CHANNELS)[-CHANNELS]; });
#pragma unroll
      for (int i = 0; i < ALONG; i++) {
        finished[row][first + i * CHANNELS] = convert<TARGET>(run[i]);
      }
    }
    __syncthreads();
    if (pixel < pixels) {
      TARGET* target = task.target + (top * pitch + left * CHANNELS + thread);
      store_down<ROWS>(target, pitch, rows, [&](int i) { return finished[i][thread]; });
    }
  }
}
