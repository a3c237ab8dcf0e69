// Decodes a window of a usual JPEG on the CPU, to libjpeg's pixels. Anything irregular makes it
// leave the file to libjpeg. So does a processor without AVX2, where libjpeg is the faster.
//
// It stops below the window, and transforms only the blocks that the window needs.
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "jpeg_header.h"

#ifdef __x86_64__
#include "jpeg_pixels.h"

enum {
  FAST_BITS = 11,
  END_OF_BLOCK = 128,
  PADDING = 4096,  // more than one MCU can read, so the position is only checked between MCUs
};

// All that follows from a code and the sign bit after it: how many bits the code and its value
// take, how far they advance in the block, and what turns those bits into the value. 0 is no code.
typedef uint32_t Code;

typedef struct {
  Code fast[1 << FAST_BITS];
  // For each length: the first code that is longer, and what leads from a code to its symbol.
  int ends[17], to_symbol[17];
  const uint8_t* stored;
} Table;

typedef struct {
  const uint8_t* next;
  uint64_t bits;  // from the top
  unsigned count;
} Reader;

typedef struct {
  Table tables[3][2];
  Plane planes[3];
  Queue queue;
  int mcus[2], first_mcu[2], end_mcu[2];
  uint8_t* bytes;  // without stuffing and markers
  int* ends;       // of each restart interval, in those
} Decoder;

// Positions past the end lead to a spare place after the block.
static const uint8_t NATURAL[64 + END_OF_BLOCK] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    [64 ... 63 + END_OF_BLOCK] = 64};

static inline Code code_of(uint32_t bits, int length, int symbol, bool is_positive) {
  uint32_t size = symbol & 15, advance = size || symbol == 0xF0 ? symbol / 16 + 1 : END_OF_BLOCK;
  uint32_t offset = (is_positive ? 0 : 1 - (1u << size)) - (bits << size);
  return (length + size) | advance << 8 | offset << 16;
}

static void build_table(Table* table, const uint8_t* stored) {
  int bits = 0, at = 16, slot = 0;
  for (int length = 1; length <= 16; length++, bits *= 2) {
    table->to_symbol[length] = at - bits;
    for (int i = 0; i < stored[length - 1]; i++, bits++, at++) {
      for (int sign = 0; length < FAST_BITS && sign < 2; sign++) {
        Code code = code_of(bits, length, stored[at], sign);
        for (int n = 1 << (FAST_BITS - 1 - length); n; n--) table->fast[slot++] = code;
      }
    }
    table->ends[length] = bits;
  }
  memset(table->fast + slot, 0, sizeof table->fast - sizeof(Code) * slot);
  table->stored = stored;
}

static Code long_code(const Table* table, uint64_t ahead) {
  for (int length = FAST_BITS; length <= 16; length++) {
    int bits = ahead >> (64 - length);
    if (bits >= table->ends[length]) continue;
    int symbol = table->stored[bits + table->to_symbol[length]];
    return code_of(bits, length, symbol, ahead >> (63 - length) & 1);
  }
  return 0;
}

// To at least 56 bits, which is enough for a code, its value and the next look-up.
static inline void refill(Reader* reader) {
  uint64_t word;
  memcpy(&word, reader->next, 8);
  reader->bits |= __builtin_bswap64(word) >> reader->count;
  reader->next += (63 - reader->count) >> 3;
  reader->count |= 56;
}

static inline Code next_code(const Reader* reader, const Table* table) {
  return table->fast[reader->bits >> (64 - FAST_BITS)];
}

// Completes a code that is not in the fast table. It stays 0 if there is no such code.
static inline int16_t take_value(Reader* reader, const Table* table, Code* code) {
  if (__builtin_expect(!*code, 0)) *code = long_code(table, reader->bits);
  int16_t value = (reader->bits >> (-*code & 63)) + (*code >> 16);
  reader->bits <<= *code & 63, reader->count -= *code & 255;
  return value;
}

static inline bool read_block(Reader* reader, const Table* tables, int* dc, int16_t* block) {
  refill(reader);
  Code code = next_code(reader, &tables[0]);
  int16_t value = *dc += take_value(reader, &tables[0], &code);
  unsigned at = 0;
  while (at < 63) {
    if (!code) return false;
    // Each value is stored after the next look-up, which might else wait for the store's address.
    code = next_code(reader, &tables[1]);
    refill(reader);
    block[NATURAL[at]] = value;
    value = take_value(reader, &tables[1], &code);
    at += code >> 8 & 255;
  }
  block[NATURAL[at]] = value;
  return (at == 63 || at >= END_OF_BLOCK) && abs(*dc) <= INT16_MAX;
}

// Whether the markers are in order, and the end marker follows the last interval.
static bool unstuff(const uint8_t* at, const uint8_t* end, int64_t intervals, Decoder* d) {
  uint8_t* out = d->bytes;
  for (int64_t interval = 0; interval < intervals;) {
    const uint8_t* found = memchr(at, 0xFF, end - at);
    if (!found || found + 1 == end) return false;
    memcpy(out, at, found + 1 - at);
    out += found - at + !found[1], at = found + 2;
    if (!found[1]) continue;
    if (found[1] != (interval == intervals - 1 ? EOI : RST0 + interval % 8)) return false;
    d->ends[interval++] = out - d->bytes;
  }
  memset(out, 0, PADDING);
  return true;
}

FOR_AVX2 static bool decode_scan(Decoder* d, const JpegHeader* h, int wanted_planes) {
  Reader reader;
  int dc[3], interval = -1, until_restart = 0;
  int16_t unwanted[65];
  for (int y = 0; y < d->end_mcu[0]; y++) {
    for (int x = 0; x < d->mcus[1]; x++, until_restart--) {
      if (!until_restart) {
        reader = (Reader){d->bytes + (interval < 0 ? 0 : d->ends[interval])};
        until_restart = h->restart_interval ? h->restart_interval : INT32_MAX;
        dc[0] = dc[1] = dc[2] = 0, interval++;
      }
      bool is_inside = y >= d->first_mcu[0] && x >= d->first_mcu[1] && x < d->end_mcu[1];
      for (int c = 0; c < h->components; c++) {
        const Plane* plane = &d->planes[c];
        bool is_wanted = is_inside && c < wanted_planes;
        for (int row = y * plane->rows; row < (y + 1) * plane->rows; row++) {
          for (int column = x * plane->columns; column < (x + 1) * plane->columns; column++) {
            int16_t* block = is_wanted ? enqueue(&d->queue, plane, row, column) : unwanted;
            if (!read_block(&reader, d->tables[h->pair[c]], &dc[c], block)) return false;
          }
        }
      }
      if ((reader.next - d->bytes - d->ends[interval]) * 8 > (int)reader.count) return false;
    }
  }
  transform_queue(&d->queue);
  return !d->queue.is_out_of_range;
}

// Returns the bytes that its samples take.
static int64_t describe_plane(Decoder* d, const uint8_t* data, const JpegHeader* h, int c) {
  Plane* plane = &d->planes[c];
  plane->rows = c ? h->chroma_rows : h->luma_rows;
  plane->columns = c ? h->chroma_columns : h->luma_columns;
  plane->top = 8 * plane->rows * d->first_mcu[0];
  plane->left = 8 * plane->columns * d->first_mcu[1];
  plane->pitch = 8 * plane->columns * d->end_mcu[1] - plane->left;
  const uint8_t* stored = data + h->quant_at[c];
  for (int i = 0; i < 64; i++) {
    int step = h->quant_is_wide[c] ? stored[2 * i] << 8 | stored[2 * i + 1] : stored[i];
    plane->steps[NATURAL[i]] = step, plane->limits[NATURAL[i]] = step ? MOST_VALUE / step : 0;
  }
  return plane->pitch * (8 * plane->rows * d->end_mcu[0] - plane->top);
}

static bool decode(Decoder* d, const uint8_t* data, int64_t size, const JpegHeader* h,
                   const int* window, int pixel_bytes, uint8_t* pixels) {
  for (int axis = 0; axis < 2; axis++) {
    // Upsampling a pixel's chroma looks at its neighbours'.
    int luma = axis ? h->luma_columns : h->luma_rows, last = (axis ? h->width : h->height) - 1;
    int margin = luma == (axis ? h->chroma_columns : h->chroma_rows) ? 0 : 2;
    int from = window[axis] - margin, to = window[2 + axis] - 1 + margin;
    d->mcus[axis] = last / (8 * luma) + 1;
    d->first_mcu[axis] = (from > 0 ? from : 0) / (8 * luma);
    d->end_mcu[axis] = (to < last ? to : last) / (8 * luma) + 1;
  }
  int64_t mcus = (int64_t)d->mcus[0] * d->mcus[1], starts[4] = {0};
  int64_t intervals = h->restart_interval ? (mcus - 1) / h->restart_interval + 1 : 1;
  int planes = pixel_bytes == 1 ? 1 : h->components;
  for (int c = 0, pairs = 0; c < h->components; c++) {
    starts[c + 1] = starts[c] + describe_plane(d, data, h, c);
    if (h->pair[c] < pairs) continue;
    build_table(&d->tables[pairs][0], data + h->dc_at[pairs]);
    build_table(&d->tables[pairs][1], data + h->ac_at[pairs]);
    pairs++;
  }
  int64_t scratch = colour_scratch_bytes(window);
  if (!(d->ends = malloc(4 * intervals + scratch + starts[planes] + size + PADDING))) return false;
  uint8_t* samples = (uint8_t*)(d->ends + intervals) + scratch;
  for (int c = 0; c < planes; c++) d->planes[c].samples = samples + starts[c];
  d->bytes = samples + starts[planes];
  bool is_sound = unstuff(data + h->scan_at, data + size, intervals, d) &&
                  decode_scan(d, h, planes);
  if (is_sound) write_pixels(d->planes, h, window, pixel_bytes, pixels, d->ends + intervals);
  free(d->ends);
  return is_sound;
}
#endif

// `window` is the top, left, bottom and right. Pixels have 4 bytes, or 1 for the luma alone.
// Returns 0 if it gave up.
int64_t decode_sequential(const uint8_t* data, int64_t size, const JpegHeader* h, const int* window,
                          int64_t pixel_bytes, uint8_t* pixels) {
#ifdef __x86_64__
  if (!processor.has_avx2) return 0;
  // libjpeg upsamples very narrow images in another way.
  if (h->kind != JPEG_CUDA || h->width < 5) return 0;
  if (window[0] >= window[2] || window[1] >= window[3]) return 0;
  Decoder* decoder = calloc(1, sizeof(Decoder));
  bool is_done = decoder && decode(decoder, data, size, h, window, pixel_bytes, pixels);
  free(decoder);
  return is_done;
#else
  return 0;
#endif
}
