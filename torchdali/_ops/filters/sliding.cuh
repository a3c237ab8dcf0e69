// Windows that slide over an image. A thread makes a run of results, and so reads each value once.
//
// The macro BORDER is one of Border, and FOLD one of Fold.
#pragma once
#include "borders.cuh"
#include "jobs.cuh"

// For KERNEL: few enough registers for four blocks to share a multiprocessor.
#ifdef __CUDACC__
#define FOUR_BLOCKS THREADS, 4
#else
#define FOUR_BLOCKS THREADS
#endif

enum Fold { WEIGHTED_SUM, UNFUSED_SUM, LEAST, GREATEST };
constexpr bool IS_SUM = FOLD < LEAST;

// The indices that consecutive positions read on an axis. With CONSTANT it is -1 outside the axis.
struct Walk {
  int position, extent, period;

  DEVICE Walk(int start, int extent) : position(start), extent(extent), period(period_of(BORDER, extent)) {
    if (BORDER >= REFLECT_1001 && (u32)start >= (u32)period) {
      position %= period;
      position += position < 0 ? period : 0;
    }
  }

  DEVICE int next() {
    int at = position++;
    if (BORDER == CLAMP) return clamp(at, 0, extent - 1);
    if (BORDER == CONSTANT) return (u32)at < (u32)extent ? at : -1;
    if (position == period) position = 0;
    return reflected(at, BORDER, extent, period);
  }
};

// Hides a value's origin. Otherwise the compiler keeps all that follows from it in registers.
DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// N results from values of the type T.
template <int N, class T>
struct Run {
  // A byte's bits are those of a float 2^149 times smaller, so it needs no conversion. Scaling the
  // weights and the results by powers of two makes up for that exactly.
  static constexpr bool IS_BYTE = is_same<T, u8>;
  static constexpr float WEIGHT_SCALE = IS_BYTE ? 0x1p74f : 1, RESULT_SCALE = IS_BYTE ? 0x1p75f : 1;
  float folded[N];

  static DEVICE float scaled(T value) {
    if constexpr (IS_BYTE) return __uint_as_float(value);
    else return to_float(value);
  }

  DEVICE Run() {
    // fminf and fmaxf pass over a NaN.
#pragma unroll
    for (int i = 0; i < N; i++) folded[i] = IS_SUM ? 0 : __uint_as_float(0x7FC00000);
  }

  DEVICE float operator[](int i) const {
    return (IS_SUM ? folded[i] : folded[i] * WEIGHT_SCALE) * RESULT_SCALE;
  }

  // Folds in the N + taps - 1 values that `next()` gives, with weights that lie `step` apart.
  template <class Next>
  DEVICE void slide(int taps, const float* weights, u32 step, Next next) {
    float window[N - 1];
#pragma unroll
    for (int i = 0; i < N - 1; i++) window[i] = scaled(next());
#pragma unroll 1
    for (; taps > 5; taps -= 4) advance<4>(window, weights, step, next);
    if (taps == 3) advance<3>(window, weights, step, next);
    else if (taps == 5) advance<5>(window, weights, step, next);
    else if (taps == 1) advance<1>(window, weights, step, next);
    else if (taps == 2) advance<2>(window, weights, step, next);
    else advance<4>(window, weights, step, next);
  }

  // Several taps without a branch, so that their loads overlap.
  template <int TAPS, class Next>
  DEVICE void advance(float (&window)[N - 1], const float*& weights, u32 step, Next& next) {
    float values[N - 1 + TAPS];
#pragma unroll
    for (int i = 0; i < N - 1 + TAPS; i++) values[i] = i < N - 1 ? window[i] : scaled(next());
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++, weights += step) {
      float weight = IS_SUM ? *global(weights) * WEIGHT_SCALE : 0;
#pragma unroll
      for (int i = 0; i < N; i++) {
        folded[i] = FOLD == LEAST         ? fminf(values[tap + i], folded[i])
                    : FOLD == GREATEST    ? fmaxf(values[tap + i], folded[i])
                    : FOLD == UNFUSED_SUM ? weight * values[tap + i] + folded[i]
                                          : fmaf(weight, values[tap + i], folded[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < N - 1; i++) window[i] = values[TAPS + i];
  }

  // Slides down a column from row `top` on. A null column lies in a CONSTANT border.
  DEVICE void slide_down(const T* column, u32 pitch, int height, int top, int taps,
                         const float* weights, u32 step, T fill = {}) {
    if ((BORDER != CONSTANT || column) && top >= 0 && top + N + taps - 1 <= height) {
      const T* at = column + (i64)(top - 1) * (int)pitch;
      slide(taps, weights, step, [&] { return *global(at += pitch); });
    } else {
      Walk rows(opaque(top), height);
      slide(taps, weights, step, [&] {
        int row = rows.next();
        return BORDER == CONSTANT && (row < 0 || !column) ? fill : *global(column + row * pitch);
      });
    }
  }
};

// Writes `value(i)` into the first `count` of N rows.
template <int N, class Value>
DEVICE void store_down(TARGET* at, u32 pitch, int count, Value value) {
  if (count >= N) {
#pragma unroll
    for (int i = 0; i < N; i++, at += pitch) *global(at) = value(i);
  } else {
#pragma unroll
    for (int i = 0; i < N - 1; i++, at += pitch) {
      if (i == count) return;
      *global(at) = value(i);
    }
  }
}
