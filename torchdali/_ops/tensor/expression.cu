// Applies FUNCTION to ARITY operands that broadcast, after converting them to COMMON.
// Operand n has elements of TYPEn and is read as WALKn says; see _ops/tensor/expression.py.
#include "functions.cuh"
#include "jobs.cuh"

// Any other walk is a period: that many values repeat.
constexpr int DENSE = 0, STRIDED = -1;
enum Place { AT_ADDRESS, IN_SOURCE, IN_TABLE, IN_JOB };

// With strided operands the table starts with RANK extents, and RANK strides for each operand.
struct Job : JobHeader {
  i64 size, operands[4];
  int places[4];
};

template <class T>
DEVICE const T* locate(const Task<Job>& task, int index) {
  const i64& operand = task.job.operands[index];
  int place = task.job.places[index];
  if (place == IN_SOURCE) return (const T*)task.source;
  if (place == IN_TABLE) return (const T*)((const u8*)task.table + operand);
  return place == IN_JOB ? (const T*)&operand : (const T*)operand;
}

// `fetch<N>(first)` gives the operand's values for N elements of the result.
template <class T, int PERIOD>
struct Operand {
  static constexpr int STREAMED_BYTES = 1;
  T values[PERIOD];

  DEVICE Operand(const Task<Job>& task, int index) {
    const T* data = locate<T>(task, index);
#pragma unroll
    for (int i = 0; i < PERIOD; i++) values[i] = data[i];
  }

  template <int N> DEVICE Pack<T, N> fetch(i64 first) const {
    Pack<T, N> pack;
    int phase = (u64)first % PERIOD;
#pragma unroll
    for (int k = 0; k < N; k++) {
      // Selects, since an index that is not constant would move the values out of registers.
      T value = values[k % PERIOD];
#pragma unroll
      for (int p = 1; p < PERIOD; p++) value = phase == p ? values[(k + p) % PERIOD] : value;
      pack.at[k] = value;
    }
    return pack;
  }
};

template <class T>
struct Operand<T, DENSE> {
  static constexpr int STREAMED_BYTES = sizeof(T);
  const T* data;

  DEVICE Operand(const Task<Job>& task, int index) : data(locate<T>(task, index)) {}

  template <int N> DEVICE Pack<T, N> fetch(i64 first) const {
    Pack<T, N> pack;
    pack.load(data + first);
    return pack;
  }
};

template <class T>
struct Operand<T, STRIDED> {
  static constexpr int STREAMED_BYTES = sizeof(T);
  const T* data;
  u32 extents[RANK], strides[RANK];

  DEVICE Operand(const Task<Job>& task, int index) : data(locate<T>(task, index)) {
    const u32* table = (const u32*)task.table;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
      extents[axis] = table[axis], strides[axis] = table[(index + 1) * RANK + axis];
    }
  }

  // Divides for the first element, and counts on from there.
  template <int N> DEVICE Pack<T, N> fetch(i64 first) const {
    u32 at[RANK], rest = first, offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
      u32 outer = axis ? rest / extents[axis] : 0;
      at[axis] = rest - outer * extents[axis];
      offset += at[axis] * strides[axis], rest = outer;
    }
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; k++) {
      pack.at[k] = data[offset];
      bool carry = true;
#pragma unroll
      for (int axis = RANK - 1; axis >= 0; axis--) {
        if (carry) at[axis]++, offset += strides[axis];
        carry = axis && at[axis] == extents[axis];
        if (carry) at[axis] = 0, offset -= extents[axis] * strides[axis];
      }
    }
    return pack;
  }
};

// Half precision is computed in float, from and to halves, and overflows as floats do.
template <class Common, class T>
DEVICE auto to_common(T value) {
  if constexpr (is_same<T, Half>) return to_common<Common>(to_float(value));
  else if constexpr (is_same<Common, Half>) return half_value(half_bits(value));
  else return Common(value);
}

template <class Target, class T>
DEVICE Target to_target(T value) {
  if constexpr (is_same<COMMON, Half> && is_same<Target, Half>) return Target{half_bits(value)};
  else return convert<Target>(value);
}

template <int N, class... Packs>
DEVICE void evaluate(TARGET* target, const Packs&... packs) {
  Pack<TARGET, N> results;
#pragma unroll
  for (int k = 0; k < N; k++) {
    results.at[k] = to_target<TARGET>(FUNCTION(to_common<COMMON>(packs.at[k])...));
  }
  results.store(target);
}

template <class... Operands>
DEVICE void evaluate_all(const Task<Job>& task, const Operands... operands) {
  constexpr int SIZES = (Operands::STREAMED_BYTES | ... | sizeof(TARGET));
  constexpr int GROUP = SIZES >= 8 ? 2 : SIZES >= 4 ? 4 : SIZES >= 2 ? 8 : 16;
  auto group = [&](i64 i) {
    evaluate<GROUP>(task.target + i, operands.template fetch<GROUP>(i)...);
  };
  auto single = [&](i64 i) { evaluate<1>(task.target + i, operands.template fetch<1>(i)...); };
  in_groups<1, GROUP>(task, task.target, task.job.size, group, single);
}

#define OPERAND(n) Operand<TYPE##n, WALK##n>(task, n)

KERNEL(THREADS) evaluate_expression(Launch launch) {
  Task<Job> task(launch);
#if ARITY == 1
  evaluate_all(task, OPERAND(0));
#elif ARITY == 2
  evaluate_all(task, OPERAND(0), OPERAND(1));
#elif ARITY == 3
  evaluate_all(task, OPERAND(0), OPERAND(1), OPERAND(2));
#else
  evaluate_all(task, OPERAND(0), OPERAND(1), OPERAND(2), OPERAND(3));
#endif
}
