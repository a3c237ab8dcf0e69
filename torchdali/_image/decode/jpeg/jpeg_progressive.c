// Decodes the scans of a progressive JPEG (ITU-T T.81, annex G) to the coefficients of a window,
// for the GPU to transform. Anything irregular makes it give up, and leave the file to libjpeg.
//
// It is faster than a general decoder because it keeps one bit per coefficient, set once that is
// not zero. Refinement scans then jump over runs by counting bits, and blocks outside the window
// need no coefficients at all. Signs are random, so they are applied without branches.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "jpeg_header.h"

enum {
  FAST_BITS = 10,
  NOT_CODED = -1,
  PADDING = 512,  // more than one block can read, so the position is only checked between blocks
};

typedef struct {
  uint16_t fast[1 << FAST_BITS];  // length << 8 | symbol, or 0 for longer codes
  const uint8_t* stored;
} Table;

typedef struct {
  int mcu_rows, mcu_columns;     // blocks in one MCU
  int rows, columns;             // the blocks that a scan of this component alone has to visit
  int top, left, height, width;  // the window, in blocks
  uint64_t* nonzero;             // for each block, one bit per zigzag position
  int16_t* coefficients;
  int8_t precision[64];          // the lowest bit that is known of each coefficient
} Component;

typedef struct {
  const uint8_t* bytes;
  int64_t position, end;  // in bits
  int first, last, low_bit;
} Scan;

static bool build_table(Table* table, const uint8_t* stored, bool is_dc) {
  if (!stored || !is_valid_table(stored, is_dc)) return false;
  const uint8_t* symbol = stored + 16;
  int slot = 0;
  for (int length = 1; length <= FAST_BITS; length++) {
    for (int i = 0; i < stored[length - 1]; i++, symbol++) {
      for (int n = 1 << (FAST_BITS - length); n; n--) table->fast[slot++] = length << 8 | *symbol;
    }
  }
  memset(table->fast + slot, 0, sizeof table->fast - 2 * slot);
  table->stored = stored;
  return true;
}

// At least 57 bits, from the top.
static inline uint64_t peek(const Scan* scan) {
  uint64_t word;
  memcpy(&word, scan->bytes + (scan->position >> 3), 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  word = __builtin_bswap64(word);
#endif
  return word << (scan->position & 7);
}

static inline uint64_t top_bits(uint64_t bits, int count) { return bits >> 1 >> (63 - count); }

// Returns the next symbol, or -1. `after` gets the bits that follow its code.
static inline int read_symbol(Scan* scan, const Table* table, uint64_t* after) {
  uint64_t bits = peek(scan);
  int entry = table->fast[bits >> (64 - FAST_BITS)];
  if (__builtin_expect(!entry, 0)) {
    for (int length = 1, first_code = 0, first_symbol = 16; !entry; length++) {
      if (length > 16) return -1;
      int count = table->stored[length - 1], rank = top_bits(bits, length) - first_code;
      if (rank < count) entry = length << 8 | table->stored[first_symbol + rank];
      first_code = (first_code + count) * 2, first_symbol += count;
    }
  }
  scan->position += entry >> 8;
  *after = bits << (entry >> 8);
  return entry & 255;
}

static inline int take_value(Scan* scan, uint64_t bits, int size) {
  scan->position += size;
  return (int)top_bits(bits, size) - (((int64_t)~bits >> 63) & ((1 << size) - 1));
}

static inline int take_run_of_blocks(Scan* scan, uint64_t bits, int size) {
  scan->position += size;
  return (1 << size) + top_bits(bits, size);
}

static inline int16_t* block_at(const Component* c, int row, int column, int16_t* outside) {
  unsigned y = row - c->top, x = column - c->left;
  bool inside = y < (unsigned)c->height && x < (unsigned)c->width;
  return inside ? c->coefficients + 64 * ((int64_t)y * c->width + x) : outside;
}

static bool decode_dc(Scan scan, Component** parts, const Table* tables, int count, bool refining,
                      int mcu_rows, int mcu_columns) {
  int predictions[3] = {0};
  int16_t outside[1] = {0};
  int rows = count > 1 ? mcu_rows : parts[0]->rows;
  int columns = count > 1 ? mcu_columns : parts[0]->columns;
  for (int y = 0; y < rows; y++) {
    for (int x = 0; x < columns; x++) {
      for (int i = 0; i < count; i++) {
        int high = count > 1 ? parts[i]->mcu_rows : 1, wide = count > 1 ? parts[i]->mcu_columns : 1;
        for (int row = y * high; row < (y + 1) * high; row++) {
          for (int column = x * wide; column < (x + 1) * wide; column++) {
            int16_t* dc = block_at(parts[i], row, column, outside);
            if (refining) {
              *dc |= top_bits(peek(&scan), 1) << scan.low_bit;
              scan.position++;
              continue;
            }
            uint64_t bits;
            int size = read_symbol(&scan, &tables[i], &bits);
            if (size < 0) return false;
            predictions[i] += take_value(&scan, bits, size);
            if (abs(predictions[i]) > INT16_MAX) return false;
            *dc = predictions[i] * (1 << scan.low_bit);
          }
        }
      }
      if (scan.position > scan.end) return false;
    }
  }
  return true;
}

// These two return how many blocks, with this one, have nothing more in this scan; or -1.
static inline int start_block(Scan* scan, const Table* table, int16_t* block, uint64_t* nonzero) {
  for (int k = scan->first; k <= scan->last; k++) {
    uint64_t bits;
    int symbol = read_symbol(scan, table, &bits), run = symbol >> 4, size = symbol & 15;
    if (symbol < 0) return -1;
    if (!size && run < 15) return take_run_of_blocks(scan, bits, run);
    k += run;
    if (k > scan->last || size + scan->low_bit > 14) return -1;
    block[k] = take_value(scan, bits, size) * (1 << scan->low_bit);
    *nonzero |= (uint64_t)(size > 0) << k;
  }
  return 1;
}

static inline uint64_t take_corrections(Scan* scan, uint64_t earlier, uint64_t coefficients) {
  int count = __builtin_popcountll(coefficients);
  if (__builtin_expect(count > 56, 0)) {
    earlier = earlier << 8 | top_bits(peek(scan), 8);
    scan->position += 8, count -= 8;
  }
  earlier = earlier << count | top_bits(peek(scan), count);
  scan->position += count;
  return earlier;
}

static inline int refine_block(Scan* scan, const Table* table, int16_t* block, bool is_wanted,
                               uint64_t* nonzero, int finished_blocks) {
  uint64_t band = (~0ull << scan->first) & (~0ull >> (63 - scan->last));
  uint64_t old = *nonzero & band, uncorrected = old, zeros = ~old & band, corrections = 0;
  int step = 1 << scan->low_bit;
  while (!finished_blocks && (zeros | uncorrected)) {
    uint64_t bits;
    int symbol = read_symbol(scan, table, &bits), run = symbol >> 4, size = symbol & 15;
    if (size > 1) return -1;
    if (!size && run < 15) {
      finished_blocks = take_run_of_blocks(scan, bits, run);
      break;
    }
    scan->position += size;
    zeros = drop_lowest_bits(zeros, run);
    if (!zeros) return -1;
    uint64_t target = zeros & -zeros;
    corrections = take_corrections(scan, corrections, uncorrected & (target - 1));
    uncorrected &= -target, zeros ^= target;
    block[__builtin_ctzll(target)] = size * ((int)(bits >> 63) * 2 - 1) * step;
    *nonzero |= target & -(uint64_t)size;
  }
  corrections = take_corrections(scan, corrections, uncorrected);
  // All of a block's corrections are applied in one loop, which costs one mispredicted branch.
  corrections = corrections << 1 << (63 - __builtin_popcountll(old));
  for (; is_wanted && corrections; corrections <<= 1, old &= old - 1) {
    int16_t* value = block + __builtin_ctzll(old);
    *value += (int)(corrections >> 63) * (*value >> 15 | 1) * step;
  }
  return finished_blocks ? finished_blocks : 1;
}

CLONED_FOR_AVX2
static bool decode_ac(Scan scan, const Component* c, const Table* table, bool refining) {
  int16_t outside[64];
  uint64_t* masks = c->nonzero;
  for (int row = 0, finished = 0; row < c->rows; row++) {
    for (int column = 0; column < c->columns; column++, masks++, finished--) {
      int16_t* block = block_at(c, row, column, outside);
      uint64_t nonzero = *masks;
      if (refining) {
        finished = refine_block(&scan, table, block, block != outside, &nonzero, finished);
      } else if (!finished) {
        finished = start_block(&scan, table, block, &nonzero);
      }
      if (finished < 0 || scan.position > scan.end) return false;
      *masks = nonzero;
    }
  }
  return true;
}

typedef struct {
  const uint8_t *data, *end, *tables[2][4];
  const JpegHeader* header;
  Component components[3];
  int mcu_rows, mcu_columns;
  uint8_t* clean;
} File;

// Copies one scan without its stuffed zeros. Returns the marker that ends it, or NULL.
static const uint8_t* unstuff(const File* file, const uint8_t* at, Scan* scan) {
  for (uint8_t* out = file->clean;;) {
    const uint8_t* marker = memchr(at, 0xFF, file->end - at);
    if (!marker || marker + 1 == file->end) return NULL;
    memcpy(out, at, marker + 1 - at);
    out += marker - at;
    if (marker[1]) {
      memset(out, 0, PADDING);
      scan->bytes = file->clean, scan->end = 8 * (out - file->clean);
      return marker;
    }
    out++, at = marker + 2;
  }
}

// Returns the marker after the scan, or NULL.
static const uint8_t* decode_scan(File* file, const uint8_t* body, int size) {
  int count = size ? body[0] : 0, components = file->header->components;
  if (count < 1 || count > components || size != 4 + 2 * count) return NULL;
  Scan scan = {.first = body[size - 3], .last = body[size - 2], .low_bit = body[size - 1] & 15};
  int high_bit = body[size - 1] >> 4;
  bool is_dc = scan.first == 0, refining = high_bit;
  if (is_dc ? scan.last : count > 1 || scan.first > scan.last || scan.last > 63) return NULL;
  if (scan.low_bit > 13 || (refining && scan.low_bit != high_bit - 1)) return NULL;

  const uint8_t* names = file->data + file->header->height_at + 5;
  Component* parts[3];
  Table tables[3];
  for (int i = 0, c = 0; i < count; i++, c++) {
    while (c < components && names[3 * c] != body[1 + 2 * i]) c++;
    int id = is_dc ? body[2 + 2 * i] >> 4 : body[2 + 2 * i] & 15;
    if (c == components || id > 3) return NULL;
    if (!(is_dc && refining) && !build_table(&tables[i], file->tables[!is_dc][id], is_dc)) {
      return NULL;
    }
    parts[i] = &file->components[c];
    for (int k = scan.first; k <= scan.last; k++) {
      if (parts[i]->precision[k] != (refining ? high_bit : NOT_CODED)) return NULL;
      parts[i]->precision[k] = scan.low_bit;
    }
  }
  const uint8_t* marker = unstuff(file, body + size, &scan);
  if (!marker) return NULL;
  bool decoded =
      is_dc ? decode_dc(scan, parts, tables, count, refining, file->mcu_rows, file->mcu_columns)
            : decode_ac(scan, parts[0], tables, refining);
  return decoded ? marker : NULL;
}

static bool note_tables(File* file, const uint8_t* at, const uint8_t* end) {
  while (end - at >= 17) {
    int bytes = table_size(at + 1);
    if (*at & ~0x13 || bytes > 16 + 256 || bytes >= end - at) return false;
    file->tables[*at >> 4][*at & 3] = at + 1;
    at += 1 + bytes;
  }
  return at == end;
}

static bool decode_segments(File* file) {
  for (const uint8_t* at = file->data + 2; at && file->end - at >= 2 && at[0] == 0xFF;) {
    if (at[1] == EOI) return true;
    if (file->end - at < 4) return false;
    int marker = at[1], size = (at[2] << 8 | at[3]) - 2;
    const uint8_t* body = at + 4;
    if (size < 0 || size > file->end - body) return false;
    at = body + size;
    if (marker == SOS) {
      at = decode_scan(file, body, size);
    } else if (marker == DHT) {
      if (!note_tables(file, body, at)) return false;
    } else if (body - file->data >= file->header->scan_at && marker != COM) {
      return false;  // The header parser has only vouched for what precedes the first scan.
    }
  }
  return false;
}

static bool decode_file(const uint8_t* data, int64_t size, const JpegHeader* h,
                        const int32_t* window, int16_t* coefficients) {
  File file = {.data = data, .end = data + size, .header = h};
  file.mcu_rows = window[0] + window[2];
  file.mcu_columns = (h->width - 1) / (8 * h->luma_columns) + 1;
  file.clean = malloc(size + PADDING);
  bool decoded = file.clean;
  for (int i = 0; i < h->components; i++) {
    Component* c = &file.components[i];
    int high = c->mcu_rows = i ? h->chroma_rows : h->luma_rows;
    int wide = c->mcu_columns = i ? h->chroma_columns : h->luma_columns;
    c->top = window[0] * high, c->left = window[1] * wide;
    c->height = window[2] * high, c->width = window[3] * wide;
    c->rows = (h->height * high - 1) / (8 * h->luma_rows) + 1;
    c->columns = (h->width * wide - 1) / (8 * h->luma_columns) + 1;
    if (c->rows > c->top + c->height) c->rows = c->top + c->height;
    c->nonzero = calloc((size_t)c->rows * c->columns, sizeof(uint64_t));
    decoded = decoded && c->nonzero;
    c->coefficients = memset(coefficients, 0, (size_t)128 * c->height * c->width);
    coefficients += (size_t)64 * c->height * c->width;
    memset(c->precision, NOT_CODED, 64);
  }
  decoded = decoded && decode_segments(&file);
  for (int i = 0; i < h->components; i++) {
    // libjpeg smooths an image whose scans leave something out.
    for (int k = 0; k < 64; k++) decoded = decoded && file.components[i].precision[k] == 0;
    free(file.components[i].nonzero);
  }
  free(file.clean);
  return decoded;
}

typedef struct {
  const uint8_t* file;
  int64_t size;
  const JpegHeader* header;
  int16_t* coefficients;  // gets each component's blocks row by row, in zigzag order
  int64_t decoded;        // gets whether that worked
  int32_t window[4];      // the first MCU's row and column, then the numbers of rows and columns
} ProgressiveJob;

void decode_progressive(ProgressiveJob* jobs, int64_t count) {
  for (ProgressiveJob* job = jobs; job < jobs + count; job++) {
    job->decoded = decode_file(job->file, job->size, job->header, job->window, job->coefficients);
  }
}
