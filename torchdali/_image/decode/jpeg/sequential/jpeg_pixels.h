// The steps from coefficients to pixels with AVX2. The results are those of jpeg_arithmetic.cuh.
#pragma once
#include <immintrin.h>
#include <string.h>

#include "jpeg_header.h"

#define FOR_AVX2 __attribute__((target("avx2,bmi2")))
#define INLINED FOR_AVX2 __attribute__((always_inline)) static inline

// libjpeg-turbo's SIMD code adds pairs of values in 16 bits, and we could not match its overflow.
enum { MOST_VALUE = 16383, QUEUED = 16 };

// The samples of one component that the window needs, from `top` and `left` on.
typedef struct {
  int rows, columns;  // blocks in one MCU
  int top, left;
  int64_t pitch;
  uint8_t* samples;
  uint16_t steps[64], limits[64];  // of each coefficient
} Plane;

// Blocks that wait for the inverse DCT. Those from `count` on are zero, but for their spare places.
typedef struct {
  int16_t blocks[QUEUED][80];
  const Plane* planes[QUEUED];
  uint8_t* targets[QUEUED];
  int count;
  bool is_out_of_range;
} Queue;

// One row of a block in the lower half, and the same row of another in the upper.
typedef __m256i Rows;

static inline uint8_t* sample_at(const Plane* plane, int y, int x) {
  return plane->samples + (y - plane->top) * plane->pitch + (x - plane->left);
}

INLINED __m256i weighted(__m256i pairs, int16_t first, int16_t second) {
  return _mm256_madd_epi16(pairs, _mm256_set1_epi32((uint16_t)first | (uint32_t)second << 16));
}

// `idct_pass` for half the columns, with its constants multiplied out.
INLINED void transform_half(__m256i v04, __m256i v26, __m256i v13, __m256i v57, int bias, int shift,
                            __m256i* out) {
  static const int16_t ODD[4][4] = {{11363, 9633, 6437, 2260},
                                    {9633, -2259, -11362, -6436},
                                    {6437, -11362, 2261, 9633},
                                    {2260, -6436, 9633, -11363}};
  __m256i sum = _mm256_add_epi32(weighted(v04, 8192, 8192), _mm256_set1_epi32(bias));
  __m256i difference = _mm256_add_epi32(weighted(v04, 8192, -8192), _mm256_set1_epi32(bias));
  __m256i outer = weighted(v26, 10703, 4433), inner = weighted(v26, 4433, -10704);
  __m256i even[4] = {_mm256_add_epi32(sum, outer), _mm256_add_epi32(difference, inner),
                     _mm256_sub_epi32(difference, inner), _mm256_sub_epi32(sum, outer)};
  for (int i = 0; i < 4; i++) {
    __m256i odd =
        _mm256_add_epi32(weighted(v13, ODD[i][0], ODD[i][1]), weighted(v57, ODD[i][2], ODD[i][3]));
    out[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd), shift);
    out[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd), shift);
  }
}

// Transforms the columns, and then makes them the rows.
INLINED void transform_pass(Rows* v, int bias, int shift) {
  __m256i low[8], high[8], a[8], b[8];
  transform_half(_mm256_unpacklo_epi16(v[0], v[4]), _mm256_unpacklo_epi16(v[2], v[6]),
                 _mm256_unpacklo_epi16(v[1], v[3]), _mm256_unpacklo_epi16(v[5], v[7]), bias, shift,
                 low);
  transform_half(_mm256_unpackhi_epi16(v[0], v[4]), _mm256_unpackhi_epi16(v[2], v[6]),
                 _mm256_unpackhi_epi16(v[1], v[3]), _mm256_unpackhi_epi16(v[5], v[7]), bias, shift,
                 high);
  for (int i = 0; i < 8; i++) v[i] = _mm256_packs_epi32(low[i], high[i]);
  // Interleaving the first four with the last four, three times over, transposes.
  __m256i* steps[4] = {v, a, b, v};
  for (int step = 0; step < 3; step++) {
    for (int i = 0; i < 4; i++) {
      steps[step + 1][2 * i] = _mm256_unpacklo_epi16(steps[step][i], steps[step][i + 4]);
      steps[step + 1][2 * i + 1] = _mm256_unpackhi_epi16(steps[step][i], steps[step][i + 4]);
    }
  }
}

// Two rows of a block, which become zero. `excess` notes a value that is too large.
INLINED __m256i take_rows(Queue* queue, int block, int row, __m256i* excess) {
  const Plane* plane = queue->planes[block];
  __m256i* at = (__m256i*)(queue->blocks[block] + 8 * row);
  __m256i values = _mm256_loadu_si256(at);
  __m256i limits = _mm256_loadu_si256((const __m256i*)(plane->limits + 8 * row));
  _mm256_storeu_si256(at, _mm256_setzero_si256());
  *excess |= _mm256_subs_epu16(_mm256_abs_epi16(values), limits);
  return _mm256_mullo_epi16(values, _mm256_loadu_si256((const __m256i*)(plane->steps + 8 * row)));
}

INLINED void store_rows(const Queue* queue, int block, int row, __m128i bytes) {
  int64_t pitch = queue->planes[block]->pitch;
  uint8_t* at = queue->targets[block] + row * pitch;
  _mm_storel_epi64((__m128i*)at, bytes);
  _mm_storel_epi64((__m128i*)(at + pitch), _mm_unpackhi_epi64(bytes, bytes));
}

FOR_AVX2 __attribute__((noinline)) static void transform_queue(Queue* queue) {
  __m256i excess = _mm256_setzero_si256();
  for (int first = 0; first < queue->count; first += 2) {
    // A block without a partner stands in for one. It is zero by then, and is stored first.
    int second = first + (first + 1 < queue->count);
    Rows v[8];
    for (int row = 0; row < 8; row += 2) {
      __m256i lower = take_rows(queue, first, row, &excess);
      __m256i upper = take_rows(queue, second, row, &excess);
      v[row] = _mm256_permute2x128_si256(lower, upper, 0x20);
      v[row + 1] = _mm256_permute2x128_si256(lower, upper, 0x31);
    }
    transform_pass(v, 1 << 10, 11);
    __m256i bits = _mm256_setzero_si256();
    for (int row = 0; row < 8; row++) bits |= _mm256_abs_epi16(v[row]);
    excess |= _mm256_subs_epu16(bits, _mm256_set1_epi16(MOST_VALUE));
    transform_pass(v, (1 << 17) + (128 << 18), 18);
    for (int row = 0; row < 8; row += 2) {
      __m256i bytes = _mm256_packus_epi16(v[row], v[row + 1]);
      store_rows(queue, second, row, _mm256_extracti128_si256(bytes, 1));
      store_rows(queue, first, row, _mm256_castsi256_si128(bytes));
    }
  }
  queue->is_out_of_range |= !_mm256_testz_si256(excess, excess);
  queue->count = 0;
}

// Returns the place for the coefficients of a block of the plane.
INLINED int16_t* enqueue(Queue* queue, const Plane* plane, int row, int column) {
  if (queue->count == QUEUED) transform_queue(queue);
  queue->planes[queue->count] = plane;
  queue->targets[queue->count] = sample_at(plane, 8 * row, 8 * column);
  return queue->blocks[queue->count++];
}

// For three rows of 16 bits, a little longer than the window's.
static inline int64_t colour_scratch_bytes(const int* window) {
  return 3 * 2 * (window[3] - window[1] + 8ll);
}

// The chroma of row y of the window. The rounding alternates as it does in libjpeg.
INLINED const uint8_t* upsampled(const Plane* plane, const JpegHeader* h, const int* window, int y,
                                 uint16_t* restrict sums, uint16_t* restrict pairs) {
  int wide = h->luma_columns != h->chroma_columns, tall = h->luma_rows != h->chroma_rows;
  int first = window[1] >> wide, count = ((window[3] - 1) >> wide) + 1 - first;
  int other = tall ? y / 2 + (y % 2 ? 1 : -1) : y;
  if (other < 0 || other > (h->height - 1) >> tall) other = y >> tall;
  const uint8_t *near = sample_at(plane, y >> tall, first), *far = sample_at(plane, other, first);
  uint8_t* restrict out = (uint8_t*)pairs;
  if (!wide && !tall) return near;
  if (!wide) {
    for (int i = 0; i < count; i++) out[i] = (3 * near[i] + far[i] + 1 + y % 2) >> 2;
    return out;
  }
  int before = -(first > 0), after = count - (first + count > (h->width - 1) / 2);
  sums[0] = 3 * near[before] + far[before], sums[count + 1] = 3 * near[after] + far[after];
  for (int i = 0; i < count; i++) sums[i + 1] = 3 * near[i] + far[i];
  uint16_t even = tall ? 8 : 4, odd = tall ? 7 : 8;
  for (int i = 0; i < count; i++) {
    uint16_t left = 3 * sums[i + 1] + sums[i] + even, right = 3 * sums[i + 1] + sums[i + 2] + odd;
    pairs[i] = left >> 4 | right >> 4 << 8;
  }
  return out + window[1] % 2;
}

static inline uint32_t level_of(int sum) {
  sum >>= 16;
  return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

FOR_AVX2 static void write_pixels(const Plane* planes, const JpegHeader* h, const int* window,
                                  int pixel_bytes, uint8_t* pixels, void* scratch) {
  int64_t width = window[3] - window[1];
  uint16_t *sums = scratch, *first = sums + width + 8, *second = first + width + 8;
  for (int y = window[0]; y < window[2]; y++, pixels += width * pixel_bytes) {
    const uint8_t* luma = sample_at(planes, y, window[1]);
    uint32_t* restrict words = (uint32_t*)pixels;
    if (pixel_bytes == 1) {
      memcpy(pixels, luma, width);
    } else if (h->components == 1) {
      for (int64_t x = 0; x < width; x++) words[x] = luma[x] * 0x010101 | 0xFFu << 24;
    } else {
      const uint8_t* blues = upsampled(planes + 1, h, window, y, sums, first);
      const uint8_t* reds = upsampled(planes + 2, h, window, y, sums, second);
      for (int64_t x = 0; x < width; x++) {
        int base = (luma[x] << 16) + 32768, blue = blues[x] - 128, red = reds[x] - 128;
        words[x] = level_of(base + 91881 * red) | level_of(base - 22554 * blue - 46802 * red) << 8 |
                   level_of(base + 116130 * blue) << 16 | 0xFFu << 24;
      }
    }
  }
}
