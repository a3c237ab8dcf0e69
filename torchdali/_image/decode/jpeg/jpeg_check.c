// Tells without decoding that libjpeg will decode a file. Any bytes are safe.
//
// libjpeg makes the best of damaged coded data, and fails on the structure around it: tables, the
// parameters of the frame and its scans, markers that it does not expect, and a missing end.
#include "cpu.h"
#include "jpeg_segments.h"

enum { NOT_CODED = -1, MAX_FILE_BYTES = 1 << 30, MAX_MCU_BLOCKS = 10, CHUNK = 256 };

typedef struct {
  int name, quant_id;
  int mcu_blocks;
  int64_t blocks;
  int8_t precision[64];  // the lowest bit that is known of each coefficient
} Component;

static inline uint8_t ends_coded_data(const uint8_t* p) {
  return (p[0] == 0xFF) & (p[1] != 0) & ((p[1] & 0xF8) != RST0);
}

// A photograph has hundreds of stuffed 0xFF bytes, and memchr would stop at each of them.
CLONED_FOR_AVX2
static int skip_chunks(const uint8_t* data, int at, int size) {
  for (; at + CHUNK < size; at += CHUNK) {
    const uint8_t* chunk = data + at;
    uint8_t found = 0;
    for (int i = 0; i < CHUNK; i++) found |= ends_coded_data(chunk + i);
    if (found) break;
  }
  return at;
}

// Returns the place of the next marker that is no restart, or `size`.
static int skip_coded_data(const uint8_t* data, int at, int size) {
  for (;;) {
    at = skip_chunks(data, at, size);
    while (at + 1 < size && !ends_coded_data(data + at)) at++;
    at = marker_at(data, at, size);
    if (at + 1 >= size) return size;
    // Fill bytes before a stuffed zero are a marker to one of libjpeg-turbo's two decoding loops,
    // so the pixels would depend on how the file is fed to it. The caller refuses that marker.
    if ((data[at + 1] & 0xF8) != RST0) return at;
  }
}

static bool describe_components(const uint8_t* frame, const JpegHeader* h, Component* components) {
  int most_rows = 1, most_columns = 1;
  for (const uint8_t* c = frame + 6; c < frame + 6 + 3 * h->components; c += 3) {
    if (c[1] >> 4 > most_columns) most_columns = c[1] >> 4;
    if ((c[1] & 15) > most_rows) most_rows = c[1] & 15;
  }
  if (most_rows > 4 || most_columns > 4) return false;
  int64_t mcus = (int64_t)((h->height - 1) / (8 * most_rows) + 1) *
                 ((h->width - 1) / (8 * most_columns) + 1);
  for (int i = 0; i < h->components; i++) {
    const uint8_t* c = frame + 6 + 3 * i;
    int columns = c[1] >> 4, rows = c[1] & 15;
    if (!rows || !columns || most_rows % rows || most_columns % columns || c[2] > 3) return false;
    for (int other = 0; other < i; other++) {
      if (components[other].name == c[0]) return false;
    }
    components[i] = (Component){c[0], c[2], rows * columns, mcus * rows * columns};
    memset(components[i].precision, NOT_CODED, 64);
  }
  return true;
}

static bool has_table(const Segments* s, bool is_ac, int id) {
  return id <= 3 && s->huffman_at[is_ac][id] &&
         is_valid_table(s->data + s->huffman_at[is_ac][id], !is_ac);
}

// The one fault of coded data that is an error: DC differences whose sum overflows an int.
static bool dc_is_bounded(const uint8_t* table, int64_t blocks) {
  for (int i = 16, end = table_size(table); i < end; i++) {
    if (blocks << table[i] > INT32_MAX) return false;
  }
  return true;
}

static bool note_scan(const Segments* s, int at, int end, Component* components, int count) {
  const uint8_t *scan = s->data + at, *band = s->data + end - 3;
  int parts = end > at ? scan[0] : 0, mcu_blocks = 0;
  if (!parts || end - at != 4 + 2 * parts) return false;
  int first = 0, last = 63, high_bit = 0, low_bit = 0;  // whatever a sequential scan states
  if (s->frame_marker == SOF2) {
    first = band[0], last = band[1], high_bit = band[2] >> 4, low_bit = band[2] & 15;
    if (first ? parts > 1 || first > last || last > 63 : last) return false;
    if (low_bit > 13 || (high_bit && low_bit != high_bit - 1)) return false;
  }
  Component* c = components;
  for (int i = 0; i < parts; i++, c++) {
    while (c < components + count && c->name != scan[1 + 2 * i]) c++;
    if (c == components + count || !s->quant_at[c->quant_id]) return false;
    int dc = scan[2 + 2 * i] >> 4, ac = scan[2 + 2 * i] & 15;
    if (last && !has_table(s, true, ac)) return false;
    if (!first && !high_bit &&
        !(has_table(s, false, dc) && dc_is_bounded(s->data + s->huffman_at[0][dc], c->blocks))) {
      return false;
    }
    for (int k = first; k <= last; k++) {
      if (c->precision[k] != (high_bit ? high_bit : NOT_CODED)) return false;
    }
    memset(c->precision + first, low_bit, last + 1 - first);
    mcu_blocks += c->mcu_blocks;
  }
  return parts == 1 || mcu_blocks <= MAX_MCU_BLOCKS;
}

static bool is_sound(const uint8_t* data, int size, const JpegHeader* h) {
  static const int8_t COMPLETE[64];
  Component components[3];
  if (!describe_components(data + h->height_at - 1, h, components)) return false;
  Segments s = {.data = data};
  for (int at = 2;;) {
    at = marker_at(data, at, size);
    if (at + 2 <= size && be16(data + at) == (0xFF00 | EOI)) break;
    int end = segment_end(data, at, size);
    if (!end) return false;
    if (data[at + 1] == SOS) {
      if (!note_scan(&s, at + 4, end, components, h->components)) return false;
      end = skip_coded_data(data, end, size);
    } else if (!note_segment(&s, data[at + 1], at + 4, end)) {
      return false;
    }
    at = end;
  }
  for (const Component* c = components; c < components + h->components; c++) {
    // What the scans leave out is guessed, and each version of libjpeg guesses differently.
    if (memcmp(c->precision, COMPLETE, 64)) return false;
    // A block takes a bit at least. A small file must not claim more memory than there is.
    if (c->blocks > 8 * (int64_t)size) return false;
  }
  return true;
}

// Returns height << 32 | width << 16 | components, or 0 if there is any doubt.
int64_t check_jpeg(const uint8_t* data, int64_t size) {
  JpegHeader h;
  parse_jpeg_headers(data, &(int64_t){0}, &size, 1, &h);
  if (h.kind == JPEG_UNKNOWN || size > MAX_FILE_BYTES || !is_sound(data, size, &h)) return 0;
  return (int64_t)h.height << 32 | (int64_t)h.width << 16 | h.components;
}
