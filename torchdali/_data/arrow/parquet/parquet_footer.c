// Finds the row groups and column chunks in a Parquet footer. Any bytes are safe.
#include "thrift.h"

// The ids of fields are those of parquet.thrift.
enum { FILE_SCHEMA = 2, FILE_ROW_GROUPS = 4, FILE_METADATA };
enum { GROUP_COLUMNS = 1, GROUP_SIZE, GROUP_ROWS, CHUNK_FILE = 1, CHUNK_METADATA = 3 };
enum { CHUNK_CODEC = 4, CHUNK_PLAIN_SIZE = 6, CHUNK_SIZE, CHUNK_DATA = 9, CHUNK_DICTIONARY = 11 };

// Returns the number of row groups, or -1. `spans` gets the start and the size of the schema, and
// those of the metadata that may refine it.
int64_t survey_footer(const uint8_t* footer, int64_t size, int64_t* spans) {
  Bytes bytes = {footer, footer + size};
  Struct file;
  int type;
  uint64_t groups;
  if (!take_struct(&bytes, &file, 0) || file.types[FILE_ROW_GROUPS] != T_LIST) return -1;
  for (int i = 0; i < 2; i++) {
    Bytes own = file.contents[i ? FILE_METADATA : FILE_SCHEMA];
    *spans++ = own.at ? own.at - footer : 0;
    *spans++ = left(own);
  }
  return take_list_head(&file.contents[FILE_ROW_GROUPS], &type, &groups) ? (int64_t)groups : -1;
}

// One column of one row group. The footer's claims are not checked here.
typedef struct {
  int64_t start, size, plain_size, codec;
} Chunk;

// Fills a table of `groups` by `columns`, and gives each group's rows and size. Returns whether the
// footer has that many.
int64_t list_chunks(const uint8_t* footer, int64_t size, int64_t groups, int64_t columns,
                    Chunk* chunks, int64_t* totals) {
  Bytes bytes = {footer, footer + size}, group_list, column_list;
  Struct file, group, column, details;
  if (!take_struct(&bytes, &file, 0)) return false;
  if (!structs_in(&file, FILE_ROW_GROUPS, groups, &group_list)) return false;
  while (groups--) {
    if (!take_struct(&group_list, &group, 0)) return false;
    if (!structs_in(&group, GROUP_COLUMNS, columns, &column_list)) return false;
    *totals++ = number_in(&group, GROUP_ROWS);
    *totals++ = number_in(&group, GROUP_SIZE);
    for (Chunk* end = chunks + columns; chunks < end; chunks++) {
      if (!take_struct(&column_list, &column, 0)) return false;
      *chunks = (Chunk){-1, -1, -1, -1};
      if (column.types[CHUNK_FILE] || !struct_in(&column, CHUNK_METADATA, &details)) continue;
      int64_t data = number_in(&details, CHUNK_DATA), first = number_in(&details, CHUNK_DICTIONARY);
      *chunks = (Chunk){first > 0 && first < data ? first : data, number_in(&details, CHUNK_SIZE),
                        number_in(&details, CHUNK_PLAIN_SIZE), number_in(&details, CHUNK_CODEC)};
    }
  }
  return true;
}
