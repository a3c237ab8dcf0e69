// What the host tells the router and the kernels about a PNG file.
#pragma once

enum PngColours { PNG_GRAY = 0, PNG_RGB = 2, PNG_PALETTE = 3, PNG_GRAY_ALPHA = 4, PNG_RGBA = 6 };

// Places count from the start of the file, and are 0 if there is no such chunk.
typedef struct {
  // All 0 for a file that Python must describe: it has 16 bits, metadata that may turn it, or
  // text that may trouble Pillow.
  int size[2], components, orientation;
  int colours, bits, pixel_bits;
  int palette_at, palette_count;
  int transparency_at, transparency_bytes;
  int packed_at, packed_bytes;  // a profile or text that may expand beyond Pillow's limit
  int chunks_at;     // the length field of the first IDAT chunk
  int stream_bytes;  // in all IDAT chunks; 0 if the kernels cannot decode the file
} PngHeader;
