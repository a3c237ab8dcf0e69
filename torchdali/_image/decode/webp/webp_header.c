// Describes the WebP files that hold one whole bitstream, and no metadata that may turn it.
#include <stdint.h>
#include <string.h>

enum { HAS_ALPHA = 0x10, HAS_PROFILE = 0x20 };

typedef struct {
  int size[2], components, orientation;
} WebpHeader;

static const WebpHeader UNKNOWN;

static uint32_t le32(const uint8_t* at) {
  return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

// Moves past the next chunk, if it has that name and is whole. Returns its contents, or NULL.
static const uint8_t* take(const uint8_t** at, const uint8_t* end, const char* name, int least) {
  const uint8_t* chunk = *at;
  if (end - chunk < 8 || memcmp(chunk, name, 4)) return NULL;
  int64_t length = le32(chunk + 4), padded = length + length % 2;
  if (length < least || padded > end - chunk - 8) return NULL;
  *at += 8 + padded;
  return chunk + 8;
}

static WebpHeader parse_bitstream(const uint8_t* at, const uint8_t* end) {
  int has_alpha = take(&at, end, "ALPH", 1) != NULL;
  const uint8_t* body = take(&at, end, "VP8 ", 10);
  if (body) {
    int width = le32(body + 6) & 0x3FFF, height = le32(body + 6) >> 16 & 0x3FFF;
    if (at != end || memcmp(body + 3, "\x9d\x01\x2a", 3) || !width || !height) return UNKNOWN;
    return (WebpHeader){{height, width}, 3 + has_alpha, 1};
  }
  body = take(&at, end, "VP8L", 5);
  if (has_alpha || !body || at != end || *body != 0x2F) return UNKNOWN;
  uint32_t bits = le32(body + 1);
  return (WebpHeader){{(bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1}, 3 + (bits >> 28 & 1), 1};
}

static WebpHeader parse(const uint8_t* data, int64_t size) {
  if (size < 30 || memcmp(data, "RIFF", 4) || le32(data + 4) != size - 8) return UNKNOWN;
  const uint8_t *at = data + 12, *end = data + size;
  if (!memcmp(data + 8, "WEBPVP8 ", 8) || !memcmp(data + 8, "WEBPVP8L", 8)) {
    return parse_bitstream(at, end);
  }
  // The extended format repeats the size and the alpha channel in a chunk of its own.
  if (memcmp(data + 8, "WEBPVP8X\x0a\0\0\0", 12)) return UNKNOWN;
  const uint8_t* canvas = take(&at, end, "VP8X", 10);
  uint32_t flags = take(&at, end, "ICCP", 0) ? HAS_PROFILE : 0;
  WebpHeader h = parse_bitstream(at, end);
  if (h.components == 4) flags |= HAS_ALPHA;
  int width = (le32(canvas + 3) >> 8) + 1, height = (le32(canvas + 6) >> 8) + 1;
  return le32(canvas) == flags && height == h.size[0] && width == h.size[1] ? h : UNKNOWN;
}

void parse_webp_headers(const uint8_t* data, const int64_t* offsets, const int64_t* sizes,
                        int64_t count, WebpHeader* headers) {
  for (int64_t i = 0; i < count; i++) headers[i] = parse(data + offsets[i], sizes[i]);
}
