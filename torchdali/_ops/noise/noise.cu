// Noise on each element. The macro NOISE names one of the two functions.
#include "jobs.cuh"
#include "random.cuh"

struct Job : JobHeader {
  i64 count;
  u32 keys[2];
  float scale, mean;  // For shot noise: the factor, and the mean count for a value of 1.
};

template <class T>
DEVICE T gaussian(T value, const Job& job, Random random, u32 index) {
  float noise = random.normal(index) * job.scale + job.mean;
  if constexpr (sizeof(T) <= 2 || is_same<T, float>) {
    return convert<T>(to_float(value) + noise);
  } else if constexpr (sizeof(T) == 4 || is_same<T, double>) {
    return convert<T>((double)value + noise);
  } else {  // No float holds every 64-bit integer.
    i64 step = convert<i64>(noise);
    T sum = (u64)value + (u64)step;
    return step < 0 ? (sum > value ? (T)lowest<T> : sum) : sum < value ? (T)highest<T> : sum;
  }
}

// As `_poisson` in _ops/noise/noise.py.
DEVICE float poisson(float mean, Random random, u32 index) {
  if (mean >= 8) {
    float z = random.normal(index), square = z * z;
    float skew = z * (square + 2) * (1.f / 72) / sqrtf(mean);
    return fmaxf(floorf(mean + sqrtf(mean) * z + (square + 2) * (1.f / 6) - skew), 0.f);
  }
  float chance = expf(-mean), left = random.fraction(index) - chance, count = 0;
#pragma unroll
  for (int k = 1; k < 32; k++) {
    if (left <= 0 || chance < 1e-7f) break;
    chance *= mean * (1.f / k), left -= chance, count = k;
  }
  return count;
}

template <class T>
DEVICE T shot(T value, const Job& job, Random random, u32 index) {
  float mean = fmaxf(to_float(value) * job.mean, 0.f);
  if (job.scale == 0 || mean > 1e14f) return value;
  return convert<T>(poisson(mean, random, index) * job.scale);
}

KERNEL(THREADS) add_noise(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const Random random{job.keys[0], job.keys[1]};
  // Larger groups would only make the code outgrow its cache.
  auto group = [&](i64 first) {
    Pack<SOURCE, 4> values;
    values.load(task.source + first);
#pragma unroll
    for (int k = 0; k < 4; k++) values.at[k] = NOISE(values.at[k], job, random, first + k);
    values.store(task.target + first);
  };
  auto single = [&](i64 i) { task.target[i] = NOISE(task.source[i], job, random, i); };
  in_groups<1, 4>(task, task.target, job.count, group, single);
}
