// One thread takes one 8x8 block from bits to samples, so coefficients never reach global memory.
#pragma once
#include "jpeg_arithmetic.cuh"
#include "jpeg_huffman.cuh"

// libjpeg-turbo's SIMD code adds pairs of these in 16 bits. No encoder comes near that limit;
// a file that does is left to the host, whose overflow we could not match.
DEVICE bool fits_15_bits(const u32 (&v)[64]) {
  int low = 0, high = 0;
#pragma unroll
  for (int i = 0; i < 64; i++) low = min(low, (int)v[i]), high = max(high, (int)v[i]);
  return low > -16384 && high < 16384;
}

// The absolute DC coefficient of a block, from its sum within its span.
DEVICE short absolute_dc(const Batch& batch, int index, int component, int mcu, BlockStart start) {
  int interval = batch.headers[index].restart_interval, segment = interval ? mcu / interval : 0;
  int span = (start.position - start.dc_bits()) / SPAN_BITS + segment;
  u32 dc = start.dc() + dc_sum(batch, index, component, span);
  if (segment) dc -= dc_sum(batch, index, component, Spans(batch, index).first_of(segment));
  return dc;
}

// One thread's coefficients in shared memory. With two per word and one column per thread, there
// are no bank conflicts.
struct Coefficients {
  u32* column;
  DEVICE u32& word(int i) const { return column[i * IDCT_TILE]; }
  DEVICE short& operator[](int zigzag) const { return ((short*)&word(zigzag >> 1))[zigzag & 1]; }
};

DEVICE void decode_block(const Batch& batch, int index, int component, const Plane& plane, int row,
                         int column, const u16* table, Coefficients coefficients) {
  const JpegHeader& h = batch.headers[index];
  const Image& image = batch.images[index];
  int mcu = row / plane.mcu_rows * image.mcus[1] + image.first_mcu[1] + column / plane.mcu_columns;
  int in_mcu = row % plane.mcu_rows * plane.mcu_columns + column % plane.mcu_columns;
  if (component) in_mcu += luma_blocks(h) + (component - 1) * chroma_blocks(h);
  BlockStart start = batch.starts[batch.first(STARTS, index) + mcu * blocks_per_mcu(h) + in_mcu];
  short dc = absolute_dc(batch, index, component, mcu + image.first_mcu[0] * image.mcus[1], start);

  // find_blocks has followed these same codes, so they end inside the stream.
  BitReader<GlobalWords> reader = {GlobalWords(batch, index)};
  reader.seek(start.position);
  int zigzag = 0, pair = h.pair[component];
  auto look_up = [&] { return Code{table[table_slot(reader.bits)]}; };
  auto take = [&](Code code) {
    zigzag += code.advance();
    // Like libjpeg, put a run that overshoots into the last coefficient.
    coefficients[min(zigzag, 63)] = code.value(reader.bits);
    reader.skip(code);
  };
  for (bool has_gaps = batch.tables[index].has_gaps[pair]; has_gaps && zigzag < 63;) {
    Code code = look_up();
    if (!code.entry) code = search_code(file_table(batch, index, pair, false), false, reader.bits);
    take(code);
  }
  while (zigzag < 63) take(look_up());
  coefficients[0] = dc;
}

DEVICE void copy_block(const uint4* block, Coefficients coefficients) {
#pragma unroll
  for (int i = 0; i < 8; i++) {
    uint4 quad = block[i];
    coefficients.word(4 * i) = quad.x, coefficients.word(4 * i + 1) = quad.y;
    coefficients.word(4 * i + 2) = quad.z, coefficients.word(4 * i + 3) = quad.w;
  }
}

// Returns the component of an image's tile, and makes `tile` count from that component's first.
DEVICE int split_tile(const Batch& batch, int index, int& tile) {
  const JpegHeader& h = batch.headers[index];
  int mcus = batch.images[index].mcu_count[0] * batch.images[index].mcu_count[1];
  int luma_tiles = ceil_div(mcus * luma_blocks(h), IDCT_TILE);
  if (tile < luma_tiles) return 0;
  int chroma_tiles = ceil_div(mcus * chroma_blocks(h), IDCT_TILE);
  int component = tile < luma_tiles + chroma_tiles ? 1 : 2;
  tile -= luma_tiles + (component - 1) * chroma_tiles;
  return component;
}

// Loads the quantisation table and clears the coefficients. All threads of the block must call it.
DEVICE void prepare_tile(const Batch& batch, int index, int component, int* quant,
                         Coefficients coefficients) {
  const JpegHeader& h = batch.headers[index];
  if (int t = threadIdx.x; t < 64) {
    const u8* stored = batch.file(index) + h.quant_at[component];
    quant[t] = h.quant_is_wide[component] ? stored[2 * t] << 8 | stored[2 * t + 1] : stored[t];
  }
#pragma unroll
  for (int i = 0; i < 32; i++) coefficients.word(i) = 0;
  __syncthreads();
}

DEVICE void transform(Coefficients coefficients, const int* quant, const Plane& plane, int row,
                      int column, Status& status) {
  constexpr u8 NATURAL[64] = {
      0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
      41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
      30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};
  u32 v[64];
#pragma unroll
  for (int i = 0; i < 64; i++) v[NATURAL[i]] = coefficients[i] * quant[i];
  bool in_range = fits_15_bits(v);
#pragma unroll
  for (int i = 0; i < 8; i++) idct_pass<8, 11>(v + i, 1 << 10);
  if (!in_range || !fits_15_bits(v)) status.out_of_range = 1;
  u8* out = plane.samples + ((i64)row * 8 * plane.columns + column) * 8;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    idct_pass<1, 18>(v + 8 * i, (1 << 17) + (128 << 18));
    *(uint2*)(out + i * 8 * plane.columns) =
        make_uint2(pack_samples(v + 8 * i), pack_samples(v + 8 * i + 4));
  }
}

KERNEL(IDCT_TILE, 6) transform_blocks(Batch batch) {
  __shared__ u32 words[32 * IDCT_TILE];
  __shared__ uint4 table[TABLE_ENTRIES / 8];
  __shared__ int quant[64];
  int t = threadIdx.x, tile, index = batch.locate(IDCT_TILES, tile);
  Status& status = batch.statuses[index];
  if (status.bad_markers || status.bad_codes) return;
  const JpegHeader& h = batch.headers[index];
  int component = split_tile(batch, index, tile);
  const u16* ac_table = batch.tables[index].ac_codes[h.pair[component]];
  for (int i = t; h.kind == JPEG_CUDA && i < TABLE_ENTRIES / 8; i += IDCT_TILE) {
    table[i] = ((const uint4*)ac_table)[i];
  }
  Coefficients coefficients = {words + t};
  prepare_tile(batch, index, component, quant, coefficients);

  Plane plane(batch, index, component);
  int block = tile * IDCT_TILE + t, row = block / plane.columns, column = block % plane.columns;
  if (row >= plane.rows) return;
  if (h.kind == JPEG_CUDA) {
    decode_block(batch, index, component, plane, row, column, (const u16*)table, coefficients);
  } else {
    i64 at = batch.first(HOST_BLOCKS, index) + plane.first_block + block;
    copy_block(batch.host_blocks + 8 * at, coefficients);
  }
  // Orders the accesses as words before those as halves, which the compiler takes to be unrelated.
  asm volatile("" ::: "memory");
  transform(coefficients, quant, plane, row, column, status);
}
