// Draws tensors from the stream of NumPy's PCG64, so that they equal those of the host.
// The macro DRAW names one of the four functions, and FRACTIONS says how many numbers it takes.
#include "jobs.cuh"

struct Job : JobHeader {
  u64 state[2], increment[2];  // Of its batch's generator, with the low half first.
  i64 first, count;            // Its place among the draws of that batch.
  double scale, shift;
  double most;  // The last float before the open end of a range.
};

struct Wide {
  u64 low, high;

  DEVICE Wide operator+(Wide other) const {
    u64 sum = low + other.low;
    return {sum, high + other.high + (sum < low)};
  }

  DEVICE Wide operator*(Wide other) const {
    u64 a = (u32)low, b = low >> 32, c = (u32)other.low, d = other.low >> 32;
    u64 middle = b * c + (a * c >> 32);
    u64 carry = b * d + (middle >> 32) + (a * d + (u32)middle >> 32);
    return {low * other.low, carry + low * other.high + high * other.low};
  }
};

// Any number of the generator's steps is one product and one sum.
struct Steps {
  Wide factor, term;

  DEVICE Wide operator()(Wide state) const { return state * factor + term; }

  DEVICE Steps times(u64 count) const {
    Steps all{{1, 0}, {0, 0}};
    for (Steps power = *this; count; count >>= 1) {
      if (count & 1) all = {all.factor * power.factor, power(all.term)};
      power = {power.factor * power.factor, power(power.term)};
    }
    return all;
  }
};

DEVICE double fraction_of(Wide state) {
  u64 bits = state.high ^ state.low, turn = state.high >> 58;
  return (double)((bits >> turn | bits << (-turn & 63)) >> 11) * (1.0 / (1ull << 53));
}

// These follow the operators' `draw` in random.py, and round where it rounds.
DEVICE TARGET uniform(const Task<Job>&, const Job& job, const double* fractions) {
  double value = job.shift + fractions[0] * job.scale;
  return convert<TARGET>(is_same<TARGET, float> && value > job.most ? job.most : value);
}

DEVICE TARGET choice(const Task<Job>& task, const Job& job, const double* fractions) {
  return ((const TARGET*)task.table)[(i64)(fractions[0] * job.scale)];
}

DEVICE TARGET normal(const Task<Job>&, const Job& job, const double* fractions) {
  double value = sqrt(-2 * log1p(-fractions[0])) * cos(6.283185307179586 * fractions[1]);
  return convert<TARGET>(value * job.scale + job.shift);
}

DEVICE TARGET coin_flip(const Task<Job>&, const Job& job, const double* fractions) {
  return convert<TARGET>((int)(fractions[0] < job.scale));
}

KERNEL(THREADS) draw_tensors(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  if (task.thread() >= job.count) return;
  const Steps step{{0x4385DF649FCCF645, 0x2360ED051FC65DA4}, {job.increment[0], job.increment[1]}};
  const Steps stride = step.times((u64)task.threads() * FRACTIONS);
  const Wide start{job.state[0], job.state[1]};
  Wide state = step.times((job.first + task.thread()) * FRACTIONS + 1)(start);
  for (i64 i = task.thread(); i < job.count; i += task.threads(), state = stride(state)) {
    double fractions[2] = {fraction_of(state), FRACTIONS > 1 ? fraction_of(step(state)) : 0};
    task.target[i] = DRAW(task, job, fractions);
  }
}
