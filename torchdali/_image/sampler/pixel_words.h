// Rows of three-channel pixels as one word each, which is the form that the CPU's loops work on.
// Red is the lowest byte.
#pragma once
#include <stdint.h>
#include <string.h>

typedef uint32_t Word __attribute__((may_alias));

static inline Word word_of(int red, int green, int blue) { return red | green << 8 | blue << 16; }

static inline int level_in(Word word, int c) { return word >> 8 * c & 255; }

// Compilers do not find these shuffles themselves. They move four pixels with the 16 bytes from
// the first on, so they stop short of the row's end. They return how many pixels they moved.
#if defined(__clang__) || __GNUC__ >= 12
typedef uint8_t Bytes __attribute__((vector_size(16), aligned(1), may_alias));

static inline int64_t widen_pixels(Word* words, const uint8_t* pixels, int64_t count) {
  int64_t x = 0;
#pragma GCC unroll 4
  for (Bytes zero = {0}; x + 6 <= count; x += 4) {
    Bytes own = *(const Bytes*)(pixels + 3 * x);
    *(Bytes*)(words + x) =
        __builtin_shufflevector(own, zero, 0, 1, 2, 16, 3, 4, 5, 16, 6, 7, 8, 16, 9, 10, 11, 16);
  }
  return x;
}

static inline int64_t narrow_pixels(const Word* words, uint8_t* pixels, int64_t count) {
  int64_t x = 0;
#pragma GCC unroll 4
  for (; x + 6 <= count; x += 4) {
    Bytes own = *(const Bytes*)(words + x);
    *(Bytes*)(pixels + 3 * x) =
        __builtin_shufflevector(own, own, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
  }
  return x;
}

// This one moves five.
static inline int64_t reverse_pixels(const uint8_t* source, uint8_t* target, int64_t count) {
  int64_t x = 0;
#pragma GCC unroll 4
  for (; x + 6 <= count; x += 5) {
    __builtin_prefetch(source + 3 * x + 2048), __builtin_prefetch(target + 3 * x + 2048, 1);
    Bytes own = *(const Bytes*)(source + 3 * x);
    *(Bytes*)(target + 3 * x) =
        __builtin_shufflevector(own, own, 2, 1, 0, 5, 4, 3, 8, 7, 6, 11, 10, 9, 14, 13, 12, 15);
  }
  return x;
}
#else
#define reverse_pixels(...) 0
#define widen_pixels(...) 0
#define narrow_pixels(...) 0
#endif

static inline void reverse_channels(const uint8_t* source, uint8_t* target, int64_t count) {
  for (int64_t x = reverse_pixels(source, target, count); x < count; x++) {
    for (int c = 0; c < 3; c++) target[3 * x + c] = source[3 * x + 2 - c];
  }
}

// Pixels whose channels are neighbours, three or four bytes apart. The last may lack a fourth.
static inline void load_neighbours(Word* restrict words, const uint8_t* restrict pixels,
                                   int64_t count, int64_t step) {
  int64_t x = step == 3 ? widen_pixels(words, pixels, count) : 0;
  for (Word word; step == 4 && x < count - 1; x++) {
    memcpy(&word, pixels + 4 * x, 4);
    words[x] = word & 0xFFFFFF;
  }
  for (const uint8_t* at = pixels + x * step; x < count; x++, at += step) {
    words[x] = word_of(at[0], at[1], at[2]);
  }
}

// `step` leads to the next pixel, and `to_next` to the next channel. That is 0 for a gray image.
static inline void load_words(Word* restrict words, const uint8_t* restrict pixels, int64_t count,
                              int64_t step, int64_t to_next) {
  if (to_next == 1 && (step == 3 || step == 4)) return load_neighbours(words, pixels, count, step);
  if (to_next == 1 && (step == -3 || step == -4)) {
    load_neighbours(words, pixels + (count - 1) * step, count, -step);
    Word *restrict front = words, *restrict back = words + (count + 1) / 2;
    for (int64_t x = 0, half = count / 2; x < half; x++) {
      Word first = front[x];
      front[x] = back[half - 1 - x], back[half - 1 - x] = first;
    }
    return;
  }
  int64_t x = 0;
  for (; step == 1 && x < count; x++) {  // This one vectorises.
    words[x] = word_of(pixels[x], pixels[x + to_next], pixels[x + 2 * to_next]);
  }
  for (const uint8_t* at = pixels + x * step; x < count; x++, at += step) {
    words[x] = word_of(at[0], at[to_next], at[2 * to_next]);
  }
}

static inline void store_words(const Word* restrict words, uint8_t* restrict pixels, int64_t count,
                               int64_t step, int64_t to_next) {
  int64_t done = step == 3 && to_next == 1 ? narrow_pixels(words, pixels, count) : 0;
  for (int c = 0; c < 3; c++, pixels += to_next) {
    for (int64_t x = 0; step == 1 && x < count; x++) pixels[x] = level_in(words[x], c);
    for (int64_t x = done; step != 1 && x < count; x++) pixels[x * step] = level_in(words[x], c);
  }
}
