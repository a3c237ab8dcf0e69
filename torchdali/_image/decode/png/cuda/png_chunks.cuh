// Takes from a file all that the other kernels need: its zlib stream and its colours.
#pragma once
#include "png_batch.cuh"

// Reads up to four bytes on either side of `from`, which in a chunk are its name and its CRC.
DEVICE void copy_bytes(const u8* __restrict__ from, u8* __restrict__ to, int count) {
  int thread = threadIdx.x, head = min(count, (int)(-(u64)to & 3)), words = (count - head) / 4;
  int tail = head + 4 * words, skew = (u64)(from + head) & 3;
  if (thread < head) to[thread] = from[thread];
  if (tail + thread < count) to[tail + thread] = from[tail + thread];
  const u32* source = (const u32*)(from + head - skew);
#pragma unroll 8
  for (int i = thread; i < words; i += THREADS) {
    ((u32*)(to + head))[i] = __funnelshift_r(source[i], source[i + 1], 8 * skew);
  }
}

DEVICE int key_of(const PngHeader& h, const u8* data, int sample) {
  if (h.colours == PNG_PALETTE || 2 * sample >= h.transparency_bytes) return -1;
  return big_endian(data + h.transparency_at + 2 * sample) >> 16;
}

DEVICE u32 table_entry(const PngHeader& h, const u8* data, int value, int output) {
  if (output == AS_INDICES) return value;
  if (h.colours != PNG_PALETTE) {
    u32 alpha = value == key_of(h, data, 0) ? 0 : 255;
    return gray_pixel(value * 255 / ((1 << h.bits) - 1) & 255, alpha, output);
  }
  if (value >= h.palette_count) return colour_pixel(0, 0, 0, 255, output);
  const u8* colour = data + h.palette_at + 3 * value;
  u32 alpha = value < h.transparency_bytes ? data[h.transparency_at + value] : 255;
  return colour_pixel(colour[0], colour[1], colour[2], alpha, output);
}

KERNEL(THREADS) join_chunks(Batch batch) {
  const PngHeader h = batch.headers[blockIdx.x];
  File file(batch);
  const u8* data = (const u8*)((u64)batch.files + file.image.file_at);
  file.colours->table[threadIdx.x] = table_entry(h, data, threadIdx.x, batch.output);
  if (threadIdx.x < 4) file.colours->key[threadIdx.x] = key_of(h, data, threadIdx.x);
  // The host has walked these chunks, but the bytes may be a user's, and have changed since.
  for (int at = h.chunks_at, done = 0; done < h.stream_bytes;) {
    int room = min(file.image.file_bytes - at - 12, h.stream_bytes - done);
    if (room < 0 || big_endian(data + at) > room) return reject(batch);
    int length = big_endian(data + at);
    copy_bytes(data + at + 8, file.stream + done, length);
    at += 12 + length, done += length;
  }
}
