// Gives each label an axis of `classes` values, with `inner` labels after that axis.
#include "divisor.cuh"
#include "jobs.cuh"

// TARGET only has the size of the output's type, and `on` and `off` are bits.
struct Job : JobHeader {
  i64 on, off;
  int count, classes, inner;
};

// Fractions are dropped. What is no class becomes negative or huge.
template <class T>
DEVICE i64 class_of(T label) {
  if constexpr (is_same<T, Half>) return class_of(to_float(label));
  else if constexpr (is_real<T>) return label > -1 && label < 2147483648.f ? (i64)label : -1;
  else return label;
}

KERNEL(THREADS) one_hot(Launch launch) {
  constexpr int GROUP = sizeof(TARGET) == 1 ? 8 : 4;
  Task<Job> task(launch);
  const Job job = task.job;
  Divisor inner, classes;
  inner.set(job.inner), classes.set(job.classes);

  auto element = [&](u32 rest) {
    const u32 within = inner.split(rest), wanted = classes.split(rest);
    return (TARGET)(class_of(task.source[rest * job.inner + within]) == wanted ? job.on : job.off);
  };
  auto group = [&](int first) {
    Pack<TARGET, GROUP> out;
#pragma unroll
    for (int k = 0; k < GROUP; k++) out.at[k] = element(first + k);
    out.store(task.target + first);
  };
  in_groups<1, GROUP>(task, task.target, job.count, group,
                      [&](int i) { task.target[i] = element(i); });
}
