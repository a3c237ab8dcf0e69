// Copies a sample of RANK axes, with fill values in some boxes.
#include "runs.cuh"

// Axis 0 is the innermost, and counts bytes. The boxes are `boxes_at` bytes from the fill values.
struct Job : JobHeader {
  i64 boxes_at;
  int bytes, boxes, fill_axis, fill_period, size[6];
};

struct alignas(8) Span { int start, length; };

KERNEL(THREADS) copy_erased(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const u8 *source = task.source, *end = source + job.bytes;
  const Span* __restrict__ spans = (const Span*)((const u8*)task.table + job.boxes_at);
  const Fill fill(task.table, job.fill_period);
  Divisor sizes[RANK - 1];
#pragma unroll
  for (int axis = 0; axis < RANK - 1; axis++) sizes[axis].set(job.size[axis]);

  write_runs(task, job.bytes, [&](u32 position) -> Run {
    u32 rest = position;
    int at[RANK], plane = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
      at[axis] = axis < RANK - 1 ? sizes[axis % (RANK - 1)].split(rest) : rest;
      if (axis) plane += at[axis] * (axis == job.fill_axis);  // A choice would spill `at`.
    }
    int kept = job.size[0] - at[0], erased = 0;
#pragma unroll 1
    for (const Span* box = spans; box < spans + job.boxes * RANK; box += RANK) {
      bool has_row = true;
#pragma unroll
      for (int axis = 1; axis < RANK; axis++) {
        const Span span = box[axis];
        has_row &= (u32)(at[axis] - span.start) < (u32)span.length;
      }
      const Span span = box[0];
      const int ahead = span.start - at[0];
      if (has_row && ahead > 0) kept = min(kept, ahead);
      if (has_row && ahead <= 0) erased = max(erased, ahead + span.length);
    }
    return erased ? fill.run(plane, at[0], erased) : Run{source + position, source, end, kept};
  });
}
