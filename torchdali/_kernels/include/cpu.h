// Newer x86 instructions, chosen at run time so that one wheel serves all processors.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifdef __x86_64__
// cpu.c fills it in when the helper is loaded. `has_avx2` includes BMI2.
typedef struct { bool has_crc32, has_avx2, is_x86_64_v3, has_fast_pdep; } Processor;
extern __attribute__((visibility("hidden"))) Processor processor;
#endif

// GCC makes a second copy of each marked function. Zig cannot, so setup.py has it build the whole
// helper twice.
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
  if (processor.has_fast_pdep) {
    __asm__("pdep %1, %2, %0" : "=r"(bits) : "r"(bits), "r"(~0ull << count));
    return bits;
  }
#endif
  for (; count; count--) bits &= bits - 1;
  return bits;
}
