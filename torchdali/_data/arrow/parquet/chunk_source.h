// The bytes of a column chunk, which are in memory or in a local file. Of a file, long runs are
// read straight to where they belong, and only what lies between them goes through a window.
#pragma once
#include <string.h>

#include "local_file.h"
#include "thrift.h"

enum { LEAST_WINDOW = 2 << 10, MOST_WINDOW = 64 << 10 };

typedef struct {
  Bytes held;
  int file;
  int64_t unread, end;  // In the file. They are equal for a chunk in memory.
  int64_t step;         // How much to read into the window next.
  uint8_t* window;
} Source;

static inline int64_t remaining(const Source* source) {
  return left(source->held) + source->end - source->unread;
}

// Holds `count` bytes, which are at most MOST_WINDOW, or else all that remain.
static inline bool hold(Source* source, int64_t count) {
  if (left(source->held) >= count || source->unread == source->end) return true;
  int64_t kept = left(source->held), size = (count > source->step ? count : source->step) - kept;
  if (size > source->end - source->unread) size = source->end - source->unread;
  memmove(source->window, source->held.at, kept);
  if (read_exactly(source->file, source->window + kept, source->unread, size, false)) return false;
  source->held = (Bytes){source->window, source->window + kept + size};
  source->unread += size;
  if (source->step < MOST_WINDOW) source->step *= 2;
  return true;
}

static inline bool copy_out(Source* source, uint8_t* target, uint64_t count) {
  if (count > (uint64_t)remaining(source)) return false;
  if (count < LEAST_WINDOW && !hold(source, count)) return false;
  int64_t ready = left(source->held) < (int64_t)count ? left(source->held) : (int64_t)count;
  if (ready) memcpy(target, source->held.at, ready);
  source->held.at += ready;
  if (!(count -= ready)) return true;
  source->unread += count, source->step = LEAST_WINDOW;
  return !read_exactly(source->file, target + ready, source->unread - count, count, false);
}

static inline bool skip(Source* source, uint64_t count) {
  if (count > (uint64_t)remaining(source)) return false;
  int64_t beyond = (int64_t)count - left(source->held);
  source->held.at = beyond > 0 ? source->held.end : source->held.at + count;
  if (beyond > 0) source->unread += beyond, source->step = LEAST_WINDOW;
  return true;
}
