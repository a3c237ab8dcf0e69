// Walks the marker segments of a JPEG, and notes where its tables are. Any bytes are safe.
#pragma once
#include <string.h>

#include "jpeg_header.h"

static const char XMP[] = "http://ns.adobe.com/xap/1.0/";

typedef struct {
  const uint8_t* data;
  int frame_at, frame_marker, quant_at[4], quant_is_wide[4], huffman_at[2][4];
  int restart_interval, adobe_transform, exif_at, exif_size, xmp_at, xmp_size;
  bool jfif;
} Segments;

static inline int be16(const uint8_t* p) { return p[0] << 8 | p[1]; }

// Skips the fill bytes that may precede a marker.
static inline int marker_at(const uint8_t* data, int at, int limit) {
  while (at + 1 < limit && be16(data + at) == 0xFFFF) at++;
  return at;
}

// Returns 0 unless a whole segment starts here.
static inline int segment_end(const uint8_t* data, int at, int limit) {
  if (at + 4 > limit || data[at] != 0xFF) return 0;
  int end = at + 2 + be16(data + at + 2);
  return end >= at + 4 && end <= limit ? end : 0;
}

static inline bool note_segment(Segments* s, int marker, int at, int end) {
  const uint8_t* data = s->data;
  int size = end - at;
  if (marker >= SOF0 && marker <= SOF2) {
    if (s->frame_at || size < 6 || size != 6 + 3 * data[at + 5]) return false;
    s->frame_at = at;
    s->frame_marker = marker;
  } else if (marker == DQT) {
    while (at < end) {
      int wide = data[at] >> 4, id = data[at] & 15;
      if (wide > 1 || id > 3) return false;
      s->quant_at[id] = at + 1;
      s->quant_is_wide[id] = wide;
      at += 1 + (64 << wide);
    }
    return at == end;
  } else if (marker == DHT) {
    while (at + 17 <= end) {
      int is_ac = data[at] >> 4, id = data[at] & 15, bytes = table_size(data + at + 1);
      if (is_ac > 1 || id > 3 || bytes > 16 + 256) return false;
      s->huffman_at[is_ac][id] = at + 1;
      at += 1 + bytes;
    }
    return at == end;
  } else if (marker == DRI) {
    if (size != 2) return false;
    s->restart_interval = be16(data + at);
  } else if (marker == APP0 && size >= 14 && !memcmp(data + at, "JFIF", 5)) {
    s->jfif = true;
  } else if (marker == APP1 && size >= 6 && !memcmp(data + at, "Exif\0", 6)) {
    if (!s->exif_at) s->exif_at = at, s->exif_size = size;
  } else if (marker == APP1 && size >= (int)sizeof XMP && !memcmp(data + at, XMP, sizeof XMP)) {
    s->xmp_at = at, s->xmp_size = size;
  } else if (marker == APP14 && size >= 12 && !memcmp(data + at, "Adobe", 5)) {
    s->adobe_transform = data[at + 11];
  } else {
    return (marker >= APP0 && marker <= APP15) || marker == COM;
  }
  return true;
}
