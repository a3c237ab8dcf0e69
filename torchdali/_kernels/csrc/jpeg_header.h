// What the host learns from a JPEG header. Mirrored by HEADER in _codecs/jpeg_header.py.
#pragma once

enum JpegKind {
  JPEG_UNKNOWN,  // not a JPEG, or an unusual one: Pillow has to look at it
  JPEG_HOST,     // gray or three-channel 8-bit, but not for the CUDA decoder
  JPEG_CUDA,     // one interleaved Huffman scan, with a layout that the CUDA decoder knows
};

// Fields named *_at are byte offsets into the file, where the kernels read the tables themselves.
typedef struct {
  int kind, height, width, components, orientation, height_at;
  // The rest is set for JPEG_CUDA only.
  int luma_rows, luma_columns, chroma_rows, chroma_columns;  // blocks of each in one MCU
  int restart_interval, scan_at;
  int quant_at[3], quant_is_wide[3];
  int pair[3];             // for each component, which distinct (DC, AC) pair of tables it uses
  int dc_at[3], ac_at[3];  // for each pair
} JpegHeader;
