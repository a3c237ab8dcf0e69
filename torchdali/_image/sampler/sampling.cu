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
//   WORD_PIXELS     each source pixel is four bytes in one aligned word
#include "elements.cuh"
#include "sampling_weights.h"

constexpr int TILE_COLUMNS = 32, WARPS = 4, ROWS_PER_THREAD = 4, THREADS = 32 * WARPS;

struct Arguments {
  const SamplingJob* jobs;
  const i64* first_tiles;
  i64 first_tile, count;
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

// A thread filters one column of several rows, so that the rows share the horizontal weights.
DEVICE void resample(const SamplingJob& job, const SOURCE* image, int top, int x,
                     float (&sums)[ROWS_PER_THREAD][CHANNELS]) {
  int y_filter = RESAMPLE == 1 ? LINEAR : job.filter[Y];
  int x_filter = RESAMPLE == 1 ? LINEAR : job.filter[X];
  int y_count = tap_count(&job, Y), x_count = tap_count(&job, X);
  float y_scale = __fdividef(1, job.radius[Y]), x_scale = __fdividef(1, job.radius[X]);
  Taps columns = taps_of(&job, X, x_filter, resampled_index(&job, X, x)), rows[ROWS_PER_THREAD];
  float x_total = 0, y_totals[ROWS_PER_THREAD] = {};
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) {
    rows[r] = taps_of(&job, Y, y_filter, resampled_index(&job, Y, top + r));
  }
  for (int ky = 0; ky < y_count; ky++) {
    int lines[ROWS_PER_THREAD];
    float y_weights[ROWS_PER_THREAD];
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      lines[r] = source_offset(job, Y, rows[r].first + ky);
      y_weights[r] = filter_weight(y_filter, (rows[r].distance + ky) * y_scale);
      y_totals[r] += y_weights[r];
    }
    x_total = 0;
#pragma unroll 1
    for (int kx = 0; kx < x_count; kx++) {
      int column = source_offset(job, X, columns.first + kx);
      float x_weight = filter_weight(x_filter, (columns.distance + kx) * x_scale);
      x_total += x_weight;
#pragma unroll
      for (int r = 0; r < ROWS_PER_THREAD; r++) {
        float values[CHANNELS], weight = x_weight * y_weights[r];
        load_pixel(job, image + (lines[r] + column), values);
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) sums[r][c] = fmaf(weight, values[c], sums[r][c]);
      }
    }
  }
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) {
    float scale = __fdividef(1, x_total * y_totals[r]);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) sums[r][c] *= scale;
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

KERNEL(THREADS) sample(Arguments arguments) {
  __shared__ SamplingJob job;
  int tile = arguments.first_tile + blockIdx.x;
  int index = owner_of(arguments.first_tiles, arguments.count, tile);
  copy_to_shared<THREADS>(arguments.jobs[index], job);
  tile -= arguments.first_tiles[index];
  int tiles_across = ceil_div(job.size[X], TILE_COLUMNS);
  int x = tile % tiles_across * TILE_COLUMNS + threadIdx.x % 32;
  int top = (tile / tiles_across * WARPS + threadIdx.x / 32) * ROWS_PER_THREAD;
  if (x >= job.size[X] || top >= job.size[Y]) return;

  const SOURCE* image = arguments.source + job.source;
  TARGET* __restrict__ out = arguments.target + job.target;
  bool x_visible = (u32)resampled_index(&job, X, x) < (u32)job.extent[X];
  float sums[ROWS_PER_THREAD][CHANNELS] = {};
  if (RESAMPLE == 3 && x_visible) resample_with_tables(job, image, arguments.weights, top, x, sums);
  if ((RESAMPLE == 1 || RESAMPLE == 2) && x_visible) resample(job, image, top, x, sums);

#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) {
    int y = top + r;
    if (y >= job.size[Y]) break;
    bool visible = x_visible && (u32)resampled_index(&job, Y, y) < (u32)job.extent[Y];
    int at = y * (int)job.target_stride[Y] + x * (int)job.target_stride[X];
#if !RESAMPLE
    const SOURCE* pixel = image + source_offset(job, Y, resampled_index(&job, Y, y)) +
                          source_offset(job, X, resampled_index(&job, X, x));
    if (CONVERT && visible) load_pixel(job, pixel, sums[r]);
#endif
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      if (c >= job.target_channels) break;
      TARGET& result = out[at + c * (int)job.target_channel_stride];
      bool filled = !visible || c >= job.channels;
#if RESAMPLE || CONVERT
      float value = sums[r][c];
#if RESAMPLE == 4
      if (!filled) value = block_mean(job, image + c * job.source_channel_stride, y, x);
#endif
#if QUANTISE
      value = rintf(saturate<SOURCE>(value));
#endif
#if LOOK_UP
      result = arguments.table[256 * c + (int)(filled ? job.fill[c] : value)];
#else
      if (CONVERT) value = fmaf(value - job.mean[c], job.gain[c], job.shift);
      result = from_float<TARGET>(filled ? job.fill[c] : value);
#endif
#else
      result = filled ? from_float<TARGET>(job.fill[c]) : pixel[c * job.source_channel_stride];
#endif
    }
  }
}
