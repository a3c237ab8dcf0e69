// Reads the names and labels of a CSV table, as tables.py does with Python's csv module. It stops
// at any row that is faulty or unusual, and leaves that one to them.
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t delimiter, name_column, label_column, width, longest_row;
} Form;

typedef struct {
  const uint8_t *start, *end;
  bool is_quoted;
} Cell;

// For ASCII, as `str.strip` has it.
static bool is_space(uint8_t c) { return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' '); }

// Whether these bytes may begin one of Unicode's other spaces.
static bool may_be_wide_space(const uint8_t* at, int64_t size) {
  if (size >= 2 && at[0] == 0xC2) return at[1] == 0x85 || at[1] == 0xA0;
  if (size < 3) return false;
  uint32_t code = at[0] << 16 | at[1] << 8 | at[2];
  return code >> 8 == 0xE280 || code == 0xE19A80 || code == 0xE2819F || code == 0xE38080;
}

// Returns the place of the delimiter or line break after the cell, or null.
static const uint8_t* read_cell(const uint8_t* at, const uint8_t* end, uint8_t delimiter,
                                Cell* cell) {
  while (at < end && *at == ' ') at++;
  cell->is_quoted = at < end && *at == '"';
  cell->start = at += cell->is_quoted;
  if (cell->is_quoted) {
    while (at + 1 < end && (*at != '"' || at[1] == '"')) at += 1 + (*at == '"');
    if (at + 1 >= end) return 0;
    cell->end = at++;
    if (*at != delimiter) {  // Blanks may follow a quote only at the end of a line.
      while (at < end && *at == ' ') at++;
      if (at < end && *at != '\n') return 0;
    }
  } else {
    while (at < end && *at != delimiter && *at != '\n') at++;
    cell->end = at;
  }
  while (cell->start < cell->end && is_space(*cell->start)) cell->start++;
  while (cell->start < cell->end && is_space(cell->end[-1])) cell->end--;
  return at < end ? at : 0;
}

static bool read_label(Cell cell, int32_t* label) {
  if (cell.start == cell.end) return false;
  bool is_negative = *cell.start == '-';
  const uint8_t *digits = cell.start + (is_negative || *cell.start == '+'), *at = digits;
  int64_t value = 0;
  while (at < cell.end && at < digits + 10 && *at >= '0' && *at <= '9')
    value = 10 * value + (*at++ - '0');
  if (at == digits || value > (int64_t)INT32_MAX + is_negative) return false;
  if (at < cell.end && (cell.end - at == 4 || *at++ != '.')) return false;  // 3.000 is unclear.
  while (at < cell.end && *at == '0') at++;
  *label = is_negative ? -value : value;
  return at == cell.end;
}

// Returns the bytes written, with the closing NUL, or 0.
static int64_t copy_name(Cell cell, uint8_t* name) {
  int64_t size = cell.end - cell.start;
  if (!size || may_be_wide_space(cell.start, size)) return 0;
  for (int64_t last = 2; last <= 3 && last <= size; last++)
    if (may_be_wide_space(cell.end - last, last)) return 0;
  uint8_t* to = name;
  if (cell.is_quoted) {
    for (const uint8_t* at = cell.start; at < cell.end; at += 1 + (*at == '"'))
      if ((*to++ = *at) == '\n') return 0;
  } else {
    for (int64_t i = 0; i < size; i++) to[i] = cell.start[i];
    to += size;
  }
  *to++ = 0;
  return to - name;
}

// Takes rows from `*place` on, moves it past them, and returns how many were not empty. `names`
// needs room for as many bytes as are left, and the arrays for a quarter as many rows, and one more.
int64_t read_table_rows(const uint8_t* text, int64_t size, int64_t* place, const Form* form,
                        uint8_t* names, int64_t* starts, int32_t* labels) {
  int64_t count = starts[0] = 0;
  while (*place < size) {
    const uint8_t *row = text + *place, *at = row;
    Cell cell, name = {row, row}, label = {row, row};
    int64_t column = 0, filled = 0;
    do {
      if (!(at = read_cell(at, text + size, form->delimiter, &cell))) return count;
      if (column == form->name_column) name = cell;
      if (column == form->label_column) label = cell;
      column++;
      if (cell.start < cell.end) filled = column;
    } while (*at++ != '\n');
    if (filled > form->width || at - row > form->longest_row) return count;
    if (filled) {
      int64_t length = copy_name(name, names + starts[count]);
      if (!length || !read_label(label, labels + count)) return count;
      starts[count + 1] = starts[count] + length;
      count++;
    }
    *place = at - text;
  }
  return count;
}
