// Finds where the bytes of a page lie in its file, without reading most of them. Snappy cannot
// shrink a photograph, and stores nearly all of it as long literals. Only the rest is decompressed.
#pragma once
#include "in_files.h"
#include "snappy.h"
#include "threads.h"

// Snappy's own compressor never looks further back, and the search for an extent is linear.
enum { LONG_LITERAL = 4 << 10, FARTHEST_BACK = 64 << 10, SPARE_STEPS = 8 };

// The extents of a page. The `end` is one more, which only has the page's size as its `first`.
typedef struct {
  Extent *begin, *end;
} Map;

// What the mapping of a chunk may still use: memory, and `patience` seconds for each small read.
typedef struct {
  int64_t room, room_size;
  double patience, deadline;
} Means;

static inline void* reserve(Means* means, int64_t size, int64_t alignment) {
  int64_t gap = -means->room & (alignment - 1);
  if (size < 0 || size > means->room_size - gap) return NULL;
  means->room += gap + size, means->room_size -= gap + size;
  return (void*)(means->room - size);
}

static inline bool was_quick(Means* means) {
  return wall_seconds() <= (means->deadline += means->patience);
}

static inline void extend(Map* map, int64_t place, int64_t size) {
  // What is in memory lies end to end there.
  if (place >= 0 || map->end == map->begin || map->end[-1].place >= 0) {
    map->end->place = place;
    map->end[1].first = map->end->first;
    map->end++;
  }
  map->end->first += size;
}

static inline bool leave_in_file(Source* source, Map* map, int64_t size) {
  extend(map, source->end - remaining(source), size);
  return skip(source, size);
}

static inline bool repeat(int file, const Map* map, Element copy, uint8_t* target) {
  int64_t first = map->end->first - copy.back;
  uint64_t count = copy.back < copy.length ? copy.back : copy.length;
  const Extent* extent = map->end;
  while (extent->first > first) extent--;
  if (read_extents(file, extent, first, count, target)) return false;
  for (; count < copy.length; count++) target[count] = target[count - copy.back];
  return true;
}

// Of the next `stored` bytes, which stand for `size`.
static inline bool map_page(Source* source, int64_t stored, int64_t size, bool is_snappy,
                            Means* means, Map* map) {
  if (size < 0 || stored < 0 || stored > remaining(source)) return false;
  int64_t most = 2 + (is_snappy ? stored / LONG_LITERAL * 2 : 0);
  if (!(map->begin = map->end = reserve(means, most * sizeof(Extent), sizeof(int64_t)))) {
    return false;
  }
  map->end->first = 0;
  if (!is_snappy) return size == stored && leave_in_file(source, map, size);
  int64_t beyond = remaining(source) - stored;
  if (!take_preamble(source, size)) return false;
  for (Element next; remaining(source) > beyond;) {
    if (!take_element(source, map->end->first, size, &next)) return false;
    if (!next.back && next.length >= LONG_LITERAL) {
      if ((int64_t)next.length > remaining(source) - beyond) return false;
      if (!leave_in_file(source, map, next.length) || !was_quick(means)) return false;
      continue;
    }
    uint8_t* target = reserve(means, next.length, 1);
    if (!target || next.back > FARTHEST_BACK) return false;
    bool is_read = next.back ? repeat(source->file, map, next, target)
                             : copy_out(source, target, next.length);
    if (!is_read) return false;
    extend(map, ~(int64_t)target, next.length);
  }
  return map->end->first == size && remaining(source) == beyond;
}
