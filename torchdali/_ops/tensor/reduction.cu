// Reduces slabs of rows x columns to one row each; see _ops/tensor/reduction_kernel.py.
// COMBINE says how, SQUARES and CENTRE what happens before, and DIVIDES what happens after.
//
// A thread combines at most STEPS elements as PARTIAL, and from there on they are TOTAL. The order
// follows from the sample's shape alone. So loads are by element: words would tie it to alignment.
#include "jobs.cuh"

enum Combination { SUM, MIN, MAX };
constexpr int STEPS = 128, IN_FLIGHT = 16, OUTPUTS_AT_ONCE = 4;

// `lanes` threads share each column of a chunk of lanes * STEPS rows. With more than one chunk, the
// scratch memory holds their totals. `centre_step` is 0 if all outputs have the same centre.
struct Job : JobHeader {
  i64 slabs, rows, columns, chunks, centres, centre_step;
  double divisor;
  int lanes, root;
};

template <class T> DEVICE T neutral() {
  if constexpr (COMBINE == SUM) {
    return T(0);
  } else if constexpr (is_real<T>) {
    constexpr double LARGEST = sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
    T largest = is_same<SOURCE, Half> ? 65504 : LARGEST;
    return COMBINE == MIN ? largest : -largest;
  } else if constexpr (is_same<T, bool>) {
    return COMBINE == MIN;
  } else {
    return COMBINE == MIN ? T(highest<T>) : T(lowest<T>);
  }
}

// `a` is never NaN in a minimum or maximum, and a NaN in `b` is passed over.
template <class T> DEVICE T combine(T a, T b) {
  if constexpr (COMBINE != SUM) return (COMBINE == MIN ? b < a : b > a) ? b : a;
  else if constexpr (is_same<T, i64>) return (u64)a + (u64)b;
  else return a + b;
}

template <class T> DEVICE PARTIAL widen(T value) {
  if constexpr (is_same<T, Half>) return to_float(value);
  else return (PARTIAL)value;
}

DEVICE PARTIAL centre_of(const Job& job, i64 output) {
#ifdef CENTRE
  return widen(((const CENTRE*)job.centres)[output * job.centre_step]);
#else
  return 0;
#endif
}

DEVICE PARTIAL accumulate(PARTIAL partial, SOURCE element, PARTIAL centre) {
  PARTIAL value = widen(element);
#ifdef CENTRE
  value -= centre;
#endif
  return combine<PARTIAL>(partial, SQUARES ? value * value : value);
}

template <class Target, class T> DEVICE Target finish(T total, const Job& job) {
  if constexpr (!DIVIDES && !is_real<T> && !is_real<Target>) {
    return (Target)total;
  } else if constexpr (!DIVIDES) {
    return convert<Target>(total);
  } else if constexpr (sizeof(T) == 4 && (sizeof(Target) < 4 || is_same<Target, float>)) {
    float mean = (float)total / (float)job.divisor;
    return convert<Target>(job.root ? sqrtf(mean) : mean);
  } else {
    double mean = total / job.divisor;
    return convert<Target>(job.root ? sqrt(mean) : mean);
  }
}

// For few rows: each thread makes whole outputs, several at once so that their loads overlap.
DEVICE void reduce_alone(const Task<Job>& task, const Job& job) {
  const i64 outputs = job.slabs * job.columns, threads = task.threads();
  const int rows = job.rows;
  for (i64 first = task.thread(); first < outputs; first += OUTPUTS_AT_ONCE * threads) {
    const SOURCE* at[OUTPUTS_AT_ONCE];
    PARTIAL partials[OUTPUTS_AT_ONCE], centres[OUTPUTS_AT_ONCE];
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++) {
      i64 output = min(first + k * threads, outputs - 1);
      i64 slab = job.columns == 1 ? output : job.slabs == 1 ? 0 : (u64)output / (u64)job.columns;
      at[k] = task.source + output + slab * ((rows - 1) * job.columns);
      partials[k] = neutral<PARTIAL>(), centres[k] = centre_of(job, output);
    }
    for (int row = 0; row < rows; row++) {
#pragma unroll
      for (int k = 0; k < OUTPUTS_AT_ONCE; k++) {
        partials[k] = accumulate(partials[k], at[k][row * job.columns], centres[k]);
      }
    }
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++) {
      i64 output = first + k * threads;
      if (output < outputs) task.target[output] = finish<TARGET>(partials[k], job);
    }
  }
}

DEVICE PARTIAL reduce_run(const SOURCE* at, i64 step, int count, PARTIAL centre) {
  PARTIAL partial = neutral<PARTIAL>();
  for (; count >= IN_FLIGHT; count -= IN_FLIGHT) {
    SOURCE elements[IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++, at += step) elements[k] = *at;
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++) partial = accumulate(partial, elements[k], centre);
  }
#pragma unroll 4
  for (; count > 0; count--, at += step) partial = accumulate(partial, *at, centre);
  return partial;
}

// A tile is one chunk of up to THREADS columns, in as many slabs as there are threads for.
KERNEL(THREADS) reduce_chunks(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  if (job.lanes == 1 && job.chunks == 1) return reduce_alone(task, job);
  if (!job.columns) return;
  __shared__ TOTAL totals[THREADS];
  const int thread = threadIdx.x, lanes = job.lanes, width = min(job.columns, (i64)THREADS);
  const int stack = THREADS / (width * lanes), lane = thread / width % lanes;
  const int own_column = thread % width, own_slab = thread / (width * lanes);
  const u64 across = (job.columns + width - 1) / width, chunks = job.chunks;
  const u64 tiles = (job.slabs + stack - 1) / stack * chunks * across;
  for (u64 tile = task.block; tile < tiles; tile += task.blocks) {
    const i64 column = tile % across * width + own_column, chunk = tile / across % chunks;
    const i64 slab = tile / across / chunks * stack + own_slab;
    const i64 output = slab * job.columns + column;
    const bool is_active = own_slab < stack && slab < job.slabs && column < job.columns;
    const i64 row = chunk * lanes * STEPS + lane;
    TOTAL total = neutral<TOTAL>();
    if (is_active && row < job.rows) {
      const SOURCE* at = task.source + (slab * job.rows + row) * job.columns + column;
      int count = ceil_div(min(job.rows - row, (i64)lanes * STEPS), lanes);
      total = reduce_run(at, lanes * job.columns, count, centre_of(job, output));
    }
    if (lanes > 1) {
      __syncthreads();
      totals[thread] = total;
      __syncthreads();
      if (is_active && lane < 16) {
        for (int l = 16; lane + l < lanes; l += 16) {
          total = combine(total, totals[thread + l * width]);
        }
        totals[thread] = total;
      }
      __syncthreads();
      if (is_active && lane == 0) {
        for (int l = 1; l < min(lanes, 16); l++) total = combine(total, totals[thread + l * width]);
      }
    }
    if (!is_active || lane) continue;
    if (chunks == 1) task.target[output] = finish<TARGET>(total, job);
    else ((TOTAL*)task.scratch)[chunk * job.slabs * job.columns + output] = total;
  }
}

KERNEL(THREADS) combine_chunks(Launch launch) {
  Task<Job> task(launch);
  const i64 outputs = task.job.slabs * task.job.columns, chunks = task.job.chunks;
  if (chunks == 1) return;
  for (i64 output = task.thread(); output < outputs; output += task.threads()) {
    const TOTAL* totals = (const TOTAL*)task.scratch + output;
    TOTAL total = neutral<TOTAL>();
#pragma unroll 8
    for (i64 chunk = 0; chunk < chunks; chunk++) total = combine(total, totals[chunk * outputs]);
    task.target[output] = finish<TARGET>(total, task.job);
  }
}
