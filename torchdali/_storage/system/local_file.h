// Opens, reads and examines files in the same way on every system. Paths are as `os.fsencode` gives
// them, and open files are descriptors, as Python's are. For Windows, see local_file.c.
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

// macOS and Windows refuse to read 2 or 4 GiB in one call.
enum { LONGEST_PATH = 4096, MOST_AT_ONCE = 1 << 30 };

// What tells a file's contents from those that it had before. As `status_of` in files.py.
typedef struct {
  int64_t size, modified, changed, inode;
} Status;

typedef enum { REGULAR_FILE, FOLDER, OTHER_KIND } FileKind;

// Returns a descriptor, or minus errno.
extern int64_t open_for_reading(const char* path);

// Reads up to `size` bytes from `start` on. Returns how many, or minus errno. If it `looks_beyond`,
// the count includes one further byte, which is not stored.
extern int64_t read_some(int64_t file, uint8_t* target, int64_t size, int64_t start,
                         int64_t looks_beyond);

// Returns errno or 0. A file that ends too soon gives EAGAIN, and so does one that is wanted whole
// and goes on.
static inline int read_exactly(int file, uint8_t* target, int64_t start, int64_t size,
                               bool is_whole) {
  for (int64_t done = 0; done < size || (is_whole && !size);) {
    int64_t got = read_some(file, target + done, size - done, start + done, is_whole);
    if (got < 0) return -got;
    if (got == 0) return done < size ? EAGAIN : 0;
    if ((done += got) > size) return EAGAIN;
  }
  return 0;
}

// These return errno or 0.
extern int examine_file(int file, Status* status, FileKind* kind);
extern int examine_path(const char* path, Status* status, FileKind* kind);

// How much of `root`, which is absolute and ends with a separator, belongs before `name`.
extern int root_length(const char* root, const char* name);
