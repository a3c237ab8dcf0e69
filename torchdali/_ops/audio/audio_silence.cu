// Finds the first and last window whose power reaches a threshold; see _ops/audio/silence.py.
#include "jobs.cuh"

struct Job : JobHeader {
  int length, window, run;
  float ratio, reference;  // A reference of 0 stands for the largest power.
};

// Calls `visit(last index, power)` for the windows of this thread's runs, with sums of type SUM.
template <class Visit>
DEVICE void slide(const SOURCE* signal, const Job& job, Visit visit) {
  auto square = [&](int i) {
    SUM value = convert<SUM>(signal[i]);
    return value * value;
  };
  const float share = 1.f / job.window;
  const i64 run = job.run;
  for (i64 first = threadIdx.x * run; first < job.length; first += THREADS * run) {
    const int begin = first, end = min(first + run, (i64)job.length), lag = job.window - 1;
    SUM sum = 0;
#pragma unroll 16
    for (int i = max(begin - lag, 0); i < begin; i++) sum += square(i);
#pragma unroll 16
    for (int i = begin; i < end; i++) {
      SUM leaving = square(max(i - lag, 0));
      sum += square(i);
      visit(i, (float)sum * share);
      sum -= i < lag ? 0 : leaving;
    }
  }
}

KERNEL(THREADS) find_region(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  float reference = job.reference;
  if (reference == 0) {
    slide(task.source, job, [&](int, float power) { reference = fmaxf(reference, power); });
    reference = block_reduce(reference, [](float a, float b) { return fmaxf(a, b); });
  }
  const float threshold = reference * job.ratio;
  int first = job.length, last = -1;
  slide(task.source, job, [&](int i, float power) {
    if (power >= threshold) first = min(first, i), last = i;
  });
  first = block_reduce(first, [](int a, int b) { return min(a, b); });
  last = block_reduce(last, [](int a, int b) { return max(a, b); });
  int begin = last < 0 ? 0 : max(first - job.window + 1, 0);
  if (threadIdx.x == 0) task.target[0] = begin, task.target[1] = last + 1 - begin;
}
