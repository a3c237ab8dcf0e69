// Has libwebp decode a window of each of several files.
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// A row as `read_windows` in interface.py takes it. Pairs are (y, x).
typedef struct {
  int64_t file, file_bytes, pixels, pitch, size[2], start[2], end[2], is_read;
} Window;

// WebPDecoderConfig in webp/decode.h, for 64-bit machines. Zeros are its defaults.
typedef struct {
  uint8_t features[40];
  int mode, width, height, is_external;
  uint8_t* pixels;
  int stride;
  size_t bytes;
  uint8_t other_output[80];
  int unfiltered, plain_upsampling, crops, left, top, columns, rows;
  uint8_t other_options[52];
} Config;
_Static_assert(offsetof(Config, crops) == 168 && sizeof(Config) == 240, "libwebp's layout");

typedef int Decode(const void* file, size_t bytes, Config* config);

// libwebp upsamples the chroma at the edges of a box as if the image ended there.
enum { MARGIN = 2, RGBA = 1 };

static int even_before(int64_t start) { return start < MARGIN ? 0 : (start - MARGIN) & -2; }

static int read_window(Decode* decode, const Window* w) {
  Config c = {.mode = RGBA, .is_external = 1, .crops = 1};
  c.top = even_before(w->start[0]), c.left = even_before(w->start[1]);
  c.columns = (w->end[1] + MARGIN < w->size[1] ? w->end[1] + MARGIN : w->size[1]) - c.left;
  // There is no checksum, so only the end of the data can tell of damage.
  c.rows = w->size[0] - c.top;
  c.stride = 4 * c.columns, c.bytes = (size_t)c.stride * c.rows;
  size_t stride = c.stride, first = (w->start[0] - c.top) * stride + 4 * (w->start[1] - c.left);
  uint8_t* box = c.pixels = malloc(c.bytes);
  int is_read = box && decode((const void*)w->file, w->file_bytes, &c) == 0;
  for (int64_t y = 0; is_read && y < w->end[0] - w->start[0]; y++) {
    memcpy((void*)(w->pixels + y * w->pitch), box + first + y * stride,
           4 * (w->end[1] - w->start[1]));
  }
  free(box);
  return is_read;
}

void read_webp_windows(Decode* decode, Window* windows, int64_t count) {
  for (int64_t i = 0; i < count; i++) windows[i].is_read = read_window(decode, windows + i);
}
