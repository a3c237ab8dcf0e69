// Newer x86 instructions, chosen at run time so that one wheel serves all processors.
#pragma once
#include <stdint.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && \
    !defined(__SANITIZE_ADDRESS__)
#define HAS_AVX2_CLONES
#define CLONED_FOR_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define CLONED_FOR_AVX2
#endif

// Clang 22 turns `(int)rintf(values[i])` into an SSE instruction that faults on unaligned values.
#if defined(__x86_64__) && defined(__clang__)
#define rintf nearbyintf
#endif

// Clears the `count` lowest set bits. A loop would be mispredicted nearly every time.
static inline uint64_t drop_lowest_bits(uint64_t bits, int count) {
#if defined(__x86_64__)
  // AMD's first Zen cores have the instruction, but in slow microcode.
  if (__builtin_cpu_supports("bmi2") && !__builtin_cpu_is("amdfam17h")) {
    __asm__("pdep %1, %2, %0" : "=r"(bits) : "r"(bits), "r"(~0ull << count));
    return bits;
  }
#endif
  for (; count; count--) bits &= bits - 1;
  return bits;
}
