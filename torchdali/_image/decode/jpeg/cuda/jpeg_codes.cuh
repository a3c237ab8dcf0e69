// Huffman tables and the reading of bits.
#pragma once
#include "jpeg_batch.cuh"

// A decoded code word: its length with the value bits that follow (5 bits), the number of value
// bits (4), and how far it moves along the zigzag (7). Zero means "not in the table".
struct Code {
  u32 entry;
  static constexpr int END_OF_BLOCK = 64, INVALID = 127;

  DEVICE int length() const { return entry & 31; }
  DEVICE int value_bits() const { return entry >> 5 & 15; }
  DEVICE int advance() const { return entry >> 9; }

  // The coefficient, given the 32 bits that start with this code.
  DEVICE int value(u32 bits) const {
    int mask = (1 << value_bits()) - 1, raw = bits >> (32 - length()) & mask;
    return raw > mask >> 1 ? raw : raw - mask;
  }
};

// Decodes from the table as the file has it: 16 counts of codes by length, then the symbols.
// In a progressive scan, the end-of-block code is followed by bits that count further blocks.
DEVICE Code search_code(const u8* table, bool is_dc, u32 bits, bool is_progressive = false) {
  int first_code = 0, first_symbol = 16;
#pragma unroll 1
  for (int length = 1; length <= 16; length++) {
    int count = table[length - 1], rank = (int)(bits >> (32 - length)) - first_code;
    if (rank < count) {
      int symbol = table[first_symbol + rank], run = symbol >> 4, size = symbol & 15;
      int advance = is_dc ? 1 : size || run == 15 ? run + 1 : Code::END_OF_BLOCK;
      if (is_progressive && advance == Code::END_OF_BLOCK) size = run;
      return {(u32)((length + size) | size << 5 | advance << 9)};
    }
    first_code = (first_code + count) * 2;
    first_symbol += count;
  }
  return {16 | Code::INVALID << 9};
}

// Long codes start with many ones. So one table serves both kinds without a branch: its first
// entries go by the top 10 bits, and the rest by all 16 bits of the codes that start with six ones.
constexpr int SHORT_BITS = 10, SHORT_ENTRIES = 1008, LONG_BASE = 0xFC00 - SHORT_ENTRIES;

DEVICE int table_slot(u32 bits) {
  return max((int)(bits >> (32 - SHORT_BITS)), (int)(bits >> 16) - LONG_BASE);
}

DEVICE int pair_count(const JpegHeader& h) { return max(h.pair[1], h.pair[2]) + 1; }

DEVICE const u8* file_table(const Batch& batch, int index, int pair, bool is_dc) {
  const JpegHeader& h = batch.headers[index];
  return batch.file(index) + (is_dc ? h.dc_at[pair] : h.ac_at[pair]);
}

DEVICE u32 big_endian(u32 word) { return __byte_perm(word, 0, 0x0123); }

struct GlobalWords {
  const u32* words;
  GlobalWords() = default;
  DEVICE explicit GlobalWords(const u8* bytes) : words((const u32*)bytes) {}
  DEVICE GlobalWords(const Batch& batch, int index)
      : GlobalWords(batch.clean + batch.first(CLEAN_BYTES, index)) {}
  DEVICE u32 operator[](int i) const { return big_endian(words[i]); }
};

// Decoding is a chain of dependent steps, so the chain is kept short: a code needs one shift to
// get to the next, and refilling happens beside it.
template <class Words>
struct BitReader {
  Words words;
  int position;
  u32 bits;         // the 32 at `position`
  u32 next, ahead;  // the two words after the one that holds `position`

  DEVICE void seek(int to) {
    position = to;
    next = words[(to >> 5) + 1], ahead = words[(to >> 5) + 2];
    bits = __funnelshift_l(next, words[to >> 5], to);
  }

  DEVICE void skip(Code code) {
    // Funnel shifts use the low five bits of their count, which in an entry are the length.
    bits = __funnelshift_l(__funnelshift_l(ahead, next, position), bits, code.entry);
    int before = position;
    position += code.length();
    if ((position ^ before) & 32) next = ahead, ahead = words[(position >> 5) + 2];
  }
};
