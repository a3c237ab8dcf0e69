#pragma once
#include <stdint.h>

#include "threads.h"

// Runs `task(context, index)` for `count` indices on up to so many threads, and under the `lock` if
// there is one. No thread outlives the call, so there is nothing to repair after a fork.
extern void parallel_for(void (*task)(void*, int64_t), void* context, int64_t count, Lock* lock,
                         int64_t threads);
