// Fills one buffer with a whole batch of files, on several threads and without the GIL.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_THREADS = 64, ALIGNMENT = 16 };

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

// No thread outlives the call, so there is nothing to shut down or to repair after a fork.
static void parallel_for(void (*task)(void*, int64_t), void* context, int64_t count,
                         int64_t threads) {
  Loop loop = {task, context, count, 0};
  pthread_t helpers[MAX_THREADS];
  int started = 0;
  while (started + 1 < threads && started < MAX_THREADS &&
         pthread_create(&helpers[started], NULL, work, &loop) == 0) {
    started++;
  }
  work(&loop);
  while (started) pthread_join(helpers[--started], NULL);
}

typedef struct {
  const char *root, *names;
  const int64_t* name_starts;
  uint8_t* buffer;
  int64_t capacity;
  int64_t *offsets, *sizes, *errors;
  atomic_llong used;
} Reading;

static int read_open_file(Reading* reading, int64_t i, int file) {
  struct stat status;
  if (fstat(file, &status)) return errno;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
  int64_t size = status.st_size, room = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  int64_t offset = atomic_fetch_add(&reading->used, room);
  reading->offsets[i] = offset;
  reading->sizes[i] = size;
  if (offset + room > reading->capacity) return 0;
  for (int64_t done = 0; done < size;) {
    ssize_t got = read(file, reading->buffer + offset + done, size - done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return errno;
    if (got == 0) return EIO;  // The file shrank while it was being read.
    done += got;
  }
  return 0;
}

static void read_file(void* context, int64_t i) {
  Reading* reading = context;
  const char* name = reading->names + reading->name_starts[i];
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s%s", name[0] == '/' ? "" : reading->root, name) >= PATH_MAX) {
    reading->errors[i] = ENAMETOOLONG;
    return;
  }
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  reading->errors[i] = file < 0 ? errno : read_open_file(reading, i, file);
  if (file >= 0) close(file);
}

// Returns the capacity that the batch needs. If that is more than was given, call again.
// `results` has three rows of `count`: offsets, sizes, and errno or 0.
int64_t read_files(const char* root, const char* names, const int64_t* name_starts, int64_t count,
                   uint8_t* buffer, int64_t capacity, int64_t* results, int64_t threads) {
  Reading reading = {root,    names,           name_starts,         buffer, capacity,
                     results, results + count, results + 2 * count, 0};
  parallel_for(read_file, &reading, count, threads);
  return reading.used;
}

typedef struct {
  int64_t from, to, size;
} Range;

static void copy_range(void* context, int64_t i) {
  const Range* range = (const Range*)context + i;
  memcpy((void*)range->to, (const void*)range->from, range->size);
}

void copy_ranges(Range* ranges, int64_t count, int64_t threads) {
  parallel_for(copy_range, ranges, count, threads);
}
