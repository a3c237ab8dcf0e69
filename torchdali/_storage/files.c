// Fills one buffer with a whole batch of files, on several threads and without the GIL.
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "local_file.h"
#include "parallel.h"

extern int64_t crc32c_ranges(const uint8_t*, const int64_t*, const int64_t*, uint32_t*, int64_t,
                             int64_t);

// Threads that copy from the page cache slow each other down, and a few keep any GPU busy. More
// are only started when the storage makes them wait.
enum { BUSY_THREADS = 8, MAX_THREADS = 64 };

typedef struct {
  void (*task)(void* context, int64_t index);
  void* context;
  int64_t count;
  atomic_llong next;
} Loop;

static ThreadResult work(void* argument) {
  Loop* loop = argument;
  for (int64_t i; (i = atomic_fetch_add(&loop->next, 1)) < loop->count;) {
    loop->task(loop->context, i);
  }
  return 0;
}

static int start_helpers(Loop* loop, Thread* helpers, int started, int64_t threads) {
  while (started + 1 < threads && started < MAX_THREADS && loop->next < loop->count &&
         start_thread(&helpers[started], work, loop)) {
    started++;
  }
  return started;
}

// Calls that share a lock take turns, so that together they stay within their number of threads.
// With Python's lock, every handover would wait for the GIL twice.
void make_lock(Lock* lock) {
  _Static_assert(sizeof *lock <= 128, "the room that files.py has for it");
  prepare_lock(lock);
}

extern void parallel_for(void (*task)(void*, int64_t), void* context, int64_t count, Lock* lock,
                         int64_t threads) {
  if (lock) acquire(lock);
  Loop loop = {task, context, count, 0};
  Thread helpers[MAX_THREADS];
  int started = start_helpers(&loop, helpers, 0, threads < BUSY_THREADS ? threads : BUSY_THREADS);
  double begun = wall_seconds(), used = thread_seconds();
  for (int64_t i; started + 1 < threads && (i = atomic_fetch_add(&loop.next, 1)) < count;) {
    task(context, i);
    double elapsed = wall_seconds() - begun;
    bool mostly_waits = elapsed > 1e-3 && thread_seconds() - used < elapsed / 2;
    if (mostly_waits) started = start_helpers(&loop, helpers, started, threads);
  }
  work(&loop);
  while (started) join_thread(helpers[--started]);
  if (lock) release(lock);
}

typedef struct {
  const char *root, *names;
  const int64_t* name_starts;
  int64_t *sizes, *errors;
  const int64_t* offsets;
  uint8_t* buffer;
  Status* statuses;                      // Optional.
  const int64_t *starts, *order, *runs;  // This and the rest are for `read_ranges`.
  uint32_t* checksums;
  int64_t head, tail;
} Files;

static int path_of(const Files* files, int64_t i, char* path) {
  const char *root = files->root, *name = files->names + files->name_starts[i];
  int length = snprintf(path, LONGEST_PATH, "%.*s%s", root_length(root, name), root, name);
  return length < LONGEST_PATH ? 0 : ENAMETOOLONG;
}

static void measure_file(void* context, int64_t i) {
  Files* files = context;
  char path[LONGEST_PATH];
  Status status;
  FileKind kind;
  int error = path_of(files, i, path);
  if (!error) error = examine_path(path, &status, &kind);
  if (!error && kind != REGULAR_FILE) error = kind == FOLDER ? EISDIR : EINVAL;
  files->sizes[i] = error ? 0 : status.size;
  files->errors[i] = error;
  if (!error && files->statuses) files->statuses[i] = status;
}

static int open_file(const Files* files, int64_t i) {
  char path[LONGEST_PATH];
  int error = path_of(files, i, path);
  return error ? -error : open_for_reading(path);
}

static void read_file(void* context, int64_t i) {
  Files* files = context;
  int file = open_file(files, i);
  uint8_t* target = files->buffer + files->offsets[i];
  files->errors[i] = file < 0 ? -file : read_exactly(file, target, 0, files->sizes[i], true);
  if (file >= 0) close(file);
}

// Reads some ranges of one file, which it opens once.
static void read_run(void* context, int64_t run) {
  Files* files = context;
  const int64_t* first = files->order + files->runs[run];
  const int64_t* end = files->order + files->runs[run + 1];
  int file = open_file(files, *first), error = file < 0 ? -file : 0;
  for (const int64_t* i = first; i < end && !error; i++) {
    uint8_t* target = files->buffer + files->offsets[*i];
    int64_t start = files->starts[*i], size = files->sizes[*i];
    files->errors[*i] = read_exactly(file, target, start, size, false);
    int64_t covered = size - files->head - files->tail;
    if (files->checksums && covered >= 0) {
      crc32c_ranges(target, &files->head, &covered, files->checksums + *i, 1, false);
    }
  }
  // A write changes the file's times before its bytes, so this has to come last.
  Status status;
  FileKind kind;
  if (!error) error = examine_file(file, &status, &kind);
  for (const int64_t* i = first; i < end; i++) {
    if (error) files->errors[*i] = error;
    else files->statuses[*i] = status;
  }
  if (file >= 0) close(file);
}

// `table` has three rows of `count`: sizes, errno or 0, and offsets into `buffer`.
// Without a buffer this finds the sizes; with one it reads the files.
void visit_files(const char* root, const char* names, const int64_t* name_starts, int64_t* table,
                 uint8_t* buffer, Lock* lock, int64_t count, int64_t threads) {
  Files files = {root, names, name_starts, table, table + count, table + 2 * count, buffer};
  parallel_for(buffer ? read_file : measure_file, &files, count, lock, threads);
}

// The status of each file that has no error. `table` has rows for the sizes and the errors.
void stat_files(const char* root, const char* names, const int64_t* name_starts, int64_t* table,
                Status* statuses, Lock* lock, int64_t count, int64_t threads) {
  Files files = {root, names, name_starts, table, table + count, .statuses = statuses};
  parallel_for(measure_file, &files, count, lock, threads);
}

// Of the `path`, or without one of the open `file`. Returns errno or 0.
int64_t find_status(int64_t file, const char* path, Status* status) {
  FileKind kind;
  return path ? examine_path(path, status, &kind) : examine_file(file, status, &kind);
}

// Reads parts of files. The table of `visit_files` has two more rows: where each part starts, and
// an order in which the parts of a file are neighbours. `runs` cuts that order into `tasks`.
// The optional `checksums` leave out `head` and `tail` bytes of each part.
void read_ranges(const char* names, const int64_t* name_starts, int64_t* table, uint8_t* buffer,
                 Status* statuses, uint32_t* checksums, int64_t head, int64_t tail,
                 const int64_t* runs, Lock* lock, int64_t tasks, int64_t threads) {
  int64_t count = runs[tasks], *errors = table + count, *offsets = errors + count;
  int64_t *starts = offsets + count, *order = starts + count;
  Files files = {"", names, name_starts, table, errors, offsets, buffer, statuses,
                 starts, order, runs, checksums, head, tail};
  parallel_for(read_run, &files, tasks, lock, threads);
}

typedef struct {
  int64_t from, to, size;
} Range;

static void copy_range(void* context, int64_t i) {
  const Range* range = (const Range*)context + i;
  memcpy((void*)range->to, (const void*)range->from, range->size);
}

void copy_ranges(Range* ranges, Lock* lock, int64_t count, int64_t threads) {
  parallel_for(copy_range, ranges, count, lock, threads);
}
