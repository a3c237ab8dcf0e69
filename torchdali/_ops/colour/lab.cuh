// sRGB to 8-bit CIELAB and back, as in _ops/colour/lab.py, which fills the tables.
#pragma once
#include "common.cuh"

// XYZ is relative to white. `root` is CIELAB's cube root, which is straight near black.
struct alignas(16) LabTables {
  u16 linear[256], root[2048];
  u16 luminance[256], luminance_root[256];  // by lightness
  u8 encoded[4096];
  static constexpr int FORWARD_BYTES = sizeof(u16) * (256 + 2048);

  DEVICE int mixed_root(const u8* rgb, int red, int green, int blue) const {
    int sum = red * linear[rgb[0]] + green * linear[rgb[1]] + blue * linear[rgb[2]];
    return root[(sum + 2048) >> 12];
  }

  DEVICE int y_root(const u8* rgb) const { return mixed_root(rgb, 871, 2929, 296); }

  DEVICE int lightness(const u8* rgb) const { return (296 * y_root(rgb) - 1320550) >> 15; }

  static DEVICE int undo_root(int value) {
    return value <= 3390 ? value * 108 / 841 - 290 : (value * value >> 14) * value >> 14;
  }

  DEVICE u8 encode(int sum) const { return encoded[clamp((sum + 8192) >> 14, 0, 4095)]; }

  // The colour that has the a and b of `rgb`, and another lightness.
  DEVICE void relight(const u8* rgb, int level, u8* out) const {
    int a = (500 * (mixed_root(rgb, 1777, 1541, 778) - y_root(rgb)) + (257 << 14)) >> 15;
    int b = (200 * (y_root(rgb) - mixed_root(rgb, 73, 448, 3575)) + (257 << 14)) >> 15;
    int middle = luminance_root[level], y = luminance[level];
    int x = undo_root(middle + ((a * 268435 + 128) >> 13) - 4194);
    int z = undo_root(middle - ((b * 41943 + 16) >> 9) + 10484);
    out[0] = encode(12615 * x - 6296 * y - 2223 * z);
    out[1] = encode(-3773 * x + 7684 * y + 185 * z);
    out[2] = encode(217 * x - 836 * y + 4715 * z);
  }
};
