// Undoes the filters of the rows, and writes the pixels of the region.
//
// A byte depends on those to its left and above it. So each thread takes a row, and stays one step
// behind the thread above. Nothing below the region or to its right is needed.
#pragma once
#include "png_batch.cuh"

enum Filter { NONE, SUB, UP, AVERAGE, PAETH };

// What a thread takes in one step: four pixels of BYTES each, or four bytes of smaller pixels.
template <int BYTES>
struct Quad {
  u32 words[BYTES];

  DEVICE int operator[](int byte) const {
    return __byte_perm(words[byte / 4], 0, 0x4440 + byte % 4);
  }
  DEVICE int wide(int byte) const { return (*this)[byte] << 8 | (*this)[byte + 1]; }
};

// The words that hold a quad of an unaligned row. They are loaded a step before they are used.
template <int BYTES>
DEVICE Quad<BYTES + 1> load_around(const u32* row, int quad) {
  Quad<BYTES + 1> around;
#pragma unroll
  for (int i = 0; i <= BYTES; i++) around.words[i] = row[quad * BYTES + i];
  return around;
}

// Rows with different filters share a warp, so there are no branches. Paeth's predictor gives those
// of NONE, SUB and UP if it sees zeros in place of the neighbours that they ignore.
template <int BYTES>
struct RowFilter {
  int filter;
  int left[BYTES], above_left[BYTES];

  DEVICE Quad<BYTES> undo(const Quad<BYTES>& stored, const Quad<BYTES>& above) {
    int left_mask = filter == NONE || filter == UP ? 0 : 255, above_mask = filter < UP ? 0 : 255;
    Quad<BYTES> result = {};
#pragma unroll
    for (int i = 0; i < 4 * BYTES; i++) {
      int a = left[i % BYTES], b = above[i] & above_mask, c = above_left[i % BYTES];
      int from_a = abs(b - c), from_b = abs(a - c), from_c = abs(a + b - 2 * c);
      int paeth = from_a <= min(from_b, from_c) ? a : from_b <= from_c ? b : c;
      int value = (stored[i] + (filter == AVERAGE ? (a + b) >> 1 : paeth)) & 255;
      left[i % BYTES] = value & left_mask, above_left[i % BYTES] = b & left_mask;
      result.words[i / 4] |= (u32)value << i % 4 * 8;
    }
    return result;
  }
};

struct PixelWriter {
  const Colours& colours;
  int bits, output, first_quad, quads;

  // Pixel `n` of a quad. As on the host, 16 bits are cut, but rounded for gray without alpha.
  template <int BYTES>
  DEVICE u32 pixel(const Quad<BYTES>& q, int n) const {
    int i = n * BYTES;
    const int* key = colours.key;
    if constexpr (BYTES == 1) {
      return colours.table[q[i]];
    } else if constexpr (BYTES == 2) {
      if (bits == 8) return gray_pixel(q[i], q[i + 1], output);
      return gray_pixel((q.wide(i) + 128) / 257, q.wide(i) == key[0] ? 0 : 255, output);
    } else if constexpr (BYTES == 3) {
      bool is_key = (q[i] == key[0]) & (q[i + 1] == key[1]) & (q[i + 2] == key[2]);
      return colour_pixel(q[i], q[i + 1], q[i + 2], is_key ? 0 : 255, output);
    } else if constexpr (BYTES == 4) {
      if (bits == 16) return gray_pixel(q[i], q[i + 2], output);
      return colour_pixel(q[i], q[i + 1], q[i + 2], q[i + 3], output);
    } else if constexpr (BYTES == 6) {
      bool is_key = (q.wide(i) == key[0]) & (q.wide(i + 2) == key[1]) & (q.wide(i + 4) == key[2]);
      return colour_pixel(q[i], q[i + 2], q[i + 4], is_key ? 0 : 255, output);
    } else {
      return colour_pixel(q[i], q[i + 2], q[i + 4], q[i + 6], output);
    }
  }

  template <int BYTES>
  DEVICE void write(const Quad<BYTES>& q, int quad, uint4* row) const {
    if (BYTES == 1 && bits < 8) return write_packed(__byte_perm(q.words[0], 0, 0x0123), quad, row);
    if (quad < first_quad) return;
    row[quad - first_quad] = make_uint4(pixel(q, 0), pixel(q, 1), pixel(q, 2), pixel(q, 3));
  }

  // The first pixel is in the highest bits.
  DEVICE void write_packed(u32 word, int quad, uint4* row) const {
    for (int n = 0, count = 8 / bits; n < count; n++) {
      u32 pixels[4], at = quad * count + n - first_quad;
#pragma unroll
      for (int i = 0; i < 4; i++, word <<= bits) pixels[i] = colours.table[word >> (32 - bits)];
      if (at < quads) row[at] = make_uint4(pixels[0], pixels[1], pixels[2], pixels[3]);
    }
  }
};

// `passed` brings each quad to the thread below. The marks have served their purpose, so their
// memory keeps the last row of a band of rows for the next band.
template <int BYTES>
DEVICE void unfilter(const File& file, const PixelWriter& writer, uint4* pixels,
                     u32 (*passed)[8][THREADS]) {
  int thread = threadIdx.x, top = file.image.corner[0], bottom = top + file.image.size[0];
  int quads = ceil_div(writer.first_quad + writer.quads, max(8 / writer.bits, 1));
  Quad<BYTES>* last_row = (Quad<BYTES>*)file.marks;
  for (int band = 0; band < bottom; band += THREADS) {
    int y = min(band + thread, bottom - 1), rows = min(bottom - band, THREADS);
    int begin = y * file.image.row_bytes + 1;
    const u32* row = (const u32*)file.inflated + begin / 4;
    RowFilter<BYTES> filter = {file.inflated[begin - 1]};
    Quad<BYTES + 1> around = load_around<BYTES>(row, 0);
    Quad<BYTES> above = {};
    if (thread == 0 && band) above = last_row[0];
    for (int step = 0; step < quads + rows - 1; step++) {
      int quad = step - thread, next = min(quad + 1, quads - 1);
      if (quad >= 0 && quad < quads && thread < rows) {
        Quad<BYTES> stored, seen = above;
#pragma unroll
        for (int i = 0; i < BYTES; i++) {
          stored.words[i] = __funnelshift_r(around.words[i], around.words[i + 1], begin % 4 * 8);
          if (thread) seen.words[i] = passed[~step & 1][i][thread - 1];
        }
        around = load_around<BYTES>(row, next);
        if (thread == 0 && band) above = last_row[next];
        Quad<BYTES> result = filter.undo(stored, seen);
#pragma unroll
        for (int i = 0; i < BYTES; i++) passed[step & 1][i][thread] = result.words[i];
        if (thread == THREADS - 1) last_row[quad] = result;
        if (y >= top) writer.write(result, quad, pixels + (i64)(y - top) * writer.quads);
      }
      __syncthreads();
    }
  }
}

KERNEL(THREADS) undo_filters(Batch batch) {
  __shared__ Colours colours;
  __shared__ u32 passed[2][8][THREADS];
  const PngHeader& h = batch.headers[blockIdx.x];
  File file(batch);
  const Image& image = file.image;
  if (image.is_rejected) return;
  colours.table[threadIdx.x] = file.colours->table[threadIdx.x];
  if (threadIdx.x < 4) colours.key[threadIdx.x] = file.colours->key[threadIdx.x];
  bool is_unknown = false;
  for (int y = threadIdx.x; y < image.height; y += THREADS) {
    is_unknown |= file.inflated[y * image.row_bytes] > PAETH;
  }
  if (__syncthreads_or(is_unknown)) return reject(batch);
  PixelWriter writer = {colours, h.bits, (int)batch.output, image.corner[1] / 4, image.size[1] / 4};
  uint4* pixels = (uint4*)(batch.arena + image.pixels_at);
  switch (h.pixel_bits) {
    case 16: return unfilter<2>(file, writer, pixels, passed);
    case 24: return unfilter<3>(file, writer, pixels, passed);
    case 32: return unfilter<4>(file, writer, pixels, passed);
    case 48: return unfilter<6>(file, writer, pixels, passed);
    case 64: return unfilter<8>(file, writer, pixels, passed);
    default: return unfilter<1>(file, writer, pixels, passed);
  }
}
