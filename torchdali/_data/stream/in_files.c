// Fills one buffer with cells, of which some have stayed in their files.
#include "in_files.h"

#include <stdlib.h>

#include "parallel.h"

// Opening a file costs about as much as reading a small cell, so a task takes several.
enum { MOST_IN_TASK = 16, NO_FILE = -1 };

// The reading of one cell. Of those that share an open file, only the first keeps its `file`, and
// gets the `error` and the `status`.
typedef struct {
  int64_t file, row, error;
  Status status;
} Visit;

typedef struct {
  const char* names;
  const int64_t *name_starts, *addresses, *sizes, *offsets;
  uint8_t* buffer;
  Visit* visits;
  int64_t count, in_task;
} Cells;

static int by_file(const void* one, const void* other) {
  const Visit *a = one, *b = other;
  return a->file != b->file ? (a->file > b->file) - (a->file < b->file) : a->row > b->row ? 1 : -1;
}

static void read_from_file(const Cells* cells, Visit* first, Visit* end) {
  int file = open_for_reading(cells->names + cells->name_starts[first->file]);
  int error = file < 0 ? -file : 0;
  for (Visit* visit = first; visit < end && !error; visit++) {
    const FileCell* cell = (const FileCell*)~cells->addresses[visit->row];
    uint8_t* target = cells->buffer + cells->offsets[visit->row];
    error = read_extents(file, cell->extent, cell->first, cells->sizes[visit->row], target);
  }
  // A write changes the file's times before its bytes, so this has to come last.
  FileKind kind;
  first->error = error ? error : examine_file(file, &first->status, &kind);
  if (file >= 0) close(file);
  for (Visit* visit = first + 1; visit < end; visit++) visit->file = NO_FILE;
}

static void read_some_cells(void* context, int64_t task) {
  const Cells* cells = context;
  int64_t first = task * cells->in_task, stop = first + cells->in_task;
  Visit* end = cells->visits + (stop < cells->count ? stop : cells->count);
  for (Visit *visit = cells->visits + first, *next; visit < end; visit = next) {
    int64_t row = visit->row;
    next = visit + 1;
    if (visit->file != NO_FILE) {
      while (next < end && next->file == visit->file) next++;
      read_from_file(cells, visit, next);
    } else if (cells->sizes[row]) {
      const void* cell = (const void*)cells->addresses[row];
      memcpy(cells->buffer + cells->offsets[row], cell, cells->sizes[row]);
    }
  }
}

// Returns how many visits have failed, or have seen a file with another status than its `known`
// one. Those come first among the `visits`.
int64_t read_cells(const char* names, const int64_t* name_starts, const Status* known,
                   const int64_t* addresses, const int64_t* sizes, const int64_t* offsets,
                   uint8_t* buffer, Visit* visits, Lock* lock, int64_t count, int64_t threads) {
  for (int64_t row = 0; row < count; row++) {
    int64_t address = addresses[row];
    visits[row] = (Visit){address < 0 ? ((const FileCell*)~address)->file : NO_FILE, row};
  }
  qsort(visits, count, sizeof *visits, by_file);
  int64_t in_task = count / (4 * threads) + 1, found = 0;
  if (in_task > MOST_IN_TASK) in_task = MOST_IN_TASK;
  Cells cells = {names, name_starts, addresses, sizes, offsets, buffer, visits, count, in_task};
  parallel_for(read_some_cells, &cells, (count + in_task - 1) / in_task, lock, threads);
  for (Visit* visit = visits; visit < visits + count; visit++) {
    if (visit->file == NO_FILE) continue;
    if (visit->error || memcmp(&visit->status, known + visit->file, sizeof *known)) {
      visits[found++] = *visit;
    }
  }
  return found;
}
