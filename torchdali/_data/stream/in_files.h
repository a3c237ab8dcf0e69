// Cells that have stayed in a local file. In a block's table, such a cell's address is the
// complement of that of its FileCell.
#pragma once
#include <string.h>

#include "local_file.h"

// Some bytes of a page, from its `first` one up to that of the next extent. Their `place` is an
// offset in the file, or else the complement of an address.
typedef struct {
  int64_t first, place;
} Extent;

// It starts at the byte `first` of a page, which is in that `extent` or in a later one.
typedef struct {
  int64_t file, first;
  const Extent* extent;
} FileCell;

// The caller keeps the bytes within their page. Returns errno or 0.
static inline int read_extents(int file, const Extent* extent, int64_t first, int64_t size,
                               uint8_t* target) {
  for (int64_t end = first + size, count; first < end; first += count, target += count) {
    while (extent[1].first <= first) extent++;
    int64_t skipped = first - extent->first;
    count = (end < extent[1].first ? end : extent[1].first) - first;
    int error = 0;
    if (extent->place < 0) memcpy(target, (const uint8_t*)~extent->place + skipped, count);
    else error = read_exactly(file, target, extent->place + skipped, count, false);
    if (error) return error;
  }
  return 0;
}
