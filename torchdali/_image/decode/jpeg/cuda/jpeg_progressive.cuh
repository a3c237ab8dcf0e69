// One thread takes one block of a progressive JPEG through all its scans, and on to samples.
#pragma once
#include "jpeg_idct.cuh"
#include "jpeg_scan_codes.cuh"

// `walk_scans` has followed the same codes as these two, so they are valid and end in the scan.
DEVICE void start_band(const ScanCodes& codes, int note, Coefficients coefficients) {
  if (note < 0) return;
  BitReader<GlobalWords> reader = {GlobalWords(codes.clean)};
  reader.seek(note);
  int last = codes.scan.last, unit = 1 << codes.scan.low_bit;
  for (int k = codes.scan.first - 1; k < last;) {
    Code code = codes.ac(reader.bits);
    k += code.advance();
    if (k <= last) coefficients[k] = code.value(reader.bits) * unit;
    reader.skip(code);
  }
}

// It goes by coefficients and not by codes, so that the threads of a warp stay together.
DEVICE void refine_band(const ScanCodes& codes, int note, Coefficients coefficients) {
  BitReader<GlobalWords> reader = {GlobalWords(codes.clean)};
  reader.seek(note < 0 ? ~note : note);
  int last = codes.scan.last, unit = 1 << codes.scan.low_bit;
  int zeros_ahead = note < 0 ? Code::END_OF_BLOCK : 0, value = 0;
  for (int k = codes.scan.first; k <= last; k++) {
    if (!zeros_ahead) {
      Code code = codes.ac(reader.bits);
      zeros_ahead = code.advance(), value = code.value(reader.bits) * unit;
      reader.skip(code);
    }
    if (int known = coefficients[k]) {
      if (reader.bits >> 31) coefficients[k] = known + (known < 0 ? -unit : unit);
      reader.skip({1});
    } else if (!--zeros_ahead) {
      coefficients[k] = value;
    }
  }
}

struct ScanBatch {
  Batch batch;
  ScanMemory memory;  // its images start with the wave's first
};

KERNEL(IDCT_TILE) transform_scans(ScanBatch both) {
  __shared__ u32 words[32 * IDCT_TILE];
  __shared__ uint4 table[SCAN_ENTRIES / 8];
  __shared__ int quant[64];
  static_assert(SCAN_ENTRIES / 8 == IDCT_TILE, "each thread copies one element of the table");
  const Batch& batch = both.batch;
  const ScanMemory& memory = both.memory;
  int t = threadIdx.x, tile, index = batch.locate(SCAN_TILES, tile);
  if (batch.statuses[index].bad_codes) return;
  int component = split_tile(batch, index, tile);
  Coefficients coefficients = {words + t};
  prepare_tile(batch, index, component, quant, coefficients);

  const ScanImage own = memory.images[index];
  const Image& image = batch.images[index];
  Plane plane(batch, index, component);
  int block = tile * IDCT_TILE + t, row = block / plane.columns, column = block % plane.columns;
  for (int number = own.first_scan; number < own.first_scan + own.scans; number++) {
    const Scan& scan = memory.scans[number];
    if (!(scan.components >> component & 1)) continue;
    if (scan.first) {
      __syncthreads();
      table[t] = ((const uint4*)(memory.tables + (i64)number * SCAN_ENTRIES))[t];
      __syncthreads();
    }
    // A scan of one component leaves out the blocks that only fill up an MCU.
    bool is_inside = row + image.first_mcu[0] * plane.mcu_rows < scan.rows &&
                     column + image.first_mcu[1] * plane.mcu_columns < scan.columns;
    if (row >= plane.rows || (scan.mcu_blocks == 1 && !is_inside)) continue;
    int note = memory.notes[own.notes_at + scan.notes_at[component] + block];
    ScanCodes codes = {scan, memory.clean + own.clean_at, (const u16*)table};
    if (scan.first) {
      if (scan.refines) refine_band(codes, note, coefficients);
      else start_band(codes, note, coefficients);
    } else if (scan.refines) {
      coefficients[0] |= (codes.clean[note >> 3] >> (~note & 7) & 1) << scan.low_bit;
    } else {
      coefficients[0] = note * (1 << scan.low_bit);
    }
  }
  if (row < plane.rows) transform(coefficients, quant, plane, row, column, batch.statuses[index]);
}
