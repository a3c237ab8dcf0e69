// Small tools for all kernels. NVRTC has no standard headers.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

// The CPU shim of the tests brings its own version of this block.
#ifdef __CUDACC__
#define DEVICE __device__ __forceinline__
#define DYNAMIC_SHARED(name) extern __shared__ uint4 name[]

DEVICE u16 half_bits(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The same, but infinities and what is too large become the largest finite number.
DEVICE u16 finite_half_bits(float value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.satfinite.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return half_bits(value != value ? value : fminf(fmaxf(value, -65504.f), 65504.f));
#endif
}

// A pointer to global memory that stays in its registers. The compiler would rather add up its
// parts again for each access.
template <class T>
DEVICE T* kept(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

DEVICE float half_value(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Rounds a number in [0, 2^22) half up, without the slow conversion unit.
DEVICE u32 round_small(float value) {
  return __float_as_uint(__fadd_rz(__fadd_rz(value, 0.5f), 8388608.f)) & 0x7FFFFF;
}
#endif

// Every kernel takes one struct of 8-byte fields.
// The threads in a block, and optionally how many blocks should fit on a multiprocessor.
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

DEVICE int clamp(int value, int low, int high) { return min(max(value, low), high); }

DEVICE int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Each thread copies one word of the struct. All threads of the block must call it.
template <int THREADS, class T>
DEVICE void copy_to_shared(const T& from, T& to) {
  static_assert(sizeof(T) <= 4 * THREADS, "too few threads");
  if (threadIdx.x < sizeof(T) / 4) ((u32*)&to)[threadIdx.x] = ((const u32*)&from)[threadIdx.x];
  __syncthreads();
}

// Which of `count` items owns `tile`, given the first tile of each.
DEVICE int owner_of(const i64* first_tiles, int count, int tile) {
  // Mostly all items have the same number of tiles.
  int guess = min((int)((tile + 0.5f) * __fdividef(count, gridDim.x)), count - 1);
  if (first_tiles[guess] <= tile && (guess == count - 1 || tile < first_tiles[guess + 1])) {
    return guess;
  }
  int low = 0, high = count;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (first_tiles[middle] <= tile) low = middle; else high = middle;
  }
  return low;
}

// The sum of `value` over the block's earlier threads. All threads of the block must call it.
template <int THREADS>
DEVICE u32 exclusive_sum(u32 value, u32& total) {
  __shared__ u32 warp_sums[THREADS / 32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  u32 sum = value;
  for (int distance = 1; distance < 32; distance *= 2) {
    u32 earlier = __shfl_up_sync(~0u, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  __syncthreads();
  if (lane == 31) warp_sums[warp] = sum;
  __syncthreads();
  total = 0;
  for (int w = 0; w < THREADS / 32; w++) {
    if (w < warp) sum += warp_sums[w];
    total += warp_sums[w];
  }
  return sum - value;
}
