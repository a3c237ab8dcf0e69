// Finds the values of Parquet's plainest columns, and copies only what it has to decompress. Any
// bytes are safe. What is unusual or damaged is declined, and left for pyarrow to read or to judge.
#include <stdlib.h>

#include "page_map.h"
#include "parallel.h"
#include "snappy.h"
#include "thrift.h"

// The ids of fields, and the values of enumerations, are those of parquet.thrift.
enum { PAGE_TYPE = 1, PAGE_PLAIN_SIZE, PAGE_SIZE, PAGE_CHECKSUM };
enum { PAGE_V1 = 5, PAGE_DICTIONARY = 7, PAGE_V2 };
enum { VALUE_COUNT = 1, ENCODING, LEVEL_ENCODING };
enum { V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_IS_COMPRESSED };
enum { DATA_PAGE = 0, DICTIONARY_PAGE = 2, DATA_PAGE_V2 = 3 };
enum { PLAIN = 0, PLAIN_DICTIONARY = 2, RLE = 3, RLE_DICTIONARY = 8 };
enum { UNCOMPRESSED, SNAPPY };
// It may hold the least and the greatest value, which writers leave out beyond 4 KiB.
enum { LONGEST_HEADER = 9 << 10, NO_FILE = -1 };

// Where a value lies in memory.
typedef struct {
  int64_t address, size;
} Cell;

// A chunk to read. It starts at an offset in the file `name`, or without one at an address. `width`
// is 0 for byte strings, and `level` is the definition level of a value that is not null. The pages
// end up in `room`, or without one stay in the memory where they are.
//
// The cells go into the `table` of a Block, which has rows of `stride`, from `column` on.
//
// With the number of a `file`, byte strings stay in it. That is declined if the small reads that
// find them take longer than `patience` each, in nanoseconds.
typedef struct {
  int64_t name, start, size, room, room_size, codec, width, level, rows, table, stride, column;
  int64_t file, patience;
} Job;

// `size` is that of all values, or -1 if the job has been declined.
typedef struct {
  int64_t size;
  Status status;
} Outcome;

// Parquet's mix of runs and bit-packed groups. The numbers go into the cells' sizes.
static bool take_hybrid(Bytes from, int bits, Cell* cells, int64_t count) {
  for (Cell* end = cells + count; cells < end;) {
    uint64_t head, value = 0;
    if (!take_varint(&from, &head) || head < 2 || head >> 32) return false;
    if (!(head & 1) && !take_number(&from, (bits + 7) / 8, &value)) return false;
    if (head & 1 && head / 2 * bits > (uint64_t)left(from)) return false;
    uint64_t run = head & 1 ? head / 2 * 8 : head / 2;
    for (int held = 0; run-- && cells < end; cells++) {
      cells->size = value;
      if (!(head & 1)) continue;
      for (; held < bits; held += 8) value |= (uint64_t)*from.at++ << held;
      cells->size = value & ((1ull << bits) - 1);
      value >>= bits, held -= bits;
    }
  }
  return true;
}

static bool has_no_nulls(Bytes levels, int64_t level, int64_t count) {
  if (!level || !count) return true;
  Cell* cells = malloc(count * sizeof *cells);
  bool is_sound = cells && take_hybrid(levels, 64 - __builtin_clzll(level), cells, count);
  while (is_sound && count) is_sound = cells[--count].size == level;
  free(cells);
  return is_sound;
}

static bool take_plain(Bytes from, int64_t width, Cell* cells, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    uint64_t size = width;
    Bytes value;
    if ((!width && !take_number(&from, 4, &size)) || !take(&from, size, &value)) return false;
    cells[i] = (Cell){(int64_t)value.at, size};
  }
  return true;
}

typedef struct {
  Job job;  // Its rows are those that are left.
  Means means;
  Source source;
  Cell *next, *dictionary;
  int64_t dictionary_size;
} Reader;

static bool look_up(const Reader* reader, Bytes from, Cell* cells, int64_t count) {
  uint64_t bits;
  if (!take_number(&from, 1, &bits) || bits > 32 || !take_hybrid(from, bits, cells, count)) {
    return false;
  }
  for (int64_t i = 0; i < count; i++) {
    if (cells[i].size >= reader->dictionary_size) return false;
    cells[i] = reader->dictionary[cells[i].size];
  }
  return true;
}

// Takes `stored` bytes of a page, which stand for `size`.
static bool unpack(Reader* reader, int64_t stored, int64_t size, bool is_compressed, Bytes* page) {
  Job* job = &reader->job;
  is_compressed &= job->codec == SNAPPY;
  if (stored < 0 || stored > remaining(&reader->source)) return false;
  if (!is_compressed && size != stored) return false;
  if (!job->name && !job->room && !is_compressed) return take(&reader->source.held, size, page);
  uint8_t* room = reserve(&reader->means, size, 1);
  if (!room) return false;
  *page = (Bytes){room, room + size};
  if (is_compressed) return decompress_snappy(&reader->source, stored, room, size);
  return copy_out(&reader->source, room, size);
}

// Takes a run of bytes that follows its length. `cell` is moved from the length to the run.
static bool take_run(const Reader* reader, const Map* map, FileCell* cell, int64_t* size) {
  uint8_t bytes[4];
  uint64_t length;
  if (map->end->first - cell->first < 4) return false;
  while (cell->extent[1].first <= cell->first) cell->extent++;
  if (read_extents(reader->source.file, cell->extent, cell->first, 4, bytes)) return false;
  take_number(&(Bytes){bytes, bytes + 4}, 4, &length);
  cell->first += 4, *size = length;
  return *size <= map->end->first - cell->first;
}

// As `unpack` and `take_plain`, for strings that stay in the file. Any `levels` come before them.
static bool find_in_file(Reader* reader, int64_t stored, int64_t size, bool is_compressed,
                         Bytes* levels, Cell* cells, int64_t count) {
  Map map;
  Means* means = &reader->means;
  if (!map_page(&reader->source, stored, size, is_compressed, means, &map)) return false;
  FileCell next = {reader->job.file, 0, map.begin};
  if (levels) {
    uint8_t* room;
    if (!take_run(reader, &map, &next, &size) || !(room = reserve(means, size, 1))) return false;
    if (read_extents(reader->source.file, next.extent, next.first, size, room)) return false;
    *levels = (Bytes){room, room + size}, next.first += size;
  }
  for (int64_t i = 0; i < count; i++, next.first += size) {
    FileCell* kept = reserve(means, sizeof *kept, sizeof(int64_t));
    if (!kept || !take_run(reader, &map, &next, &size) || !was_quick(means)) return false;
    *kept = next, cells[i] = (Cell){~(int64_t)kept, size};
  }
  return next.first == map.end->first;
}

static bool read_dictionary(Reader* reader, const Struct* header) {
  Bytes page;
  Struct details;
  const Job* job = &reader->job;
  if (reader->dictionary || !struct_in(header, PAGE_DICTIONARY, &details)) return false;
  int64_t count = number_in(&details, VALUE_COUNT), encoding = number_in(&details, ENCODING);
  if (encoding != PLAIN && encoding != PLAIN_DICTIONARY) return false;
  int64_t stored = number_in(header, PAGE_SIZE), size = number_in(header, PAGE_PLAIN_SIZE);
  bool stays = job->file != NO_FILE;
  if (!stays && !unpack(reader, stored, size, true, &page)) return false;
  if (count <= 0 || count > (stays ? reader->means.room_size : size) / 4) return false;
  if (!(reader->dictionary = malloc(count * sizeof(Cell)))) return false;
  reader->dictionary_size = count;
  if (!stays) return take_plain(page, job->width, reader->dictionary, count);
  return find_in_file(reader, stored, size, job->codec, NULL, reader->dictionary, count);
}

// Takes the definition levels from the start of a page, if they are not compressed.
static bool take_levels(Reader* reader, const Struct* details, bool is_v2, Bytes* levels) {
  uint64_t length = 0;
  if (is_v2) {
    if (number_in(details, V2_REPETITION_BYTES)) return false;
    length = number_in(details, V2_DEFINITION_BYTES);
  } else if (reader->job.level) {
    if (!hold(&reader->source, 4) || !take_number(&reader->source.held, 4, &length)) return false;
  }
  return unpack(reader, length, length, false, levels);
}

static bool read_values(Reader* reader, const Struct* header, bool is_v2) {
  Job* job = &reader->job;
  Struct details;
  if (!struct_in(header, is_v2 ? PAGE_V2 : PAGE_V1, &details)) return false;
  int64_t count = number_in(&details, VALUE_COUNT), size = number_in(header, PAGE_PLAIN_SIZE);
  int64_t stored = number_in(header, PAGE_SIZE), before = remaining(&reader->source);
  int64_t encoding = number_in(&details, is_v2 ? V2_ENCODING : ENCODING);
  if (count < 0 || count > job->rows || size < 0 || stored < 0) return false;
  if (!is_v2 && job->level && number_in(&details, LEVEL_ENCODING) != RLE) return false;
  bool is_compressed = job->codec && !(is_v2 && details.types[V2_IS_COMPRESSED] == T_FALSE);
  bool hides_levels = is_compressed && !is_v2;
  Bytes page, levels = {0};
  if (!hides_levels && !take_levels(reader, &details, is_v2, &levels)) return false;
  int64_t taken = before - remaining(&reader->source);
  Cell* cells = reader->next;
  job->rows -= count, reader->next += count, stored -= taken, size -= taken;
  if (job->file != NO_FILE && encoding == PLAIN) {
    Bytes* hidden = hides_levels && job->level ? &levels : NULL;
    return find_in_file(reader, stored, size, is_compressed, hidden, cells, count) &&
           has_no_nulls(levels, job->level, count);
  }
  if (!unpack(reader, stored, size, is_compressed, &page)) return false;
  uint64_t length;
  if (hides_levels && job->level) {
    if (!take_number(&page, 4, &length) || !take(&page, length, &levels)) return false;
  }
  if (!has_no_nulls(levels, job->level, count)) return false;
  if (encoding == PLAIN) return take_plain(page, job->width, cells, count);
  bool is_indexed = encoding == PLAIN_DICTIONARY || encoding == RLE_DICTIONARY;
  return is_indexed && look_up(reader, page, cells, count);
}

// The header points into the window, so its nested structs are read before its page is.
static bool read_page(Reader* reader) {
  Struct header;
  Source* source = &reader->source;
  if (!hold(source, LONGEST_HEADER) || !take_struct(&source->held, &header, 0)) return false;
  if (header.types[PAGE_CHECKSUM]) return false;
  switch (number_in(&header, PAGE_TYPE)) {
    case DICTIONARY_PAGE: return read_dictionary(reader, &header);
    case DATA_PAGE: return read_values(reader, &header, false);
    case DATA_PAGE_V2: return read_values(reader, &header, true);
    default: return false;
  }
}

// Returns the size of all values.
static int64_t fill_table(const Job* job, const Cell* cells) {
  int64_t size = 0, *row = (int64_t*)job->table;
  for (const Cell* cell = cells; cell < cells + job->rows; cell++, row += job->stride) {
    if (job->column == 1) row[0] = false;
    row[job->column] = cell->address;
    if (!job->width) row[job->column + 1] = cell->size;
    size += cell->size;
  }
  return size;
}

typedef struct {
  const Job* jobs;
  Outcome* outcomes;
} Jobs;

static void read_chunk(void* context, int64_t index) {
  const Job* job = ((Jobs*)context)->jobs + index;
  Outcome* outcome = ((Jobs*)context)->outcomes + index;
  uint8_t window[MOST_WINDOW];
  const uint8_t* start = (const uint8_t*)job->start;
  int file = job->name ? open_for_reading((const char*)job->name) : -1;
  int64_t end = job->start + job->size;
  Source source = {{window, window}, file, job->start, end, LEAST_WINDOW, window};
  if (!job->name) source = (Source){{start, start + job->size}};
  Cell* cells = malloc(job->rows * sizeof *cells);
  double patience = 1e-9 * job->patience;
  Means means = {job->room, job->room_size, patience, wall_seconds() + patience * SPARE_STEPS};
  Reader reader = {*job, means, source, cells};
  bool is_sound = cells && (file >= 0 || !job->name);
  while (is_sound && reader.job.rows) is_sound = read_page(&reader);
  if (file >= 0) {
    // A write changes the file's times before its bytes, so this has to come last.
    FileKind kind;
    is_sound &= !examine_file(file, &outcome->status, &kind);
    close(file);
  }
  outcome->size = is_sound ? fill_table(job, cells) : -1;
  free(reader.dictionary);
  free(cells);
}

void find_cells(const Job* jobs, int64_t count, int64_t threads, Outcome* outcomes) {
  parallel_for(read_chunk, &(Jobs){jobs, outcomes}, count, NULL, threads);
}
