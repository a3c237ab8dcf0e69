// Finds where every 8x8 block starts, by self-synchronising parallel Huffman decoding
// (Weissenberger and Schmidt, arXiv 2111.09219).
//
// The stream is cut into spans. A thread that decodes its span from a guessed state soon falls
// into step with the true sequence of codes, so its exit state is usually right. Each span is
// decoded again from its predecessor's exit until nothing changes. Every round settles at least
// one more span and every code consumes at least one bit, so no input can make a loop spin.
#pragma once
#include "jpeg_codes.cuh"

// The stream is cut at every multiple of SPAN_BYTES and at every restart marker. So segment s
// starts at span `segment_starts[s] / SPAN_BYTES + s`, and no list of spans is needed.
struct Spans {
  const int* segment_starts;
  int segments, count;

  DEVICE Spans(const Batch& batch, int index)
      : segment_starts(batch.segment_starts + batch.first(SEGMENTS, index)),
        segments(batch.images[index].segments),
        count(first_of(segments)) {}

  DEVICE int first_of(int segment) const { return segment_starts[segment] / SPAN_BYTES + segment; }
};

struct Span {
  int segment, begin, end, segment_end;  // in bits
  bool starts_segment;

  DEVICE Span(const Spans& spans, int span) {
    segment = 0;
    for (int high = spans.segments; high - segment > 1;) {
      int middle = (segment + high) / 2;
      if (spans.first_of(middle) <= span) segment = middle; else high = middle;
    }
    int cell = (span - segment) * SPAN_BITS;
    starts_segment = span == spans.first_of(segment);
    segment_end = 8 * spans.segment_starts[segment + 1];
    begin = max(cell, 8 * spans.segment_starts[segment]);
    end = min(cell + SPAN_BITS, segment_end);
  }
};

// An exit holds a state in its low half, and the number of blocks that ended in its high half.
// A state is: bits past the span's end (5 bits), zigzag position (6), twice the phase (5).
DEVICE u32 state_of(u32 exit) { return exit & 0xFFFF; }

// Follows the codes of one image without looking at their values.
template <class Words>
struct Walker {
  const Batch& batch;
  int index;
  const u16* tables;
  u32 pairs = 0;  // two bits for each block of an MCU: which pair of tables it uses
  int period;     // of the phase, which is the bit position in `pairs`
  BitReader<Words> reader;
  int zigzag, phase, table;

  DEVICE Walker(const Batch& batch, int index, const u16* tables, Words words)
      : batch(batch), index(index), tables(tables), reader{words} {
    const JpegHeader& h = batch.headers[index];
    // With one pair of tables a wrong phase would never be noticed, but then it is not needed.
    period = pair_count(h) == 1 ? 2 : 2 * blocks_per_mcu(h);
#pragma unroll 1
    for (int bit = 0; bit < period; bit += 2) pairs |= h.pair[component_of(h, bit / 2)] << bit;
  }

  DEVICE void enter(int begin, u32 state) {
    reader.seek(begin + (state & 31));
    zigzag = state >> 5 & 63, phase = state >> 11;
    table = dc_table(phase) + (zigzag ? TABLE_ENTRIES : 0);
  }

  DEVICE int dc_table(int phase) const { return (pairs >> phase & 3) * 2 * TABLE_ENTRIES; }

  DEVICE Code look_up() const { return {tables[table + table_slot(reader.bits)]}; }

  DEVICE Code search() const {
    return search_code(file_table(batch, index, pairs >> phase & 3, !zigzag), !zigzag, reader.bits);
  }

  // Returns whether the code ended a block. The empty code moves nothing.
  DEVICE bool step(Code code) {
    int next_phase = phase + 2 == period ? 0 : phase + 2;
    reader.skip(code);
    zigzag += code.advance();
    bool ended = zigzag >= 64;
    table = ended ? dc_table(next_phase) : table | TABLE_ENTRIES;
    zigzag = ended ? 0 : zigzag;
    phase = ended ? next_phase : phase;
    return ended;
  }

  // Decodes one span from `state`, and returns its exit.
  DEVICE u32 cross(int begin, int end, u32 state) {
    enter(begin, state);
    u32 blocks = 0;
    while (reader.position < end) {
      // The inner loop has a single branch, and starts the next look-up before it.
      Code code, upcoming = look_up();
      do {
        code = upcoming;
        blocks += step(code);
        upcoming = look_up();
      } while ((code.entry != 0) & (reader.position < end));
      if (!code.entry) blocks += step(search());
    }
    return (reader.position - end) | zigzag << 5 | phase << 11 | blocks << 16;
  }
};

// One chunk of the stream in shared memory. Reading it from global memory instead would stall a
// whole warp on nearly every code, because its lanes refill at different times.
struct SharedWords {
  const u32* padded;

  // One word of padding per 32 keeps the threads' spans in different banks.
  static DEVICE int slot(int i) { return i + (i >> 5); }
  DEVICE u32 operator[](int i) const { return padded[slot(i)]; }
};

struct Chunk {
  SharedWords words;
  const u16* tables;
  int origin;  // the bit position of words[0]

  // All threads of the block must construct it.
  DEVICE Chunk(const Batch& batch, int index, const Spans& spans, int first) {
    // The words follow the tables. The address of a static array would be worked out anew, from
    // a slow special register, inside the decoding loop.
    DYNAMIC_SHARED(shared_tables);
    int table_quads = pair_count(batch.headers[index]) * 2 * TABLE_ENTRIES / 8;
    u32* padded = (u32*)(shared_tables + table_quads);
    int last = min(first + CHUNK_SPANS, spans.count) - 1;
    origin = Span(spans, first).begin / SPAN_BITS * SPAN_BITS;
    int quads = ceil_div(Span(spans, last).end - origin, 128) + 1;
    const uint4* stream = (const uint4*)(GlobalWords(batch, index).words + origin / 32);
#pragma unroll 4
    for (int i = threadIdx.x; i < quads; i += CHUNK_SPANS) {
      uint4 quad = stream[i];
      u32* out = padded + SharedWords::slot(4 * i);
      out[0] = big_endian(quad.x), out[1] = big_endian(quad.y);
      out[2] = big_endian(quad.z), out[3] = big_endian(quad.w);
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < table_quads; i += CHUNK_SPANS) {
      shared_tables[i] = ((const uint4*)tables_of(batch, index))[i];
    }
    words = {padded};
    tables = (const u16*)shared_tables;
    __syncthreads();
  }
};

// Makes the spans of each chunk agree with each other. Thanks to a run-up through the end of the
// previous chunk, they nearly always agree with that too, and `stitch` has nothing to redo.
KERNEL(CHUNK_SPANS) synchronise(Batch batch) {
  struct Task { int begin; u16 bits, state; };
  __shared__ Task tasks[CHUNK_SPANS];
  __shared__ u32 exits[CHUNK_SPANS];
  __shared__ u16 queue[CHUNK_SPANS];
  __shared__ int queued;
  int t = threadIdx.x, number, index = batch.locate(CHUNKS, number);
  if (!batch.has_stream(index)) return;
  Spans spans(batch, index);
  if (number * OWN_SPANS >= spans.count) return;
  int run_up = number ? CHUNK_SPANS - OWN_SPANS : 0, first = number * OWN_SPANS - run_up;
  int live = min(spans.count - first, run_up + OWN_SPANS);
  Chunk chunk(batch, index, spans, first);
  Span span(spans, first + min(t, live - 1));
  tasks[t] = {span.begin - chunk.origin, (u16)(span.end - span.begin), 0};
  queue[t] = t;
  Walker<SharedWords> walker(batch, index, chunk.tables, chunk.words);

  // Later rounds have few spans left; the queue packs them into few warps.
  for (int pending = live; pending;) {
    if (t < pending) {
      Task task = tasks[queue[t]];
      exits[queue[t]] = walker.cross(task.begin, task.begin + task.bits, task.state);
    }
    if (t == 0) queued = 0;
    __syncthreads();
    bool stale = t > 0 && t < live && !span.starts_segment &&
                 state_of(exits[t - 1]) != tasks[t].state;
    if (stale) {
      tasks[t].state = state_of(exits[t - 1]);
      queue[atomicAdd(&queued, 1)] = t;
    }
    pending = __syncthreads_count(stale);
  }
  u32* image_exits = batch.exits + batch.first(CHUNKS, index) * CHUNK_SPANS;
  if (t >= run_up && t < live) image_exits[first + t] = exits[t];
  if (t == run_up) batch.chunk_entries[blockIdx.x] = tasks[t].state;
}

constexpr int IMAGE_THREADS = 256;

// Makes the chunks of one image agree with each other, then numbers its blocks.
KERNEL(IMAGE_THREADS) stitch(Batch batch) {
  DYNAMIC_SHARED(tables);
  int index = blockIdx.x;
  if (!batch.has_stream(index)) return;
  Spans spans(batch, index);
  i64 first_chunk = batch.first(CHUNKS, index);
  u32* exits = batch.exits + first_chunk * CHUNK_SPANS;
  u32* entries = batch.chunk_entries + first_chunk;
  int chunks = ceil_div(spans.count, OWN_SPANS);
  int table_quads = chunks > 1 ? pair_count(batch.headers[index]) * 2 * TABLE_ENTRIES / 8 : 0;
  for (int i = threadIdx.x; i < table_quads; i += IMAGE_THREADS) {
    tables[i] = ((const uint4*)tables_of(batch, index))[i];
  }

  Walker<GlobalWords> walker(batch, index, (const u16*)tables, GlobalWords(batch, index));

  // Neighbouring chunks go to different warps, which then do not wait for each other.
  constexpr int WARPS = IMAGE_THREADS / 32;
  int lane_major = threadIdx.x % 32 * WARPS + threadIdx.x / 32;
  for (int base = 1; base < chunks; base += IMAGE_THREADS) {
    int chunk = base + lane_major, first = chunk * OWN_SPANS;
    while (true) {
      u32 state = chunk < chunks ? state_of(exits[first - 1]) : 0;
      bool stale = chunk < chunks && state != entries[chunk];
      if (!__syncthreads_or(stale)) break;
      if (stale) entries[chunk] = state;
      for (int s = first; stale && s < min(first + OWN_SPANS, spans.count); s++) {
        Span span(spans, s);
        if (span.starts_segment) break;
        u32 exit = walker.cross(span.begin, span.end, state);
        state = state_of(exit);
        stale = state != state_of(exits[s]);
        exits[s] = exit;
      }
      __syncthreads();
    }
  }

  u32* blocks_before = batch.blocks_before + first_chunk * CHUNK_SPANS;
  for (u32 s = threadIdx.x, done = 0, total; s - threadIdx.x < spans.count; s += IMAGE_THREADS) {
    u32 before = exclusive_sum<IMAGE_THREADS>(s < spans.count ? exits[s] >> 16 : 0, total);
    if (s < spans.count) blocks_before[s] = done + before;
    done += total;
  }
}

DEVICE u32& dc_sum(const Batch& batch, int index, int component, int span) {
  i64 chunk = batch.first(CHUNKS, index) + span / CHUNK_SPANS;
  return batch.dc_sums[(chunk * 3 + component) * CHUNK_SPANS + span % CHUNK_SPANS];
}

// Decodes each span from its true state, down to the last row that the window needs. Records the
// blocks of the window's rows and the span's DC sums, and flags what libjpeg would have to repair.
KERNEL(CHUNK_SPANS) find_blocks(Batch batch) {
  int number, index = batch.locate(CHUNKS, number);
  if (!batch.has_stream(index)) return;
  Spans spans(batch, index);
  if (number * CHUNK_SPANS >= spans.count) return;
  const JpegHeader& h = batch.headers[index];
  const Image& image = batch.images[index];
  int s = number * CHUNK_SPANS + threadIdx.x, own = min(s, spans.count - 1);
  Span span(spans, own);
  i64 first_span = batch.first(CHUNKS, index) * CHUNK_SPANS;
  const u32* blocks_before = batch.blocks_before + first_span;

  int mcu_blocks = blocks_per_mcu(h), row_blocks = image.mcus[1] * mcu_blocks;
  int wanted = image.first_mcu[0] * row_blocks, stop = wanted + image.mcu_count[0] * row_blocks;
  int segment_blocks = h.restart_interval * mcu_blocks, block = span.segment * segment_blocks;
  if (segment_blocks) stop = min(stop, block + segment_blocks);
  block += blocks_before[own] - blocks_before[spans.first_of(span.segment)];
  bool needed = s < spans.count && block < stop && stop > wanted;

  int luma = 0, blue = 0, red = 0;
  if (__syncthreads_or(needed)) {
    Chunk chunk(batch, index, spans, number * CHUNK_SPANS);
    if (needed) {
      u32 state = span.starts_segment ? 0 : state_of(batch.exits[first_span + s - 1]);
      Walker<SharedWords> walker(batch, index, chunk.tables, chunk.words);
      walker.enter(span.begin - chunk.origin, state);
      BlockStart* starts = batch.starts + batch.first(STARTS, index);
      int end = span.end - chunk.origin, segment_end = span.segment_end - chunk.origin;
      int in_mcu = block % mcu_blocks, blue_from = luma_blocks(h);
      int red_from = blue_from + chroma_blocks(h);
      bool damaged = false;
      while (walker.reader.position < end) {
        Code code = walker.look_up();
        if (!code.entry) code = walker.search();
        if (walker.zigzag == 0) {
          int difference = code.value(walker.reader.bits);
          int dc = in_mcu < blue_from ? luma += difference
                   : in_mcu < red_from ? blue += difference : red += difference;
          int position = chunk.origin + walker.reader.position + code.length();
          if (block >= wanted) starts[block - wanted] = {position, (u16)dc, (u16)code.length()};
        }
        if (walker.step(code)) {
          damaged |= code.advance() == Code::INVALID;
          in_mcu = in_mcu + 1 == mcu_blocks ? 0 : in_mcu + 1;
          if (++block == stop) break;
        }
      }
      bool ran_out = span.end == span.segment_end && block < stop;
      if (damaged || ran_out || walker.reader.position > segment_end) {
        batch.statuses[index].bad_codes = 1;
      }
    }
  }
  dc_sum(batch, index, 0, s) = luma;
  dc_sum(batch, index, 1, s) = blue;
  dc_sum(batch, index, 2, s) = red;
}

// Replaces each span's DC sum by the sum over all earlier spans.
KERNEL(IMAGE_THREADS) accumulate_dc(Batch batch) {
  int index = blockIdx.x / 3, component = blockIdx.x % 3;
  if (!batch.has_stream(index) || component >= batch.headers[index].components) return;
  int count = Spans(batch, index).count;
  for (u32 s = threadIdx.x, done = 0, total; s - threadIdx.x < count; s += IMAGE_THREADS) {
    u32 own = s < count ? dc_sum(batch, index, component, s) : 0;
    u32 before = exclusive_sum<IMAGE_THREADS>(own, total);
    if (s < count) dc_sum(batch, index, component, s) = done + before;
    done += total;
  }
}
