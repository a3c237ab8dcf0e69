// Windowed-sinc resampling of interleaved channels; see _kernels/audio/resampling.py.
#include "jobs.cuh"

constexpr int PHASES = 32, RUN = 256;

struct Job : JobHeader {
  double step;
  int length, count, channels, taps;
  float bias, gain;
};

KERNEL(THREADS) resample_sound(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const float step = job.step;
  for (int i = task.thread(); i < job.count; i += task.threads()) {
    double start = (i & -RUN) * job.step, origin = floor(start);
    float place = start - origin;
#pragma unroll 8
    for (int k = i % RUN; k > 0; k--) place += step;
    float whole = floorf(place), fine = (place - whole) * PHASES;
    int phase = fine;
    float blend = fine - phase;
    int first = (int)fmin(origin + whole, (double)job.length + job.taps) - job.taps / 2 + 1;
    int begin = max(-first, 0), end = min(job.taps, job.length - first);
    const float* weights = (const float*)task.table + phase;
    for (int channel = 0; channel < job.channels; channel++) {
      float sum = 0;
#pragma unroll 4
      for (int k = begin; k < end; k++) {
        float low = weights[k * (PHASES + 1)], high = weights[k * (PHASES + 1) + 1];
        float value = to_float(task.source[(first + k) * job.channels + channel]) + job.bias;
        sum = fmaf(value, fmaf(high - low, blend, low), sum);
      }
      task.target[i * job.channels + channel] = convert<TARGET>(sum * job.gain);
    }
  }
}
