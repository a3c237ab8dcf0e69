// Goes through many NUL-terminated names, which lie at `starts` in `names`.
#include <stdint.h>
#include <string.h>

// The number of bytes at the start that are the same in all of them.
int64_t shared_start(const char* names, const int64_t* starts, int64_t count) {
  const char* first = names + starts[0];
  int64_t shared = strlen(first);
  for (int64_t i = 1; i < count && shared; i++)
    while (strncmp(first, names + starts[i], shared)) shared--;
  return shared;
}

// Joins them, each without its first `skipped` bytes. Returns the size, which may exceed `capacity`.
int64_t join_names(const char* names, const int64_t* starts, int64_t count, int64_t skipped,
                   char* joined, int64_t capacity) {
  int64_t size = 0;
  for (int64_t i = 0; i < count; i++) {
    const char* rest = names + starts[i] + skipped;
    int64_t length = strlen(rest) + 1;
    if (size + length <= capacity) memcpy(joined + size, rest, length);
    size += length;
  }
  return size;
}
