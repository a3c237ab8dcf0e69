// Walks the chunks of PNG files. Anything short of a whole, well-formed file is left to Pillow.
#include "png_header.h"

#include <stdint.h>
#include <string.h>

// The kernels take the chunks one after the other, so very short ones would hold them up.
enum { FREE_CHUNKS = 256, LEAST_MEAN_CHUNK_BYTES = 256 };
// Pillow refuses a text or a profile that expands to more, and Deflate expands at most so much.
enum { PILLOWS_TEXT_BYTES = 1 << 20, HIGHEST_RATIO = 1032 };

static uint32_t be32(const uint8_t* at) {
  return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

static int has_right_crc(const uint8_t* chunk, uint32_t length) {
  static const uint32_t of_nibble[16] = {
      0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
      0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
      0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
  uint32_t crc = ~0u;
  for (uint32_t i = 4; i < length + 8; i++) {
    crc ^= chunk[i];
    crc = crc >> 4 ^ of_nibble[crc & 15];
    crc = crc >> 4 ^ of_nibble[crc & 15];
  }
  return ~crc == be32(chunk + 8 + length);
}

static int is_named(const uint8_t* chunk, const char* name) { return !memcmp(chunk + 4, name, 4); }

static int has_letters_for_name(const uint8_t* chunk) {
  for (int i = 4; i < 8; i++) {
    if ((uint8_t)((chunk[i] | 32) - 'a') >= 26) return 0;
  }
  return 1;
}

static int is_text(const uint8_t* chunk) {
  return is_named(chunk, "tEXt") || is_named(chunk, "zTXt") || is_named(chunk, "iTXt");
}

// It may hold the orientation, or be a text that Pillow mistakes for a fact about the pixels.
static int may_matter(const uint8_t* chunk, uint32_t length) {
  static const char* const keys[] = {"exif", "Raw profile type exif", "XML:com.adobe.xmp",
                                     "bbox", "interlace",             "transparency"};
  if (!is_text(chunk)) return is_named(chunk, "eXIf");
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    if (length >= strlen(keys[i]) && !memcmp(chunk + 8, keys[i], strlen(keys[i]))) return 1;
  }
  return 0;
}

// The method of compression, or in iTXt whether there is any. -1 if the chunk ends before it.
static int byte_after_key(const uint8_t* chunk, uint32_t length) {
  const uint8_t* end = memchr(chunk + 8, 0, length);
  return end && end + 1 < chunk + 8 + length ? end[1] : -1;
}

static int is_packed(const uint8_t* chunk) {
  return is_named(chunk, "iCCP") || is_named(chunk, "zTXt");
}

static int64_t most_text_bytes(const uint8_t* chunk, int64_t length) {
  if (is_packed(chunk) || (is_named(chunk, "iTXt") && byte_after_key(chunk, length))) {
    return length * HIGHEST_RATIO;
  }
  return is_text(chunk) ? length : 0;
}

// Whether Pillow reads a chunk that we have no use for without an error.
static int is_harmless(const uint8_t* chunk, uint32_t length) {
  if (is_named(chunk, "gAMA")) return length == 4;
  if (is_named(chunk, "cHRM")) return length == 32;
  if (is_named(chunk, "sRGB")) return length == 1;
  if (is_named(chunk, "pHYs")) return length == 9;
  if (is_packed(chunk)) return !byte_after_key(chunk, length);
  int is_animation = is_named(chunk, "acTL") || is_named(chunk, "fcTL") || is_named(chunk, "fdAT");
  int is_image = is_named(chunk, "IHDR") || is_named(chunk, "DDAT");
  return !is_animation && !is_image && has_letters_for_name(chunk);
}

// 0 for a combination that does not exist.
static int samples_per_pixel(int colours, int bits) {
  int is_narrow = bits == 1 || bits == 2 || bits == 4;
  if (colours == PNG_PALETTE) return is_narrow || bits == 8;
  if (bits != 8 && bits != 16) return is_narrow && colours == PNG_GRAY;
  return colours == PNG_GRAY         ? 1
         : colours == PNG_GRAY_ALPHA ? 2
         : colours == PNG_RGB        ? 3
         : colours == PNG_RGBA       ? 4
                                     : 0;
}

// Notes a chunk between IHDR and IEND. Returns whether it is in order.
static int note_chunk(PngHeader* h, const uint8_t* data, int at, int length) {
  const uint8_t* chunk = data + at;
  if (is_named(chunk, "PLTE")) {
    if (h->chunks_at || h->palette_at || h->transparency_at) return 0;
    h->palette_at = at + 8, h->palette_count = length / 3;
    return length && length % 3 == 0 && length <= 3 * 256;
  }
  if (is_named(chunk, "tRNS")) {
    if (h->chunks_at || h->transparency_at) return 0;
    h->transparency_at = at + 8, h->transparency_bytes = length;
    if (h->colours == PNG_PALETTE) return length && length <= h->palette_count;
    return h->colours == PNG_GRAY ? length == 2 : h->colours == PNG_RGB && length == 6;
  }
  return is_harmless(chunk, length);
}

static PngHeader parse(const uint8_t* data, int64_t size) {
  const PngHeader unknown = {0};
  if (size < 33 || size > INT32_MAX || memcmp(data, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) {
    return unknown;
  }
  uint32_t width = be32(data + 16), height = be32(data + 20);
  PngHeader h = {.bits = data[24], .colours = data[25]};
  int samples = samples_per_pixel(h.colours, h.bits), interlaced = data[28];
  if (!samples || data[26] || data[27] || interlaced > 1 || !has_right_crc(data + 8, 13) ||
      !width || !height || (width | height) > INT32_MAX) {
    return unknown;
  }
  int needs_python = h.bits == 16, chunks = 0;
  for (int64_t at = 33, stream_end = 0, text_bytes = 0, length;; at += 12 + length) {
    const uint8_t* chunk = data + at;
    if (at + 12 > size || at + 12 + (length = be32(chunk)) > size) return unknown;
    if (is_named(chunk, "IEND")) break;
    if (is_named(chunk, "IDAT")) {
      if (!chunks++) h.chunks_at = stream_end = at;
      if (at != stream_end) return unknown;
      h.stream_bytes += length, stream_end += 12 + length;
      continue;
    }
    // Pillow verifies the chunks before the pixels, and no others.
    if (!note_chunk(&h, data, at, length) || (!chunks && !has_right_crc(chunk, length))) {
      return unknown;
    }
    int64_t most = most_text_bytes(chunk, length);
    if (most > PILLOWS_TEXT_BYTES && is_packed(chunk) && !h.packed_at) {
      h.packed_at = at + 8, h.packed_bytes = length;
    } else {
      text_bytes += most;
    }
    needs_python |= may_matter(chunk, length) || text_bytes > PILLOWS_TEXT_BYTES;
  }
  if (!chunks || (h.colours == PNG_PALETTE && !h.palette_at)) return unknown;
  if (interlaced || chunks > FREE_CHUNKS + h.stream_bytes / LEAST_MEAN_CHUNK_BYTES) {
    h.stream_bytes = 0;
  }
  h.pixel_bits = samples * h.bits;
  if (!needs_python) {
    h.size[0] = height, h.size[1] = width, h.orientation = 1;
    h.components = (h.colours == PNG_PALETTE ? 3 : samples) + (h.transparency_at > 0);
  }
  return h;
}

void parse_png_headers(const uint8_t* data, const int64_t* offsets, const int64_t* sizes,
                       int64_t count, PngHeader* headers) {
  for (int64_t i = 0; i < count; i++) headers[i] = parse(data + offsets[i], sizes[i]);
}
