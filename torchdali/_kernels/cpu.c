// Asks the processor what it can do. Compilers have that built in, but only with their own runtime
// library, which the builds with Zig leave out.
#include "cpu.h"

#ifdef __x86_64__
#include <cpuid.h>

Processor processor;

typedef struct { unsigned a, b, c, d; } Registers;

static Registers ask(unsigned leaf) {
  Registers answer = {0};
  __get_cpuid_count(leaf, 0, &answer.a, &answer.b, &answer.c, &answer.d);
  return answer;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static bool system_saves_avx_registers(Registers basic) {
  if (!has_all(basic.c, bit_OSXSAVE | bit_AVX)) return false;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return has_all(low, 6);
}

__attribute__((constructor)) static void examine_processor(void) {
  Registers basic = ask(1), newer = ask(7), extended = ask(0x80000001);
  processor.has_crc32 = basic.c & bit_SSE4_2;
  processor.has_avx2 = system_saves_avx_registers(basic) && has_all(newer.b, bit_AVX2 | bit_BMI2);
  processor.is_x86_64_v3 = processor.has_avx2 && (newer.b & bit_BMI) && (extended.c & bit_LZCNT) &&
                           has_all(basic.c, bit_FMA | bit_F16C | bit_MOVBE | bit_POPCNT);
  // AMD's first Zen cores have the instruction, but in slow microcode.
  int family = (basic.a >> 8 & 15) + (basic.a >> 20 & 255);
  bool is_early_zen = ask(0).b == signature_AMD_ebx && family == 0x17;
  processor.has_fast_pdep = (newer.b & bit_BMI2) && !is_early_zen;
}
#endif

// Whether there is a second build of the helper, for x86-64-v3, and this processor can run it.
int64_t prefers_avx2_build(void) {
#ifdef HAS_AVX2_BUILD
  return processor.is_x86_64_v3;
#else
  return false;
#endif
}
