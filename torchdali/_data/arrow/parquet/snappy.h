// Decompresses Snappy's raw format. Any bytes are safe.
#pragma once
#include <string.h>

#include "thrift.h"

enum { LITERAL, SHORT_COPY, LONGEST_LITERAL_IN_TAG = 60 };

// Whether `from` holds exactly `size` bytes.
static inline bool decompress_snappy(Bytes from, uint8_t* target, int64_t size) {
  uint64_t claimed, tag, done = 0;
  if (!take_varint(&from, &claimed) || claimed != (uint64_t)size) return false;
  while (take_number(&from, 1, &tag)) {
    uint64_t length = tag >> 2, back, kind = tag & 3;
    if (kind == LITERAL) {
      int width = (int)length - LONGEST_LITERAL_IN_TAG + 1;
      Bytes literal;
      if (width > 0 && !take_number(&from, width, &length)) return false;
      if (!take(&from, ++length, &literal) || length > claimed - done) return false;
      memcpy(target + done, literal.at, length);
    } else {
      if (!take_number(&from, 1 << (kind - 1), &back)) return false;
      if (kind == SHORT_COPY) back |= tag >> 5 << 8, length = (length & 7) + 3;
      if (++length > claimed - done || !back || back > done) return false;
      uint8_t* to = target + done;
      // A copy that overlaps itself repeats its start.
      if (back >= length) memcpy(to, to - back, length);
      else for (uint64_t i = 0; i < length; i++) to[i] = (to - back)[i];
    }
    done += length;
  }
  return done == claimed;
}
