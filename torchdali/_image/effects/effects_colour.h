// The effects that look at one pixel. Results for bytes are truncated when they are written.
#pragma once

DEVICE float full_scale(int type) { return type == BYTES ? 255 : 1; }

DEVICE int byte_of(int type, float value) {
  return type == BYTES ? value : value == value ? bounded(value * 255.999f, 255) : 0;
}

DEVICE float gray_of(const EffectJob* job, int type, const float* pixel) {
  if (job->pillow) {
    return (19595 * (int)pixel[0] + 38470 * (int)pixel[1] + 7471 * (int)pixel[2] + 32768) >> 16;
  }
  float gray = fmaf(pixel[2], 0.114f, fmaf(pixel[1], 0.587f, pixel[0] * 0.2989f));
  return type == BYTES ? floorf(gray) : gray;
}

// `plain` for a factor of 0, and `value` for a factor of 1.
DEVICE float blended(const EffectJob* job, int type, float value, float plain) {
  float factor = job->value;
  float blend = job->pillow ? PILLOW_FMAF(factor, value - plain, plain)
                            : fmaf(plain, (float)(1 - job->value), value * factor);
  return bounded(blend, full_scale(type));
}

DEVICE void equalising_levels(const int* histogram, int pixels, float* levels) {
  int brightest = LEVELS - 1;
  while (!histogram[brightest]) brightest--;
  int step = (pixels - histogram[brightest]) / (LEVELS - 1);
  for (int level = 0, darker = step / 2; level < LEVELS; darker += histogram[level++]) {
    levels[level] = step ? bounded(darker / step, LEVELS - 1) : level;
  }
}

// The lowest and the highest level that are left without `cuts` values at the two ends.
DEVICE void uncut_range(const int* histogram, const int* cuts, float* range) {
  int low = 0, high = LEVELS - 1;
  for (int seen = histogram[low]; seen <= cuts[0] && low < high;) seen += histogram[++low];
  for (int seen = histogram[high]; seen <= cuts[1] && low < high;) seen += histogram[--high];
  range[0] = low, range[1] = high;
}

DEVICE float stretched(const EffectJob* job, int type, float value, float low, float high) {
  if (high == low) return bounded(value, full_scale(type));
  if (job->pillow) {
    double scale = 255 / (double)(high - low);
    return bounded((int)(value * scale - low * scale), 255);
  }
  float per_level = type == BYTES ? (float)(1 / 255.0) : 1;
  return bounded((value - low) / ((high - low) * per_level), full_scale(type));
}

DEVICE float map_value(const EffectJob* job, int kind, int type, const Table table, int c,
                       float value) {
  const float* row = table[c];
  float full = full_scale(type), setting = job->value;
  if (kind == BRIGHTNESS) return bounded(value * setting, full);
  if (kind == CONTRAST) return blended(job, type, value, row[0]);
  if (kind == AUTOCONTRAST || kind == CUT_AUTOCONTRAST) {
    return stretched(job, type, value, row[0], row[1]);
  }
  if (kind == POINT) return ((const unsigned char*)job->table)[c * LEVELS + (int)value];
  if (kind == EQUALIZE) return row[byte_of(type, value)] * (type == BYTES ? 1 : (float)(1 / 255.0));
  if (kind == POSTERIZE) {
    int bits = setting, levels = 1 << bits;
    if (type == BYTES) return (int)value >> (8 - bits) << (8 - bits);
    return bounded(floorf(value * levels), levels - 1) / levels;
  }
  return kind == INVERT || value >= setting ? full - value : value;
}

// `sector` is one of the hexagon's six, starting at red.
DEVICE void from_sector(int sector, float top, float bottom, float falling, float rising,
                        float* pixel) {
  pixel[0] = sector == 1 ? falling : sector == 4 ? rising : sector / 2 == 1 ? bottom : top;
  pixel[1] = sector == 0 ? rising : sector == 3 ? falling : sector >= 4 ? bottom : top;
  pixel[2] = sector == 2 ? rising : sector == 5 ? falling : sector <= 1 ? bottom : top;
}

DEVICE float largest(const float* pixel) {
  float larger = pixel[0] > pixel[1] ? pixel[0] : pixel[1];
  return larger > pixel[2] ? larger : pixel[2];
}

DEVICE float smallest(const float* pixel) {
  float smaller = pixel[0] < pixel[1] ? pixel[0] : pixel[1];
  return smaller < pixel[2] ? smaller : pixel[2];
}

// Hue and saturation pass through bytes, so even a turn of 0 changes colours.
DEVICE void turn_hue_as_pillow(double turn, float* pixel) {
  float top = largest(pixel), range = top - smallest(pixel);
  if (range == 0) return;
  float red = (top - pixel[0]) / range, green = (top - pixel[1]) / range;
  float blue = (top - pixel[2]) / range;
  float sixths = red == 0 ? blue - green : green == 0 ? 2.0 + red - blue : 4.0 + green - red;
  double turns = sixths / 6.0 + 1;
  int hue = ((int)((float)(turns - (turns >= 1)) * 255.0) + (int)(turn * 255)) & 255;
  float saturation = (int)(range / top * 255.0) / 255.0;
  int sector = hue * 6 / 255;
  float along = hue * 6 / 255.0 - sector;
  float bottom = (int)(top * (1.0 - saturation) + 0.5);
  float falling = (int)(top * (1.0 - saturation * along) + 0.5);
  float rising = (int)(top * PILLOW_FMA(-saturation, 1.0 - along, 1.0) + 0.5);
  from_sector(sector % 6, top, bottom, falling, rising, pixel);
}

DEVICE void turn_hue(float turn, int type, float* pixel) {
  for (int c = 0; type == BYTES && c < COLOURS; c++) pixel[c] *= (float)(1 / 255.0);
  float top = largest(pixel), range = top - smallest(pixel), divisor = range == 0 ? 1 : range;
  float red = (top - pixel[0]) / divisor, green = (top - pixel[1]) / divisor;
  float blue = (top - pixel[2]) / divisor, saturation = range == 0 ? 0 : range / top;
  float sixths = red == 0 ? blue - green : green == 0 ? red + 2 - blue : green + 4 - red;
  float hue = sixths * (float)(1 / 6.0) + 1;
  hue = hue - floorf(hue) + turn;
  hue = (hue - floorf(hue)) * 6;
  float along = saturation * (hue - floorf(hue));
  float bottom = bounded((1 - saturation) * top, 1), falling = bounded((1 - along) * top, 1);
  float rising = bounded((along + (1 - saturation)) * top, 1);
  from_sector(hue < 6 ? (int)hue : 0, top, bottom, falling, rising, pixel);
  for (int c = 0; type == BYTES && c < COLOURS; c++) pixel[c] *= 255.999f;
}

DEVICE void map_colour(const EffectJob* job, int kind, int type, float* pixel) {
  if (kind == HUE && job->pillow) turn_hue_as_pillow(job->value, pixel);
  if (kind == HUE && !job->pillow) turn_hue(job->value, type, pixel);
  float gray = gray_of(job, type, pixel);
  for (int c = 0; kind != HUE && c < COLOURS; c++) {
    pixel[c] = kind == GRAY ? gray : blended(job, type, pixel[c], gray);
  }
}
