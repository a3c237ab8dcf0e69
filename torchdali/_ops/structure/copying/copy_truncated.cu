// Converts each element. Unlike a cast, it drops the fraction on the way to an integer.
#include "jobs.cuh"

struct Job : JobHeader { i64 count; };

template <class To, class From>
DEVICE To truncated(From value) {
  if constexpr (!is_real<From> || is_real<To>) return convert<To>(value);
  else if constexpr (is_same<From, double>) return convert<To>(trunc(value));
  else return convert<To>(truncf(to_float(value)));
}

KERNEL(THREADS) copy_truncated(Launch launch) {
  Task<Job> task(launch);
  map_pixels<1, 1>(task, task.job.count,
                   [](const SOURCE* in, TARGET* out, i64) { *out = truncated<TARGET>(*in); });
}
