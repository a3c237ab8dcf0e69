// The data that the JPEG kernels share. Mirrored by _image/decode/jpeg/kernels.py.
#pragma once
#include "common.cuh"
#include "jpeg_header.h"

constexpr int PIECE_BYTES = 8192;  // of the raw scan, unstuffed by one thread block
constexpr int SPAN_BYTES = 128;    // of the clean stream, Huffman-decoded by one thread
constexpr int SPAN_BITS = 8 * SPAN_BYTES;
constexpr int CELL_WORDS = 35;     // a span's, and those that its last step looks at
constexpr int CHUNK_SPANS = 256;   // spans per thread block
constexpr int OWN_SPANS = 240;     // of those, how many `synchronise` keeps; the rest are a run-up
constexpr int IDCT_TILE = 128;     // 8x8 blocks per thread block
constexpr int COLOUR_TILE = 2048;  // groups of four pixels per thread block
constexpr int TABLE_ENTRIES = 2048;

// Pairs are (y, x).
typedef struct {
  i64 file_at;
  i64 pixels_at;  // where its RGBX window starts in the output, in bytes
  int file_size;
  int segments;   // restart intervals
  int mcus[2];    // in the whole image
  int first_mcu[2], mcu_count[2];  // those that the window needs
  int corner[2], size[2];          // the window; its x values are multiples of four
} Image;

// Each flag is set by one kernel and read only by later ones, so a block always sees one value.
typedef struct {
  int bytes_after_end;  // from the marker that ends the scan to the end of the file; 0: no marker
  int bad_markers, bad_codes, out_of_range;
} Status;

// For each pair of a DC and an AC table that an image uses.
struct alignas(16) Tables {
  u32 steps[3][TABLE_ENTRIES];
  u16 ac_codes[3][TABLE_ENTRIES];
  int has_gaps[4];  // some codes are too long for the tables, which is very rare
};

// Where one 8x8 block's AC coefficients start.
struct alignas(8) BlockStart {
  int position;
  u32 fields;

  // The sum of this component's DC differences since the start of the span.
  DEVICE u32 dc() const { return fields >> 16; }
  // The length of the DC code, which ends at `position`.
  DEVICE int dc_bits() const { return fields & 0xFFFF; }
};

// The rows of Batch::firsts: each image's first thread block or scratch element of each kind.
enum Share {
  PIECES, CHUNKS, SEGMENTS, CLEAN_BYTES, STARTS, IDCT_TILES, COLOUR_TILES, PLANE_BLOCKS,
  HOST_BLOCKS, SCAN_TILES
};

struct Batch {
  i64 count, luma_only;
  i64 files;  // the address that Image::file_at counts from
  const JpegHeader* headers;
  const Image* images;
  const i64* firsts;
  Status* statuses;
  Tables* tables;
  uint2* piece_counts;  // clean bytes and restart markers in each piece
  int* segment_starts;  // in clean bytes; one more than there are segments
  u8* clean;            // the scans without stuffing and markers
  u32* exits;           // per span: the state in which decoding leaves it
  u32* chunk_entries;   // per chunk: the state from which its first span was decoded
  u32* blocks_before;   // per span
  u32* dc_sums;         // [chunk][component][span]
  BlockStart* starts;
  const uint4* host_blocks;  // the coefficients that the host decoded, laid out like their planes
  u8* planes;
  u8* pixels;
  u8* rejected;  // in host memory: 1 for each image that the host has to decode after all

  DEVICE const u8* file(int image) const { return (const u8*)(files + images[image].file_at); }

  // Whether the image has a clean stream for the Huffman kernels to work on.
  DEVICE bool has_stream(int image) const {
    return headers[image].kind == JPEG_CUDA && !statuses[image].bad_markers;
  }

  DEVICE i64 first(Share share, int image) const { return firsts[share * count + image]; }

  // The image that this thread block works on, and the block's number within it.
  DEVICE int locate(Share share, int& tile, int block = blockIdx.x) const {
    int image = owner_of(firsts + share * count, count, block);
    tile = block - first(share, image);
    return image;
  }
};

DEVICE int luma_blocks(const JpegHeader& h) { return h.luma_rows * h.luma_columns; }

DEVICE int chroma_blocks(const JpegHeader& h) { return h.chroma_rows * h.chroma_columns; }

DEVICE int blocks_per_mcu(const JpegHeader& h) {
  return luma_blocks(h) + (h.components - 1) * chroma_blocks(h);
}

DEVICE int component_of(const JpegHeader& h, int block_in_mcu) {
  return (block_in_mcu >= luma_blocks(h)) + (block_in_mcu >= luma_blocks(h) + chroma_blocks(h));
}

// One component's samples for the MCUs that the window needs.
struct Plane {
  u8* samples;
  int first_block;            // among the image's
  int mcu_rows, mcu_columns;  // blocks in one MCU
  int rows, columns;          // blocks in the plane

  DEVICE Plane(const Batch& batch, int index, int component) {
    const JpegHeader& h = batch.headers[index];
    const Image& image = batch.images[index];
    mcu_rows = component ? h.chroma_rows : h.luma_rows;
    mcu_columns = component ? h.chroma_columns : h.luma_columns;
    rows = image.mcu_count[0] * mcu_rows;
    columns = image.mcu_count[1] * mcu_columns;
    first_block = component ? luma_blocks(h) + (component - 1) * chroma_blocks(h) : 0;
    first_block *= image.mcu_count[0] * image.mcu_count[1];
    samples = batch.planes + 64 * (batch.first(PLANE_BLOCKS, index) + first_block);
  }
};
