// Division by a number that stays the same for a whole loop.
#pragma once
#include "common.cuh"

struct Divisor {
  u32 value, reciprocal;

  DEVICE void set(u32 divisor) { value = max(divisor, 1u), reciprocal = ~0u / value; }

  // Replaces `number` by the quotient, and returns the remainder.
  DEVICE u32 split(u32& number) const {
    u32 quotient = __umulhi(number, reciprocal), rest = number - quotient * value;
    bool is_short = rest >= value;  // The estimate is low by one at most.
    number = quotient + is_short;
    return is_short ? rest - value : rest;
  }

  DEVICE u32 remainder(u32 number) const { return split(number); }
};
