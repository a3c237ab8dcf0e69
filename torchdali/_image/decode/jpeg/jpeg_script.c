// Finds the scans of a progressive JPEG and checks their order, without decoding any. Anything
// irregular makes it give up, and leave the file to libjpeg.
#include "jpeg_script.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "jpeg_segments.h"

typedef struct {
  Segments segments;
  const JpegHeader* header;
  int size;
  uint8_t* clean;
  int used, room;
  int copied_from[2][4], copied_to[2][4];  // Huffman tables, which many scans may share
  int8_t precision[3][64];                 // the lowest bit that is known of each coefficient
} Script;

static bool append(Script* s, const void* bytes, int count) {
  if (count > s->room - s->used) return false;
  memcpy(s->clean + s->used, bytes, count);
  s->used += count;
  return true;
}

// Returns where the table is in the clean copy, or ABSENT.
static int copy_table(Script* s, bool is_ac, int id) {
  int at = s->segments.huffman_at[is_ac][id];
  const uint8_t* table = s->segments.data + at;
  if (!at) return ABSENT;
  if (at != s->copied_from[is_ac][id]) {
    s->copied_from[is_ac][id] = at, s->copied_to[is_ac][id] = s->used;
    if (!is_valid_table(table, !is_ac) || !append(s, table, table_size(table))) return ABSENT;
  }
  return s->copied_to[is_ac][id];
}

// Returns the place of the marker that ends the interval, or 0.
static int copy_interval(Script* s, int at) {
  const uint8_t* data = s->segments.data;
  if (!append(s, "\0\0\0", 4)) return 0;
  int start = s->used;
  for (bool is_stuffed = true; is_stuffed;) {
    const uint8_t* found = memchr(data + at, 0xFF, s->size - at);
    if (!found || found + 1 == data + s->size) return 0;
    is_stuffed = !found[1];
    if (!append(s, data + at, found - (data + at) + is_stuffed)) return 0;
    at = found - data + 2 * is_stuffed;
  }
  for (int i = 0; i < 4; i++) s->clean[start - 1 - i] = (s->used - start) >> 8 * i;
  at = marker_at(data, at, s->size);
  return at + 1 < s->size ? at : 0;
}

// Returns the place of the marker after the scan, or 0.
static int copy_intervals(Script* s, int at, Scan* scan) {
  int interval = s->segments.restart_interval;
  int needed = interval ? (scan->rows * scan->columns - 1) / interval + 1 : 1;
  scan->data_at = s->used, scan->interval = interval * scan->mcu_blocks;
  for (int copied = 1; (at = copy_interval(s, at)); copied++, at += 2) {
    // Some encoders also put a restart marker after the last interval.
    bool restarts = interval && copied <= needed;
    if (!restarts || s->segments.data[at + 1] != RST0 + (copied - 1) % 8) {
      return copied >= needed ? at : 0;
    }
  }
  return 0;
}

static int blocks_high(const JpegHeader* h, int c) { return c ? h->chroma_rows : h->luma_rows; }

static int blocks_wide(const JpegHeader* h, int c) {
  return c ? h->chroma_columns : h->luma_columns;
}

static bool read_scan_header(Script* s, const uint8_t* body, int size, Scan* scan) {
  const JpegHeader* h = s->header;
  int count = size ? body[0] : 0;
  if (count < 1 || count > h->components || size != 4 + 2 * count) return false;
  int first = body[size - 3], last = body[size - 2];
  int high_bit = body[size - 1] >> 4, low_bit = body[size - 1] & 15;
  if (first ? count > 1 || first > last || last > 63 : last) return false;
  if (low_bit > 13 || (high_bit && low_bit != high_bit - 1)) return false;
  *scan = (Scan){.first = first, .last = last, .low_bit = low_bit, .refines = high_bit > 0};

  const uint8_t* names = s->segments.data + h->height_at + 5;
  for (int i = 0, c = 0; i < count; i++, c++) {
    while (c < h->components && names[3 * c] != body[1 + 2 * i]) c++;
    int id = first ? body[2 + 2 * i] & 15 : body[2 + 2 * i] >> 4;
    if (c == h->components || id > 3) return false;
    bool has_codes = first || !high_bit;
    if (has_codes && (scan->tables_at[c] = copy_table(s, first, id)) == ABSENT) return false;
    for (int k = first; k <= last; k++) {
      if (s->precision[c][k] != (high_bit ? high_bit : ABSENT)) return false;
      s->precision[c][k] = low_bit;
    }
    int high = blocks_high(h, c), wide = blocks_wide(h, c);
    scan->components |= 1 << c;
    scan->mcu_blocks += count > 1 ? high * wide : 1;
    scan->rows = (h->height * (count > 1 ? 1 : high) - 1) / (8 * h->luma_rows) + 1;
    scan->columns = (h->width * (count > 1 ? 1 : wide) - 1) / (8 * h->luma_columns) + 1;
  }
  return true;
}

// libjpeg smooths an image whose scans leave something out.
static bool is_complete(const Script* s) {
  static const int8_t WHOLE[3 * 64];
  return !memcmp(s->precision, WHOLE, 64 * s->header->components);
}

int64_t list_scans(const uint8_t* data, int64_t size, const JpegHeader* header, uint8_t* clean,
                   int64_t room, Scan* scans) {
  Script s = {.segments.data = data, .header = header, .size = size, .clean = clean};
  s.room = room - CLEAN_PADDING;
  memset(s.precision, ABSENT, sizeof s.precision);
  for (int at = 2, count = 0, end;; at = end) {
    at = marker_at(data, at, size);
    if (at + 2 <= size && be16(data + at) == (0xFF00 | EOI)) {
      memset(clean + s.used, 0, CLEAN_PADDING);
      return is_complete(&s) ? count : 0;
    }
    if (!(end = segment_end(data, at, size))) return 0;
    int marker = data[at + 1];
    if (marker == SOS) {
      Scan* scan = scans + count;
      if (count++ == MAX_SCANS) return 0;
      if (!read_scan_header(&s, data + at + 4, end - at - 4, scan)) return 0;
      if (!(end = copy_intervals(&s, end, scan))) return 0;
    } else if (marker == DHT || marker == DRI) {
      if (!note_segment(&s.segments, marker, at + 4, end)) return 0;
    } else if (count && marker != COM) {
      return 0;  // The header parser has only vouched for what precedes the first scan.
    }
  }
}

typedef struct {
  const uint8_t* file;
  int64_t size;
  const JpegHeader* header;
  uint8_t* clean;
  int64_t room;
  Scan* scans;
  int64_t count, notes, masks;  // get how many it has of each; no scans if the GPU cannot take it
  int32_t window[4];            // the first MCU's row and column, then the numbers of each
} ScriptJob;

static void plan_memory(ScriptJob* job) {
  const JpegHeader* h = job->header;
  int last_refinement[3] = {0}, history_at[3] = {ABSENT, ABSENT, ABSENT};
  for (int i = 0; i < job->count; i++) {
    const Scan* scan = job->scans + i;
    if (scan->first && scan->refines) last_refinement[__builtin_ctz(scan->components)] = i;
  }
  for (int i = 0; i < job->count; i++) {
    Scan* scan = job->scans + i;
    int own = __builtin_ctz(scan->components);
    int rows = (job->window[0] + job->window[2]) * (scan->mcu_blocks > 1 ? 1 : blocks_high(h, own));
    scan->blocks = (rows < scan->rows ? rows : scan->rows) * scan->columns * scan->mcu_blocks;
    for (int c = 0; c < 3; c++) {
      if (!(scan->components >> c & 1)) continue;
      scan->notes_at[c] = job->notes;
      job->notes += job->window[2] * job->window[3] * blocks_high(h, c) * blocks_wide(h, c);
    }
    scan->history_at = scan->masks_at = ABSENT;
    if (scan->first && i <= last_refinement[own]) scan->history_at = history_at[own];
    if (scan->first && i < last_refinement[own]) {
      scan->masks_at = history_at[own] = job->masks;
      job->masks += scan->blocks;
    }
  }
  if (job->notes > INT32_MAX || job->masks > INT32_MAX) job->count = 0;
}

void plan_scans(ScriptJob* jobs, int64_t count) {
  for (ScriptJob* job = jobs; job < jobs + count; job++) {
    job->count = list_scans(job->file, job->size, job->header, job->clean, job->room, job->scans);
    plan_memory(job);
  }
}
