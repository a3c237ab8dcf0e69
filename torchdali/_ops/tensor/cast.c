// Converts bytes to floats or floats to bytes, on the CPU.
#include "host_jobs.h"

typedef struct { long long source, target, size; } Job;

CLONED_FOR_AVX2
static void cast_sample(Job job, bool to_floats) {
  const void* restrict source = (const void*)job.source;
  void* restrict target = (void*)job.target;
  for (int64_t i = 0; i < job.size; i++) {
    set_value(target, to_floats, i, value_at(source, !to_floats, i));
  }
}

int64_t cast_values(const Job* jobs, int64_t count, int64_t from_floats, int64_t to_floats) {
  for (int64_t i = 0; i < count; i++) cast_sample(jobs[i], to_floats);
  return 1;
}
