// CRC-32C, the checksum of TFRecord files.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "cpu.h"

// Polynomials over GF(2) have their constant term in the highest bit.
static const uint32_t POLYNOMIAL = 0x82F63B78, ONE = 0x80000000;
// Streams are 2^7 to 2^20 bytes long. Shorter ones would not pay for being joined.
enum { SHORTEST = 7, LONGEST = 20 };

static uint32_t byte_then_zeros[8][256];
static uint32_t zeros_factor[LONGEST + 1];  // What 2^i bytes of zeros multiply a remainder by.

static uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a; a <<= 1) {
    product ^= b & -(a >> 31);
    b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
  }
  return product;
}

__attribute__((constructor)) static void fill_tables(void) {
  uint32_t x8 = ONE >> 8;
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t remainder = byte;
    for (int i = 0; i < 8; i++) byte_then_zeros[i][byte] = remainder = multiply(x8, remainder);
  }
  for (uint32_t i = 0, factor = x8; i <= LONGEST; i++, factor = multiply(factor, factor)) {
    zeros_factor[i] = factor;
  }
}

static uint32_t update_by_table(uint32_t crc, const uint8_t* data, int64_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint32_t next = 0;
    for (int i = 0; i < 8; i++, crc >>= 8) next ^= byte_then_zeros[7 - i][(crc ^ data[i]) & 255];
    crc = next;
  }
  while (size--) crc = crc >> 8 ^ byte_then_zeros[0][(crc ^ *data++) & 255];
  return crc;
}

// Assembly needs no compiler flag, which would let the instruction leak into other code.
static inline uint64_t update_word(uint64_t crc, const uint8_t* data) {
  uint64_t word;
  memcpy(&word, data, 8);
#if defined(__x86_64__)
  __asm__("crc32q %1, %0" : "+r"(crc) : "r"(word));
#elif defined(__AARCH64EL__)
  __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
#endif
  return crc;
}

static bool has_instruction(void) {
#if defined(__x86_64__)
  return processor.has_crc32;
#elif defined(__AARCH64EL__) && defined(__ARM_FEATURE_CRC32)
  return true;
#elif defined(__AARCH64EL__) && defined(HWCAP_CRC32)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
  return false;
#endif
}

// One can start in each cycle but takes three, so three streams run side by side.
static uint32_t update_by_instruction(uint64_t crc, const uint8_t* data, int64_t size) {
  for (int bits = LONGEST; bits >= SHORTEST && size >= 3 << SHORTEST; bits--) {
    for (int64_t run = 1 << bits; size >= 3 * run; data += 3 * run, size -= 3 * run) {
      uint64_t second = 0, third = 0;
      for (const uint8_t* at = data; at < data + run; at += 8) {
        crc = update_word(crc, at);
        second = update_word(second, at + run);
        third = update_word(third, at + 2 * run);
      }
      crc = multiply(zeros_factor[bits], multiply(zeros_factor[bits], crc) ^ second) ^ third;
    }
  }
  for (; size >= 8; data += 8, size -= 8) crc = update_word(crc, data);
  return update_by_table(crc, data, size);
}

// Returns whether the processor's instruction was used. `portably` rules that out.
int64_t crc32c_ranges(const uint8_t* data, const int64_t* starts, const int64_t* sizes,
                      uint32_t* checksums, int64_t count, int64_t portably) {
  bool by_instruction = !portably && has_instruction();
  for (int64_t i = 0; i < count; i++) {
    checksums[i] = by_instruction ? ~update_by_instruction(~0u, data + starts[i], sizes[i])
                                  : ~update_by_table(~0u, data + starts[i], sizes[i]);
  }
  return by_instruction;
}
