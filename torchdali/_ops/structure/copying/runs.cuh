// Writes a target that consists of runs of bytes from anywhere, in aligned 16-byte words.
#pragma once
#include "divisor.cuh"
#include "jobs.cuh"

// `length` bytes at `from`. All of [low, high) may be read.
struct Run {
  const u8 *from, *low, *high;
  int length;
};

// Fill values, repeated so far each way that they can be read like any run; see fills.py.
struct Fill {
  static constexpr int MARGIN = 32;
  const u8* patterns;
  Divisor period;
  int stride;

  DEVICE Fill(const void* table, int period_bytes) : patterns((const u8*)table) {
    period.set(period_bytes);
    stride = (period_bytes + 2 * MARGIN + 15) & -16;
  }

  DEVICE Run run(int plane, int column, int length) const {
    const u8* pattern = patterns + plane * stride;
    return {pattern + MARGIN + period.remainder(column), pattern, pattern + stride, length};
  }
};

// A word that has the run from its byte `place` on. Its other bytes are arbitrary.
DEVICE uint4 word_of(const Run& run, int place) {
  const u8* start = run.from - place;
  const u32 skew = (u64)start & 15;
  const u8* aligned = start - skew;
  if (aligned < run.low || aligned + 32 > run.high) {
    u32 parts[4] = {0, 0, 0, 0};
#pragma unroll
    for (int i = 0; i < 16; i++) {
      if (i >= place && i - place < run.length) parts[i / 4] |= (u32)start[i] << i % 4 * 8;
    }
    return make_uint4(parts[0], parts[1], parts[2], parts[3]);
  }
  uint4 a = ((const uint4*)aligned)[0], b = make_uint4(0, 0, 0, 0);
  if (skew) b = ((const uint4*)aligned)[1];
  if (skew & 8) a = make_uint4(a.z, a.w, b.x, b.y), b.x = b.z, b.y = b.w;
  if (skew & 4) a = make_uint4(a.y, a.z, a.w, b.x), b.x = b.y;
  const u32 bits = skew % 4 * 8;
  return make_uint4(__funnelshift_r(a.x, a.y, bits), __funnelshift_r(a.y, a.z, bits),
                    __funnelshift_r(a.z, a.w, bits), __funnelshift_r(a.w, b.x, bits));
}

DEVICE u32 keep_bytes(u32 old, u32 fresh, int count) {
  const u32 mask = count >= 4 ? 0 : ~0u << 8 * max(count, 0);
  return old & ~mask | fresh & mask;
}

// `locate(at)` gives the run that starts at that byte of the target, and is not empty.
template <class Job, class Locate>
DEVICE void write_runs(const Task<Job>& task, int bytes, Locate locate) {
  u8* target = task.target;
  const int head = min((int)(-(u64)target & 15), bytes), body = (bytes - head) & -16;
  for (int at = head + 16 * task.thread(); at < head + body; at += 16 * task.threads()) {
    Run run = locate(at);
    uint4 word = word_of(run, 0);
    for (int done = run.length; done < 16; done += run.length) {
      run = locate(at + done);
      const uint4 next = word_of(run, done);
      word.x = keep_bytes(word.x, next.x, done);
      word.y = keep_bytes(word.y, next.y, done - 4);
      word.z = keep_bytes(word.z, next.z, done - 8);
      word.w = keep_bytes(word.w, next.w, done - 12);
    }
    *(uint4*)(target + at) = word;
  }
  if (const int thread = task.thread(); thread < bytes - body) {
    const int at = thread < head ? thread : body + thread;
    target[at] = *locate(at).from;
  }
}
