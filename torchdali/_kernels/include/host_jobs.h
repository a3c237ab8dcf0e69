// For the helper's functions that take one job for each sample or frame; see _kernels/host.py.
//
// A file declares a `Job` that begins with the addresses `source` and `target`. Their elements are
// floats or bytes, as the function's last two arguments say. It returns 0 if memory ran out.
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "cpu.h"

// So many values are worked on at a time. They stay in the nearest cache.
enum { CHUNK = 512 };

static inline int64_t chunk_of(int64_t rest) { return rest < CHUNK ? rest : CHUNK; }

// `a * b + c` with one rounding, as in the CUDA kernels. A build that cannot use the instruction
// would call the library for each value. Doubles all but always give the same, and vectorise.
static inline float multiply_add(float a, float b, float c) {
#if defined(__x86_64__) && !defined(HAS_AVX2_CLONES) && !defined(__FMA__)
  return (double)a * b + c;
#else
  return fmaf(a, b, c);
#endif
}

// As `convert` in _runtime/dtypes.py. The float below a half lifts true halves and nothing smaller.
static inline int to_level(float value) {
  // Positive floats are in the order of their bits, whose minimum takes one instruction.
  union { float real; int32_t bits; } level = {value > 0 ? value : 0}, highest = {255};
  level.bits = level.bits < highest.bits ? level.bits : highest.bits;
  return level.real + 0.49999997f;
}

// Compilers make a loop for each type out of one that calls these.
static inline float value_at(const void* data, bool is_float, int64_t at) {
  return is_float ? ((const float*)data)[at] : ((const uint8_t*)data)[at];
}

static inline void set_value(void* data, bool is_float, int64_t at, float value) {
  if (is_float) ((float*)data)[at] = value;
  else ((uint8_t*)data)[at] = to_level(value);
}
