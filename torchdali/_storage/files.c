// Fills one buffer with a whole batch of files, on several threads and without the GIL.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "file_status.h"

// Threads that copy from the page cache slow each other down, and a few keep any GPU busy. More
// are only started when the storage makes them wait.
enum { BUSY_THREADS = 8, MAX_THREADS = 64 };

typedef struct {
  void (*task)(void* context, int64_t index);
  void* context;
  int64_t count;
  atomic_llong next;
} Loop;

static void* work(void* argument) {
  Loop* loop = argument;
  for (int64_t i; (i = atomic_fetch_add(&loop->next, 1)) < loop->count;) {
    loop->task(loop->context, i);
  }
  return NULL;
}

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int start_helpers(Loop* loop, pthread_t* helpers, int started, int64_t threads) {
  while (started + 1 < threads && started < MAX_THREADS && loop->next < loop->count &&
         pthread_create(&helpers[started], NULL, work, loop) == 0) {
    started++;
  }
  return started;
}

// Calls that share a lock take turns, so that together they stay within their number of threads.
// With Python's lock, every handover would wait for the GIL twice.
void make_lock(pthread_mutex_t* lock) {
  _Static_assert(sizeof *lock <= 128, "the room that files.py has for it");
  pthread_mutex_init(lock, NULL);
}

// No thread outlives the call, so there is nothing to shut down or to repair after a fork.
static void parallel_for(void (*task)(void*, int64_t), void* context, int64_t count,
                         pthread_mutex_t* lock, int64_t threads) {
  pthread_mutex_lock(lock);
  Loop loop = {task, context, count, 0};
  pthread_t helpers[MAX_THREADS];
  int started = start_helpers(&loop, helpers, 0, threads < BUSY_THREADS ? threads : BUSY_THREADS);
  double begun = seconds(CLOCK_MONOTONIC), used = seconds(CLOCK_THREAD_CPUTIME_ID);
  for (int64_t i; started + 1 < threads && (i = atomic_fetch_add(&loop.next, 1)) < count;) {
    task(context, i);
    double elapsed = seconds(CLOCK_MONOTONIC) - begun;
    bool mostly_waits = elapsed > 1e-3 && seconds(CLOCK_THREAD_CPUTIME_ID) - used < elapsed / 2;
    if (mostly_waits) started = start_helpers(&loop, helpers, started, threads);
  }
  work(&loop);
  while (started) pthread_join(helpers[--started], NULL);
  pthread_mutex_unlock(lock);
}

typedef struct {
  const char *root, *names;
  const int64_t* name_starts;
  int64_t *sizes, *errors;
  const int64_t* offsets;
  uint8_t* buffer;
  const int64_t* starts;  // In each file, if only a part of it is read.
  Status* statuses;       // Optional.
} Files;

static int path_of(const Files* files, int64_t i, char* path) {
  const char* name = files->names + files->name_starts[i];
  int length = snprintf(path, PATH_MAX, "%s%s", name[0] == '/' ? "" : files->root, name);
  return length < PATH_MAX ? 0 : ENAMETOOLONG;
}

static void measure_file(void* context, int64_t i) {
  Files* files = context;
  char path[PATH_MAX];
  struct stat status;
  int error = path_of(files, i, path);
  if (!error && stat(path, &status)) error = errno;
  if (!error && !S_ISREG(status.st_mode)) error = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
  files->sizes[i] = error ? 0 : status.st_size;
  files->errors[i] = error;
  if (!error && files->statuses) files->statuses[i] = status_of(&status);
}

// A file that is too short, or is wanted whole and has changed its size, gives EAGAIN.
static int read_exactly(int file, uint8_t* target, int64_t size, const int64_t* start) {
  struct stat status;
  if (!start && fstat(file, &status)) return errno;
  if (!start && status.st_size != size) return EAGAIN;
  for (int64_t done = 0; done < size;) {
    ssize_t got = pread(file, target + done, size - done, done + (start ? *start : 0));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return got ? errno : EAGAIN;
    done += got;
  }
  return 0;
}

static void read_file(void* context, int64_t i) {
  Files* files = context;
  char path[PATH_MAX];
  path_of(files, i, path);
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A FIFO would wait for a writer.
  uint8_t* target = files->buffer + files->offsets[i];
  const int64_t* start = files->starts ? files->starts + i : NULL;
  files->errors[i] = file < 0 ? errno : read_exactly(file, target, files->sizes[i], start);
  // A write changes the file's times before its bytes, so this has to come last.
  struct stat status;
  if (!files->errors[i] && files->statuses) {
    if (fstat(file, &status)) files->errors[i] = errno;
    else files->statuses[i] = status_of(&status);
  }
  if (file >= 0) close(file);
}

// `table` has three rows of `count`: sizes, errno or 0, and offsets into `buffer`.
// Without a buffer this finds the sizes; with one it reads the files.
void visit_files(const char* root, const char* names, const int64_t* name_starts, int64_t* table,
                 uint8_t* buffer, pthread_mutex_t* lock, int64_t count, int64_t threads) {
  Files files = {root, names, name_starts, table, table + count, table + 2 * count, buffer};
  parallel_for(buffer ? read_file : measure_file, &files, count, lock, threads);
}

// The status of each file that has no error. `table` has rows for the sizes and the errors.
void stat_files(const char* root, const char* names, const int64_t* name_starts, int64_t* table,
                Status* statuses, pthread_mutex_t* lock, int64_t count, int64_t threads) {
  Files files = {root, names, name_starts, table, table + count, .statuses = statuses};
  parallel_for(measure_file, &files, count, lock, threads);
}

// Reads parts of files. The table of `visit_files` has a fourth row, with where each part starts.
void read_ranges(const char* names, const int64_t* name_starts, int64_t* table, uint8_t* buffer,
                 Status* statuses, pthread_mutex_t* lock, int64_t count, int64_t threads) {
  int64_t *errors = table + count, *offsets = errors + count, *starts = offsets + count;
  Files files = {"", names, name_starts, table, errors, offsets, buffer, starts, statuses};
  parallel_for(read_file, &files, count, lock, threads);
}

typedef struct {
  int64_t from, to, size;
} Range;

static void copy_range(void* context, int64_t i) {
  const Range* range = (const Range*)context + i;
  memcpy((void*)range->to, (const void*)range->from, range->size);
}

void copy_ranges(Range* ranges, pthread_mutex_t* lock, int64_t count, int64_t threads) {
  parallel_for(copy_range, ranges, count, lock, threads);
}
