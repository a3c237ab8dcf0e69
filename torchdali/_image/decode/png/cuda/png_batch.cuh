// The arguments of the PNG kernels, and the scratch memory of a file.
#pragma once
#include "common.cuh"
#include "png_header.h"

constexpr int THREADS = 256;
// The inflated bytes are padded to whole tiles of this size.
constexpr int TILE_BYTES = 16 * THREADS;

// What the four bytes of a pixel hold.
enum Output { AS_RGB, AS_GRAY, AS_STORED, AS_INDICES };

typedef struct {
  i64 file_at;                                        // from `Batch::files`
  i64 stream_at, colours_at, inflated_at, pixels_at;  // in the arena
  int file_bytes, height, row_bytes;                  // A row begins with the number of its filter.
  int tiles;
  int corner[2], size[2];  // of the region
  int is_rejected;
  u32 checksum;  // the Adler-32 at the end of the stream
} Image;

struct Batch {
  i64 output;
  const u8* files;
  u8* arena;
  const PngHeader* headers;
  Image* images;
  u8* rejected;  // on the host
};

// Turns stored values into pixels.
struct Colours {
  u32 table[256];  // for files with one sample of up to 8 bits
  int key[4];      // the transparent colour, or -1
};

// The file of this thread block.
struct File {
  Image image;
  u8* stream;  // the zlib stream, in one piece
  Colours* colours;
  u8* inflated;
  u8* marks;  // a bit for each inflated byte, which is set where a match begins
  int inflated_bytes;

  DEVICE File(const Batch& batch) : image(batch.images[blockIdx.x]) {
    stream = batch.arena + image.stream_at;
    colours = (Colours*)(batch.arena + image.colours_at);
    inflated = batch.arena + image.inflated_at;
    marks = inflated + image.tiles * TILE_BYTES;
    inflated_bytes = image.height * image.row_bytes;
  }
};

// Later kernels skip the file, and the host decodes it again. All threads of the block call it.
DEVICE void reject(const Batch& batch) {
  __syncthreads();  // The others must have read the flag by now.
  if (threadIdx.x == 0) batch.images[blockIdx.x].is_rejected = batch.rejected[blockIdx.x] = 1;
}

DEVICE u32 low_bits(u32 bits, int count) { return bits & ~(~0u << count); }

DEVICE u32 big_endian(const u8* at) { return (u32)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3]; }

// The four bytes of a pixel, as levels.py converts them on the host.
DEVICE u32 gray_pixel(u32 gray, u32 alpha, int output) {
  return output == AS_STORED ? gray | alpha << 8 : gray * 0x01010101;
}

DEVICE u32 colour_pixel(u32 red, u32 green, u32 blue, u32 alpha, int output) {
  if (output == AS_GRAY) return (9797 * red + 19234 * green + 3737 * blue) >> 15;
  return red | green << 8 | blue << 16 | alpha << 24;
}
