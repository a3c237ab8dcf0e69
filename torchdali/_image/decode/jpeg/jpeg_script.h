// The scans of a progressive JPEG, as jpeg_script.c lists them for the host and the GPU.
#pragma once
#include "jpeg_header.h"

enum {
  MAX_SCANS = 128,      // libjpeg's tools write at most 100
  CLEAN_PADDING = 512,  // more than one MCU can read, so positions are only checked between them
  ABSENT = -1,
};

// A file's clean copy holds the Huffman tables and the restart intervals of its scans. Each
// interval is its length in four bytes, high byte first, and then its data without stuffed zeros.
typedef struct {
  int first, last, low_bit, refines;  // the band in zigzag order, and which of its bits are coded
  int components;                     // one bit for each
  int data_at, tables_at[3];          // in the clean copy; tables are by component
  int interval;                       // blocks between restarts; 0 if there are none
  int mcu_blocks, columns, rows;      // a scan of one component has MCUs of one block
  // The rest is for the GPU. Places count from the first of the file's.
  int image;
  int blocks;       // down to the window's last row
  int notes_at[3];  // by component: one int for each block of the window
  int history_at;   // the masks of the component's previous AC scan, or ABSENT
  int masks_at;     // its own, or ABSENT if no refinement follows
} Scan;

#ifndef __cplusplus
// Returns the number of scans, or 0 for a file that is irregular or does not fit.
int64_t list_scans(const uint8_t* data, int64_t size, const JpegHeader* header, uint8_t* clean,
                   int64_t room, Scan* scans);
#endif
