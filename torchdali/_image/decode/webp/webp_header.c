// Describes the WebP files that consist of one whole bitstream, as most do.
#include <stdint.h>
#include <string.h>

typedef struct {
  int size[2], components, orientation;
} WebpHeader;

static uint32_t le32(const uint8_t* at) {
  return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

static WebpHeader parse(const uint8_t* data, int64_t size) {
  const WebpHeader unknown = {0};
  if (size < 30 || memcmp(data, "RIFF", 4) || le32(data + 4) != size - 8) return unknown;
  if ((le32(data + 16) + INT64_C(1)) / 2 * 2 != size - 20) return unknown;
  if (!memcmp(data + 8, "WEBPVP8 ", 8) && !memcmp(data + 23, "\x9d\x01\x2a", 3)) {
    int width = le32(data + 26) & 0x3FFF, height = le32(data + 26) >> 16 & 0x3FFF;
    return width && height ? (WebpHeader){{height, width}, 3, 1} : unknown;
  }
  if (!memcmp(data + 8, "WEBPVP8L", 8) && data[20] == 0x2F) {
    uint32_t bits = le32(data + 21);
    return (WebpHeader){{(bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1}, 3 + (bits >> 28 & 1), 1};
  }
  return unknown;
}

void parse_webp_headers(const uint8_t* data, const int64_t* offsets, const int64_t* sizes,
                        int64_t count, WebpHeader* headers) {
  for (int64_t i = 0; i < count; i++) headers[i] = parse(data + offsets[i], sizes[i]);
}
