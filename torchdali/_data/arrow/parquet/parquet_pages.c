// Finds the values of Parquet's plainest columns, and copies only what it has to decompress. Any
// bytes are safe. What is unusual or damaged is declined, and left for pyarrow to read or to judge.
#include <stdlib.h>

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

// Where a value lies in memory.
typedef struct {
  int64_t address, size;
} Cell;

// A chunk to read. `width` is 0 for byte strings, and `level` is the definition level of a value
// that is not null. Pages are decompressed into `room`.
typedef struct {
  int64_t address, size, room, room_size, codec, width, level, rows, cells;
} Job;

// Parquet's mix of runs and bit-packed groups. The numbers go into the cells' sizes.
static bool take_hybrid(Bytes from, int bits, Cell* cells, int64_t count) {
  for (Cell* end = cells + count; cells < end;) {
    uint64_t head, value = 0;
    if (!take_varint(&from, &head) || head < 2 || head >> 32) return false;
    if (!(head & 1) && !take_number(&from, (bits + 7) / 8, &value)) return false;
    uint64_t run = head & 1 ? head / 2 * 8 : head / 2;
    for (int held = 0; run-- && cells < end; cells++) {
      cells->size = value;
      if (!(head & 1)) continue;
      for (; held < bits; held += 8) {
        if (!left(from)) return false;
        value |= (uint64_t)*from.at++ << held;
      }
      cells->size = value & ((1ull << bits) - 1);
      value >>= bits, held -= bits;
    }
  }
  return true;
}

static bool has_no_nulls(Bytes levels, int64_t level, Cell* cells, int64_t count) {
  if (!take_hybrid(levels, 64 - __builtin_clzll(level), cells, count)) return false;
  while (count && cells[count - 1].size == level) count--;
  return !count;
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
  Job job;  // Its room, rows and cells are those that are left.
  Cell* dictionary;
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

// The values of a compressed chunk all end up in its room, so that the chunk need not be kept.
static bool unpack(Job* job, Bytes* page, int64_t size, bool is_compressed) {
  if (job->codec == UNCOMPRESSED) return size == left(*page);
  uint8_t* room = (uint8_t*)job->room;
  if (job->codec != SNAPPY || size < 0 || size > job->room_size) return false;
  if (is_compressed ? !decompress_snappy(*page, room, size) : size != left(*page)) return false;
  if (!is_compressed) memcpy(room, page->at, size);
  *page = (Bytes){room, room + size};
  job->room += size, job->room_size -= size;
  return true;
}

static bool read_dictionary(Reader* reader, const Struct* header, Bytes page) {
  Struct details;
  if (reader->dictionary || !struct_in(header, PAGE_DICTIONARY, &details)) return false;
  int64_t count = number_in(&details, VALUE_COUNT), encoding = number_in(&details, ENCODING);
  if (encoding != PLAIN && encoding != PLAIN_DICTIONARY) return false;
  if (!unpack(&reader->job, &page, number_in(header, PAGE_PLAIN_SIZE), true)) return false;
  if (count <= 0 || count > left(page) / 4) return false;
  if (!(reader->dictionary = malloc(count * sizeof(Cell)))) return false;
  reader->dictionary_size = count;
  return take_plain(page, reader->job.width, reader->dictionary, count);
}

static bool read_values(Reader* reader, const Struct* header, Bytes page, bool is_v2) {
  Job* job = &reader->job;
  Struct details;
  if (!struct_in(header, is_v2 ? PAGE_V2 : PAGE_V1, &details)) return false;
  int64_t count = number_in(&details, VALUE_COUNT), size = number_in(header, PAGE_PLAIN_SIZE);
  if (count < 0 || count > job->rows || size < 0) return false;
  Bytes levels = {0};
  if (is_v2) {  // Its levels are not compressed.
    if (number_in(&details, V2_REPETITION_BYTES)) return false;
    if (!take(&page, number_in(&details, V2_DEFINITION_BYTES), &levels)) return false;
    bool is_compressed = details.types[V2_IS_COMPRESSED] != T_FALSE;
    if (!unpack(job, &page, size - left(levels), is_compressed)) return false;
  } else {
    uint64_t length;
    if (!unpack(job, &page, size, true)) return false;
    if (job->level && (number_in(&details, LEVEL_ENCODING) != RLE ||
                       !take_number(&page, 4, &length) || !take(&page, length, &levels))) {
      return false;
    }
  }
  Cell* cells = (Cell*)job->cells;
  if (job->level && !has_no_nulls(levels, job->level, cells, count)) return false;
  job->rows -= count, job->cells += count * sizeof(Cell);
  int64_t encoding = number_in(&details, is_v2 ? V2_ENCODING : ENCODING);
  if (encoding == PLAIN) return take_plain(page, job->width, cells, count);
  bool is_indexed = encoding == PLAIN_DICTIONARY || encoding == RLE_DICTIONARY;
  return is_indexed && look_up(reader, page, cells, count);
}

static bool read_page(Reader* reader, Bytes* chunk) {
  Struct header;
  Bytes page;
  if (!take_struct(chunk, &header, 0) || header.types[PAGE_CHECKSUM]) return false;
  if (!take(chunk, number_in(&header, PAGE_SIZE), &page)) return false;
  switch (number_in(&header, PAGE_TYPE)) {
    case DICTIONARY_PAGE: return read_dictionary(reader, &header, page);
    case DATA_PAGE: return read_values(reader, &header, page, false);
    case DATA_PAGE_V2: return read_values(reader, &header, page, true);
    default: return false;
  }
}

typedef struct {
  const Job* jobs;
  int64_t* sizes;
} Jobs;

static void read_chunk(void* context, int64_t index) {
  const Job* job = ((Jobs*)context)->jobs + index;
  Reader reader = {*job};
  Bytes chunk = {(const uint8_t*)job->address, (const uint8_t*)job->address + job->size};
  bool is_sound = true;
  while (is_sound && reader.job.rows) is_sound = read_page(&reader, &chunk);
  free(reader.dictionary);
  int64_t size = 0;
  for (int64_t row = 0; is_sound && row < job->rows; row++) size += ((Cell*)job->cells)[row].size;
  ((Jobs*)context)->sizes[index] = is_sound ? size : -1;
}

// Gives the size of all the values of each job, or -1 if it has been declined.
void find_cells(const Job* jobs, int64_t count, int64_t threads, int64_t* sizes) {
  parallel_for(read_chunk, &(Jobs){jobs, sizes}, count, NULL, threads);
}
