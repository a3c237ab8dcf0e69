// Decodes the symbols of a Deflate stream, many at a time.
//
// Each thread takes a short span of the stream. Only the first knows where a code begins, but
// decoding from a wrong place falls into step within about 50 bits. So the threads guess, and
// decode again from where their neighbours ended until they agree. A sum then places their bytes.
//
// Literals are written to their places. A match is at least three bytes long, so its length and
// distance are left in its own first bytes, with a mark, for png_matches.cuh.
#pragma once
#include "png_codes.cuh"

// An odd number of words, so that neighbours read from different banks.
constexpr int SPAN_WORDS = 17, SPAN_BITS = 32 * SPAN_WORDS;
// The last symbol of the last span may end 31 + 48 bits later, and `peek` reads a word ahead.
constexpr int ROUND_WORDS = THREADS * SPAN_WORDS + 4;
// Flags beside the bit at which a span ends.
constexpr u32 ENDS_BLOCK = 1u << 30, FAILS = 1u << 31, STOPS = ENDS_BLOCK | FAILS;
// A step is a block's header or a pass over the spans. Photographs take one for 3,000 bytes. A
// stream of tiny blocks, or of codes that stay out of step, is quicker on the host.
constexpr int FREE_STEPS = 256, LEAST_BYTES_PER_STEP = 256;

// Sets bits of zeroed memory at rising places, a word at a time. Neighbours may share a word.
struct BitWriter {
  u64* words;
  u32 index;
  u64 pending;

  DEVICE void flush() {
    if (pending) atomicAdd(words + index, pending);
  }

  DEVICE void put(u32 word, u64 bits) {
    if (word != index) flush(), index = word, pending = 0;
    pending |= bits;
  }
};

// These take a literal, which has a length of 1, a match, or the end of a block, which has none.
struct Counter {
  u32 at;

  DEVICE void take(u32, u32 length, u32) { at += length; }
};

struct Writer {
  u32 at;
  BitWriter bytes, marks;
  bool reaches_before_start;

  DEVICE void take(u32 literal, u32 length, u32 distance) {
    u64 record = distance ? (length - 3) << 15 | (distance - 1) : literal * length;
    bytes.put(at / 8, record << at % 8 * 8);
    if (distance && at % 8 > 5) bytes.put(at / 8 + 1, record >> (64 - at % 8 * 8));
    marks.put(at / 64, (u64)(distance > 0) << at % 64);
    reaches_before_start |= distance > at;
    at += length;
  }
};

// Decodes the symbols that begin before `limit`. Returns where they end, with any flag.
//
// A flag ends the loop too. With one way out and one way round, a warp meets after every symbol.
template <class Sink>
DEVICE u32 decode_span(const BlockCodes& codes, const u32* words, u32 at, u32 limit, Sink& sink) {
  while (at < limit) {
    u32 first = words[at / 32], second = words[at / 32 + 1], third = words[at / 32 + 2];
    u32 bits = __funnelshift_r(first, second, at), entry = codes.literals.look_up(bits);
    u32 meaning = entry / 16, used = entry % 16, length = 1, distance = 0;
    if (meaning >= END_OF_BLOCK) {
      used += meaning == INVALID ? FAILS : ENDS_BLOCK, length = 0;
    } else if (meaning >= IS_MATCH) {
      u32 extra = meaning >> 8 & 7;
      length = 3 + meaning % 256 + low_bits(bits >> used, extra), used += extra;
      bits = __funnelshift_r(bits, __funnelshift_r(second, third, at), used);
      entry = codes.distances.look_up(bits);
      u32 symbol = entry / 16 % 32;  // INVALID stays so.
      extra = symbol < 2 ? 0 : symbol / 2 - 1;
      distance = 1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra);
      distance += low_bits(bits >> entry % 16, extra);
      used += symbol < 30 ? entry % 16 + extra : FAILS;
    }
    sink.take(meaning, length, distance);
    at += used;
  }
  return at;
}

struct InflaterMemory {
  BlockCodes codes;
  u32 words[ROUND_WORDS], span_ends[THREADS], first_event;
};

// All threads run it with the same state. The methods return whether the stream is in order.
struct Inflater {
  const File& file;
  InflaterMemory& shared;
  u32 stream_bits, at, written;
  int steps, most_steps;

  // Brings the stream from `at` on into shared memory. Returns the bit at which `at` lies there.
  DEVICE u32 load(int words) {
    __syncthreads();
#pragma unroll 6
    for (int i = threadIdx.x; i < words; i += THREADS) {
      u32 word = at / 32 + i;
      shared.words[i] = 32 * word < stream_bits ? ((const u32*)file.stream)[word] : 0;
    }
    __syncthreads();
    return at % 32;
  }

  DEVICE bool copy_stored() {
    u32 from = (at + 7) / 8 + 4;
    if (8 * from > stream_bits) return false;
    u32 sizes = __byte_perm(big_endian(file.stream + from - 4), 0, 0x0123), count = sizes % 65536;
    at = 8 * (from + count);
    if (count != ~sizes >> 16 || at > stream_bits || written + count > file.inflated_bytes) {
      return false;
    }
    const u8* __restrict__ source = file.stream + from;
    u8* __restrict__ target = file.inflated + written;
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += THREADS) target[i] = source[i];
    written += count;
    return true;
  }

  // Moves this thread's `start` to the first symbol of its span, and counts its bytes. Returns the
  // last thread that is in the block, or -1.
  DEVICE int synchronise(u32& start, u32 limit, u32 stream_end, u32& bytes) {
    u32 thread = threadIdx.x, end = 0;
    for (bool is_stale = true; ++steps <= most_steps;) {
      if (is_stale) {
        Counter counter = {0};
        end = decode_span(shared.codes, shared.words, start, limit, counter);
        if ((end & ~STOPS) >= stream_end) end |= FAILS;
        shared.span_ends[thread] = end, bytes = counter.at;
      }
      __syncthreads();
      u32 before = thread ? shared.span_ends[thread - 1] : start;
      is_stale = before != start && !(before & STOPS);
      if (is_stale) start = before;
      // All is certain up to the first thread that is stale or stops. Each step outbids the last.
      if (is_stale || end & STOPS || thread == THREADS - 1) {
        atomicMax(&shared.first_event, (steps * THREADS + THREADS - 1 - thread) * 2 + is_stale);
      }
      __syncthreads();
      if (shared.first_event % 2 == 0) return THREADS - 1 - shared.first_event / 2 % THREADS;
    }
    return -1;
  }

  DEVICE bool decode_symbols() {
    for (u32 end = 0; !(end & ENDS_BLOCK);) {
      u32 start = load(ROUND_WORDS) + threadIdx.x * SPAN_BITS, origin = at & ~31;
      if (at >= stream_bits) return false;
      u32 limit = min(start + SPAN_BITS, stream_bits - origin), bytes = 0, total;
      int last = synchronise(start, limit, stream_bits - origin, bytes);
      if (last < 0 || (end = shared.span_ends[last]) & FAILS) return false;
      u32 first_byte = written + exclusive_sum<THREADS>(threadIdx.x <= last ? bytes : 0, total);
      if ((written += total) > file.inflated_bytes) return false;
      Writer writer = {first_byte, {(u64*)file.inflated}, {(u64*)file.marks}};
      if (threadIdx.x <= last) decode_span(shared.codes, shared.words, start, limit, writer);
      writer.bytes.flush(), writer.marks.flush();
      if (__syncthreads_or(writer.reaches_before_start)) return false;
      at = origin + (end & ~STOPS);
    }
    return true;
  }

  DEVICE bool decode_blocks() {
    for (bool is_last = false; !is_last;) {
      if (++steps > most_steps) return false;
      u32 place = load(THREADS), bits = peek(shared.words, place), type = bits >> 1 & 3;
      is_last = bits & 1, place += 3;
      if (type == 3 || (type == 1 && !shared.codes.make_fixed())) return false;
      if (type == 2 && !shared.codes.read(shared.words, place)) return false;
      at = (at & ~31) + place;
      if (!(type ? decode_symbols() : copy_stored())) return false;
    }
    return written == file.inflated_bytes;
  }
};

KERNEL(THREADS) inflate_symbols(Batch batch) {
  __shared__ InflaterMemory shared;
  File file(batch);
  if (file.image.is_rejected) return;
  for (int i = threadIdx.x; i < file.image.tiles * (TILE_BYTES / 16 * 9 / 8); i += THREADS) {
    ((uint4*)file.inflated)[i] = make_uint4(0, 0, 0, 0);  // The marks follow.
  }
  if (threadIdx.x == 0) shared.first_event = 0;
  int bytes = batch.headers[blockIdx.x].stream_bytes;
  // zlib's header (RFC 1950): Deflate with a window of up to 32 KiB, and no dictionary.
  u32 header = big_endian(file.stream) >> 16;
  if ((header & 0x8F20) != 0x0800 || header % 31) return reject(batch);
  int most_steps = FREE_STEPS + bytes / LEAST_BYTES_PER_STEP;
  Inflater inflater = {file, shared, 8u * bytes, 16, 0, 0, most_steps};
  if (!inflater.decode_blocks()) return reject(batch);
  int end = (inflater.at + 7) / 8;
  if (end + 4 > bytes) return reject(batch);
  if (threadIdx.x == 0) batch.images[blockIdx.x].checksum = big_endian(file.stream + end);
}
