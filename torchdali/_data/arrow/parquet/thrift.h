// Reads Thrift's compact protocol, in which Parquet writes its headers. Any bytes are safe.
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const uint8_t *at, *end;
} Bytes;

static inline int64_t left(Bytes bytes) { return bytes.end - bytes.at; }

static inline bool take(Bytes* from, uint64_t count, Bytes* part) {
  if (count > (uint64_t)left(*from)) return false;
  *part = (Bytes){from->at, from->at + count};
  from->at += count;
  return true;
}

// Little-endian, of up to eight bytes.
static inline bool take_number(Bytes* from, int width, uint64_t* value) {
  if (width > left(*from)) return false;
  *value = 0;
  for (int i = 0; i < width; i++) *value |= (uint64_t)*from->at++ << 8 * i;
  return true;
}

static inline bool take_varint(Bytes* from, uint64_t* value) {
  *value = 0;
  for (int shift = 0; shift < 70 && left(*from); shift += 7) {
    *value |= (uint64_t)(*from->at & 127) << shift;
    if (*from->at++ < 128) return true;
  }
  return false;
}

enum { T_TRUE = 1, T_FALSE, T_BYTE, T_I16, T_I32, T_I64, T_DOUBLE, T_BINARY, T_LIST };
enum { T_STRUCT = 12, FIELDS_KEPT = 16, DEEPEST_NESTING = 16 };

// The first fields of a struct, by their ids. One that is absent has the type 0.
typedef struct {
  uint8_t types[FIELDS_KEPT];
  int64_t numbers[FIELDS_KEPT];
  Bytes contents[FIELDS_KEPT];
} Struct;

static inline bool take_list_head(Bytes* from, int* type, uint64_t* count) {
  if (!take_number(from, 1, count)) return false;
  *type = *count & 15;
  return (*count >>= 4) < 15 || take_varint(from, count);
}

static inline bool take_struct(Bytes* from, Struct* fields, int depth);

// Parquet uses no maps or sets.
static inline bool take_value(Bytes* from, int type, int64_t* number, int depth) {
  uint64_t value;
  Bytes skipped;
  if (depth > DEEPEST_NESTING) return false;
  switch (type) {
    case T_TRUE: case T_FALSE: case T_BYTE: return take(from, 1, &skipped);
    case T_I16: case T_I32: case T_I64:
      if (!take_varint(from, &value)) return false;
      *number = (int64_t)((value >> 1) ^ -(value & 1));
      return true;
    case T_DOUBLE: return take(from, 8, &skipped);
    case T_BINARY: return take_varint(from, &value) && take(from, value, &skipped);
    case T_LIST:
      if (!take_list_head(from, &type, &value)) return false;
      while (value--) {
        if (!take_value(from, type, number, depth + 1)) return false;
      }
      return true;
    case T_STRUCT: return take_struct(from, &(Struct){0}, depth + 1);
    default: return false;
  }
}

static inline bool take_struct(Bytes* from, Struct* fields, int depth) {
  *fields = (Struct){0};
  for (uint64_t head, id = 0; take_number(from, 1, &head);) {
    if (!head) return true;
    int type = head & 15;
    int64_t number = 0;
    if (head >> 4) id += head >> 4;
    else if (take_value(from, T_I16, &number, depth)) id = number;
    else return false;
    const uint8_t* start = from->at;
    // The type of a boolean field is its value.
    if (type != T_TRUE && type != T_FALSE && !take_value(from, type, &number, depth)) return false;
    if (id < FIELDS_KEPT) {
      fields->types[id] = type;
      fields->numbers[id] = number;
      fields->contents[id] = (Bytes){start, from->at};
    }
  }
  return false;
}

// -1 if the struct has no such number.
static inline int64_t number_in(const Struct* fields, int id) {
  return fields->types[id] >= T_I16 && fields->types[id] <= T_I64 ? fields->numbers[id] : -1;
}

static inline bool struct_in(const Struct* fields, int id, Struct* inner) {
  Bytes contents = fields->contents[id];
  return fields->types[id] == T_STRUCT && take_struct(&contents, inner, 0);
}

// Finds the items of a list of exactly `count` structs.
static inline bool structs_in(const Struct* fields, int id, int64_t count, Bytes* items) {
  int type;
  uint64_t found;
  *items = fields->contents[id];
  return fields->types[id] == T_LIST && take_list_head(items, &type, &found) &&
         found == (uint64_t)count && (type == T_STRUCT || !count);
}
