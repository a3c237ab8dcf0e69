// Follows the headers of a tar archive in memory. Any bytes are safe.
#include <stdint.h>
#include <string.h>

enum { BLOCK = 512, LONGEST_NAME = 100, SIZE = 124, CHECKSUM = 148, KIND = 156, PREFIX = 345 };

// Of octal digits that end with a blank or a NUL within the field. Otherwise -1.
static int64_t number_in(const uint8_t* field, int width) {
  int64_t value = 0;
  int at = 0;
  for (; at < width && field[at] >= '0' && field[at] <= '7'; at++) {
    value = 8 * value + field[at] - '0';
  }
  if (!at || at == width) return -1;
  for (; at < width; at++) {
    if (field[at] && field[at] != ' ') return -1;
  }
  return value;
}

// Writes the offset, the size and the length of the name of each regular file, from `at` on, and
// returns their number. It stops before anything else, which is for the caller to judge.
int64_t skim_tar(const uint8_t* data, int64_t end, int64_t at, int64_t* table, int64_t capacity) {
  int64_t found = 0;
  for (; found < capacity && at + BLOCK <= end; found++) {
    const uint8_t* header = data + at;
    int64_t size = number_in(header + SIZE, 12), sum = 8 * ' ';
    for (int i = 0; i < BLOCK; i++) sum += header[i];
    for (int i = CHECKSUM; i < KIND; i++) sum -= header[i];
    if (header[KIND] != '0' || header[PREFIX] || sum != number_in(header + CHECKSUM, 8)) break;
    if (size < 0 || size > end - (at += BLOCK)) break;
    const uint8_t* name_end = memchr(header, 0, LONGEST_NAME);
    *table++ = at, *table++ = size, *table++ = name_end ? name_end - header : LONGEST_NAME;
    at += (size + BLOCK - 1) / BLOCK * BLOCK;
  }
  return found;
}
