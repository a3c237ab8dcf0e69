// Reads the source of warp.cu at any point, even one that is infinite or not a number.
#pragma once
#include "borders.cuh"

// From bytes to bytes, a level v is interpolated as the float 32768.5 + v. Its second byte is v,
// rounded, so moving bytes does the work of the slow conversion unit, to within 1/256 of a level.
constexpr bool IS_BIASED = is_same<SOURCE, u8> && is_same<TARGET, u8> && TAPS == 2;

DEVICE float level_of_byte(u32 word, int byte) {
  if (IS_BIASED) return __uint_as_float(__byte_perm(word, 0x47000080, 0x7604 + 16 * byte));
  return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7650 + byte)) - 8388608.f;
}

template <class T> DEVICE float level_of(T value) {
  if constexpr (IS_BIASED) return __uint_as_float(value * 256 + 0x47000080);
  else return to_float(value);
}

template <class T> DEVICE T from_level(float level) {
  if constexpr (IS_BIASED) return __float_as_uint(level) >> 8;
  else return convert<T>(level);
}

DEVICE float between(float a, float b, float share) { return fmaf(b - a, share, a); }

// Keys' cubic with a = -0.75, at `t` between the middle two of four values.
DEVICE float cubic(const float* values, float t) {
  const float s = 1 - t, first = -0.75f * t * s * s, last = -0.75f * t * t * s;
  const float second = fmaf(fmaf(1.25f, t, -2.25f), t * t, 1), third = 1 - first - second - last;
  return fmaf(values[0], first, fmaf(values[1], second, fmaf(values[2], third, values[3] * last)));
}

// Where the filter reads along one axis, in elements.
struct Taps {
  u32 offsets[TAPS];
  bool is_read[TAPS];
  float share;
};

struct Sampler {
  const SOURCE* __restrict__ source;
  int extents[AXES], channels, border;
  u32 strides[AXES];
  // As in DALI, the fill has the target's type, and is cast to the source's for interpolation.
  SOURCE source_fill[4];
  TARGET target_fill[4];

  DEVICE Sampler(const Task<Job>& task)
      : source(task.source), channels(CHANNELS ? CHANNELS : task.job.channels),
        border(task.job.border) {
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      extents[axis] = task.job.source_extents[axis];
      strides[axis] = axis ? strides[axis - 1] * extents[axis - 1] : channels;
    }
#pragma unroll
    for (int c = 0; c < 4; c++) {
      target_fill[c] = convert<TARGET>(task.job.fill[c]);
      source_fill[c] = convert<SOURCE>(target_fill[c]);
    }
  }

  template <class T> static DEVICE T of_channel(const T (&fill)[4], int c) {
    return c == 0 ? fill[0] : c == 1 ? fill[1] : c == 2 ? fill[2] : fill[3];
  }

  DEVICE int fold(int index, int extent) const {
    const int period = period_of(border, extent);
    index %= period;
    if (index < 0) index += period;
    return reflected(index, border, extent, period);
  }

  DEVICE Taps taps_at(float position, int axis) const {
    constexpr float FAR = 1 << 30;
    position = fminf(fmaxf(TAPS == 1 ? position : position - 0.5f, -FAR), FAR);
    const int whole = __float2int_rd(position), extent = extents[axis];
    Taps taps;
    taps.share = position - whole;
#pragma unroll
    for (int k = 0; k < TAPS; k++) {
      int index = whole + k - (TAPS == 4);
      const bool is_inside = (u32)index < (u32)extent;
      if (MAPPING::HAS_FOLDED_BORDERS && !is_inside && border >= REFLECT_1001)
        index = fold(index, extent);
      taps.offsets[k] = clamp(index, 0, extent - 1) * strides[axis];
      taps.is_read[k] = is_inside || border != CONSTANT;
    }
    return taps;
  }

  // Interpolates along the first COUNT axes.
  template <int COUNT>
  DEVICE float blend(const Taps* taps, u32 offset, bool is_read, int c) const {
    if constexpr (COUNT == 0) {
      return level_of(is_read ? (source + offset)[c] : of_channel(source_fill, c));
    } else {
      const Taps& own = taps[COUNT - 1];
      float values[TAPS];
#pragma unroll
      for (int k = 0; k < TAPS; k++)
        values[k] = blend<COUNT - 1>(taps, offset + own.offsets[k], is_read && own.is_read[k], c);
      return TAPS == 4 ? cubic(values, own.share) : between(values[0], values[TAPS - 1], own.share);
    }
  }

  DEVICE void sample(const Point& point, TARGET* out) const {
    Taps taps[AXES];
    u32 offset = 0;
    bool is_read = true;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      taps[axis] = taps_at(point.at[axis], axis);
      offset += taps[axis].offsets[0], is_read &= taps[axis].is_read[0];
    }
    for (int c = 0; c < (CHANNELS ? CHANNELS : channels); c++) {
      if constexpr (TAPS > 1) out[c] = from_level<TARGET>(blend<AXES>(taps, 0, true, c));
      else out[c] = is_read ? convert<TARGET>((source + offset)[c]) : of_channel(target_fill, c);
    }
  }

  // Whether the words that hold the point's taps are within their rows.
  DEVICE bool is_well_inside(const Point& point) const {
    const float x = point.at[0] - 0.5f, y = point.at[1] - 0.5f;
    return (x >= 1) & (x < extents[0] - 2) & (y >= 0) & (y < extents[1] - 1);
  }

  DEVICE bool is_well_outside(const Point& point) const {
    const float x = point.at[0] - 0.5f, y = point.at[1] - 0.5f;
    return (x < -1) | (x >= extents[0]) | (y < -1) | (y >= extents[1]);
  }

  // Interpolates between two RGB pixels of bytes, from two or three loads instead of six.
  DEVICE void blend_pair(u32 offset, float share, float* levels) const {
    const u32 skew = (u32)(u64)source % 4, byte = offset + skew;
    const u32* words = (const u32*)((const u8*)source - skew + (byte & ~3u));
    const u32 first = words[0], second = words[1], third = byte % 4 == 3 ? words[2] : 0;
    const u32 low = __funnelshift_r(first, second, byte * 8);
    const u32 high = __funnelshift_r(second, third, byte * 8);
    levels[0] = between(level_of_byte(low, 0), level_of_byte(low, 3), share);
    levels[1] = between(level_of_byte(low, 1), level_of_byte(high, 0), share);
    levels[2] = between(level_of_byte(low, 2), level_of_byte(high, 1), share);
  }

  DEVICE void sample_rgb_inside(const Point& point, TARGET* out) const {
    const float x = point.at[0] - 0.5f, y = point.at[1] - 0.5f;
    const int left = __float2int_rd(x), top = __float2int_rd(y);
    const u32 offset = top * strides[1] + left * 3;
    float upper[3], lower[3];
    blend_pair(offset, x - left, upper);
    blend_pair(offset + strides[1], x - left, lower);
#pragma unroll
    for (int c = 0; c < 3; c++) out[c] = from_level<TARGET>(between(upper[c], lower[c], y - top));
  }

  // The short cuts give exactly what `sample` gives.
  template <int COUNT, bool IS_STRAIGHT>
  DEVICE void sample_all(const Point* points, TARGET* out) const {
    if constexpr (is_same<SOURCE, u8> && CHANNELS == 3 && TAPS == 2 && AXES == 2) {
      bool are_inside = true, are_filled = border == CONSTANT;
#pragma unroll
      for (int k = 0; k < COUNT; k += IS_STRAIGHT ? COUNT - 1 : 1)
        are_inside &= is_well_inside(points[k]);
      if (are_inside) {
#pragma unroll
        for (int k = 0; k < COUNT; k++) sample_rgb_inside(points[k], out + 3 * k);
        return;
      }
#pragma unroll
      for (int k = 0; k < COUNT; k++) are_filled &= is_well_outside(points[k]);
      if (are_filled) {
#pragma unroll
        for (int i = 0; i < 3 * COUNT; i++) out[i] = convert<TARGET>(source_fill[i % 3]);
        return;
      }
    }
#pragma unroll
    for (int k = 0; k < COUNT; k++) sample(points[k], out + CHANNELS * k);
  }
};
