// For kernels that take one job for each sample or frame; see _kernels/schedule.py.
//
// A file declares `struct Job : JobHeader`, and gets the element types SOURCE and TARGET as macros.
// A job has `blocks` thread blocks, however large it is, so they must loop over it. Sources and
// targets are only aligned to their elements, and may be empty.
#pragma once
#include "elements.cuh"

constexpr int THREADS = 256;

// Tells the compiler what it cannot see in a job's addresses, which makes accesses cheaper.
template <class T>
DEVICE T* global(T* address) {
#ifdef __CUDACC__
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

struct JobHeader { u64 source, target, table, scratch; };

struct Launch {
  const void* jobs;
  i64 blocks;
  u64 bases[5];

  DEVICE void* resolve(u64 address) const {
    int base = address >> 60;
    u64 start = base == 1 ? bases[1] : base == 2 ? bases[2] : base == 3 ? bases[3] : bases[4];
    return (void*)((base ? start : 0) + (address & ~0ull >> 4));
  }
};

// One thread block's share of a job. The table and the scratch memory are aligned to 16 bytes.
template <class Job>
struct Task {
  const Job& job;
  const SOURCE* __restrict__ source;
  TARGET* __restrict__ target;
  const void* __restrict__ table;
  void* scratch;
  int block, blocks;

  DEVICE Task(const Launch& launch)
      : job(((const Job*)launch.jobs)[blockIdx.x / (u32)launch.blocks]),
        source(global((const SOURCE*)launch.resolve(job.source))),
        target(global((TARGET*)launch.resolve(job.target))),
        table(launch.resolve(job.table)),
        scratch(launch.resolve(job.scratch)),
        block(blockIdx.x % (u32)launch.blocks),
        blocks(launch.blocks) {}

  // For loops in which each of the job's threads takes every `threads()`-th item.
  DEVICE int thread() const { return block * THREADS + threadIdx.x; }
  DEVICE int threads() const { return blocks * THREADS; }
};

// N elements that move as whole words. They must be aligned to ALIGNMENT bytes.
template <class T, int N>
struct Pack {
  static constexpr int BYTES = N * sizeof(T), LOWEST_BIT = BYTES & -BYTES;
  static constexpr int ALIGNMENT = LOWEST_BIT < 16 ? LOWEST_BIT : 16;
  struct alignas(ALIGNMENT) Word { T elements[ALIGNMENT / sizeof(T)]; };
  union { T at[N]; Word words[BYTES / ALIGNMENT]; };

  static DEVICE bool fits(const T* address) { return (u64)address % ALIGNMENT == 0; }

  // From any address, though an aligned one is faster.
  DEVICE void load(const T* from) {
    if (fits(from)) {
#pragma unroll
      for (int i = 0; i < BYTES / ALIGNMENT; i++) words[i] = ((const Word*)from)[i];
    } else {
#pragma unroll
      for (int i = 0; i < N; i++) at[i] = from[i];
    }
  }

  DEVICE void store(T* to) const {
    if (fits(to)) {
#pragma unroll
      for (int i = 0; i < BYTES / ALIGNMENT; i++) ((Word*)to)[i] = words[i];
    } else {
#pragma unroll
      for (int i = 0; i < N; i++) to[i] = at[i];
    }
  }
};

// Visits `count` items of WIDTH elements: `group(i)` takes GROUP of them from i on, where `anchor`
// is aligned for a Pack if it ever is, and `single(i)` takes those before and after the groups.
template <int WIDTH, int GROUP, class Job, class T, class Group, class Single>
DEVICE void in_groups(const Task<Job>& task, const T* anchor, i64 count, Group group,
                      Single single) {
  int head = 0;
  while (head < GROUP && !Pack<T, WIDTH * GROUP>::fits(anchor + head * WIDTH)) head++;
  head = min((i64)(head % GROUP), count);
  i64 groups = (count - head) / GROUP;
  for (i64 g = task.thread(); g < groups; g += task.threads()) group(head + g * GROUP);
  int thread = task.thread(), rest = count - groups * GROUP;
  if (thread < rest) single(thread < head ? thread : groups * GROUP + thread);
}

// Calls `map(const SOURCE* in, TARGET* out, i64 index)` for pixels of IN and OUT channels.
template <int IN, int OUT, class Job, class Map>
DEVICE void map_pixels(const Task<Job>& task, i64 pixels, Map map) {
  constexpr int WIDEST = sizeof(SOURCE) > sizeof(TARGET) ? sizeof(SOURCE) : sizeof(TARGET);
  constexpr int GROUP = IN == 1 && OUT == 1 ? 16 / WIDEST : 4;
  auto group = [&](i64 first) {
    Pack<SOURCE, IN * GROUP> in;
    Pack<TARGET, OUT * GROUP> out;
    in.load(task.source + first * IN);
#pragma unroll
    for (int k = 0; k < GROUP; k++) map(in.at + k * IN, out.at + k * OUT, first + k);
    out.store(task.target + first * OUT);
  };
  auto single = [&](i64 i) { map(task.source + i * IN, task.target + i * OUT, i); };
  in_groups<OUT, GROUP>(task, task.target, pixels, group, single);
}

// Combines the values of all the block's threads in a fixed order, and gives each the result.
template <class T, class Combine>
DEVICE T block_reduce(T value, Combine combine) {
  __shared__ T values[THREADS];
  __syncthreads();
  values[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < 16) {
    for (int t = threadIdx.x + 16; t < THREADS; t += 16) value = combine(value, values[t]);
    values[threadIdx.x] = value;
  }
  __syncthreads();
  value = values[0];
  for (int t = 1; t < 16; t++) value = combine(value, values[t]);
  return value;
}
