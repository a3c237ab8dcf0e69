// The scans of progressive JPEGs, in two steps. `walk_scans` follows each scan of a group from code
// to code, and leaves a note for each block of the window. From those, `transform_scans` can decode
// each block of a wave on its own, so coefficients never reach global memory.
//
// The note of a first DC scan is the value. Any other is the position of the block's bits, or its
// complement for a block within a run of end-of-band codes.
#pragma once
#include "jpeg_codes.cuh"
#include "jpeg_script.h"

constexpr int AC_BITS = 10, DC_BITS = 8, SCAN_ENTRIES = 1 << AC_BITS;
// The entry of a code that is too long for the table. It has no length, and leaves every band.
constexpr u32 UNKNOWN_CODE = 126 << 9;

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
    if (!(scan.components >> component & 1)) return UNKNOWN_CODE;
    Code code = search(component, (u32)slot << (32 - bits));
    return code.length() - code.value_bits() <= bits ? code.entry : UNKNOWN_CODE;
  }

  DEVICE Code dc(int component, u32 bits) const {
    Code code = {table[component << DC_BITS | bits >> (32 - DC_BITS)]};
    return code.entry != UNKNOWN_CODE ? code : search(component, bits);
  }

  DEVICE Code ac(u32 bits) const {
    Code code = {table[bits >> (32 - AC_BITS)]};
    return code.entry != UNKNOWN_CODE ? code : search(__ffs(scan.components) - 1, bits);
  }
};
