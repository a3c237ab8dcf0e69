// Queues several uploads and kernels with one release of the GIL instead of one each.
#include <stdint.h>

typedef int CopyToDevice(int64_t target, void* source, uint64_t bytes, void* stream);
typedef int LaunchKernel(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned shared_bytes, void* stream, void** arguments, void** extra);

typedef struct {
  int64_t target, source, bytes;
} Upload;

typedef struct {
  int64_t function, blocks, threads, shared_bytes, first_field;
} Launch;

// The tables' lengths count words. Returns the driver's first error, or 0.
int64_t queue_work(CopyToDevice* copy, LaunchKernel* launch_kernel, const Upload* uploads,
                   int64_t upload_words, const Launch* launches, int64_t launch_words,
                   int64_t* fields, void* stream) {
  int error = 0;
  for (int64_t i = 0; !error && i < upload_words / 3; i++) {
    error = copy(uploads[i].target, (void*)uploads[i].source, uploads[i].bytes, stream);
  }
  for (int64_t i = 0; !error && i < launch_words / 5; i++) {
    const Launch* launch = launches + i;
    void* arguments = fields + launch->first_field;
    error = launch_kernel((void*)launch->function, launch->blocks, 1, 1, launch->threads, 1, 1,
                          launch->shared_bytes, stream, &arguments, 0);
  }
  return error;
}

#ifndef SOURCES_DIGEST  // Whoever builds by hand, as with a sanitizer, answers for the sources.
#define SOURCES_DIGEST 0
#endif
int64_t sources_digest(void) { return SOURCES_DIGEST; }
