// Decompresses Snappy's raw format. Any bytes are safe.
#pragma once
#include "chunk_source.h"

enum { LITERAL, SHORT_COPY, LONGEST_LITERAL_IN_TAG = 60, LONGEST_TAG = 5 };

// The start of a stream that stands for `size` bytes.
static inline bool take_preamble(Source* source, int64_t size) {
  uint64_t claimed;
  return hold(source, LONGEST_TAG) && take_varint(&source->held, &claimed) &&
         claimed == (uint64_t)size;
}

// `length` bytes that repeat those from so far `back`, or if that is 0, that follow in the stream.
typedef struct {
  uint64_t length, back;
} Element;

// The next one, after `done` of `size` bytes.
static inline bool take_element(Source* source, uint64_t done, uint64_t size, Element* element) {
  Bytes* from = &source->held;
  uint64_t tag;
  if (!hold(source, LONGEST_TAG) || !take_number(from, 1, &tag)) return false;
  uint64_t length = tag >> 2, back = 0, kind = tag & 3;
  if (kind == LITERAL) {
    int width = (int)length - LONGEST_LITERAL_IN_TAG + 1;
    if (width > 0 && !take_number(from, width, &length)) return false;
  } else {
    if (!take_number(from, 1 << (kind - 1), &back)) return false;
    if (kind == SHORT_COPY) back |= tag >> 5 << 8, length = (length & 7) + 3;
    if (!back || back > done) return false;
  }
  *element = (Element){length + 1, back};
  return length < size - done;
}

// Whether the next `stored` bytes hold exactly `size`.
static inline bool decompress_snappy(Source* source, int64_t stored, uint8_t* target,
                                     int64_t size) {
  int64_t beyond = remaining(source) - stored, done = 0;
  if (!take_preamble(source, size)) return false;
  for (Element next; remaining(source) > beyond; done += next.length) {
    if (!take_element(source, done, size, &next)) return false;
    uint8_t* to = target + done;
    if (!next.back) {
      if (!copy_out(source, to, next.length)) return false;
    } else if (next.back >= next.length) {
      memcpy(to, to - next.back, next.length);
    } else {  // A copy that overlaps itself repeats its start.
      for (uint64_t i = 0; i < next.length; i++) to[i] = (to - next.back)[i];
    }
  }
  return done == size && remaining(source) == beyond;
}
