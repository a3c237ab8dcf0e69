// Converts between float and the types that pixels are stored in.
#pragma once
#include "common.cuh"

struct Half { u16 bits; };

template <class T> DEVICE float to_float(T value) { return value; }
template <> DEVICE float to_float(Half value) { return half_value(value.bits); }

template <class T> DEVICE float saturate(float value) {
  constexpr bool is_signed = T(-1) < T(0);
  constexpr float span = 256.f * (sizeof(T) == 2 ? 256 : 1);
  constexpr float low = is_signed ? -span / 2 : 0;
  return sizeof(T) > 2 ? value : fminf(fmaxf(value, low), low + span - 1);
}

template <class T> DEVICE T from_float(float value) {
  return T(value != value ? 0 : roundf(saturate<T>(value)));
}
template <> DEVICE float from_float(float value) { return value; }
template <> DEVICE Half from_float(float value) { return {finite_half_bits(value)}; }

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_real = is_same<T, Half> || is_same<T, float> || is_same<T, double>;

// The range of an integer type.
template <class T> constexpr u64 highest = ~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(0)));
template <class T> constexpr i64 lowest = T(-1) < T(0) ? -(i64)highest<T> - 1 : 0;

// Between any two element types, as `convert` in _runtime/dtypes.py: half away from zero, saturating.
template <class To, class From>
DEVICE To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_same<From, Half>) {
    return convert<To>(to_float(value));
  } else if constexpr (is_same<To, Half>) {
    return from_float<Half>(value);
  } else if constexpr (is_real<To> || is_same<From, bool>) {
    return (To)value;
  } else if constexpr (is_same<To, bool>) {
    return is_real<From> ? value >= 0.5 || value <= -0.5 : value != 0;
  } else if constexpr (is_same<From, float> && (is_same<To, u8> || is_same<To, u16>)) {
    return round_small(fminf(fmaxf(value, 0.f), highest<To>));
  } else if constexpr (is_same<From, float> && sizeof(To) <= 2) {
    return from_float<To>(value);
  } else if constexpr (is_real<From>) {
    double whole = round((double)value);
    if (whole >= (double)highest<To>) return highest<To>;
    return whole != whole ? 0 : whole <= (double)lowest<To> ? (To)lowest<To> : (To)whole;
  } else {
    if (value < From(0)) return (i64)value < lowest<To> ? (To)lowest<To> : (To)value;
    return (u64)value > highest<To> ? (To)highest<To> : (To)value;
  }
}
