// Replaces the matches that png_inflate.cuh has left with their bytes, and verifies the checksum.
//
// It goes tile by tile. A byte that repeats one of an earlier tile is read from the history. Any
// other points at a cell of its own tile, and takes over what that cell holds until it is a value.
// That halves every chain of pointers in each pass, so even a long run needs only twelve.
#pragma once
#include "png_batch.cuh"

constexpr int HISTORY_BYTES = 1 << 15, OWN_BYTES = TILE_BYTES / THREADS;
constexpr u32 IS_POINTER = 0x8000, ADLER_MODULUS = 65521;

// The largest `value` of the block's earlier threads, or 0. All threads of the block must call it,
// with a barrier between two calls.
DEVICE u32 exclusive_max(u32 value, u32& of_all) {
  __shared__ u32 of_warps[THREADS / 32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int distance = 1; distance < 32; distance *= 2) {
    value = max(value, __shfl_up_sync(~0u, value, distance));
  }
  if (lane == 31) of_warps[warp] = value;
  value = __shfl_up_sync(~0u, value, 1);
  if (lane == 0) value = 0;
  __syncthreads();
  of_all = 0;
  for (int w = 0; w < THREADS / 32; w++) {
    if (w < warp) value = max(value, of_warps[w]);
    of_all = max(of_all, of_warps[w]);
  }
  return value;
}

// A thread's bytes of a tile, and the word after them, into which a match's record may reach.
struct Piece {
  u32 words[5], marks;

  DEVICE Piece(const File& file, int tile) {
    int index = tile * THREADS + threadIdx.x;
    uint4 own = ((const uint4*)file.inflated)[index];
    words[0] = own.x, words[1] = own.y, words[2] = own.z, words[3] = own.w;
    words[4] = ((const u32*)file.inflated)[4 * index + 4];
    marks = ((const u16*)file.marks)[index];
  }

  DEVICE u32 from(int byte) const {
    return __funnelshift_r(words[byte / 4], words[byte / 4 + 1], byte % 4 * 8);
  }
};

// Neighbouring threads get neighbouring cells, which avoids bank conflicts.
DEVICE u32 cell_of(u32 byte) { return byte % OWN_BYTES * THREADS + byte / OWN_BYTES; }

KERNEL(THREADS) copy_matches(Batch batch) {
  __shared__ uint4 history[HISTORY_BYTES / 16];
  __shared__ u16 cells[TILE_BYTES];
  File file(batch);
  if (file.image.is_rejected) return;
  int thread = threadIdx.x, first = thread * OWN_BYTES;
  // A match is its end in the tile, above 15 bits with its distance minus 1. Later ones are larger.
  u32 carried = 0;
  u64 sum = 0, weighted_sum = 0;
  Piece next(file, 0);
  for (int tile = 0; tile < file.image.tiles; tile++) {
    Piece piece = next;
    if (tile + 1 < file.image.tiles) next = Piece(file, tile + 1);
    u32 matches[OWN_BYTES], own[OWN_BYTES], latest = 0, any = 0;
#pragma unroll
    for (int i = 0; i < OWN_BYTES; i++) {
      if (piece.marks >> i & 1) latest = low_bits(piece.from(i), 23) + ((first + i + 3) << 15);
      matches[i] = latest;
    }
    u32 earlier = max(carried, exclusive_max(latest, latest));
    carried = max(max(carried, latest), (u32)TILE_BYTES << 15) - (TILE_BYTES << 15);
#pragma unroll
    for (int i = 0; i < OWN_BYTES; i++) {
      u32 match = max(matches[i], earlier);
      int source = first + i - 1 - (int)low_bits(match, 15);
      own[i] = piece.from(i) % 256;
      if (first + i < match >> 15) {
        u32 in_history = (u32)(tile * TILE_BYTES + source) % HISTORY_BYTES;
        own[i] = source < 0 ? ((const u8*)history)[in_history] : IS_POINTER | cell_of(source);
      }
      cells[i * THREADS + thread] = own[i], any |= own[i];
    }
    while (__syncthreads_or(any & IS_POINTER)) {
      bool has_pointers = any & IS_POINTER;
      any = 0;
      if (has_pointers) {
#pragma unroll
        for (int i = 0; i < OWN_BYTES; i++) {
          if (own[i] & IS_POINTER) own[i] = cells[own[i] - IS_POINTER];
        }
      }
      __syncthreads();
      if (has_pointers) {
#pragma unroll
        for (int i = 0; i < OWN_BYTES; i++) cells[i * THREADS + thread] = own[i], any |= own[i];
      }
    }
    u32 words[4] = {}, own_sum = 0, own_weighted_sum = 0;
#pragma unroll
    for (int i = 0; i < OWN_BYTES; i++) {
      words[i / 4] |= own[i] << i % 4 * 8;
      own_sum += own[i], own_weighted_sum += i * own[i];
    }
    int index = tile * THREADS + thread;
    ((uint4*)file.inflated)[index] = history[index % (HISTORY_BYTES / 16)] =
        make_uint4(words[0], words[1], words[2], words[3]);
    // Adler's second sum counts each byte once for every byte from it to the end. Padding is 0.
    sum += own_sum;
    weighted_sum += (i64)(file.inflated_bytes - index * OWN_BYTES) * own_sum - own_weighted_sum;
  }
  u32 low, high;
  exclusive_sum<THREADS>(sum % ADLER_MODULUS, low);
  exclusive_sum<THREADS>(weighted_sum % ADLER_MODULUS, high);
  u32 checksum = (high + file.inflated_bytes) % ADLER_MODULUS << 16 | (low + 1) % ADLER_MODULUS;
  if (checksum != file.image.checksum) reject(batch);
}
