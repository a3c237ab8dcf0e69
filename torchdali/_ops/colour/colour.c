// An affine map of each pixel on the CPU, as in colour.cu. Pixels have one channel or three.
#include "host_jobs.h"
#include "pixel_words.h"

typedef struct {
  long long source, target, pixels;
  double matrix[3][3], offset[3];  // Their values are those of floats.
  int inputs, outputs;
} Job;

// A sum of three products is rounded to a float only at the end.
static inline float mapped(const Job* job, int row, int inputs, double a, double b, double c) {
  const double* factors = job->matrix[row];
  if (inputs == 1) return (float)factors[0] * (float)a + (float)job->offset[row];
  return factors[0] * a + factors[1] * b + factors[2] * c + job->offset[row];
}

static inline void map_values(const Job* job, int inputs, int outputs, bool from_floats,
                              bool to_floats) {
  const void* restrict source = (const void*)job->source;
  void* restrict target = (void*)job->target;
  for (int64_t i = 0; i < job->pixels; i++) {
    float in[3] = {0};
    for (int c = 0; c < inputs; c++) in[c] = value_at(source, from_floats, i * inputs + c);
    for (int c = 0; c < outputs; c++) {
      set_value(target, to_floats, i * outputs + c, mapped(job, c, inputs, in[0], in[1], in[2]));
    }
  }
}

static inline int mapped_level(const Job* job, int row, Word word) {
  return to_level(mapped(job, row, 3, level_in(word, 0), level_in(word, 1), level_in(word, 2)));
}

// Between RGB and BGR, no arithmetic is needed.
static inline bool only_reverses(const Job* job) {
  bool reverses = job->outputs == 3;
  for (int row = 0; row < 3; row++) {
    reverses &= job->offset[row] == 0;
    for (int c = 0; c < 3; c++) reverses &= job->matrix[row][c] == (row + c == 2);
  }
  return reverses;
}

static inline bool takes_luma(const Job* job) {
  const double* weights = job->matrix[0];
  return job->outputs == 1 && job->offset[0] == 0 && weights[1] == 0.587f &&
         fmin(weights[0], weights[2]) == 0.114f && fmax(weights[0], weights[2]) == 0.299f;
}

// The true sum is in whole thousandths, so half of one outweighs the errors of floats and lifts no
// other sum. That gives the level of `mapped_level` for every colour.
static inline int luma_level(const Job* job, Word word) {
  float sum = 0.5005f;
  for (int c = 0; c < 3; c++) sum += (float)job->matrix[0][c] * level_in(word, c);
  return sum;
}

// Three bytes for each pixel vectorise much better as a word.
static inline void map_words(const Job* job) {
  if (only_reverses(job)) {
    return reverse_channels((const uint8_t*)job->source, (uint8_t*)job->target, job->pixels);
  }
  Word words[CHUNK];
  bool is_luma = takes_luma(job);
  for (int64_t first = 0; first < job->pixels; first += CHUNK) {
    int64_t count = chunk_of(job->pixels - first);
    uint8_t* restrict target = (uint8_t*)job->target + first * job->outputs;
    const uint8_t* source = (const uint8_t*)job->source + 3 * first;
    load_words(words, source, count, 3, 1);
    // The next chunk arrives during the arithmetic.
    for (int at = 0; at < 3 * CHUNK; at += 64) __builtin_prefetch(source + 3 * count + at);
    if (job->outputs == 1) {
      for (int64_t i = 0; is_luma && i < count; i++) target[i] = luma_level(job, words[i]);
      for (int64_t i = 0; !is_luma && i < count; i++) target[i] = mapped_level(job, 0, words[i]);
      continue;
    }
    for (int64_t i = 0; i < count; i++) {
      int levels[3];
      for (int c = 0; c < 3; c++) levels[c] = mapped_level(job, c, words[i]);
      words[i] = word_of(levels[0], levels[1], levels[2]);
    }
    store_words(words, target, count, 3, 1);
  }
}

static inline void map_frame(const Job* job, bool from_floats, bool to_floats) {
  if (job->inputs == 1 && job->outputs == 1) map_values(job, 1, 1, from_floats, to_floats);
  else if (job->inputs == 1) map_values(job, 1, 3, from_floats, to_floats);
  else if (!from_floats && !to_floats) map_words(job);
  else if (job->outputs == 1) map_values(job, 3, 1, from_floats, to_floats);
  else map_values(job, 3, 3, from_floats, to_floats);
}

// The job is a copy, which writing bytes is known not to change.
CLONED_FOR_AVX2
static void transform_frame(Job job, bool from_floats, bool to_floats) {
  if (from_floats) to_floats ? map_frame(&job, true, true) : map_frame(&job, true, false);
  else to_floats ? map_frame(&job, false, true) : map_frame(&job, false, false);
}

int64_t transform_colours(const Job* jobs, int64_t count, int64_t from_floats, int64_t to_floats) {
  for (int64_t i = 0; i < count; i++) transform_frame(jobs[i], from_floats, to_floats);
  return 1;
}
