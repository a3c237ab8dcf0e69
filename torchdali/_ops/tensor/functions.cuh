// The functions that expression.cu applies; each equals its reference in tensor/elementwise.py.
#pragma once
#include "elements.cuh"

template <bool FIRST, class A, class B> struct Choice { typedef A Type; };
template <class A, class B> struct Choice<false, A, B> { typedef B Type; };

// Signed overflow is undefined, so integers wrap as unsigned ones.
template <class T> using Bits = typename Choice<sizeof(T) == 8, u64, u32>::Type;
template <class T> using Wrapping = typename Choice<is_real<T>, T, Bits<T>>::Type;

// Holds any integer, for comparing u64 with signed types.
struct Whole {
  bool negative;
  u64 bits;

  template <class T> DEVICE explicit Whole(T value) : negative(value < T(0)), bits(value) {}
  DEVICE bool operator==(Whole b) const { return negative == b.negative && bits == b.bits; }
  DEVICE bool operator<(Whole b) const { return negative == b.negative ? bits < b.bits : negative; }
};

#define UNARY(name) template <class T> DEVICE T apply_##name(T a)
#define BINARY(name) template <class T> DEVICE T apply_##name(T a, T b)
#define COMPARISON(name) template <class T> DEVICE bool apply_##name(T a, T b)
#define LIBRARY(name) \
  UNARY(name) { if constexpr (is_same<T, float>) return name##f(a); else return name(a); }
#define LIBRARY_OF_TWO(name) \
  BINARY(name) { if constexpr (is_same<T, float>) return name##f(a, b); else return name(a, b); }

LIBRARY(fabs) LIBRARY(floor) LIBRARY(ceil) LIBRARY(sqrt) LIBRARY(cbrt)
LIBRARY(exp) LIBRARY(log) LIBRARY(log2) LIBRARY(log10)
LIBRARY(sin) LIBRARY(cos) LIBRARY(tan) LIBRARY(asin) LIBRARY(acos) LIBRARY(atan)
LIBRARY(sinh) LIBRARY(cosh) LIBRARY(tanh) LIBRARY(asinh) LIBRARY(acosh) LIBRARY(atanh)
LIBRARY_OF_TWO(atan2) LIBRARY_OF_TWO(fmod) LIBRARY_OF_TWO(pow)

COMPARISON(less) { return a < b; }
COMPARISON(greater) { return b < a; }
COMPARISON(at_most) { return a < b || a == b; }
COMPARISON(at_least) { return b < a || a == b; }
COMPARISON(equal) { return a == b; }
COMPARISON(unequal) { return !(a == b); }

BINARY(add) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
BINARY(subtract) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
BINARY(multiply) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
BINARY(min) { return a < b ? a : b; }
BINARY(max) { return a > b ? a : b; }
BINARY(bit_and) { return a & b; }
BINARY(bit_or) { return a | b; }
BINARY(bit_xor) { return a ^ b; }
BINARY(shift_left) { return (u64)b < 8 * sizeof(T) ? T(Bits<T>(a) << b) : T(0); }
BINARY(shift_right) { return (u64)b < 8 * sizeof(T) ? T(a >> b) : T(a < T(0) ? -1 : 0); }
BINARY(squared_difference) { return (a - b) * (a - b); }
UNARY(copy) { return a; }
UNARY(neg) { return T(-Wrapping<T>(a)); }
UNARY(invert) { return is_same<T, bool> ? T(!a) : T(~Bits<T>(a)); }
UNARY(rsqrt) { return 1 / apply_sqrt(a); }

UNARY(abs) {
  if constexpr (is_real<T>) return apply_fabs(a);
  else return a < T(0) ? apply_neg(a) : a;
}

BINARY(divide) {
  if constexpr (is_real<T>) return a / b;
  else return b == 0 || (T(-1) < T(0) && b == T(-1)) ? apply_multiply(a, b) : T(a / b);
}

BINARY(remainder) {
  if constexpr (is_real<T>) return apply_fmod(a, b);
  else return apply_subtract(a, apply_multiply(apply_divide(a, b), b));
}

BINARY(power) {
  if constexpr (is_real<T>) {
    return b == 2 ? a * a : apply_pow(a, b);
  } else {
    T result = b >= T(0);
    for (; b > T(0); b >>= 1, a = apply_multiply(a, a)) {
      if (b & 1) result = apply_multiply(result, a);
    }
    return result;
  }
}

template <class T> DEVICE T apply_clamp(T value, T low, T high) {
  T raised = value < low ? low : value;
  return raised > high ? high : raised;
}

template <class T> DEVICE T apply_standardise(T value, T mean, T factor, T shift) {
  return (value - mean) * factor + shift;
}
