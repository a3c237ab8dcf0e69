// Windowed-sinc resampling of interleaved channels; see _ops/audio/resampling_kernel.py.
#include "jobs.cuh"

constexpr int PHASES = 32, FINE_PHASES = 128, RUN = 256;

struct Job : JobHeader {
  double step;
  int length, count, channels, lobes;
  float bias, gain;
};

// Output `i` is the sum over k from `begin` to before `end` of weight(k) times input `first + k`.
template <class Weight>
DEVICE void filter(const Task<Job>& task, const Job& job, int i, int first, int begin, int end,
                   float gain, Weight weight) {
  for (int channel = 0; channel < job.channels; channel++) {
    float sum = 0;
#pragma unroll 4
    for (int k = begin; k < end; k++) {
      float value = to_float(task.source[(first + k) * job.channels + channel]) + job.bias;
      sum = fmaf(value, weight(k), sum);
    }
    task.target[i * job.channels + channel] = convert<TARGET>(sum * gain);
  }
}

KERNEL(THREADS) resample_sound(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const float step = job.step;
  // To lower the rate, the filter is stretched by the step.
  const bool lowers = job.step > 1;
  const double reach = job.lobes * job.step;
  const float pitch = FINE_PHASES / job.step, gain = lowers ? job.gain / job.step : job.gain;
  const float* table = global((const float*)task.table);

  for (int i = task.thread(); i < job.count; i += task.threads()) {
    double start = (i & -RUN) * job.step, origin = floor(start);
    float place = start - origin;
#pragma unroll 8
    for (int k = i % RUN; k > 0; k--) place += step;
    if (lowers) {
      double centre = origin + place;
      int first = (int)fmin(fmax(floor(centre - reach) + 1, 0.0), (double)job.length);
      int end = (int)fmin(floor(centre + reach) + 1, (double)job.length);
      float offset = (first - centre) * pitch;
      filter(task, job, i, first, 0, end - first, gain, [&](int k) {
        float distance = fabsf(fmaf((float)k, pitch, offset));
        int entry = distance;
        return fmaf(table[entry + 1] - table[entry], distance - entry, table[entry]);
      });
    } else {
      float whole = floorf(place), fine = (place - whole) * PHASES;
      int phase = fine, taps = 2 * job.lobes;
      float blend = fine - phase;
      int first = (int)fmin(origin + whole, (double)job.length + taps) - job.lobes + 1;
      int begin = max(-first, 0), end = min(taps, job.length - first);
      filter(task, job, i, first, begin, end, gain, [&](int k) {
        const float* pair = table + phase + k * (PHASES + 1);
        return fmaf(pair[1] - pair[0], blend, pair[0]);
      });
    }
  }
}
