// Copies a window of RANK axes whose rows are contiguous. BORDER says what lies outside the source.
#include "runs.cuh"

enum Border { INSIDE, CONSTANT, CLAMP, REFLECT_1001, REFLECT_101, WRAP };

// Axis 0 is the innermost, and counts bytes, as do the strides. Borders keep each `unit` in order.
struct Job : JobHeader {
  int bytes, source_bytes, offset, unit, fill_axis, fill_period;
  int size[6], stride[6], first[6], extent[6];
};

DEVICE int fold(int at, int extent) {
  if ((u32)at < (u32)extent) return at;
  if (BORDER == CLAMP) return clamp(at, 0, extent - 1);
  const int period = BORDER == WRAP ? extent : max(2 * extent - 2 * (BORDER == REFLECT_101), 1);
  at %= period;
  at += at < 0 ? period : 0;
  return at < extent ? at : period - at - (BORDER == REFLECT_1001);
}

KERNEL(THREADS) copy_window(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const u8 *source = task.source, *end = source + job.source_bytes;
  const Fill fill(task.table, job.fill_period);
  Divisor sizes[RANK - 1], unit;
#pragma unroll
  for (int axis = 0; axis < RANK - 1; axis++) sizes[axis].set(job.size[axis]);
  unit.set(job.unit);
  const int first_unit = job.first[0] / (int)unit.value, units = job.extent[0] / unit.value;

  write_runs(task, job.bytes, [&](u32 rest) -> Run {
    const int column = sizes[0].split(rest);
    int plane = 0, length = job.size[0] - column;
    u32 offset = job.offset;  // It may wrap round for rows outside the source.
    bool has_row = true;
#pragma unroll
    for (int axis = 1; axis < RANK; axis++) {
      int at = axis < RANK - 1 ? sizes[axis % (RANK - 1)].split(rest) : rest;
      if (axis == job.fill_axis) plane = at;
      if (BORDER != INSIDE) at += job.first[axis];
      if (BORDER == CONSTANT) has_row &= (u32)at < (u32)job.extent[axis];
      if (BORDER > CONSTANT) at = fold(at, job.extent[axis]);
      offset += (u32)at * job.stride[axis];
    }
    if (BORDER == INSIDE) return {source + (offset + column), source, end, length};
    const int at = column + job.first[0];
    if (has_row && (u32)at < (u32)job.extent[0]) {
      return {source + (offset + at), source, end, min(length, job.extent[0] - at)};
    }
    if (BORDER == CONSTANT) {
      return fill.run(plane, column, has_row && at < 0 ? min(length, -at) : length);
    }
    u32 index = column;
    const int within = unit.split(index);
    offset += fold(first_unit + index, units) * job.unit + within;
    return {source + offset, source, end, job.unit - within};
  });
}
