// Subtracts a share of each element from the next one, in the type REAL.
#include "jobs.cuh"

struct Job : JobHeader {
  i64 count;
  int before;  // The element that stands in for the one before the first, or -1 for zero.
  float coefficient;
};

KERNEL(THREADS) preemphasise(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  map_pixels<1, 1>(task, job.count, [&](const SOURCE* in, TARGET* out, i64 i) {
    i64 before = i ? i - 1 : job.before;
    REAL earlier = before < 0 ? 0 : convert<REAL>(task.source[before]);
    *out = convert<TARGET>(convert<REAL>(*in) - job.coefficient * earlier);
  });
}
