// The scans of progressive JPEGs, in two steps. `walk_scans` follows each scan of a whole group from
// code to code, and leaves a note for each block of the window. From those, `transform_scans` can
// decode each block of a wave on its own, so coefficients never reach global memory.
//
// The note of a first DC scan is the value. Any other is the position of the block's bits, or its
// complement for a block within a run of end-of-band codes.
#pragma once
#include "jpeg_idct.cuh"
#include "jpeg_script.h"

constexpr int STEP_BLOCKS = 32;  // one for each thread of a walk
constexpr int AC_BITS = 10, DC_BITS = 8, SCAN_ENTRIES = 1 << AC_BITS;

// Where an image's share of each array of ScanMemory begins.
typedef struct {
  i64 clean_at, notes_at, masks_at;
  int first_scan, scans;
} ScanImage;

struct ScanMemory {
  const ScanImage* images;
  const Scan* scans;
  const u8* clean;
  u16* tables;  // [scan][SCAN_ENTRIES]
  int* notes;
};

struct Walk {
  ScanMemory memory;
  // For each block, the AC coefficients that are not zero after a scan. They start as 0, and the
  // DC's bit says that one has been written, so scans need no fences to hand them on.
  volatile u64* masks;
  int* scans_begun;
  const JpegHeader* headers;
  const Image* images;
  Status* statuses;
};

// The codes of one scan. The value bits of an end-of-band code are the length of its run.
struct ScanCodes {
  const Scan& scan;
  const u8* clean;
  const u16* table;

  DEVICE Code search(int component, u32 bits) const {
    Code code = search_code(clean + scan.tables_at[component], !scan.first, bits, true);
    bool is_value = scan.first && code.advance() < Code::END_OF_BLOCK;
    bool too_large = code.value_bits() > (scan.refines ? 1 : 14 - scan.low_bit);
    return is_value && too_large ? Code{16 | Code::INVALID << 9} : code;
  }

  // A DC scan divides its table among the components.
  DEVICE u16 entry(int slot) const {
    int bits = scan.first ? AC_BITS : DC_BITS;
    int component = scan.first ? __ffs(scan.components) - 1 : slot >> DC_BITS;
    if (!(scan.components >> component & 1)) return 0;
    Code code = search(component, (u32)slot << (32 - bits));
    return code.length() - code.value_bits() <= bits ? code.entry : 0;
  }

  DEVICE Code dc(int component, u32 bits) const {
    Code code = {table[component << DC_BITS | bits >> (32 - DC_BITS)]};
    return code.entry ? code : search(component, bits);
  }

  DEVICE Code ac(u32 bits) const {
    Code code = {table[bits >> (32 - AC_BITS)]};
    return code.entry ? code : search(__ffs(scan.components) - 1, bits);
  }
};

// What all threads prepare for the one that walks, and what it leaves for them.
struct Step {
  // Rows are 17 words, for the sake of the banks. See `rank_zeros`.
  struct Ranks {
    u8 corrections[65], zeros, stop, unused;
  } ranks[STEP_BLOCKS];
  u8 components[STEP_BLOCKS];
  int notes[STEP_BLOCKS];
  u64 masks[STEP_BLOCKS];
};

// A refinement's runs count zeros, and each other coefficient on the way takes one bit. So this
// lists how many of those come before the first zero, the second and so on, and then in all.
DEVICE void rank_zeros(u64 history, int first, int last, Step::Ranks& ranks) {
  int zeros = 0, others = 0;
  for (int k = first; k <= last; k++) {
    int is_set = history >> k & 1;
    ranks.corrections[zeros + 1] = others;
    others += is_set, zeros += 1 - is_set;
  }
  ranks.corrections[zeros + 1] = others;
  ranks.zeros = zeros;
  // The last zero only completes the block if nothing follows it.
  ranks.stop = zeros + (history >> last & 1);
}

// Each method passes one block, and returns false if its codes are wrong.
struct ScanWalker {
  ScanCodes codes;
  BitReader<GlobalWords> reader;
  int first, last;
  int end;  // of the restart interval, in bits
  int until_restart, ended_blocks, predictions[3];

  DEVICE void restart() {
    reader.seek(end);
    end += 32 + 8 * reader.bits;
    reader.seek(reader.position + 32);
    until_restart = codes.scan.interval ? codes.scan.interval : codes.scan.blocks;
    ended_blocks = predictions[0] = predictions[1] = predictions[2] = 0;
  }

  DEVICE void skip(u32 count) {
    if (count < 32) reader.skip({count}); else reader.seek(reader.position + count);
  }

  DEVICE bool start_dc(int component, int& note) {
    Code code = codes.dc(component, reader.bits);
    int value = code.value(reader.bits);
    reader.skip(code);
#pragma unroll
    for (int c = 0; c < 3; c++) {
      if (c == component) value = predictions[c] += value;
    }
    note = value;
    return code.advance() != Code::INVALID && value >= -32767 && value <= 32767;
  }

  DEVICE bool end_band(Code code, u32 bits) {
    int extra = (1 << code.value_bits()) - 1;
    ended_blocks = extra + (bits >> (32 - code.length()) & extra);
    return code.advance() == Code::END_OF_BLOCK;
  }

  // In both loops the code that leaves the band is only looked at afterwards, which saves a branch.
  DEVICE bool start_ac(u64& mask) {
    int k = first - 1;
    u64 found = 0, newest = 0;
    u32 bits;
    Code code;
    do {
      found |= newest;
      code = codes.ac(bits = reader.bits);
      reader.skip(code);
      k += code.advance();
      newest = (u64)(code.value_bits() > 0) << (k & 63);
    } while (k < last);
    mask = k > last ? found : found | newest;
    return k == last || end_band(code, bits);
  }

  DEVICE bool refine_ac(const Step::Ranks& ranks, u64& mask) {
    int zeros = ranks.zeros, stop = ranks.stop, rank = 0, corrected = 0;
    u64 found = 0, newest = 0;
    u32 bits;
    Code code;
    do {
      found |= newest;
      code = codes.ac(bits = reader.bits);
      rank = min(rank + code.advance(), zeros + 1);
      int corrections = ranks.corrections[rank];
      skip(code.length() + corrections - corrected);
      corrected = corrections;
      newest = (u64)code.value_bits() << ((first - 1 + rank + corrections) & 63);
    } while (rank < stop);
    mask = rank > zeros ? found : found | newest;
    return rank <= zeros || end_band(code, bits);
  }

  DEVICE bool pass(Step& step, int count) {
    bool refines = codes.scan.refines;
    for (int i = 0; i < count; i++) {
      if (!until_restart) restart();
      until_restart--;
      step.notes[i] = ended_blocks ? ~reader.position : reader.position;
      bool is_valid = true;
      if (ended_blocks) {
        ended_blocks--;
        if (refines) skip(step.ranks[i].corrections[step.ranks[i].zeros + 1]);
      } else if (first) {
        is_valid = refines ? refine_ac(step.ranks[i], step.masks[i]) : start_ac(step.masks[i]);
      } else if (refines) {
        skip(1);
      } else {
        is_valid = start_dc(step.components[i], step.notes[i]);
      }
      if (!is_valid || reader.position > end) return false;
    }
    return true;
  }
};

// Which block of its component's window a scan's block is, or ABSENT.
DEVICE int place_in_window(const Scan& scan, const JpegHeader& h, const Image& image, int block,
                           int& component) {
  int mcu = block / scan.mcu_blocks, in_mcu = block % scan.mcu_blocks;
  int row = mcu / scan.columns, column = mcu % scan.columns, high, wide;
  for (component = 0;; component++) {
    high = component ? h.chroma_rows : h.luma_rows;
    wide = component ? h.chroma_columns : h.luma_columns;
    if (!(scan.components >> component & 1)) continue;
    if (in_mcu < high * wide) break;
    in_mcu -= high * wide;
  }
  if (scan.mcu_blocks > 1) row = row * high + in_mcu / wide, column = column * wide + in_mcu % wide;
  row -= image.first_mcu[0] * high, column -= image.first_mcu[1] * wide;
  int columns = image.mcu_count[1] * wide;
  return row >= 0 && column >= 0 && column < columns ? row * columns + column : ABSENT;
}

// One warp for each scan. A scan trails the one whose masks it needs. That one comes earlier in the
// list, so it has begun, and it writes all its masks even if it is damaged: no wait is for ever.
KERNEL(STEP_BLOCKS) walk_scans(Walk walk) {
  __shared__ u16 table[SCAN_ENTRIES];
  __shared__ Step step;
  __shared__ Scan scan;
  __shared__ int number;
  int t = threadIdx.x;
  // Thread blocks need not begin in the order of their indices.
  if (t == 0) number = atomicAdd(walk.scans_begun, 1);
  __syncthreads();
  copy_to_shared<STEP_BLOCKS>(walk.memory.scans[number], scan);
  const ScanImage own = walk.memory.images[scan.image];
  const u8* clean = walk.memory.clean + own.clean_at;
  ScanWalker walker = {{scan, clean, table}, {GlobalWords(clean)}, scan.first, scan.last};
  walker.end = 8 * scan.data_at;
  for (int i = t; (scan.first || !scan.refines) && i < SCAN_ENTRIES; i += STEP_BLOCKS) {
    walk.memory.tables[(i64)number * SCAN_ENTRIES + i] = table[i] = walker.codes.entry(i);
  }

  volatile u64* masks = walk.masks + own.masks_at;
  bool is_valid = true;
  for (int begin = 0; begin < scan.blocks; begin += STEP_BLOCKS) {
    int block = begin + t, component = 0, place = ABSENT;
    u64 history = 1;
    if (block < scan.blocks) {
      const Image& image = walk.images[scan.image];
      place = place_in_window(scan, walk.headers[scan.image], image, block, component);
      if (scan.history_at != ABSENT) {
        while (!(history = masks[scan.history_at + block])) __nanosleep(4000);
      }
    }
    step.components[t] = component, step.masks[t] = 0;
    __syncthreads();  // Threads wait for different times, and should do the next loop as one.
    if (scan.first && scan.refines) rank_zeros(history, scan.first, scan.last, step.ranks[t]);
    __syncthreads();
    if (t == 0 && is_valid) is_valid = walker.pass(step, min(scan.blocks - begin, STEP_BLOCKS));
    __syncthreads();
    if (block < scan.blocks && scan.masks_at != ABSENT) {
      masks[scan.masks_at + block] = history | step.masks[t];
    }
    if (place != ABSENT) {
      walk.memory.notes[own.notes_at + scan.notes_at[component] + place] = step.notes[t];
    }
  }
  if (!is_valid) walk.statuses[scan.image].bad_codes = 1;
}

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
