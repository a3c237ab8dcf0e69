// Finds the first and last window whose energy reaches a threshold.
//
// The scratch memory has two doubles for each chunk: the energy before it, and the largest energy
// of a window that ends in it.
#include "jobs.cuh"

constexpr int CHUNK = 128;

struct Job : JobHeader {
  double ratio;
  double reference;  // An energy; 0 stands for the largest.
  int length, window;
};

struct Chunks {
  const SOURCE* signal;
  int length, window, count;
  double *before, *peaks;

  DEVICE Chunks(const Task<Job>& task)
      : signal(task.source), length(task.job.length), window(task.job.window),
        count(ceil_div(length, CHUNK)), before((double*)task.scratch), peaks(before + count) {}

  DEVICE double square(int i) const {
    double value = convert<double>(signal[i]);
    return value * value;
  }

  DEVICE int end(int chunk) const { return min((chunk + 1) * CHUNK, length); }

  // Calls `visit(last index, energy)`. Both ends of a window add up their squares in the same
  // order, so that the energy of a window of zeros is exactly zero.
  template <class Visit>
  DEVICE void windows(int chunk, Visit visit) const {
    int first = chunk * CHUNK, tail = max(first - window, 0);
    double base = before[chunk], added = 0, tail_base = before[tail / CHUNK], dropped = 0;
    for (int i = tail & -CHUNK; i < tail; i++) dropped += square(i);
    for (int i = first; i < end(chunk); i++) {
      added += square(i);
      if (int old = i - window; old >= 0) {
        if (old % CHUNK == 0) tail_base = before[old / CHUNK], dropped = 0;
        dropped += square(old);
      }
      visit(i, (base + added) - (tail_base + dropped));
    }
  }
};

KERNEL(THREADS) sum_chunks(Launch launch) {
  Task<Job> task(launch);
  const Chunks chunks(task);
  for (int chunk = task.thread(); chunk < chunks.count; chunk += task.threads()) {
    double sum = 0;
    for (int i = chunk * CHUNK; i < chunks.end(chunk); i++) sum += chunks.square(i);
    chunks.peaks[chunk] = sum;
  }
}

KERNEL(THREADS) accumulate_chunks(Launch launch) {
  Task<Job> task(launch);
  const Chunks chunks(task);
  __shared__ double sums[THREADS];
  double total = 0;
  for (int first = 0; first < chunks.count; first += THREADS) {
    int count = min(THREADS, chunks.count - first), own = threadIdx.x;
    if (own < count) sums[own] = chunks.peaks[first + own];
    __syncthreads();
    if (own == 0) {
#pragma unroll 8
      for (int k = 0; k < count; k++) chunks.before[first + k] = total, total += sums[k];
    }
    __syncthreads();
  }
}

KERNEL(THREADS) find_loudest(Launch launch) {
  Task<Job> task(launch);
  const Chunks chunks(task);
  for (int chunk = task.thread(); chunk < chunks.count; chunk += task.threads()) {
    double peak = -1;
    chunks.windows(chunk, [&](int, double energy) { peak = fmax(peak, energy); });
    chunks.peaks[chunk] = peak;
  }
}

KERNEL(THREADS) find_region(Launch launch) {
  Task<Job> task(launch);
  const Chunks chunks(task);
  double peak = 0;
  for (int c = threadIdx.x; c < chunks.count; c += THREADS) peak = fmax(peak, chunks.peaks[c]);
  peak = block_reduce(peak, [](double a, double b) { return fmax(a, b); });
  double threshold = (task.job.reference > 0 ? task.job.reference : peak) * task.job.ratio;
  int low = chunks.count, high = -1;
  for (int c = threadIdx.x; c < chunks.count; c += THREADS)
    if (chunks.peaks[c] >= threshold) low = min(low, c), high = c;
  low = block_reduce(low, [](int a, int b) { return min(a, b); });
  high = block_reduce(high, [](int a, int b) { return max(a, b); });
  if (threadIdx.x) return;
  int first = chunks.length, last = -1;
  auto note = [&](int i, double energy) {
    if (energy >= threshold) first = min(first, i), last = max(last, i);
  };
  if (high >= 0) chunks.windows(low, note), chunks.windows(high, note);
  int begin = last < 0 ? 0 : max(first - chunks.window + 1, 0);
  task.target[0] = begin, task.target[1] = last + 1 - begin;
}
