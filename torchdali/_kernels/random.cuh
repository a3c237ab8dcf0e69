// Random numbers that depend only on a key and an index, as in _kernels/random.py.
#pragma once
#include "common.cuh"

struct Random {
  u32 first_key, second_key;

  // An index has independent bits in each stream.
  DEVICE u32 bits(u32 index, u32 stream = 0) const {
    u32 x = index * 0x9E3779B9u + first_key;
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13 ^ (second_key + stream * 0x9E3779B9u)) * 0xC2B2AE35u;
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    return x;  // Its high bits are the best.
  }

  // In (0, 1].
  DEVICE float fraction(u32 index) const { return (int)(bits(index) >> 1) * 0x1p-31f + 0x1p-32f; }

  // The Box-Muller transform.
  DEVICE float normal(u32 index) const {
    float radius = sqrtf(-2 * logf(fraction(index)));
    float angle = (int)bits(index, 1) * (3.14159265f * 0x1p-31f);
#ifdef __CUDACC__
    return radius * __cosf(angle);  // Good to 2^-21 within half a turn.
#else
    return radius * cosf(angle);
#endif
  }
};
