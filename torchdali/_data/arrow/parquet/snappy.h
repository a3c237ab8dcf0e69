// Decompresses Snappy's raw format. Any bytes are safe.
#pragma once
#include "chunk_source.h"

enum { LITERAL, SHORT_COPY, LONGEST_LITERAL_IN_TAG = 60, LONGEST_TAG = 5 };

// Whether the next `stored` bytes hold exactly `size`.
static inline bool decompress_snappy(Source* source, int64_t stored, uint8_t* target,
                                     int64_t size) {
  uint64_t claimed, tag, done = 0;
  int64_t beyond = remaining(source) - stored;
  Bytes* from = &source->held;
  if (!hold(source, LONGEST_TAG) || !take_varint(from, &claimed)) return false;
  if (claimed != (uint64_t)size) return false;
  while (remaining(source) > beyond) {
    if (!hold(source, LONGEST_TAG) || !take_number(from, 1, &tag)) return false;
    uint64_t length = tag >> 2, back, kind = tag & 3;
    if (kind == LITERAL) {
      int width = (int)length - LONGEST_LITERAL_IN_TAG + 1;
      if (width > 0 && !take_number(from, width, &length)) return false;
      if (++length > claimed - done || !copy_out(source, target + done, length)) return false;
    } else {
      if (!take_number(from, 1 << (kind - 1), &back)) return false;
      if (kind == SHORT_COPY) back |= tag >> 5 << 8, length = (length & 7) + 3;
      if (++length > claimed - done || !back || back > done) return false;
      uint8_t* to = target + done;
      // A copy that overlaps itself repeats its start.
      if (back >= length) memcpy(to, to - back, length);
      else for (uint64_t i = 0; i < length; i++) to[i] = (to - back)[i];
    }
    done += length;
  }
  return done == claimed && remaining(source) == beyond;
}
