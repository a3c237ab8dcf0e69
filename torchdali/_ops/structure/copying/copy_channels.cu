// Collects CHANNELS channels, each from its own address and with its own step between pixels.
// The target has them as planes if PLANAR, and else interleaved.
#include "jobs.cuh"

// A negative address is the complement of a byte offset into the source, and with 0 the channel
// has its `fill` throughout. Steps count elements.
struct Job : JobHeader {
  i64 address[8], fill[8];
  int step[8], frames, frame_step, pixels;
};

constexpr int GROUP = 4;

DEVICE void interleave(const Task<Job>& task, const SOURCE* const* from, const int* step,
                       TARGET* target, int pixels) {
  auto group = [&](int first) {
    Pack<TARGET, CHANNELS * GROUP> out;
#pragma unroll
    for (int i = 0; i < CHANNELS * GROUP; i++) {
      out.at[i] = from[i % CHANNELS][(first + i / CHANNELS) * step[i % CHANNELS]];
    }
    out.store(target + first * CHANNELS);
  };
  auto single = [&](int pixel) {
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) target[pixel * CHANNELS + c] = from[c][pixel * step[c]];
  };
  in_groups<CHANNELS, GROUP>(task, target, pixels, group, single);
}

// Each plane has its own alignment. A thread takes nearby pixels of all, to read the source once.
DEVICE void separate(const Task<Job>& task, const SOURCE* const* from, const int* step,
                     TARGET* target, int pixels) {
  int head[CHANNELS];
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) head[c] = -(u64)(target + c * pixels) / sizeof(TARGET) % GROUP;
  const int body = max(pixels - (GROUP - 1), 0) / GROUP * GROUP, thread = task.thread();
  for (int first = thread * GROUP; first < body; first += task.threads() * GROUP) {
    Pack<TARGET, GROUP> out[CHANNELS];
#pragma unroll
    for (int i = 0; i < CHANNELS * GROUP; i++) {
      const int c = i / GROUP;
      out[c].at[i % GROUP] = from[c][(first + head[c] + i % GROUP) * step[c]];
    }
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) out[c].store(target + (c * pixels + first + head[c]));
  }
  if (thread >= pixels - body) return;
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    const int pixel = thread < head[c] ? thread : body + thread;
    target[c * pixels + pixel] = from[c][pixel * step[c]];
  }
}

KERNEL(THREADS) copy_channels(Launch launch) {
  Task<Job> task(launch);
  const int frames = task.job.frames, pixels = task.job.pixels;
  for (int frame = 0; frame < frames; frame++) {
    const SOURCE* from[CHANNELS];
    int step[CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      const i64 address = task.job.address[c];
      const u64 start = address < 0 ? (u64)task.source + ~address : address;
      from[c] = (const SOURCE*)(address ? start : (u64)&task.job.fill[c]);
      from[c] += frame * task.job.frame_step;
      step[c] = task.job.step[c];
    }
    TARGET* target = task.target + frame * pixels * CHANNELS;
    if (PLANAR) separate(task, from, step, target, pixels);
    else interleave(task, from, step, target, pixels);
  }
}
