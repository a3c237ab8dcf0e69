// Shuffles the samples of a stream, and picks them from their blocks.
#include <stdint.h>
#include <string.h>

// SplitMix64, by Steele, Lea and Flood. The order of the samples depends on it.
static uint64_t next_random(uint64_t* state) {
  uint64_t z = *state += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

typedef struct {
  int64_t piece, row;
} Sample;

static void shuffle(Sample* samples, int64_t count, uint64_t seed, uint64_t number) {
  uint64_t state = seed ^ next_random(&number);
  for (; count > 1; count--) {
    Sample *other = samples + next_random(&state) % count, last = samples[count - 1];
    samples[count - 1] = *other;
    *other = last;
  }
}

// As `Leg._parts` gives it.
typedef struct {
  int64_t group, first, size, due_start, due_stop;
} Part;

// Lists the samples of the pieces, and moves those that are due in this round to the front. A
// negative `seed` keeps their order.
void mix_round(const int64_t* starts, const int64_t* counts, int64_t pieces, const Part* parts,
               int64_t part_count, int64_t seed, int64_t round, Sample* samples) {
  Sample* end = samples;
  for (int64_t piece = 0; piece < pieces; piece++) {
    for (int64_t row = 0; row < counts[piece]; row++) *end++ = (Sample){piece, starts[piece] + row};
  }
  if (seed < 0) return;
  end = samples;
  for (const Part* part = parts; part < parts + part_count; part++) {
    // A group is shuffled in the same way in each of its rounds.
    shuffle(samples + part->first, part->size, seed, 2 * part->group);
    int64_t due = part->due_stop - part->due_start;
    memmove(end, samples + part->first + part->due_start, due * sizeof *end);
    end += due;
  }
  shuffle(samples, end - samples, seed, 2 * round + 1);
}

// Some consecutive samples of a round, and the address of each of its pieces' tables.
typedef struct {
  int64_t samples, count, tables;
} Run;

// Copies each sample's row of `width` numbers. Without a table, the row says that it is bad.
void pick_rows(const Run* runs, int64_t count, int64_t width, int64_t* rows) {
  for (const Run* run = runs; run < runs + count; run++) {
    const Sample* samples = (const Sample*)run->samples;
    for (int64_t i = 0; i < run->count; i++, rows += width) {
      const int64_t* table = (const int64_t*)((const int64_t*)run->tables)[samples[i].piece];
      if (table) memcpy(rows, table + samples[i].row * width, width * sizeof *rows);
      else rows[0] = 1;
    }
  }
}

// Lays ranges of memory end to end. Their addresses are `step` numbers apart.
void join_addresses(const int64_t* addresses, int64_t step, const int64_t* sizes, int64_t count,
                    uint8_t* joined) {
  for (int64_t i = 0; i < count; joined += sizes[i++]) {
    if (sizes[i]) memcpy(joined, (const void*)addresses[i * step], sizes[i]);
  }
}
