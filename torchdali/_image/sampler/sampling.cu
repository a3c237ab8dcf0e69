// Crop, resize, flip, pad, normalise, cast and transpose a ragged batch in one kernel.
//
// Compiled once per combination of:
//   SOURCE, TARGET  element types
//   CHANNELS        the most channels that any output has
//   RESAMPLE        0: copy pixels; 1: linear filters only; 2: any of DALI's filters; 3: tables;
//                   4: the means of blocks of bytes
//   QUANTISE        round resampled values to SOURCE, as an unfused resize would
//   CONVERT         normalise and cast; without it values are moved bit for bit
//   LOOK_UP         convert bytes with a table instead
//   MAY_FOLD        a border may repeat the image
//   TILE_ROWS       the rows of the output that one thread block makes
//   WORD_PIXELS     each source pixel is four bytes in one aligned word
#include "elements.cuh"
#include "sampling_weights.h"

constexpr int TILE_COLUMNS = 32, WARPS = 4, THREADS = 32 * WARPS;
constexpr int ROWS_PER_THREAD = TILE_ROWS / WARPS;

struct Arguments {
  const SamplingJob* jobs;
  const i64* first_tiles;
  i64 count;
  const SOURCE* source;
  TARGET* target;
  const TARGET* table;
  Weight* weights;
};

template <class T>
DEVICE void load_pixel(const SamplingJob& job, const T* pixel, float (&values)[CHANNELS]) {
  u32 word = WORD_PIXELS ? *(const u32*)pixel : 0;
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    if (WORD_PIXELS) {
      // Placing the byte in the mantissa of 2^23 is much faster than a conversion instruction.
      values[c] = __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 + c)) - 8388608.f;
    } else {
      values[c] = c < job.channels ? to_float(pixel[c * job.source_channel_stride]) : 0;
    }
  }
}

// Offsets within one image fit 32 bits; the launcher makes sure of that.
DEVICE int source_offset(const SamplingJob& job, int axis, int index) {
  return stored_index(&job, axis, index) * (int)job.source_stride[axis];
}

// What a row or column outside the image or the output would show does not matter.
DEVICE Taps output_taps(const SamplingJob& job, int axis, int filter, int output_index) {
  int index = resampled_index(&job, axis, min(output_index, job.size[axis] - 1));
  return taps_of(&job, axis, filter, clamp(index, 0, job.extent[axis] - 1));
}

DEVICE float weight_at(int filter, float distance, float scale) {
  if (RESAMPLE == 1) return __saturatef(fmaf(-fabsf(distance), scale, 1));
  return filter_weight(filter, distance * scale);
}

// A thread filters this many source lines along x at once, so that they share the weights.
constexpr int LINES_AT_ONCE = 4;
// A thread block keeps this many filtered lines.
constexpr int BAND_LINES = 3 * WARPS * LINES_AT_ONCE, LINE_FLOATS = CHANNELS * TILE_COLUMNS;

DEVICE void narrow(const SamplingJob& job, const SOURCE* image, Taps taps,
                   const int (&lines)[LINES_AT_ONCE], float (*results)[CHANNELS][TILE_COLUMNS]) {
  int filter = RESAMPLE == 1 ? LINEAR : job.filter[X], count = tap_count(&job, X);
  float sums[LINES_AT_ONCE][CHANNELS] = {}, total = 0, scale = __fdividef(1, job.radius[X]);
  const SOURCE* starts[LINES_AT_ONCE];
#pragma unroll
  for (int i = 0; i < LINES_AT_ONCE; i++) starts[i] = kept(image + source_offset(job, Y, lines[i]));
  int stride = job.source_stride[X], first = taps.first - job.stored_from[X];
#pragma unroll 1
  for (int k = first, last = job.stored[X] - 1; k < first + count; k++, taps.distance++) {
    int column = clamp(k, 0, last) * stride;
    float weight = weight_at(filter, taps.distance, scale);
    total += weight;
#pragma unroll
    for (int i = 0; i < LINES_AT_ONCE; i++) {
      float values[CHANNELS];
      load_pixel(job, starts[i] + column, values);
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) sums[i][c] = fmaf(weight, values[c], sums[i][c]);
    }
  }
  scale = __fdividef(1, total);
#pragma unroll
  for (int i = 0; i < LINES_AT_ONCE; i++) {
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) results[i][c][threadIdx.x % 32] = sums[i][c] * scale;
  }
}

// Filters the source lines of a tile along x, a band at a time, and then blends them into its rows.
// All threads of the block must call it.
DEVICE void resample(const SamplingJob& job, const SOURCE* image, int tile_top, int x,
                     float (&sums)[ROWS_PER_THREAD][CHANNELS]) {
  struct alignas(16) Row { Taps taps; float scale; };
  __shared__ Row rows[TILE_ROWS];
  __shared__ float band[BAND_LINES][CHANNELS][TILE_COLUMNS];
  int filter = RESAMPLE == 1 ? LINEAR : job.filter[Y], count = tap_count(&job, Y);
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float scale = __fdividef(1, job.radius[Y]);
  if (threadIdx.x < TILE_ROWS) {
    Taps taps = output_taps(job, Y, filter, tile_top + threadIdx.x);
    float total = 0;
#pragma unroll 1
    for (int k = 0; k < count; k++) total += weight_at(filter, taps.distance + k, scale);
    rows[threadIdx.x] = {taps, __fdividef(1, total)};
  }
  Taps columns = output_taps(job, X, RESAMPLE == 1 ? LINEAR : job.filter[X], x);
  __syncthreads();

  // Usually the rows share one run of lines. Otherwise each has a run of its own.
  bool share = !MAY_FOLD && filter != NEAREST && fabsf(job.step[Y]) < count;
  int upper = rows[0].taps.first, lower = rows[TILE_ROWS - 1].taps.first;
  int first_line = min(upper, lower);
  int lines = share ? max(upper, lower) - first_line + count : TILE_ROWS * count;
  for (int done = 0; done < lines; done += BAND_LINES) {
    if (done) __syncthreads();
    int in_band = min(lines - done, BAND_LINES);
#pragma unroll 1
    for (int at = warp * LINES_AT_ONCE; at < in_band; at += WARPS * LINES_AT_ONCE) {
      int own[LINES_AT_ONCE];
#pragma unroll
      for (int i = 0; i < LINES_AT_ONCE; i++) own[i] = first_line + done + at + i;
      if (!share) {
#pragma unroll
        for (int i = 0; i < LINES_AT_ONCE; i++) {
          int line = min(done + at + i, lines - 1);
          own[i] = rows[line / count].taps.first + line % count;
        }
      }
      narrow(job, image, columns, own, band + at);
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      int own = warp * ROWS_PER_THREAD + r;
      Row row = rows[own];
      int at = (share ? row.taps.first - first_line : own * count) - done, from = max(at, 0);
      float distance = row.taps.distance + (from - at);
      const float *line = &band[0][0][lane] + from * LINE_FLOATS;
#pragma unroll 1
      for (int left = min(at + count, in_band) - from; left > 0; left--, line += LINE_FLOATS) {
        float weight = weight_at(filter, distance++, scale) * row.scale;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          sums[r][c] = fmaf(weight, line[c * TILE_COLUMNS], sums[r][c]);
        }
      }
    }
  }
}

// Each axis of each image has a table with one column for each output index.
KERNEL(THREADS) tabulate_weights(Arguments arguments) {
  const SamplingJob* job = arguments.jobs + blockIdx.x / 2;
  int axis = blockIdx.x % 2, size = job->size[axis], bits = 0;
  if (RESAMPLE != 3) return;
  if (sizeof(SOURCE) == 1) {
    int own = weight_bits(job, axis, threadIdx.x, THREADS);
    for (bits = WEIGHT_BITS; __syncthreads_or(own < bits);) bits--;
  }
  for (int i = threadIdx.x; i < size; i += THREADS) {
    tabulate(job, axis, i, bits, arguments.weights + job->tables[axis] + i, size);
  }
}

// How bytes and reals are summed.
template <class T> struct Sum {
  float value = 0;
  DEVICE void add(Weight weight, float term) { value = fmaf(weight.real, term, value); }
  DEVICE float result() const { return value; }
  static DEVICE float load(const SamplingJob& job, const T* pixel, int c) {
    return to_float(pixel[c * (int)job.source_channel_stride]);
  }
};
template <> struct Sum<u8> {
  int value = HALF_LEVEL;
  DEVICE void add(Weight weight, int term) { value += weight.fixed * term; }
  DEVICE int result() const { return level_of(value); }
  static DEVICE int load(const SamplingJob& job, const u8* pixel, int c) {
    if (WORD_PIXELS) return __byte_perm(*(const u32*)pixel, 0, 0x4440 + c);
    return pixel[c * (int)job.source_channel_stride];
  }
};

DEVICE void resample_with_tables(const SamplingJob& job, const SOURCE* image, const Weight* weights,
                                 int top, int x, float (&results)[ROWS_PER_THREAD][CHANNELS]) {
  const Weight *column = weights + job.tables[X] + x, *rows = weights + job.tables[Y] + top;
  int width = job.size[X], height = job.size[Y], x_count = column[TAP_COUNT * width].fixed;
  int x_stride = job.source_stride[X], y_stride = job.source_stride[Y];
  int firsts[ROWS_PER_THREAD], counts[ROWS_PER_THREAD], begin = job.stored[Y], end = 0;
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) {
    counts[r] = top + r < height ? rows[TAP_COUNT * height + r].fixed : 0;
    firsts[r] = counts[r] ? rows[FIRST_TAP * height + r].fixed : 0;
    if (counts[r]) begin = min(begin, firsts[r]), end = max(end, firsts[r] + counts[r]);
  }
  image += column[FIRST_TAP * width].fixed * x_stride;
  // NVRTC 13.0 would only initialise the first row of an array with two dimensions.
  Sum<SOURCE> all_sums[ROWS_PER_THREAD * CHANNELS];
  auto sums = [&](int r) { return all_sums + r * CHANNELS; };
  for (int k = 0; job.y_first && k < x_count; k++) {
    Weight x_weight = column[(WEIGHTS + k) * width];
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      Sum<SOURCE> blend[CHANNELS];
      for (int j = 0; j < counts[r]; j++) {
        Weight weight = rows[(WEIGHTS + j) * height + r];
        const SOURCE* pixel = image + ((firsts[r] + j) * y_stride + k * x_stride);
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) blend[c].add(weight, Sum<SOURCE>::load(job, pixel, c));
      }
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) sums(r)[c].add(x_weight, blend[c].result());
    }
  }
  // Each source row is filtered along x once, for all of the thread's rows that need it.
  for (int line = begin; !job.y_first && line < end; line++) {
    Sum<SOURCE> narrowed[CHANNELS];
    for (int k = 0; k < x_count; k++) {
      Weight weight = column[(WEIGHTS + k) * width];
      const SOURCE* pixel = image + (line * y_stride + k * x_stride);
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) narrowed[c].add(weight, Sum<SOURCE>::load(job, pixel, c));
    }
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      int k = line - firsts[r];
      if ((u32)k >= (u32)counts[r]) continue;
      Weight weight = rows[(WEIGHTS + k) * height + r];
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) sums(r)[c].add(weight, narrowed[c].result());
    }
  }
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) {
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) results[r][c] = sums(r)[c].result();
  }
}

template <class T>
DEVICE int block_mean(const SamplingJob& job, const T* plane, int y, int x) {
  Block lines = block_of(&job, Y, y), columns = block_of(&job, X, x);
  int down = job.source_stride[Y], across = job.source_stride[X], sum = 0;
  for (int j = lines.first; j < lines.first + lines.count; j++) {
    for (int i = 0; i < columns.count; i++) sum += plane[j * down + (columns.first + i) * across];
  }
  return mean_of(sum, lines.count * columns.count);
}

DEVICE bool shows_row(const SamplingJob& job, int y) {
  return (u32)resampled_index(&job, Y, y) < (u32)job.extent[Y];
}

// Converts and stores a thread's rows. If nothing was resampled, it also loads them.
template <bool IS_PLAIN>
DEVICE void write_column(const Arguments& arguments, const SamplingJob& job, int top, int x,
                         bool x_visible, float (&sums)[ROWS_PER_THREAD][CHANNELS]) {
  const SOURCE *image = arguments.source + job.source, *pixels[ROWS_PER_THREAD];
  int rows = IS_PLAIN ? ROWS_PER_THREAD : job.size[Y] - top, down = job.target_stride[Y];
  bool visible[ROWS_PER_THREAD];
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) {
    visible[r] = IS_PLAIN || (x_visible && r < rows && shows_row(job, top + r));
    if (RESAMPLE) continue;
    pixels[r] = image + (source_offset(job, Y, resampled_index(&job, Y, top + r)) +
                         source_offset(job, X, resampled_index(&job, X, x)));
    if (CONVERT && visible[r]) load_pixel(job, pixels[r], sums[r]);
  }
  TARGET* first = arguments.target + job.target + (top * down + x * (int)job.target_stride[X]);
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    if (!IS_PLAIN && c >= job.target_channels) break;
    // The compiler would read these again after every store.
    float mean = job.mean[c], gain = job.gain[c], shift = job.shift, fill = job.fill[c];
    TARGET results[ROWS_PER_THREAD];
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      bool filled = !IS_PLAIN && (!visible[r] || c >= job.channels);
#if RESAMPLE || CONVERT
      float value = sums[r][c];
#if RESAMPLE == 4
      if (!filled) value = block_mean(job, image + c * job.source_channel_stride, top + r, x);
#endif
#if QUANTISE
      value = rintf(saturate<SOURCE>(value));
#endif
#if LOOK_UP
      results[r] = arguments.table[256 * c + (int)(filled ? fill : value)];
#else
      if (CONVERT) value = fmaf(value - mean, gain, shift);
      results[r] = from_float<TARGET>(filled ? fill : value);
#endif
#else
      results[r] = filled ? from_float<TARGET>(fill) : pixels[r][c * job.source_channel_stride];
#endif
    }
    TARGET* out = kept(first + c * (int)job.target_channel_stride);
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      if (r < rows) out[r * down] = results[r];
    }
  }
}

KERNEL(THREADS) sample(Arguments arguments) {
  __shared__ SamplingJob job;
  int index = owner_of(arguments.first_tiles, arguments.count, blockIdx.x);
  int tile = blockIdx.x - arguments.first_tiles[index];
  copy_to_shared<THREADS>(arguments.jobs[index], job);
  int tiles_across = ceil_div(job.size[X], TILE_COLUMNS);
  int x = tile % tiles_across * TILE_COLUMNS + threadIdx.x % 32;
  int tile_top = tile / tiles_across * TILE_ROWS;
  int top = tile_top + threadIdx.x / 32 * ROWS_PER_THREAD;
  const SOURCE* image = arguments.source + job.source;
  float sums[ROWS_PER_THREAD][CHANNELS] = {};
  if (RESAMPLE == 1 || RESAMPLE == 2) resample(job, image, tile_top, x, sums);
  if (x >= job.size[X] || top >= job.size[Y]) return;
  bool x_visible = (u32)resampled_index(&job, X, x) < (u32)job.extent[X];
  if (RESAMPLE == 3 && x_visible) resample_with_tables(job, image, arguments.weights, top, x, sums);

  // Nearly all threads have only rows that show the image, and need no tests.
  int last = top + ROWS_PER_THREAD - 1;
  bool is_plain = x_visible && last < job.size[Y] && shows_row(job, top) && shows_row(job, last) &&
                  job.channels == CHANNELS && job.target_channels == CHANNELS;
  if (is_plain) write_column<true>(arguments, job, top, x, true, sums);
  else write_column<false>(arguments, job, top, x, x_visible, sums);
}
