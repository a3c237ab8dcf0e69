// Reads windows of arrays that are stored in files, without the bytes around them.
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "local_file.h"

// Rows less than a page apart are read in one call, into a buffer that stays in the core's cache.
// Mapping the file instead would end the process if the file shrank or its server failed.
enum { MAX_GAP = 4096, SPAN_BYTES = 128 << 10, SPAN_ROWS = 2048, LINE_BYTES = 64 };

// As `read_windows` in file_windows.py.
typedef struct {
  int64_t name, start, target, bytes, error;
  Status status;  // The file's, when its header was read.
  struct { int64_t size, stride; } axes[];  // The innermost is first. Strides count bytes.
} Window;

// Plain stores would first fetch each line of the output from memory, only to overwrite it.
static void copy_past_the_cache(uint8_t* target, const uint8_t* source, int64_t size) {
#ifdef __SSE2__
  // Only whole lines gain from it.
  int64_t head = -(uintptr_t)target % LINE_BYTES;
  if (size >= head + 2 * LINE_BYTES) {
    int64_t end = size - (size - head) % LINE_BYTES;
    memcpy(target, source, head);
    for (int64_t i = head; i < end; i += sizeof(__m128i)) {
      _mm_stream_si128((__m128i*)(target + i), _mm_loadu_si128((const __m128i*)(source + i)));
    }
    target += end, source += end, size -= end;
  }
#endif
  memcpy(target, source, size);
}

// The bytes from `at` to `end` of the window's packed form.
static int read_part(int file, const Window* window, int rank, int64_t at, int64_t end,
                     uint8_t* target, uint8_t* span) {
  int64_t row = 1, places[SPAN_ROWS], lengths[SPAN_ROWS];
  int outer = 0;
  while (outer < rank && window->axes[outer].stride == row) row *= window->axes[outer++].size;
  while (at < end) {
    int count = 0;
    int64_t span_end = 0;
    for (int64_t next = at; next < end && count < SPAN_ROWS; next += lengths[count++]) {
      int64_t rest = next / row, place = window->start + next % row, length = row - next % row;
      if (length > end - next) length = end - next;
      for (int axis = outer; rest; rest /= window->axes[axis++].size) {
        place += rest % window->axes[axis].size * window->axes[axis].stride;
      }
      if (count && (place - span_end > MAX_GAP || place + length - places[0] > SPAN_BYTES)) break;
      places[count] = place, lengths[count] = length, span_end = place + length;
    }
    uint8_t* into = count > 1 ? span : target + at;
    int error = read_exactly(file, into, places[0], span_end - places[0], false);
    if (error) return error;
    for (int i = 0; i < count; at += lengths[i++]) {
      if (count > 1) copy_past_the_cache(target + at, span + (places[i] - places[0]), lengths[i]);
    }
  }
  return 0;
}

static int require_status(int file, const Status* expected) {
  Status status;
  FileKind kind;
  int error = examine_file(file, &status, &kind);
  return error ? error : memcmp(&status, expected, sizeof status) ? EAGAIN : 0;
}

// Fills the bytes from `from` to `to` of `output`, where the windows lie end to end.
void read_windows(const char* names, int64_t* table, uint8_t* output, int64_t count, int64_t rank,
                  int64_t from, int64_t to) {
  uint8_t* span = malloc(SPAN_BYTES);
  for (int64_t i = 0; i < count; i++) {
    Window* window = (Window*)(table + i * (sizeof(Window) / sizeof *table + 2 * rank));
    int64_t at = from > window->target ? from - window->target : 0, end = to - window->target;
    if (end > window->bytes) end = window->bytes;
    if (at >= end) continue;
    int file = open_for_reading(names + window->name);
    int error = file < 0 ? -file : span ? 0 : ENOMEM;
    if (!error) error = read_part(file, window, rank, at, end, output + window->target, span);
    if (!error) error = require_status(file, &window->status);
    if (error) __atomic_store_n(&window->error, error, __ATOMIC_RELAXED);
    if (file >= 0) close(file);
  }
  free(span);
#ifdef __SSE2__
  _mm_sfence();  // Locks alone do not order such stores.
#endif
}

// The first `length` bytes of each file, as far as it has them, and its status, whose size may be
// minus errno.
void read_heads(const char* names, const int64_t* name_starts, uint8_t* heads, Status* statuses,
                int64_t count, int64_t length) {
  for (int64_t i = 0; i < count; i++) {
    Status status;
    FileKind kind;
    int file = open_for_reading(names + name_starts[i]);
    int error = file < 0 ? -file : examine_file(file, &status, &kind);
    if (!error && kind != REGULAR_FILE) error = kind == FOLDER ? EISDIR : ESPIPE;
    if (!error) {
      int64_t wanted = status.size < length ? status.size : length;
      error = read_exactly(file, heads + i * length, 0, wanted, false);
    }
    statuses[i] = error ? (Status){.size = -error} : status;
    if (file >= 0) close(file);
  }
}
