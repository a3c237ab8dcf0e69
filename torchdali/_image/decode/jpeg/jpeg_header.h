// What the host learns from a JPEG header. Mirrored by HEADER in _image/decode/jpeg/header.py.
#pragma once

enum JpegMarker {
  SOF0 = 0xC0, SOF2 = 0xC2, DHT = 0xC4, RST0 = 0xD0, EOI = 0xD9, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD,
  APP0 = 0xE0, APP1 = 0xE1, APP14 = 0xEE, APP15 = 0xEF, COM = 0xFE,
};

enum JpegKind {
  JPEG_UNKNOWN,  // not a JPEG, or an unusual one: Pillow has to look at it
  JPEG_HOST,     // gray or three-channel 8-bit, but not for the CUDA decoder
  JPEG_CUDA,     // one interleaved Huffman scan, with a layout that the CUDA decoder knows
  JPEG_PROGRESSIVE,  // such a layout, in the scans that jpeg_script.c finds
};

// Fields named *_at are byte offsets into the file, where the kernels read the tables themselves.
typedef struct {
  int kind, height, width, components, orientation, height_at;
  // The rest is not set for JPEG_HOST.
  int luma_rows, luma_columns, chroma_rows, chroma_columns;  // blocks of each in one MCU
  int restart_interval, scan_at;
  int quant_at[3], quant_is_wide[3];
  // The rest is set for JPEG_CUDA only.
  int pair[3];             // for each component, which distinct (DC, AC) pair of tables it uses
  int dc_at[3], ac_at[3];  // for each pair
} JpegHeader;

#ifndef __cplusplus
#include <stdbool.h>
#include <stdint.h>

void parse_jpeg_headers(const uint8_t* data, const int64_t* offsets, const int64_t* sizes,
                        int64_t count, JpegHeader* headers);

// A Huffman table is 16 counts of codes by length, then the symbols.
static inline int table_size(const uint8_t* table) {
  int size = 16;
  for (int i = 0; i < 16; i++) size += table[i];
  return size;
}

static inline bool is_valid_table(const uint8_t* table, bool is_dc) {
  int codes = 0;
  for (int length = 1; length <= 16; length++) {
    codes = 2 * codes + table[length - 1];
    if (codes >= 1 << length) return false;  // The code of all ones is reserved.
  }
  for (int i = 16, end = is_dc ? table_size(table) : 0; i < end; i++) {
    if (table[i] > 15) return false;
  }
  return true;
}
#endif
