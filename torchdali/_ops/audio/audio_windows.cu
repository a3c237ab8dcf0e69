// Lays out the inputs of Fourier transforms as rows; see _Windows in _ops/audio/spectra.py.
#include "borders.cuh"
#include "jobs.cuh"

struct Job : JobHeader {
  int rows, size, length, window;
  int per_signal, step, lead;
  int is_interleaved, is_weighted, reflects;
};

KERNEL(THREADS) cut_windows(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const float* weights = (const float*)task.table;
  const int stride = job.is_interleaved ? job.per_signal : 1;
  const int period = period_of(REFLECT_101, job.length);
  // A warp takes a short row, and a block a long one.
  const int lanes = job.size > 4096 ? THREADS : 32;
  for (int row = task.thread() / lanes; row < job.rows; row += task.threads() / lanes) {
    int slab = row / job.per_signal, number = row - slab * job.per_signal;
    const SOURCE* signal = task.source + slab * job.length * stride + number * job.is_interleaved;
    float* out = task.target + row * job.size;
    int first = number * job.step - job.lead;
#pragma unroll 4
    for (int n = threadIdx.x % lanes; n < job.size; n += lanes) {
      float value = 0;
      if (n < job.window) {
        int at = first + n;
        if ((u32)at >= job.length && job.reflects)
          at = reflected((at < 0 ? -at : at) % period, REFLECT_101, job.length, period);
        if ((u32)at < job.length) value = to_float(signal[at * stride]);
        if (job.is_weighted) value *= weights[n];
      }
      out[n] = value;
    }
  }
}
