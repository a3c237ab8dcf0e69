// Finds the records of container files, and the fields of protocol buffers. Any bytes are safe.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "local_file.h"

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };

static bool read_varint(const uint8_t* data, int64_t* at, int64_t end, uint64_t* value) {
  *value = 0;
  for (int shift = 0; shift < 70 && *at < end; shift += 7) {
    uint8_t byte = data[(*at)++];
    *value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return true;
  }
  return false;
}

// `table` has five rows of `capacity`: message, tag, start, size and the value of a varint.
// Returns how many fields there are, even if they do not fit, or ~index of a damaged message.
int64_t split_fields(const uint8_t* data, const int64_t* starts, const int64_t* sizes,
                     int64_t count, int64_t* table, int64_t capacity) {
  int64_t found = 0;
  for (int64_t i = 0; i < count; i++) {
    // A record's small fields lie before and after its image, and are rarely in the cache.
    if (i + 8 < count) {
      __builtin_prefetch(data + starts[i + 8]);
      __builtin_prefetch(data + starts[i + 8] + sizes[i + 8]);
    }
    for (int64_t at = starts[i], end = at + sizes[i]; at < end; found++) {
      uint64_t tag, size, value = 0;
      if (!read_varint(data, &at, end, &tag) || tag < 8 || tag >> 32) return ~i;
      int64_t after = at;
      switch (tag & 7) {
        case VARINT:
          if (!read_varint(data, &after, end, &value)) return ~i;
          size = after - at;
          break;
        case BYTES:
          if (!read_varint(data, &at, end, &size)) return ~i;
          break;
        case FIXED64: size = 8; break;
        case FIXED32: size = 4; break;
        default: return ~i;
      }
      if (size > (uint64_t)(end - at)) return ~i;
      if (found < capacity) {
        int64_t field[] = {i, tag, at, size, value};
        for (int row = 0; row < 5; row++) table[row * capacity + found] = field[row];
      }
      at += size;
    }
  }
  return found;
}

void join_ranges(const uint8_t* data, const int64_t* starts, const int64_t* sizes, int64_t count,
                 uint8_t* joined) {
  for (int64_t i = 0; i < count; joined += sizes[i++]) {
    if (sizes[i]) memcpy(joined, data + starts[i], sizes[i]);
  }
}

static uint64_t little_endian(const uint8_t* bytes, int count) {
  uint64_t value = 0;
  while (count--) value = value << 8 | bytes[count];
  return value;
}

// The size of a whole record of one part with this header, or 0.
static uint64_t record_size(const uint8_t* header, bool is_recordio) {
  uint64_t word = little_endian(header, 8), length = word >> 32;
  // An empty TFRecord is unusual, because a run of zeros looks like many of them.
  if (!is_recordio) return !word || word >> 62 ? 0 : word + 16;
  return (uint32_t)word != 0xCED7230A || length >> 29 ? 0 : 8 + (length + 3) / 4 * 4;
}

// Writes where each record of a TFRecord or RecordIO file ends, from `at` on, and returns their
// number. It stops before anything unusual, which is for the caller to judge.
int64_t skim_records(int64_t file, int64_t is_recordio, int64_t at, int64_t file_size,
                     int64_t* ends, int64_t capacity) {
  uint8_t block[4096];
  int64_t found = 0, block_at = 0, block_end = 0;
  for (uint64_t size = 0; found < capacity && at < file_size; ends[found++] = at += size) {
    if (at + 8 > block_end) {
      // After a large record, the next is unlikely to end within a block.
      int64_t got = read_some(file, block, size > sizeof block ? 8 : sizeof block, at, false);
      if (got < 8) break;
      block_at = at, block_end = at + got;
    }
    size = record_size(block + (at - block_at), is_recordio);
    if (!size || size > (uint64_t)(file_size - at)) break;
  }
  return found;
}
