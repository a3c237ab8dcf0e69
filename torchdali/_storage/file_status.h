// What tells a file's contents from those that it had before. As `status_of` in files.py.
#pragma once
#include <stdint.h>
#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

typedef struct {
  int64_t size, modified, changed, inode;
} Status;

static inline int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static inline Status status_of(const struct stat* found) {
  return (Status){found->st_size, nanoseconds(found->st_mtim), nanoseconds(found->st_ctim),
                  (int64_t)found->st_ino};
}
