// Queues several kernels with one release of the GIL instead of one each.
#include <stdint.h>

typedef int LaunchKernel(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned shared_bytes, void* stream, void** arguments, void** extra);

typedef struct {
  int64_t function, blocks, threads, shared_bytes, first_field;
} Launch;

// Returns the driver's first error, or 0.
int64_t launch_kernels(LaunchKernel* launch_kernel, const Launch* launches, int64_t* fields,
                       void* stream, int64_t count) {
  for (const Launch* launch = launches; launch < launches + count; launch++) {
    void* arguments = fields + launch->first_field;
    int error = launch_kernel((void*)launch->function, launch->blocks, 1, 1, launch->threads, 1, 1,
                              launch->shared_bytes, stream, &arguments, 0);
    if (error) return error;
  }
  return 0;
}

#ifndef SOURCES_DIGEST  // Whoever builds by hand, as with a sanitizer, answers for the sources.
#define SOURCES_DIGEST 0
#endif
int64_t sources_digest(void) { return SOURCES_DIGEST; }
