// Deflate's Huffman codes (RFC 1951). They are held to rules that are at least as strict as zlib's.
#pragma once
#include "png_batch.cuh"

constexpr int LONGEST_CODE = 15, MOST_LITERALS = 288, MOST_DISTANCES = 32;

// The 32 bits from bit `at` on.
DEVICE u32 peek(const u32* words, u32 at) {
  return __funnelshift_r(words[at / 32], words[at / 32 + 1], at);
}

// The low 15 bits in the opposite order, which is the one in which codes compare.
DEVICE u32 reversed(u32 bits) {
  bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
  bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
  bits = (bits & 0x0F0F) << 4 | (bits >> 4 & 0x0F0F);
  return __byte_perm(bits, 0, 0x4401) >> 1;
}

// The meaning of a symbol takes 12 bits. Of the first alphabet's, the low 8 are a literal or a
// match's least length minus 3, and the next 3 count the length's extra bits.
constexpr u32 IS_MATCH = 0x800, END_OF_BLOCK = 0xF00, INVALID = 0xFFF;

struct Itself {
  DEVICE u32 operator()(u32 symbol) const { return symbol; }
};

struct LiteralOrLength {
  DEVICE u32 operator()(u32 symbol) const {
    if (symbol <= 256) return symbol < 256 ? symbol : END_OF_BLOCK;
    if (symbol >= 285) return symbol == 285 ? IS_MATCH | 255 : INVALID;
    u32 n = symbol - 257, extra = n < 4 ? 0 : n / 4 - 1;
    return IS_MATCH | extra << 8 | (n < 4 ? n : (4 + n % 4) << extra);
  }
};

// An entry is a meaning, above 4 bits with the length of its code.
template <int TABLE_BITS, int SYMBOLS>
struct Code {
  u16 table[1 << TABLE_BITS];  // 0 where the code is longer
  u16 meanings[SYMBOLS];       // in the order of their codes
  // By length: the symbols that have it, the first of them, and the end of their 15-bit codes.
  int counts[LONGEST_CODE + 1], firsts[LONGEST_CODE + 1], ends[LONGEST_CODE + 1];

  // For a code that is known to have at least SHORTEST bits.
  template <int SHORTEST>
  DEVICE u32 search(u32 bits) const {
    int code = reversed(bits), length = SHORTEST;
#pragma unroll
    for (int n = SHORTEST; n <= LONGEST_CODE; n++) length += code >= ends[n];
    if (length > LONGEST_CODE) return INVALID << 4 | 1;
    int rank = (code - ends[length - 1]) >> (LONGEST_CODE - length);
    return meanings[firsts[length] + rank] << 4 | length;
  }

  DEVICE u32 look_up(u32 bits) const {
    u32 entry = table[low_bits(bits, TABLE_BITS)];
    return entry ? entry : search<TABLE_BITS + 1>(bits);
  }

  // All threads call it. Returns whether the lengths make a code. One that has a single bit, or no
  // symbols, is allowed if `may_be_sparse`.
  template <class Meaning>
  DEVICE bool build(const u8* lengths, int count, bool may_be_sparse, Meaning meaning) {
    int thread = threadIdx.x;
    if (thread <= LONGEST_CODE) counts[thread] = 0;
    __syncthreads();
    for (int s = thread; s < count; s += THREADS) atomicAdd(&counts[lengths[s]], 1);
    __syncthreads();
    if (thread <= LONGEST_CODE) {
      int first = 0, end = 0;
      for (int n = 1; n <= thread; n++) end += counts[n] << (LONGEST_CODE - n);
      for (int n = 1; n < thread; n++) first += counts[n];
      firsts[thread] = first, ends[thread] = end;
    }
    __syncthreads();
    bool is_sparse = counts[1] <= 1 && counts[0] + counts[1] == count;
    if (ends[LONGEST_CODE] != 1 << LONGEST_CODE && !(may_be_sparse && is_sparse)) return false;
    for (int s = thread; s < count; s += THREADS) {
      int length = lengths[s], rank = 0;
      if (!length) continue;
#pragma unroll 8
      for (int earlier = 0; earlier < s; earlier++) rank += lengths[earlier] == length;
      meanings[firsts[length] + rank] = meaning(s);
    }
    __syncthreads();
    for (int bits = thread; bits < 1 << TABLE_BITS; bits += THREADS) {
      u32 entry = search<1>(bits);
      table[bits] = entry % 16 <= TABLE_BITS ? entry : 0;
    }
    __syncthreads();
    return true;
  }
};

// The codes of one Deflate block. All threads call the methods, which return whether all is well.
struct BlockCodes {
  Code<12, MOST_LITERALS> literals;
  Code<10, MOST_DISTANCES> distances;
  Code<7, 20> of_lengths;
  u8 lengths[MOST_LITERALS + MOST_DISTANCES];
  u32 header_end;

  DEVICE bool build(int literal_count, int distance_count) {
    return literals.build(lengths, literal_count, true, LiteralOrLength()) &&
           distances.build(lengths + literal_count, distance_count, true, Itself());
  }

  DEVICE bool make_fixed() {
    for (int s = threadIdx.x; s < MOST_LITERALS + MOST_DISTANCES; s += THREADS) {
      lengths[s] = s < 144 ? 8 : s < 256 ? 9 : s < 280 ? 7 : s < MOST_LITERALS ? 8 : 5;
    }
    return build(MOST_LITERALS, MOST_DISTANCES);
  }

  // Reads at most 2,300 bits, and moves `at` past them.
  DEVICE bool read(const u32* words, u32& at) {
    u32 bits = peek(words, at), thread = threadIdx.x;
    int literal_count = 257 + bits % 32, distance_count = 1 + (bits >> 5) % 32;
    int given = 4 + (bits >> 10) % 16;
    if (literal_count > 286 || distance_count > 30) return false;
    if (thread < 19) {  // They come in the order 16, 17, 18, 0, 8, 7, 9, 6 and so on outwards.
      int symbol = thread < 4 ? (16 + thread) % 19 : thread % 2 ? 9 - thread / 2 : 6 + thread / 2;
      lengths[symbol] = thread < given ? peek(words, at + 14 + 3 * thread) % 8 : 0;
    }
    if (!of_lengths.build(lengths, 19, false, Itself())) return false;
    if (thread == 0) {
      header_end = read_lengths(words, at + 14 + 3 * given, literal_count + distance_count);
    }
    __syncthreads();
    at = header_end;
    return at && lengths[256] && build(literal_count, distance_count);
  }

  // By one thread. Returns where they end, or 0.
  DEVICE u32 read_lengths(const u32* words, u32 at, int count) {
    for (int done = 0, length = 0; done < count;) {
      u32 bits = peek(words, at), entry = of_lengths.table[bits % 128];
      int symbol = entry / 16;
      at += entry % 16;
      if (symbol < 16) {
        lengths[done++] = length = symbol;
        continue;
      }
      int extra = symbol == 18 ? 7 : symbol - 14;
      int end = done + (symbol == 18 ? 11 : 3) + low_bits(bits >> entry % 16, extra);
      if (end > count || (symbol == 16 && !done)) return 0;
      if (symbol > 16) length = 0;
      for (at += extra; done < end; done++) lengths[done] = length;
    }
    return at;
  }
};
