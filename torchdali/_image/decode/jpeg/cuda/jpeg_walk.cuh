// Follows the scans of progressive JPEGs, with one warp for each.
//
// A scan is serial, so its speed is the length of the chain from one code to the next. All threads
// follow that chain alike, which costs no more than if one did. Between its links they work side by
// side on tables, so that a link is one read of shared memory, or two in a refinement.
#pragma once
#include "jpeg_scan_codes.cuh"

constexpr int WALK_THREADS = 32;
constexpr int STRETCH_BITS = 1024;
constexpr int MOST_CODE_BITS = 128;  // with its value and its correction bits

struct Walk {
  ScanMemory memory;
  // For each block, the AC coefficients that are not zero after a scan. They start as 0, and the
  // DC's bit says that one has been written, so scans need no fences to hand them on.
  volatile u64* masks;
  i64 scans;
  int* scans_begun;
  const JpegHeader* headers;
  const Image* images;
  Status* statuses;
};

// A refinement's runs count zeros, and each other coefficient on the way takes a correction bit.
// It has 17 words, so that threads write to different banks.
struct Ranks {
  u8 corrections[65];  // up to the nth zero, and after the last of those up to the end of the band
  u8 end;              // the n that stands for the end
  u8 stop;             // the least n that completes the block
  u8 all_corrections;

  DEVICE void fill(u64 history, int first, int last) {
    int rank = 1, others = corrections[0] = 0;
    for (int k = first; k <= last; k++) {
      int is_set = history >> k & 1;
      corrections[rank] = others;
      others += is_set, rank += 1 - is_set;
    }
    corrections[rank] = all_corrections = others;
    end = rank, stop = rank - 1 + (history >> last & 1);
  }
};

struct WalkTables {
  // The code that would start at each bit of a stretch of the scan. Beyond it they are unknown.
  u16 stretch[STRETCH_BITS + MOST_CODE_BITS];
  u16 codes[SCAN_ENTRIES];
  Ranks ranks[WALK_THREADS];
  u8 components[WALK_THREADS];
};

enum ScanKind { FIRST_DC, REFINING_DC, FIRST_AC, REFINING_AC };

// The methods that pass a block return false if its codes are wrong.
struct ScanWalker {
  WalkTables& tables;
  ScanCodes codes;
  int first, last;
  int end;  // of the restart interval, in bits
  int position, stretch_at, until_restart, ended_blocks, predictions[3];

  DEVICE u32 peek(int at) const {
    GlobalWords words(codes.clean);
    return __funnelshift_l(words[(at >> 5) + 1], words[at >> 5], at);
  }

  DEVICE void restart() {
    position = end + 32;
    end = position + 8 * peek(end);
    until_restart = codes.scan.interval ? codes.scan.interval : codes.scan.blocks;
    ended_blocks = predictions[0] = predictions[1] = predictions[2] = 0;
  }

  // Makes sure that the stretch includes this bit.
  DEVICE void reach(int at) {
    if (at < stretch_at + STRETCH_BITS) return;
    stretch_at = at & -32;
    GlobalWords words(codes.clean + (stretch_at >> 3));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < STRETCH_BITS / 32; i++) {
      u32 bits = __funnelshift_l(words[i + 1], words[i], threadIdx.x);
      tables.stretch[32 * i + threadIdx.x] = tables.codes[bits >> (32 - AC_BITS)];
    }
    __syncthreads();
  }

  DEVICE bool start_dc(int component, int& value) {
    u32 bits = peek(position);
    Code code = codes.dc(component, bits);
    position += code.length(), value = code.value(bits);
#pragma unroll
    for (int c = 0; c < 3; c++) {
      if (c == component) value = predictions[c] += value;
    }
    return code.advance() != Code::INVALID && value >= -32767 && value <= 32767;
  }

  // `rank` counts the zeros that the block's codes have passed. In a first scan, all are zeros.
  template <bool REFINES, bool KEEPS_MASKS>
  DEVICE bool pass_band(const Ranks& ranks, u64& found) {
    int band_end = REFINES ? ranks.end : last - first + 2;
    int stop = REFINES ? ranks.stop : band_end - 1;
    reach(position);
    // The next code is at `at + corrections` in the stretch.
    int at = position - stretch_at, rank = 0, corrections = 0, earlier_rank, earlier_corrections;
    u64 newest = 0;
    Code code;
    auto take = [&](Code next) {
      code = next, earlier_rank = rank, earlier_corrections = corrections;
      at += code.length(), rank += code.advance();
      if (REFINES) corrections = ranks.corrections[rank = min(rank, band_end)];
      if (KEEPS_MASKS) {
        found |= newest;
        newest = (u64)(code.value_bits() > 0) << ((first - 1 + rank + corrections) & 63);
      }
    };
    do {
      // All that is rare ends this loop, so it needs no other branch.
      do take({tables.stretch[at + corrections]}); while (rank < stop);
      if (code.entry != UNKNOWN_CODE) break;
      rank = earlier_rank, corrections = earlier_corrections;
      int code_at = stretch_at + at + corrections;
      reach(code_at);
      at = code_at - stretch_at - corrections;
      take(codes.ac(peek(code_at)));
    } while (rank < stop);
    position = stretch_at + at + corrections;
    if (rank < band_end) {
      found |= newest;
      return true;
    }
    if (int size = code.value_bits()) {
      u32 bits = peek(stretch_at + at + earlier_corrections - size);
      ended_blocks = (1 << size) - 1 + (bits >> (32 - size));
    }
    return code.advance() == Code::END_OF_BLOCK;
  }

  // Passes some blocks. Each thread gets the note of one, and its new coefficients in `mask`.
  template <ScanKind KIND, bool KEEPS_MASKS = false>
  DEVICE bool pass(int count, int& own_note, u64& mask) {
#pragma unroll 1
    for (int i = 0; i < count; i++, until_restart--) {
      if (!until_restart) restart();
      int note = position;
      u64 found = 0;
      if (KIND == FIRST_DC) {
        if (!start_dc(tables.components[i], note)) return false;
      } else if (KIND == REFINING_DC) {
        position++;
      } else if (ended_blocks) {
        ended_blocks--, note = ~note;
        if (KIND == REFINING_AC) position += tables.ranks[i].all_corrections;
      } else if (!pass_band<KIND == REFINING_AC, KEEPS_MASKS>(tables.ranks[i], found)) {
        return false;
      }
      if (position > end) return false;
      if (i == threadIdx.x) own_note = note, mask |= KEEPS_MASKS ? found : 0;
    }
    return true;
  }

  DEVICE bool pass_any(int count, int& note, u64& mask) {
    bool refines = codes.scan.refines;
    if (!first) {
      return refines ? pass<REFINING_DC>(count, note, mask) : pass<FIRST_DC>(count, note, mask);
    }
    if (!refines) return pass<FIRST_AC, true>(count, note, mask);
    // The last refinement is usually the longest scan, and nothing needs its masks.
    return codes.scan.masks_at == ABSENT ? pass<REFINING_AC>(count, note, mask)
                                         : pass<REFINING_AC, true>(count, note, mask);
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

DEVICE void walk_scan(const Walk& walk, int number) {
  __shared__ WalkTables tables;
  __shared__ Scan scan;
  int t = threadIdx.x;
  copy_to_shared<WALK_THREADS>(walk.memory.scans[number], scan);
  const ScanImage own = walk.memory.images[scan.image];
  ScanCodes codes = {scan, walk.memory.clean + own.clean_at, tables.codes};
  for (int i = t; (scan.first || !scan.refines) && i < SCAN_ENTRIES; i += WALK_THREADS) {
    walk.memory.tables[(i64)number * SCAN_ENTRIES + i] = tables.codes[i] = codes.entry(i);
  }
  for (int i = t; i < MOST_CODE_BITS; i += WALK_THREADS) {
    tables.stretch[STRETCH_BITS + i] = UNKNOWN_CODE;
  }
  ScanWalker walker = {tables, codes, scan.first, scan.last, 8 * scan.data_at, 0, -STRETCH_BITS};

  volatile u64* masks = walk.masks + own.masks_at;
  bool is_valid = true;
  for (int begin = 0; begin < scan.blocks; begin += WALK_THREADS) {
    int block = begin + t, component = 0, place = ABSENT, note = 0;
    u64 mask = 1;
    if (block < scan.blocks) {
      const Image& image = walk.images[scan.image];
      place = place_in_window(scan, walk.headers[scan.image], image, block, component);
      if (scan.history_at != ABSENT) {
        while (!(mask = masks[scan.history_at + block])) __nanosleep(4000);
      }
    }
    __syncthreads();
    tables.components[t] = component;
    if (scan.first && scan.refines) tables.ranks[t].fill(mask, scan.first, scan.last);
    __syncthreads();
    is_valid = is_valid && walker.pass_any(min(scan.blocks - begin, WALK_THREADS), note, mask);
    if (block < scan.blocks && scan.masks_at != ABSENT) masks[scan.masks_at + block] = mask;
    if (place != ABSENT) walk.memory.notes[own.notes_at + scan.notes_at[component] + place] = note;
  }
  if (t == 0 && !is_valid) walk.statuses[scan.image].bad_codes = 1;
}

// A scan trails the one whose masks it needs. That one comes earlier in the list, so it has begun,
// and it writes all its masks even if it is damaged. So no wait lasts for ever.
KERNEL(WALK_THREADS) walk_scans(Walk walk) {
  __shared__ int number;
  while (true) {
    if (threadIdx.x == 0) number = atomicAdd(walk.scans_begun, 1);
    __syncthreads();
    if (number >= walk.scans) return;
    walk_scan(walk, number);
    __syncthreads();
  }
}
