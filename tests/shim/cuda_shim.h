// Runs CUDA kernels on the CPU, one thread block at a time, with each thread as a fiber.
// A barrier switches to the next fiber. Threads that disagree about barriers abort the process.
#pragma once
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define __device__
#define DEVICE inline
#define DYNAMIC_SHARED(name) uint4* name = shim::dynamic_shared

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace shim {
constexpr int MAX_THREADS = 256, STACK_BYTES = 32 << 10;
static uint4* dynamic_shared;
typedef void* Context[5];
static Context scheduler, fibers[MAX_THREADS];
static int started;
static bool finished[MAX_THREADS], in_fiber;
static int votes, last_votes;
static unsigned offered[MAX_THREADS], last_offered[MAX_THREADS];
static void (*body)();

inline void fail(const char* reason) {
  fprintf(stderr, "CUDA shim, block %u: %s\n", blockIdx.x, reason);
  abort();
}

// Not swapcontext, which makes a system call each time.
#define SWITCHES __attribute__((noinline, no_sanitize("address", "undefined")))
SWITCHES static void jump(void** to) { __builtin_longjmp(to, 1); }
SWITCHES static void switch_to(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

inline void barrier() {
  if (!in_fiber) fail("thread 0 left before a barrier that others reach");
  switch_to(fibers[threadIdx.x], scheduler);
}

// A fiber is made once, and runs its thread of every block.
SWITCHES static void live() {
  for (int thread = started;; body(), finished[thread] = true) switch_to(fibers[thread], scheduler);
}

SWITCHES static void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, live, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

inline bool resume(int thread) {
  threadIdx.x = thread, in_fiber = true, finished[thread] = false;
  switch_to(scheduler, fibers[thread]);
  in_fiber = false;
  return finished[thread];
}

inline void run_block(int threads) {
  if (resume(0)) {  // No barriers, so no fibers are needed.
    for (threadIdx.x = 1; threadIdx.x < threads; threadIdx.x++) body();
    return;
  }
  int done = 0;
  for (int t = 1; t < threads; t++) done += resume(t);
  // The order alternates, so that a missing barrier is likely to give a wrong result.
  for (bool backwards = true; done < threads; backwards = !backwards) {
    if (done) fail("some threads left before a barrier that others reach");
    last_votes = votes, votes = 0;
    memcpy(last_offered, offered, sizeof offered);
    for (int t = 0; t < threads; t++) done += resume(backwards ? threads - 1 - t : t);
  }
}

template <class Arguments>
void launch(void (*kernel)(Arguments), int blocks, int threads, int shared_bytes, void* fields) {
  static void (*current)(Arguments);
  static Arguments* arguments;
  current = kernel, arguments = (Arguments*)fields;
  body = [] { current(*arguments); };
  for (; started < threads; started++) start_fiber();
  dynamic_shared = (uint4*)malloc(shared_bytes);
  gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block(threads);
  free(dynamic_shared);
}
}  // namespace shim

#define EXPORT(kernel)                                                                     \
  extern "C" void launch_##kernel(int blocks, int threads, int shared_bytes, void* fields) { \
    shim::launch(kernel, blocks, threads, shared_bytes, fields);                           \
  }

inline void __syncthreads() { shim::barrier(); }

// Thread blocks run one after the other, so whatever one waits for would never come.
inline void __nanosleep(unsigned) { shim::fail("it waits for a later thread block"); }

inline int __syncthreads_count(int vote) {
  shim::votes += vote != 0;
  shim::barrier();
  return shim::last_votes;
}

inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }

// Only for code that all threads of the block run together.
inline unsigned __shfl_up_sync(unsigned, unsigned value, int distance) {
  shim::offered[threadIdx.x] = value;
  shim::barrier();
  return threadIdx.x % 32 >= distance ? shim::last_offered[threadIdx.x - distance] : value;
}

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T atomicAdd(T* at, T value) { return (*at += value) - value; }
template <class T> void atomicMax(T* at, T value) { *at = max(*at, value); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline float __fdividef(float a, float b) { return a / b; }
inline int __float2int_rd(float value) { return floorf(value); }
inline int __float2int_rn(float value) { return rintf(value); }
inline unsigned round_small(float value) { return roundf(value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned short half_bits(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
inline unsigned short finite_half_bits(float x) {
  return half_bits(x != x ? x : fminf(fmaxf(x, -65504.f), 65504.f));
}
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
template <class T> inline T* kept(T* pointer) { return pointer; }
inline float half_value(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
