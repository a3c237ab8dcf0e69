// Follows the codes of a sequential scan without looking at their values, several at a time.
#pragma once
#include "jpeg_codes.cuh"

// How far one or more codes move: in bits (5 bits), and along the zigzag (6). No length means "not
// in the table". The bits above those are left over from the neighbours in the table's entry.
struct Step {
  u32 fields;
  static constexpr int END_OF_BLOCK = 63, ADVANCE = 63 << 5;
  // A valid code of this length has a value that the kernels refuse anyway.
  static constexpr int INVALID_LENGTH = 31;

  DEVICE int length() const { return fields & 31; }
};

// An entry has three steps for the same bits, at these shifts: all the AC codes that they show, the
// first AC code alone, and the DC code. The number of the DC code's value bits (4) lies below that.
constexpr int MANY_AC = 0, ONE_AC = 11, DC_SIZE = 22, ONE_DC = 26;
// All but the last code of a step advance at most this far, so it is clear when they end no block.
constexpr int LONGEST_LEAD = 7;

DEVICE u32 length_of(Code code) {
  return code.advance() == Code::INVALID ? Step::INVALID_LENGTH : code.length();
}

DEVICE u32 ac_step(Code code) {
  return length_of(code) | min(code.advance(), Step::END_OF_BLOCK) << 5;
}

DEVICE u32 entry_of_dc(Code code) {
  return code.value_bits() << DC_SIZE | (length_of(code) | 1 << 5) << ONE_DC;
}

// The step over all the codes that a short slot shows. Only the last one's value may lie beyond it.
DEVICE u32 many_codes(const u16* codes, int slot) {
  Code first = {codes[slot]};
  int length = length_of(first), advance = first.advance();
  while (length && length < SHORT_BITS && advance <= LONGEST_LEAD) {
    Code next = {codes[table_slot((u32)slot << (32 - SHORT_BITS + length))]};
    if (!next.entry || next.advance() == Code::INVALID) break;
    if (length + next.length() - next.value_bits() > SHORT_BITS) break;
    length += next.length(), advance = min(advance + next.advance(), Code::END_OF_BLOCK);
  }
  return ac_step({(u32)(length | advance << 9)});
}

DEVICE Code code_of_slot(const u8* table, bool is_dc, int slot) {
  bool is_short = slot < SHORT_ENTRIES;
  u32 bits = is_short ? (u32)slot << (32 - SHORT_BITS) : (u32)min(slot + LONG_BASE, 0xFFFF) << 16;
  Code code = search_code(table, is_dc, bits);
  bool too_long = is_short && code.advance() != Code::INVALID &&
                  code.length() - code.value_bits() > SHORT_BITS;
  return {too_long ? 0 : code.entry};
}

KERNEL(256) build_tables(Batch batch) {
  __shared__ u8 stored[2][16 + 256];
  __shared__ u16 codes[TABLE_ENTRIES];
  int index = blockIdx.x / 3, pair = blockIdx.x % 3;
  if (!batch.has_stream(index) || pair >= pair_count(batch.headers[index])) return;
  const u8* end = batch.file(index) + batch.images[index].file_size;
  for (int is_dc = 0; is_dc < 2; is_dc++) {
    const u8* table = file_table(batch, index, pair, is_dc);
    for (int i = threadIdx.x; i < sizeof stored[0]; i += 256) {
      stored[is_dc][i] = table + i < end ? table[i] : 0;
    }
  }
  __syncthreads();
  Tables& tables = batch.tables[index];
  for (int i = threadIdx.x; i < TABLE_ENTRIES; i += 256) {
    tables.ac_codes[pair][i] = codes[i] = code_of_slot(stored[0], false, i).entry;
  }
  __syncthreads();
  bool has_gaps = false;
  for (int i = threadIdx.x; i < TABLE_ENTRIES; i += 256) {
    u32 one = ac_step({codes[i]}), many = i < SHORT_ENTRIES ? many_codes(codes, i) : one;
    Code dc = code_of_slot(stored[1], true, i);
    tables.steps[pair][i] = many << MANY_AC | one << ONE_AC | entry_of_dc(dc);
    has_gaps |= !one || !dc.entry;
  }
  has_gaps = __syncthreads_or(has_gaps);
  if (threadIdx.x == 0) tables.has_gaps[pair] = has_gaps;
}

// An exit holds a state in its low half, and the number of blocks that ended in its high half.
// A state is: bits past the span's end (5 bits), zigzag position (6), twice the phase (5).
DEVICE u32 state_of(u32 exit) { return exit & 0xFFFF; }

// `Words` gives the stream's words from the start of one span's cell. Positions count from there.
//
// The slowest span of a wave is crossed dozens of times in turn, so a step has few instructions,
// and all its loads start together.
template <class Words>
struct Walker {
  // Which pair of tables a block uses is in these bits of `cycle`, as an offset in bytes.
  static constexpr int PAIR_AT = 13;
  static constexpr u32 PAIR_MASK = 3 << PAIR_AT;
  static_assert(1 << PAIR_AT == sizeof(u32) * TABLE_ENTRIES, "");

  const Batch& batch;
  int index;
  const u32* tables;
  u64 pairs = 0;  // two bits for each block of an MCU, repeated: which pair of tables it uses
  int period;     // of `pairs`, in bits
  bool has_gaps = false;

  Words words;
  int position, end;
  u32 bits;                // the 32 at `position`
  u32 cycle;               // a window of `pairs` that moves on with each block
  int zigzag;              // times 32, as it lies in a step
  int kind;                // the shift of the next step in its entry
  u32 entry, low, high;    // loaded for the next step: its entry, and the words that follow `bits`

  DEVICE Walker(const Batch& batch, int index, const u32* tables)
      : batch(batch), index(index), tables(tables) {
    const JpegHeader& h = batch.headers[index];
    // With one pair of tables a wrong phase would never be noticed, but then it is not needed.
    period = pair_count(h) == 1 ? 2 : 2 * blocks_per_mcu(h);
#pragma unroll 1
    for (int bit = 0; bit < period; bit += 2) pairs |= h.pair[component_of(h, bit / 2)] << bit;
#pragma unroll 1
    for (int filled = period; filled < 64; filled *= 2) pairs |= pairs << filled;
#pragma unroll 1
    for (int pair = 0; pair < pair_count(h); pair++) has_gaps |= batch.tables[index].has_gaps[pair];
  }

  // The state at the start of the block of this number.
  DEVICE u32 before_block(int block) const { return 2 * block % period << 11; }

  DEVICE void enter(Words cell, int begin, int until, u32 state) {
    words = cell, position = begin + (state & 31), end = until;
    bits = __funnelshift_l(words[(position >> 5) + 1], words[position >> 5], position);
    cycle = pairs >> ((state >> 11) + PAIR_AT * (period - 1)) % period;
    zigzag = state & Step::ADVANCE, kind = zigzag ? ONE_AC : ONE_DC;
    load();
  }

  // Being volatile keeps the compiler from putting the loads off until the next step needs them.
  DEVICE void load() {
    u32 offset = (cycle & PAIR_MASK) | sizeof(u32) * table_slot(bits);
    entry = *(const volatile u32*)((const u8*)tables + offset);
    high = words[(position >> 5) + 1], low = words[(position >> 5) + 2];
  }

  // Finds the entry of a code that is too long for the table.
  DEVICE void search() {
    const u8* table = file_table(batch, index, cycle >> PAIR_AT & 3, !zigzag);
    Code code = search_code(table, !zigzag, bits);
    entry = zigzag ? ac_step(code) << ONE_AC : entry_of_dc(code);
    kind = zigzag ? ONE_AC : ONE_DC;
  }

  DEVICE Step next() const { return {entry >> kind}; }

  // Returns whether the step ended a block.
  DEVICE bool take(Step step) {
    // Funnel shifts use the low five bits of their count, which in a step are the length.
    bits = __funnelshift_l(__funnelshift_l(low, high, position), bits, step.fields);
    position += step.length();
    zigzag += step.fields & Step::ADVANCE;
    bool ended = zigzag >= 64 << 5;
    // Several codes must neither reach into the next block nor into the next span.
    bool is_tight = (zigzag >= (64 - LONGEST_LEAD) << 5) | (position > end - SHORT_BITS);
    kind = ended ? ONE_DC : is_tight ? ONE_AC : MANY_AC;
    cycle = ended ? __funnelshift_r(cycle, cycle >> (32 - period), 2) : cycle;
    zigzag = ended ? 0 : zigzag;
    load();
    return ended;
  }

  // Up to the end of the span. The function must `take` the step that it is given.
  template <class Function>
  DEVICE void for_each_step(Function function) {
    while (has_gaps && position < end) {
      if (!next().length()) search();
      function(next());
    }
    while (position < end) function(next());
  }

  // Decodes one span from `state`, and returns its exit.
  DEVICE u32 cross(Words cell, int begin, int until, u32 state) {
    enter(cell, begin, until, state);
    u32 blocks = 0;
    for_each_step([&](Step step) { blocks += take(step); });
    return (position - end) | zigzag | ((state >> 11) + 2 * blocks) % period << 11 | blocks << 16;
  }
};
