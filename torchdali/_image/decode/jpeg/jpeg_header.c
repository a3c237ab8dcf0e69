// Parses JPEG headers. Anything short of a well-formed header is left for libjpeg to judge.
#include "jpeg_header.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "jpeg_segments.h"

enum {
  NOT_STATED = -1,
  MAX_SIDE = 65500,
  MAX_CUDA_BYTES = (1 << 28) - 4096,  // bit positions must fit an int
};

static int64_t tiff_number(const uint8_t* p, int bytes, bool little) {
  int64_t value = 0;
  for (int i = 0; i < bytes; i++) value = value << 8 | p[little ? bytes - 1 - i : i];
  return value;
}

static int64_t exif_orientation(const uint8_t* tiff, int size) {
  while (size >= 6 && !memcmp(tiff, "Exif\0", 6)) tiff += 6, size -= 6;
  if (size < 8 || (memcmp(tiff, "II*\0", 4) && memcmp(tiff, "MM\0*", 4))) return NOT_STATED;
  bool little = tiff[0] == 'I';
  int64_t at = tiff_number(tiff + 4, 4, little);
  if (at + 2 > size) return NOT_STATED;
  int64_t entries = tiff_number(tiff + at, 2, little);
  for (at += 2; entries-- && at + 12 <= size; at += 12) {
    if (tiff_number(tiff + at, 2, little) != 0x0112) continue;
    int64_t type = tiff_number(tiff + at + 2, 2, little);
    return tiff_number(tiff + at + 8, type == 4 || type == 9 ? 4 : 2, little);
  }
  return NOT_STATED;
}

// Finds the first tiff:Orientation="N or tiff:Orientation>N by its O, which is rare in XMP.
static int xmp_orientation(const uint8_t* text, int size) {
  static const char NAME[] = "tiff:Orientation";
  enum { BEFORE = 5, LENGTH = sizeof NAME - 1 };
  for (int at = BEFORE; at < size; at++) {
    const uint8_t* found = memchr(text + at, 'O', size - at);
    if (!found) break;
    at = found - text;
    int end = at - BEFORE + LENGTH;
    if (end + 2 > size || memcmp(found - BEFORE, NAME, LENGTH)) continue;
    int digit_at = text[end] == '>' ? end + 1 : !memcmp(text + end, "=\"", 2) ? end + 2 : size;
    if (digit_at >= size || text[digit_at] < '0' || text[digit_at] > '9') continue;
    return text[digit_at] - '0';
  }
  return NOT_STATED;
}

static int orientation(const Segments* s) {
  int64_t value = exif_orientation(s->data + s->exif_at, s->exif_size);
  if (value == NOT_STATED) value = xmp_orientation(s->data + s->xmp_at, s->xmp_size);
  return value >= 1 && value <= 8 ? value : 1;
}

static bool same_table(const uint8_t* a, const uint8_t* b) {
  return a == b || (!memcmp(a, b, 16) && !memcmp(a, b, table_size(a)));
}

static bool describe_sampling(const Segments* s, JpegHeader* h) {
  const uint8_t* c = s->data + s->frame_at + 6;
  for (int i = 0; i < h->components; i++) {
    int columns = c[3 * i + 1] >> 4, rows = c[3 * i + 1] & 15;
    if (columns < 1 || columns > 4 || rows < 1 || rows > 4) return false;
  }
  h->luma_rows = h->luma_columns = h->chroma_rows = h->chroma_columns = 1;
  if (h->components == 1) return true;
  bool named_rgb = c[0] == 'R' && c[3] == 'G' && c[6] == 'B';
  if (!s->jfif && (s->adobe_transform < 0 ? named_rgb : s->adobe_transform == 0)) return false;
  if (c[0] == c[3] || c[0] == c[6] || c[3] == c[6] || c[4] != c[7]) return false;
  h->luma_columns = c[1] >> 4, h->luma_rows = c[1] & 15;
  h->chroma_columns = c[4] >> 4, h->chroma_rows = c[4] & 15;
  return (h->luma_columns == h->chroma_columns || h->luma_columns == 2 * h->chroma_columns) &&
         (h->luma_rows == h->chroma_rows || h->luma_rows == 2 * h->chroma_rows) &&
         h->luma_rows * h->luma_columns + 2 * h->chroma_rows * h->chroma_columns <= 10;
}

static bool describe_quantisation(const Segments* s, JpegHeader* h) {
  for (int i = 0; i < h->components; i++) {
    int id = s->data[s->frame_at + 8 + 3 * i];
    if (id > 3 || !s->quant_at[id]) return false;
    h->quant_at[i] = s->quant_at[id];
    h->quant_is_wide[i] = s->quant_is_wide[id];
  }
  return true;
}

static bool describe_tables(const Segments* s, int at, int end, JpegHeader* h) {
  const uint8_t *data = s->data, *scan = data + at, *frame = data + s->frame_at + 6;
  int n = h->components, pairs = 0;
  if (end - at != 4 + 2 * n || scan[0] != n || memcmp(data + end - 3, "\0\x3f", 3)) return false;
  for (int i = 0; i < n; i++) {
    int dc = scan[2 + 2 * i] >> 4, ac = scan[2 + 2 * i] & 15;
    if (scan[1 + 2 * i] != frame[3 * i] || dc > 3 || ac > 3) return false;
    int dc_at = s->huffman_at[0][dc], ac_at = s->huffman_at[1][ac], pair = 0;
    if (!dc_at || !ac_at) return false;
    if (!is_valid_table(data + dc_at, true) || !is_valid_table(data + ac_at, false)) return false;
    while (pair < pairs && !(same_table(data + h->dc_at[pair], data + dc_at) &&
                             same_table(data + h->ac_at[pair], data + ac_at))) {
      pair++;
    }
    if (pair == pairs) h->dc_at[pair] = dc_at, h->ac_at[pairs++] = ac_at;
    h->pair[i] = pair;
  }
  return true;
}

static bool describe_scan(const Segments* s, int at, int end, int64_t size, JpegHeader* h) {
  bool progressive = s->frame_marker == SOF2;
  if (size > MAX_CUDA_BYTES || !describe_sampling(s, h) || !describe_quantisation(s, h)) {
    return false;
  }
  if (!progressive && !describe_tables(s, at, end, h)) return false;
  h->kind = progressive ? JPEG_PROGRESSIVE : JPEG_CUDA;
  h->restart_interval = s->restart_interval;
  h->scan_at = end;
  // A block takes two bits at least and a restart marker two bytes, which bounds the scratch
  // memory that a file can ask for by its own size.
  int64_t mcus = (int64_t)((h->height - 1) / (8 * h->luma_rows) + 1) *
                 ((h->width - 1) / (8 * h->luma_columns) + 1);
  int64_t restarts = h->restart_interval ? (mcus - 1) / h->restart_interval : 0;
  return mcus * h->components * 2 + restarts * 16 <= (size - end) * 8;
}

static JpegHeader parse(const uint8_t* data, int64_t size) {
  const JpegHeader unknown = {0};
  Segments s = {.data = data, .adobe_transform = -1};
  if (size < 2 || be16(data) != 0xFFD8) return unknown;
  int limit = size < MAX_CUDA_BYTES ? size : MAX_CUDA_BYTES, at = 2, end;
  for (;; at = end) {
    at = marker_at(data, at, limit);
    if (!(end = segment_end(data, at, limit))) return unknown;
    if (data[at + 1] == SOS) break;
    if (!note_segment(&s, data[at + 1], at + 4, end)) return unknown;
  }
  if (!s.frame_at) return unknown;
  const uint8_t* frame = data + s.frame_at;
  JpegHeader host = {.kind = JPEG_HOST,
                     .height = be16(frame + 1),
                     .width = be16(frame + 3),
                     .components = frame[5],
                     .orientation = orientation(&s),
                     .height_at = s.frame_at + 1};
  if (frame[0] != 8 || (host.components != 1 && host.components != 3)) return unknown;
  if (!host.height || !host.width || host.height > MAX_SIDE || host.width > MAX_SIDE) {
    return unknown;
  }
  JpegHeader cuda = host;
  return describe_scan(&s, at + 4, end, size, &cuda) ? cuda : host;
}

void parse_jpeg_headers(const uint8_t* data, const int64_t* offsets, const int64_t* sizes,
                        int64_t count, JpegHeader* headers) {
  for (int64_t i = 0; i < count; i++) headers[i] = parse(data + offsets[i], sizes[i]);
}
