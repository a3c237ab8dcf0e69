// Finds where every 8x8 block starts, by self-synchronising parallel Huffman decoding
// (Weissenberger and Schmidt, arXiv 2111.09219).
//
// The stream is cut into spans. A thread that decodes its span from a guessed state soon falls
// into step with the true sequence of codes, so its exit state is usually right. Each span is
// decoded again from its predecessor's exit until nothing changes. Every round settles at least
// one more span and every code consumes at least one bit, so no input can make a loop spin.
#pragma once
#include "jpeg_steps.cuh"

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
  int segment, cell;            // the cell is the multiple of SPAN_BITS at or before the span
  int begin, end, segment_end;  // in bits, from the cell
  bool starts_segment;

  DEVICE Span(const Spans& spans, int span) {
    segment = 0;
    for (int high = spans.segments; high - segment > 1;) {
      int middle = (segment + high) / 2;
      if (spans.first_of(middle) <= span) segment = middle; else high = middle;
    }
    cell = (span - segment) * SPAN_BITS;
    starts_segment = span == spans.first_of(segment);
    segment_end = 8 * spans.segment_starts[segment + 1] - cell;
    begin = max(0, 8 * spans.segment_starts[segment] - cell);
    end = min(SPAN_BITS, segment_end);
  }

  DEVICE GlobalWords words(const Batch& batch, int index) const {
    GlobalWords stream(batch, index);
    stream.words += cell / 32;
    return stream;
  }
};

// A span's cell of the stream in shared memory. Each thread has a column, so that a warp's loads
// are in different banks. Loads from global memory would each touch 32 cache lines.
struct SharedWords {
  const volatile u32* column;
  DEVICE u32 operator[](int i) const { return column[i * CHUNK_SPANS]; }
};

// An image's tables of steps in shared memory, and after them a cell for each thread.
struct Chunk {
  const u32* tables;
  u32* cells;

  // All threads of the block must construct it, and then meet at a barrier.
  DEVICE Chunk(const Batch& batch, int index, int threads) {
    // The address of a static array would be worked out anew, from a slow special register, inside
    // the decoding loop.
    DYNAMIC_SHARED(shared);
    int quads = pair_count(batch.headers[index]) * TABLE_ENTRIES / 4;
#pragma unroll 4
    for (int i = threadIdx.x; i < quads; i += threads) {
      shared[i] = ((const uint4*)batch.tables[index].steps)[i];
    }
    tables = (const u32*)shared, cells = (u32*)(shared + quads);
  }

  DEVICE void fill_own_cell(GlobalWords words) const {
#pragma unroll
    for (int i = 0; i < CELL_WORDS; i += 4) {
      uint4 quad = *(const uint4*)(words.words + i);
      u32* out = cells + i * CHUNK_SPANS + threadIdx.x;
      out[0] = big_endian(quad.x), out[CHUNK_SPANS] = big_endian(quad.y);
      out[2 * CHUNK_SPANS] = big_endian(quad.z);
      if (i + 3 < CELL_WORDS) out[3 * CHUNK_SPANS] = big_endian(quad.w);
    }
  }

  DEVICE SharedWords cell(int thread) const { return {cells + thread}; }
};

// The last crossings of one span.
//
// Where many blocks share the tables, a wrong sequence of codes can take dozens of spans to fall
// into step. The true one need not follow it all that way: it soon meets one of the other guesses
// that have come by, and their exits are known.
struct Crossings {
  static constexpr int KEPT = 4;
  static constexpr u32 UNKNOWN = ~0u;
  u32 entries[KEPT] = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN}, exits[KEPT] = {};

  DEVICE void add(u32 entry, u32 exit) {
#pragma unroll
    for (int i = KEPT - 1; i; i--) entries[i] = entries[i - 1], exits[i] = exits[i - 1];
    entries[0] = entry, exits[0] = exit;
  }

  DEVICE u32 exit_for(u32 entry) const {
    u32 exit = UNKNOWN;
#pragma unroll
    for (int i = 0; i < KEPT; i++) exit = entries[i] == entry ? exits[i] : exit;
    return exit;
  }
};

// Shared memory allows no more on a multiprocessor. Told so, the compiler is free with registers.
constexpr int CHUNKS_AT_ONCE = 4;

// Makes the spans of each chunk agree with each other. Thanks to a run-up through the end of the
// previous chunk, they nearly always agree with that too, and `stitch` has nothing to redo.
//
// Images with many blocks in an MCU take the most rounds, so they must begin first. There are two
// thread blocks for each chunk: the first half of the grid does those images, and the second the
// others.
KERNEL(CHUNK_SPANS, CHUNKS_AT_ONCE) synchronise(Batch batch) {
  struct alignas(8) Task { u16 begin, end, state; };
  __shared__ Task tasks[CHUNK_SPANS];
  __shared__ u32 exits[CHUNK_SPANS];
  __shared__ u16 queue[CHUNK_SPANS];
  __shared__ int queued;
  int t = threadIdx.x, chunks = gridDim.x / 2, own_chunk = blockIdx.x % chunks;
  int number, index = batch.locate(CHUNKS, number, own_chunk);
  bool is_slow = blocks_per_mcu(batch.headers[index]) > 4;
  if (is_slow != (blockIdx.x < chunks) || !batch.has_stream(index)) return;
  Spans spans(batch, index);
  if (number * OWN_SPANS >= spans.count) return;
  int run_up = number ? CHUNK_SPANS - OWN_SPANS : 0, first = number * OWN_SPANS - run_up;
  int live = min(spans.count - first, run_up + OWN_SPANS);
  Chunk chunk(batch, index, CHUNK_SPANS);
  Span span(spans, first + min(t, live - 1));
  if (t < live) chunk.fill_own_cell(span.words(batch, index));
  Walker<SharedWords> walker(batch, index, chunk.tables);
  // Neighbours guess different blocks of the MCU, so that one of them is soon right.
  u32 state = span.starts_segment ? 0 : walker.before_block(t);
  tasks[t] = {(u16)span.begin, (u16)span.end, (u16)state};
  queue[t] = t;
  __syncthreads();

  Crossings crossings;
  bool follows = t > 0 && t < live && !span.starts_segment, stale = t < live;
  // Later rounds have few spans left; the queue packs them into few warps.
  for (int pending = live; pending;) {
    if (t < pending) {
      int own = queue[t];
      Task task = tasks[own];
      exits[own] = walker.cross(chunk.cell(own), task.begin, task.end, task.state);
    }
    if (t == 0) queued = 0;
    __syncthreads();
    if (stale) crossings.add(state, exits[t]);
    u32 entry;
    while (true) {
      entry = follows ? state_of(exits[t - 1]) : state;
      u32 known = entry == state ? Crossings::UNKNOWN : crossings.exit_for(entry);
      if (!__syncthreads_or(known != Crossings::UNKNOWN)) break;
      if (known != Crossings::UNKNOWN) state = entry, exits[t] = known;
      __syncthreads();
    }
    stale = entry != state;
    if (stale) {
      tasks[t].state = state = entry;
      queue[atomicAdd(&queued, 1)] = t;
    }
    pending = __syncthreads_count(stale);
  }
  u32* image_exits = batch.exits + batch.first(CHUNKS, index) * CHUNK_SPANS;
  if (t >= run_up && t < live) image_exits[first + t] = exits[t];
  if (t == run_up) batch.chunk_entries[own_chunk] = state;
}

constexpr int IMAGE_THREADS = 256;

// Makes the chunks of one image agree with each other, then numbers its blocks.
KERNEL(IMAGE_THREADS) stitch(Batch batch) {
  int index = blockIdx.x;
  if (!batch.has_stream(index)) return;
  Spans spans(batch, index);
  i64 first_chunk = batch.first(CHUNKS, index);
  u32* exits = batch.exits + first_chunk * CHUNK_SPANS;
  u32* entries = batch.chunk_entries + first_chunk;
  int chunks = ceil_div(spans.count, OWN_SPANS);
  Walker<GlobalWords> walker(batch, index, Chunk(batch, index, IMAGE_THREADS).tables);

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
        u32 exit = walker.cross(span.words(batch, index), span.begin, span.end, state);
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

// Some lane of a warp is nearly always at a DC code, which takes as long as a step. So each turn of
// the loop also takes this many steps of AC codes.
constexpr int AC_STEPS = 2;

// Decodes each span from its true state, down to the last row that the window needs. Records the
// blocks of the window's rows and the span's DC sums, and flags what libjpeg would have to repair.
KERNEL(CHUNK_SPANS, CHUNKS_AT_ONCE) find_blocks(Batch batch) {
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
    Chunk chunk(batch, index, CHUNK_SPANS);
    if (needed) chunk.fill_own_cell(span.words(batch, index));
    __syncthreads();
    if (needed) {
      u32 state = span.starts_segment ? 0 : state_of(batch.exits[first_span + s - 1]);
      Walker<SharedWords> walker(batch, index, chunk.tables);
      BlockStart* starts = batch.starts + batch.first(STARTS, index);
      walker.enter(chunk.cell(threadIdx.x), span.begin, span.end, state);
      int in_mcu = block % mcu_blocks, blue_from = luma_blocks(h);
      int red_from = blue_from + chroma_blocks(h);
      int longest = 0, last = stop - wanted;
      block -= wanted;
      walker.for_each_step([&](Step step) {
        if (!walker.zigzag) {
          Code code = {step.length() | (walker.entry >> DC_SIZE & 15) << 5};
          // Products instead of choices, for which the compiler would split the warp again.
          int difference = code.value(walker.bits);
          int is_luma = in_mcu < blue_from, is_red = in_mcu >= red_from;
          int is_blue = 1 - is_luma - is_red;
          luma += is_luma * difference, blue += is_blue * difference, red += is_red * difference;
          u32 dc = is_luma * luma + is_blue * blue + is_red * red;
          int position = span.cell + walker.position + code.length();
          if (block >= 0) starts[block] = {position, dc << 16 | code.length()};
        }
        bool ended = walker.take(step);
        longest = max(longest, step.length());
#pragma unroll
        for (int i = 0; i < AC_STEPS; i++) {
          step = walker.next();
          if (ended || !step.length() || walker.position >= walker.end) break;
          ended = walker.take(step);
          longest = max(longest, step.length());
        }
        block += ended, in_mcu += ended;
        in_mcu = in_mcu == mcu_blocks ? 0 : in_mcu;
        walker.end = block == last ? 0 : walker.end;
      });
      bool ran_out = span.end == span.segment_end && block < last;
      if (longest == Step::INVALID_LENGTH || ran_out || walker.position > span.segment_end) {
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
