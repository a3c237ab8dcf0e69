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
#include "jpeg_script.h"

enum { FAST_BITS = 10 };

typedef struct {
  uint16_t fast[1 << FAST_BITS];  // length << 8 | symbol, or 0 for longer codes
  const uint8_t* stored;
} Table;

typedef struct {
  int mcu_rows, mcu_columns;     // blocks in one MCU
  int top, left, height, width;  // the window, in blocks
  uint64_t* nonzero;             // for each block, one bit per zigzag position
  int16_t* coefficients;
} Component;

typedef struct {
  const uint8_t* bytes;
  int64_t position, end;  // in bits; the end is that of the restart interval
  int first, last, low_bit, until_restart;
} Reader;

static void build_table(Table* table, const uint8_t* stored) {
  const uint8_t* symbol = stored + 16;
  int slot = 0;
  for (int length = 1; length <= FAST_BITS; length++) {
    for (int i = 0; i < stored[length - 1]; i++, symbol++) {
      for (int n = 1 << (FAST_BITS - length); n; n--) table->fast[slot++] = length << 8 | *symbol;
    }
  }
  memset(table->fast + slot, 0, sizeof table->fast - 2 * slot);
  table->stored = stored;
}

// At least 57 bits, from the top.
static inline uint64_t peek(const Reader* in) {
  uint64_t word;
  memcpy(&word, in->bytes + (in->position >> 3), 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  word = __builtin_bswap64(word);
#endif
  return word << (in->position & 7);
}

static inline uint64_t top_bits(uint64_t bits, int count) { return bits >> 1 >> (63 - count); }

// Returns the next symbol, or -1. `after` gets the bits that follow its code.
static inline int read_symbol(Reader* in, const Table* table, uint64_t* after) {
  uint64_t bits = peek(in);
  int entry = table->fast[bits >> (64 - FAST_BITS)];
  if (__builtin_expect(!entry, 0)) {
    for (int length = 1, first_code = 0, first_symbol = 16; !entry; length++) {
      if (length > 16) return -1;
      int count = table->stored[length - 1], rank = top_bits(bits, length) - first_code;
      if (rank < count) entry = length << 8 | table->stored[first_symbol + rank];
      first_code = (first_code + count) * 2, first_symbol += count;
    }
  }
  in->position += entry >> 8;
  *after = bits << (entry >> 8);
  return entry & 255;
}

static inline int take_value(Reader* in, uint64_t bits, int size) {
  in->position += size;
  return (int)top_bits(bits, size) - (((int64_t)~bits >> 63) & ((1 << size) - 1));
}

static inline int take_run_of_blocks(Reader* in, uint64_t bits, int size) {
  in->position += size;
  return (1 << size) + top_bits(bits, size);
}

static inline int16_t* block_at(const Component* c, int row, int column, int16_t* outside) {
  unsigned y = row - c->top, x = column - c->left;
  bool inside = y < (unsigned)c->height && x < (unsigned)c->width;
  return inside ? c->coefficients + 64 * ((int64_t)y * c->width + x) : outside;
}

// Call it before each MCU. Returns whether that is the first of a restart interval.
static inline bool restarts(Reader* in, const Scan* scan) {
  bool is_due = !in->until_restart;
  if (__builtin_expect(is_due, 0)) {
    in->position = in->end;
    in->end += 32 + 8 * top_bits(peek(in), 32);
    in->position += 32;
    in->until_restart = scan->interval ? scan->interval / scan->mcu_blocks : INT32_MAX;
  }
  in->until_restart--;
  return is_due;
}

static bool decode_dc(Reader in, const Scan* scan, int rows, const Component** parts,
                      const Table* tables, int count) {
  int predictions[3] = {0};
  int16_t outside[1] = {0};
  for (int y = 0; y < rows; y++) {
    for (int x = 0; x < scan->columns; x++) {
      if (restarts(&in, scan)) memset(predictions, 0, sizeof predictions);
      for (int i = 0; i < count; i++) {
        int high = count > 1 ? parts[i]->mcu_rows : 1, wide = count > 1 ? parts[i]->mcu_columns : 1;
        for (int row = y * high; row < (y + 1) * high; row++) {
          for (int column = x * wide; column < (x + 1) * wide; column++) {
            int16_t* dc = block_at(parts[i], row, column, outside);
            if (scan->refines) {
              *dc |= top_bits(peek(&in), 1) << in.low_bit;
              in.position++;
              continue;
            }
            uint64_t bits;
            int size = read_symbol(&in, &tables[i], &bits);
            if (size < 0) return false;
            predictions[i] += take_value(&in, bits, size);
            if (abs(predictions[i]) > INT16_MAX) return false;
            *dc = predictions[i] * (1 << in.low_bit);
          }
        }
      }
      if (in.position > in.end) return false;
    }
  }
  return true;
}

// These two return how many blocks, with this one, have nothing more in this scan; or -1.
static inline int start_block(Reader* in, const Table* table, int16_t* block, uint64_t* nonzero) {
  for (int k = in->first; k <= in->last; k++) {
    uint64_t bits;
    int symbol = read_symbol(in, table, &bits), run = symbol >> 4, size = symbol & 15;
    if (symbol < 0) return -1;
    if (!size && run < 15) return take_run_of_blocks(in, bits, run);
    k += run;
    if (k > in->last || size + in->low_bit > 14) return -1;
    block[k] = take_value(in, bits, size) * (1 << in->low_bit);
    *nonzero |= (uint64_t)(size > 0) << k;
  }
  return 1;
}

static inline uint64_t take_corrections(Reader* in, uint64_t earlier, uint64_t coefficients) {
  int count = __builtin_popcountll(coefficients);
  if (__builtin_expect(count > 56, 0)) {
    earlier = earlier << 8 | top_bits(peek(in), 8);
    in->position += 8, count -= 8;
  }
  earlier = earlier << count | top_bits(peek(in), count);
  in->position += count;
  return earlier;
}

static inline int refine_block(Reader* in, const Table* table, int16_t* block, bool is_wanted,
                               uint64_t* nonzero, int finished_blocks) {
  uint64_t band = (~0ull << in->first) & (~0ull >> (63 - in->last));
  uint64_t old = *nonzero & band, uncorrected = old, zeros = ~old & band, corrections = 0;
  int step = 1 << in->low_bit;
  while (!finished_blocks && (zeros | uncorrected)) {
    uint64_t bits;
    int symbol = read_symbol(in, table, &bits), run = symbol >> 4, size = symbol & 15;
    if (size > 1) return -1;
    if (!size && run < 15) {
      finished_blocks = take_run_of_blocks(in, bits, run);
      break;
    }
    in->position += size;
    zeros = drop_lowest_bits(zeros, run);
    if (!zeros) return -1;
    uint64_t target = zeros & -zeros;
    corrections = take_corrections(in, corrections, uncorrected & (target - 1));
    uncorrected &= -target, zeros ^= target;
    block[__builtin_ctzll(target)] = size * ((int)(bits >> 63) * 2 - 1) * step;
    *nonzero |= target & -(uint64_t)size;
  }
  corrections = take_corrections(in, corrections, uncorrected);
  // All of a block's corrections are applied in one loop, which costs one mispredicted branch.
  corrections = corrections << 1 << (63 - __builtin_popcountll(old));
  for (; is_wanted && corrections; corrections <<= 1, old &= old - 1) {
    int16_t* value = block + __builtin_ctzll(old);
    *value += (int)(corrections >> 63) * (*value >> 15 | 1) * step;
  }
  return finished_blocks ? finished_blocks : 1;
}

CLONED_FOR_AVX2
static bool decode_ac(Reader in, const Scan* scan, int rows, const Component* c,
                      const Table* table) {
  int16_t outside[64];
  uint64_t* masks = c->nonzero;
  int columns = scan->columns, refines = scan->refines;
  for (int row = 0, finished = 0; row < rows; row++) {
    for (int column = 0; column < columns; column++, masks++, finished--) {
      if (restarts(&in, scan)) finished = 0;
      int16_t* block = block_at(c, row, column, outside);
      uint64_t nonzero = *masks;
      if (refines) {
        finished = refine_block(&in, table, block, block != outside, &nonzero, finished);
      } else if (!finished) {
        finished = start_block(&in, table, block, &nonzero);
      }
      if (finished < 0 || in.position > in.end) return false;
      *masks = nonzero;
    }
  }
  return true;
}

// It stops below the window, where libjpeg would at most warn of damage.
static bool decode_scan(const Scan* scan, const uint8_t* clean, const Component* components,
                        int mcu_rows) {
  const Component* parts[3];
  Table tables[3];
  int count = 0;
  for (int c = 0; c < 3; c++) {
    if (!(scan->components >> c & 1)) continue;
    if (scan->first || !scan->refines) build_table(&tables[count], clean + scan->tables_at[c]);
    parts[count++] = components + c;
  }
  int rows = count > 1 ? mcu_rows : mcu_rows * parts[0]->mcu_rows;
  if (rows > scan->rows) rows = scan->rows;
  Reader in = {clean, 0, 8 * (int64_t)scan->data_at, scan->first, scan->last, scan->low_bit, 0};
  return scan->first ? decode_ac(in, scan, rows, parts[0], tables)
                     : decode_dc(in, scan, rows, parts, tables, count);
}

static bool decode_file(const uint8_t* data, int64_t size, const JpegHeader* h,
                        const int32_t* window, int16_t* coefficients) {
  int64_t room = 2 * size + CLEAN_PADDING;
  uint8_t* clean = malloc(room);
  Scan scans[MAX_SCANS];
  int count = clean ? list_scans(data, size, h, clean, room, scans) : 0;
  int mcu_rows = window[0] + window[2], mcu_columns = (h->width - 1) / (8 * h->luma_columns) + 1;
  bool decoded = count;
  Component components[3];
  for (int i = 0; i < h->components; i++) {
    Component* c = components + i;
    int high = c->mcu_rows = i ? h->chroma_rows : h->luma_rows;
    int wide = c->mcu_columns = i ? h->chroma_columns : h->luma_columns;
    c->top = window[0] * high, c->left = window[1] * wide;
    c->height = window[2] * high, c->width = window[3] * wide;
    c->nonzero = calloc((size_t)mcu_rows * high * mcu_columns * wide, sizeof(uint64_t));
    decoded = decoded && c->nonzero;
    c->coefficients = memset(coefficients, 0, (size_t)128 * c->height * c->width);
    coefficients += (size_t)64 * c->height * c->width;
  }
  for (int i = 0; decoded && i < count; i++) {
    decoded = decode_scan(scans + i, clean, components, mcu_rows);
  }
  for (int i = 0; i < h->components; i++) free(components[i].nonzero);
  free(clean);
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
