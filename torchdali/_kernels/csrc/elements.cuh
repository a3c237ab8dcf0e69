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
template <> DEVICE Half from_float(float value) {
  return {half_bits(value != value ? value : fminf(fmaxf(value, -65504.f), 65504.f))};
}
