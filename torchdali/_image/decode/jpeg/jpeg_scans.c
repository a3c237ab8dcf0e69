// Follows the Huffman codes of a JPEG scan to see whether any is missing. Any bytes are safe.
// `holds_all_blocks` in ending.py describes the arguments.
#include <stdint.h>

typedef struct {
  const uint8_t* bytes;
  int64_t at, end;  // in bits
} Bits;

static int peek(const Bits* bits) {
  if (bits->at > bits->end) return 0;
  const uint8_t* p = bits->bytes + (bits->at >> 3);
  return (p[0] << 16 | p[1] << 8 | p[2]) >> (8 - (bits->at & 7)) & 0xFFFF;
}

static int take_symbol(Bits* bits, const uint16_t* table) {
  int entry = table[peek(bits)];
  bits->at = entry ? bits->at + (entry >> 8) : bits->end + 1;
  return entry & 255;
}

int64_t holds_all_blocks(const uint8_t* data, const uint16_t* tables, uint64_t* nonzero,
                         int64_t size, int64_t mcu_blocks, int64_t blocks, int64_t first,
                         int64_t last, int64_t refines) {
  Bits bits = {data, 0, 8 * size};
  for (int64_t block = 0, finished = 0; block < blocks && bits.at <= bits.end; block++) {
    const uint16_t* dc = tables + (block % mcu_blocks << 17);
    uint64_t mask = first ? nonzero[block] : 0;
    int k = first ? first : 1;
    if (!first) {
      int length = refines ? 1 : take_symbol(&bits, dc);
      bits.at += length;
    }
    while (k <= last && !finished) {
      int symbol = take_symbol(&bits, dc + (1 << 16)), run = symbol >> 4, length = symbol & 15;
      if (!length && run < 15) {
        run = first ? run : 0;
        finished = (1 << run) + (peek(&bits) >> (16 - run));
        bits.at += run;
        break;
      }
      bits.at += length;
      for (; refines && k <= last && (run || mask >> k & 1); k++) {
        if (mask >> k & 1) bits.at++;
        else run--;
      }
      k += run;
      if (length && k <= last) mask |= 1ull << k;
      k++;
    }
    if (finished) {
      if (refines) bits.at += __builtin_popcountll((mask & ~0ull >> (63 - last)) >> k);
      finished--;
    }
    if (first) nonzero[block] = mask;
  }
  return bits.at <= bits.end;
}
