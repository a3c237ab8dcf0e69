// What local_file.h declares, for POSIX systems and for Windows.
#define _GNU_SOURCE
#include "local_file.h"

#include <string.h>

#ifndef _WIN32
#include <sys/uio.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

int64_t open_for_reading(const char* path) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A FIFO would wait for a writer.
  return file < 0 ? -errno : file;
}

int64_t read_some(int64_t file, uint8_t* target, int64_t size, int64_t start,
                  int64_t looks_beyond) {
  if (size > MOST_AT_ONCE) size = MOST_AT_ONCE, looks_beyond = false;
  uint8_t beyond;
  struct iovec parts[] = {{target, size}, {&beyond, 1}};
  ssize_t got;
  do {
    got = looks_beyond ? preadv(file, parts, 2, start) : pread(file, target, size, start);
  } while (got < 0 && errno == EINTR);
  return got < 0 ? -errno : got;
}

static int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static int describe(const struct stat* found, Status* status, FileKind* kind) {
  *status = (Status){found->st_size, nanoseconds(found->st_mtim), nanoseconds(found->st_ctim),
                     (int64_t)found->st_ino};
  *kind = S_ISREG(found->st_mode) ? REGULAR_FILE : S_ISDIR(found->st_mode) ? FOLDER : OTHER_KIND;
  return 0;
}

int examine_file(int file, Status* status, FileKind* kind) {
  struct stat found;
  return fstat(file, &found) ? errno : describe(&found, status, kind);
}

int examine_path(const char* path, Status* status, FileKind* kind) {
  struct stat found;
  return stat(path, &found) ? errno : describe(&found, status, kind);
}

int root_length(const char* root, const char* name) { return name[0] == '/' ? 0 : strlen(root); }

#else
#include <io.h>
#include <windows.h>

static int last_errno(void) {
  switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND: case ERROR_PATH_NOT_FOUND: case ERROR_INVALID_DRIVE:
    case ERROR_INVALID_NAME: case ERROR_BAD_PATHNAME: case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: case ERROR_NO_UNICODE_TRANSLATION:
      return ENOENT;
    case ERROR_ACCESS_DENIED: case ERROR_SHARING_VIOLATION: case ERROR_LOCK_VIOLATION:
      return EACCES;
    case ERROR_FILENAME_EXCED_RANGE: case ERROR_INSUFFICIENT_BUFFER: return ENAMETOOLONG;
    case ERROR_NOT_ENOUGH_MEMORY: case ERROR_OUTOFMEMORY: return ENOMEM;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    default: return EIO;
  }
}

// As on other systems, a folder can be opened, and others may write or delete an open file.
static HANDLE open_handle(const char* path, DWORD access) {
  wchar_t wide[LONGEST_PATH];
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, LONGEST_PATH)) {
    return INVALID_HANDLE_VALUE;
  }
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  return CreateFileW(wide, access, sharing, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

int64_t open_for_reading(const char* path) {
  HANDLE handle = open_handle(path, GENERIC_READ);
  if (handle == INVALID_HANDLE_VALUE) return -last_errno();
  int file = _open_osfhandle((intptr_t)handle, _O_RDONLY | _O_NOINHERIT);
  if (file < 0) CloseHandle(handle);
  return file < 0 ? -EMFILE : file;
}

static int64_t read_handle(HANDLE handle, uint8_t* target, DWORD size, int64_t start) {
  OVERLAPPED place = {.Offset = (DWORD)start, .OffsetHigh = start >> 32};
  DWORD got;
  if (ReadFile(handle, target, size, &got, &place)) return got;
  return GetLastError() == ERROR_HANDLE_EOF ? 0 : -last_errno();
}

int64_t read_some(int64_t file, uint8_t* target, int64_t size, int64_t start,
                  int64_t looks_beyond) {
  HANDLE handle = (HANDLE)_get_osfhandle(file);
  int64_t got = read_handle(handle, target, size < MOST_AT_ONCE ? size : MOST_AT_ONCE, start);
  if (got != size || !looks_beyond) return got;
  uint8_t beyond;
  int64_t more = read_handle(handle, &beyond, 1, start + size);
  return more < 0 ? more : got + more;
}

static uint64_t joined(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

// Windows counts tenths of microseconds, from 1601 on.
static int64_t nanoseconds(LARGE_INTEGER time) {
  return (int64_t)(((uint64_t)time.QuadPart - 116444736000000000) * 100);
}

static int describe(HANDLE handle, Status* status, FileKind* kind) {
  *status = (Status){0}, *kind = OTHER_KIND;
  if (GetFileType(handle) != FILE_TYPE_DISK) return 0;
  BY_HANDLE_FILE_INFORMATION found;
  FILE_BASIC_INFO times;
  if (!GetFileInformationByHandle(handle, &found) ||
      !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times)) {
    return last_errno();
  }
  *status = (Status){joined(found.nFileSizeHigh, found.nFileSizeLow),
                     nanoseconds(times.LastWriteTime), nanoseconds(times.ChangeTime),
                     joined(found.nFileIndexHigh, found.nFileIndexLow)};
  *kind = found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FOLDER : REGULAR_FILE;
  return 0;
}

int examine_file(int file, Status* status, FileKind* kind) {
  return describe((HANDLE)_get_osfhandle(file), status, kind);
}

int examine_path(const char* path, Status* status, FileKind* kind) {
  HANDLE handle = open_handle(path, FILE_READ_ATTRIBUTES);
  if (handle == INVALID_HANDLE_VALUE) return last_errno();
  int error = describe(handle, status, kind);
  CloseHandle(handle);
  return error;
}

static bool is_separator(char letter) { return letter == '/' || letter == '\\'; }
static bool has_drive(const char* path) { return path[0] && path[1] == ':'; }

// As `os.path.join`: a name such as \data\a.jpg lies on the root's drive or share.
int root_length(const char* root, const char* name) {
  if (!root[0] || (is_separator(name[0]) && is_separator(name[1])) || has_drive(name)) return 0;
  if (!is_separator(name[0])) return strlen(root);
  if (has_drive(root)) return 2;
  int length = 0;
  for (int separators = 0; root[length]; length++) {
    if (is_separator(root[length]) && ++separators == 4) break;
  }
  return length;
}
#endif
