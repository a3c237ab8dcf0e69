// Turns each scan into a clean bit stream: drops stuffed zeros and markers, finds the end, and
// records where every restart interval starts.
#pragma once
#include "jpeg_batch.cuh"

constexpr int STRIP_BYTES = 32, PIECE_THREADS = PIECE_BYTES / STRIP_BYTES;

DEVICE u32 zero_bytes(u32 word) {
  u32 high_bits = ~(((word & 0x7F7F7F7F) + 0x7F7F7F7F) | word) & 0x80808080;
  return high_bits * 0x00204081 >> 28;
}

DEVICE u32 bits_below(int count) { return count >= 32 ? ~0u : count > 0 ? (1u << count) - 1 : 0; }

// One thread's bytes, classified in masks of one bit per byte.
struct Strip {
  int at;  // in the file
  u32 words[STRIP_BYTES / 4];
  u32 data = 0;     // bytes of the bit stream
  u32 markers = 0;  // the second bytes of markers

  // Looks at the file's bytes from the start of the scan up to `end`.
  DEVICE Strip(const u8* file, int scan_at, int piece, int end) {
    // Start at an aligned address; the header makes sure that it is still inside the file.
    at = scan_at - (i64)(file + scan_at) % 16 + piece * PIECE_BYTES +
         threadIdx.x * STRIP_BYTES;
    if (at >= end) return;
    const u8* bytes = file + at;
    uint4 low = *(const uint4*)bytes, high = at + 16 < end ? *(const uint4*)(bytes + 16) : low;
    words[0] = low.x, words[1] = low.y, words[2] = low.z, words[3] = low.w;
    words[4] = high.x, words[5] = high.y, words[6] = high.z, words[7] = high.w;
    u32 zero = 0, ff = 0, inside = bits_below(end - at) & ~bits_below(scan_at - at);
#pragma unroll
    for (int i = 0; i < STRIP_BYTES / 4; i++) {
      zero |= zero_bytes(words[i]) << 4 * i;
      ff |= zero_bytes(~words[i]) << 4 * i;
    }
    ff &= inside;
    u32 after_ff = ff << 1 | (at > scan_at && bytes[-1] == 0xFF);
    u32 before_zero = (zero & inside) >> 1;
    if (at + STRIP_BYTES < end && bytes[STRIP_BYTES] == 0) before_zero |= 1u << 31;
    data = inside & ((ff & before_zero) | (~ff & ~after_ff));
    markers = inside & after_ff & ~zero & ~ff;
  }
};

KERNEL(PIECE_THREADS) count_markers(Batch batch) {
  int piece, index = batch.locate(PIECES, piece);
  const Image& image = batch.images[index];
  Strip strip(batch.file(index), batch.headers[index].scan_at, piece, image.file_size);
  for (u32 rest = strip.markers; rest; rest &= rest - 1) {
    int at = strip.at + __ffs(rest) - 1;
    if ((batch.file(index)[at] & ~7) != RST0) {
      atomicMax(&batch.statuses[index].bytes_after_end, image.file_size - at);
    }
  }
  u32 total;
  exclusive_sum<PIECE_THREADS>(__popc(strip.data) | __popc(strip.markers) << 16, total);
  if (threadIdx.x == 0) batch.piece_counts[blockIdx.x] = make_uint2(total & 0xFFFF, total >> 16);
}

// Records the segments that this strip's markers end, and checks their number and order.
DEVICE void note_markers(const Batch& batch, int index, const Strip& strip, int clean_at,
                         int markers_before) {
  const Image& image = batch.images[index];
  int* segment_starts = batch.segment_starts + batch.first(SEGMENTS, index);
  int ended = markers_before + 1;
  for (u32 rest = strip.markers; rest; rest &= rest - 1, ended++) {
    int bit = __ffs(rest) - 1, marker = batch.file(index)[strip.at + bit];
    if (ended <= image.segments) {
      segment_starts[ended] = clean_at + __popc(strip.data & bits_below(bit));
    }
    // Some encoders also put a restart marker after the last interval.
    bool expected = marker == EOI ? ended >= image.segments
                                  : ended <= image.segments && marker == RST0 + (ended - 1) % 8;
    if (!expected) batch.statuses[index].bad_markers = 1;
  }
}

KERNEL(PIECE_THREADS) unstuff(Batch batch) {
  __shared__ u8 clean[PIECE_BYTES];
  int piece, index = batch.locate(PIECES, piece);
  const Image& image = batch.images[index];
  int bytes_after_end = batch.statuses[index].bytes_after_end;
  if (piece == 0 && threadIdx.x == 0) {
    batch.segment_starts[batch.first(SEGMENTS, index)] = 0;
    if (!bytes_after_end) batch.statuses[index].bad_markers = 1;
  }
  if (!bytes_after_end) return;
  Strip strip(batch.file(index), batch.headers[index].scan_at, piece,
              image.file_size - bytes_after_end + 1);

  u32 bytes = 0, markers = 0, bytes_before, markers_before = 0, total;
  for (int earlier = threadIdx.x; earlier < piece; earlier += PIECE_THREADS) {
    uint2 counts = batch.piece_counts[blockIdx.x - piece + earlier];
    bytes += counts.x, markers += counts.y;
  }
  exclusive_sum<PIECE_THREADS>(bytes, bytes_before);
  if (image.segments > 1 || __syncthreads_or(markers)) {
    exclusive_sum<PIECE_THREADS>(markers, markers_before);
  }
  u32 before =
      exclusive_sum<PIECE_THREADS>(__popc(strip.data) | __popc(strip.markers) << 16, total);
  int at = before & 0xFFFF;
  note_markers(batch, index, strip, bytes_before + at, markers_before + (before >> 16));
#pragma unroll
  for (int i = 0; i < STRIP_BYTES; i++) {
    if (strip.data >> i & 1) clean[at++] = strip.words[i / 4] >> i % 4 * 8;
  }
  __syncthreads();
  u8* out = batch.clean + batch.first(CLEAN_BYTES, index) + bytes_before;
  for (int i = threadIdx.x; i < (total & 0xFFFF); i += PIECE_THREADS) out[i] = clean[i];
}
