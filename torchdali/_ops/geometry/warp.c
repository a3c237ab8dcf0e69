// Affine warps of images on the CPU, with the nearest or the linear filter; see warp.cu.
//
// Points are rounded as in warp_maps.cuh. The border is constant or clamps.
#include <string.h>

#include "host_jobs.h"
#include "pixel_words.h"

enum Border { CONSTANT };  // As in _kernels/borders.py.

// Extents are in the order x, y, z. Channels beyond the fourth share its fill value.
typedef struct {
  long long source, target;
  int source_extents[3], target_extents[3], channels, border, taps;
  float fill[4], parameters[12];
} Job;

// Along x and y, the first pixel that each of a run of points reads, and the share of the next.
typedef struct {
  int wholes[2][CHUNK];
  float shares[2][CHUNK];
} Points;

static inline void find_points(const Job* job, int first, int count, int y, Points* points) {
  const float far = 1 << 30, half = job->taps == 1 ? 0 : 0.5f;
  for (int axis = 0; axis < 2; axis++) {
    const float* m = job->parameters + 3 * axis;
    const float step = m[0], start = m[1] * (y + 0.5f) + m[2];
    for (int i = 0; i < count; i++) {
      float at = step * (first + i + 0.5f) + start - half;
      at = at > -far ? at : -far;
      at = at < far ? at : far;
      int whole = (int)at - ((int)at > at);
      points->wholes[axis][i] = whole, points->shares[axis][i] = at - whole;
    }
  }
}

// Where a pixel's values begin, or -1 for the fill.
static inline int64_t place_of(const Job* job, int x, int y, int channels) {
  int width = job->source_extents[0], height = job->source_extents[1];
  if ((unsigned)x >= (unsigned)width || (unsigned)y >= (unsigned)height) {
    if (job->border == CONSTANT) return -1;
    x = x < 0 ? 0 : x < width ? x : width - 1;
    y = y < 0 ? 0 : y < height ? y : height - 1;
  }
  return ((int64_t)y * width + x) * channels;
}

static inline float between(float a, float b, float share) { return multiply_add(b - a, share, a); }

static inline float blend(const float* corners, float right, float down) {
  float upper = between(corners[0], corners[1], right);
  return between(upper, between(corners[2], corners[3], right), down);
}

// Makes the pixels from `at` on.
static inline void sample_values(const Job* job, const Points* points, int count, int64_t at,
                                 int channels, bool from_floats, bool to_floats) {
  const void* source = (const void*)job->source;
  for (int i = 0; i < count; i++) {
    int x = points->wholes[0][i], y = points->wholes[1][i], reads = job->taps == 1 ? 1 : 4;
    int64_t places[4];
    for (int k = 0; k < reads; k++) places[k] = place_of(job, x + k % 2, y + k / 2, channels);
    for (int c = 0; c < channels; c++) {
      float corners[4], fill = job->fill[c < 3 ? c : 3];
      for (int k = 0; k < reads; k++) {
        corners[k] = places[k] < 0 ? fill : value_at(source, from_floats, places[k] + c);
      }
      float right = points->shares[0][i], down = points->shares[1][i];
      float value = reads == 1 ? corners[0] : blend(corners, right, down);
      set_value((void*)job->target, to_floats, (at + i) * channels + c, value);
    }
  }
}

static inline Word word_at(const Job* job, int x, int y, Word fill) {
  int64_t place = place_of(job, x, y, 3);
  if (place < 0) return fill;
  const uint8_t* pixel = (const uint8_t*)job->source + place;
  return word_of(pixel[0], pixel[1], pixel[2]);
}

// The same from three bytes to three bytes. Once they are gathered as words, blending vectorises.
static inline void sample_words(const Job* job, const Points* points, int count, int64_t at) {
  int width = job->source_extents[0], height = job->source_extents[1];
  Word fill = word_of(to_level(job->fill[0]), to_level(job->fill[1]), to_level(job->fill[2]));
  Word words[4][CHUNK];
  for (int i = 0; i < count; i++) {
    int x = points->wholes[0][i], y = points->wholes[1][i];
    if (job->taps == 1) {
      words[0][i] = word_at(job, x, y, fill);
    } else if (x >= 0 && x < width - 2 && y >= 0 && y < height - 1) {  // A fourth byte follows.
      const uint8_t* pixel = (const uint8_t*)job->source + 3 * ((int64_t)y * width + x);
      for (int k = 0; k < 4; k++) memcpy(&words[k][i], pixel + 3 * (k % 2 + k / 2 * width), 4);
    } else if (job->border == CONSTANT && (x < -1 || x >= width || y < -1 || y >= height)) {
      for (int k = 0; k < 4; k++) words[k][i] = fill;
    } else {
      for (int k = 0; k < 4; k++) words[k][i] = word_at(job, x + k % 2, y + k / 2, fill);
    }
  }
  for (int i = 0; job->taps > 1 && i < count; i++) {
    Word word = 0;
    for (int c = 0; c < 3; c++) {
      float corners[4];
      for (int k = 0; k < 4; k++) corners[k] = level_in(words[k][i], c);
      word |= to_level(blend(corners, points->shares[0][i], points->shares[1][i])) << 8 * c;
    }
    words[0][i] = word;
  }
  store_words(words[0], (uint8_t*)job->target + 3 * at, count, 3, 1);
}

// The job is a copy, which writing bytes is known not to change.
CLONED_FOR_AVX2
static void warp_frame(Job job, bool from_floats, bool to_floats) {
  // As in DALI, the fill has the target's type, and is cast to the source's for interpolation.
  for (int c = 0; c < 4; c++) {
    if (!to_floats || (!from_floats && job.taps > 1)) job.fill[c] = to_level(job.fill[c]);
  }
  Points points;
  for (int y = 0, width = job.target_extents[0]; y < job.target_extents[1]; y++) {
    for (int first = 0; first < width; first += CHUNK) {
      int count = chunk_of(width - first);
      int64_t at = (int64_t)y * width + first;
      find_points(&job, first, count, y, &points);
      if (job.channels == 3 && !from_floats && !to_floats) sample_words(&job, &points, count, at);
      else sample_values(&job, &points, count, at, job.channels, from_floats, to_floats);
    }
  }
}

int64_t warp_affine(const Job* jobs, int64_t count, int64_t from_floats, int64_t to_floats) {
  for (int64_t i = 0; i < count; i++) warp_frame(jobs[i], from_floats, to_floats);
  return 1;
}
