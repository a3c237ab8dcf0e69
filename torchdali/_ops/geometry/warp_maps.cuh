// The mappings of warp.cu. Each gives the point of the source for the target pixel (x + k, y, z),
// which may be a little left or right of the target.
//
// Nothing here fuses a product and a sum: _ops/geometry/warp_maps.py must round in the same way, or the
// nearest pixel would be another one.
#pragma once
#include "random.cuh"

struct Mapping {
  // Whether the points of a run of pixels lie between those of its ends.
  static constexpr bool IS_STRAIGHT = false;
  static constexpr bool HAS_FOLDED_BORDERS = false;
};

// From the job, unless it has the address of a matrix.
template <int SIZE>
DEVICE void load_matrix(const Job& job, float* matrix) {
  const float* given = job.inputs[0] ? (const float*)job.inputs[0] : job.parameters;
#pragma unroll
  for (int i = 0; i < SIZE; i++) matrix[i] = given[i];
}

struct Affine : Mapping {
  static constexpr bool IS_STRAIGHT = true;
  float matrix[AXES * (AXES + 1)];

  DEVICE Affine(const Task<Job>& task) { load_matrix<AXES * (AXES + 1)>(task.job, matrix); }

  DEVICE Point operator()(int x, int k, int y, int z) const {
    Point point;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      const float* m = matrix + axis * (AXES + 1);
      const float start = AXES == 3 ? m[2] * (z + 0.5f) + m[AXES] : m[AXES];
      point.at[axis] = m[0] * (x + (k + 0.5f)) + (m[1] * (y + 0.5f) + start);
    }
    return point;
  }
};

// `origin` is the coordinate of the first pixel's centre. Points are rounded to `steps` per pixel.
struct Perspective : Mapping {
  static constexpr bool HAS_FOLDED_BORDERS = true;
  float m[9], origin, steps, step;

  DEVICE Perspective(const Task<Job>& task)
      : origin(task.job.parameters[9]), steps(task.job.parameters[10]), step(1 / steps) {
    load_matrix<9>(task.job, m);
  }

  DEVICE Point operator()(int x, int k, int y, int) const {
    const float u = (x + k) + origin, v = y + origin;
    const float scale = 1 / (m[6] * u + (m[7] * v + m[8]));
    Point point;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
      float at = (m[3 * axis] * u + (m[3 * axis + 1] * v + m[3 * axis + 2])) * scale - origin;
      if (steps) at = rintf(at * steps) * step;
      point.at[axis] = at + 0.5f;
    }
    return point;
  }
};

struct Lookup : Mapping {
  const float *xs, *ys;
  int width;
  bool is_centred;

  DEVICE Lookup(const Task<Job>& task)
      : xs((const float*)task.job.inputs[0]), ys((const float*)task.job.inputs[1]),
        width(task.job.target_extents[0]), is_centred(task.job.parameters[0]) {}

  DEVICE float from_corner(float at) const {
    return is_centred ? (TAPS == 1 ? rintf(at) : at) + 0.5f : at;
  }

  DEVICE Point operator()(int x, int k, int y, int) const {
    const u32 index = y * width + clamp(x + k, 0, width - 1);
    return {{from_corner(xs[index]), from_corner(ys[index])}};
  }
};

// The table has a pair for each i: how far row i moves in x, and column i in y.
struct Waves : Mapping {
  const float* shifts;
  int width;

  DEVICE Waves(const Task<Job>& task)
      : shifts((const float*)task.table), width(task.job.target_extents[0]) {}

  DEVICE Point operator()(int x, int k, int y, int) const {
    return {{(x + k) + shifts[2 * y], y + shifts[2 * clamp(x + k, 0, width - 1) + 1]}};
  }
};

struct Sphere : Mapping {
  float centre_x, centre_y, radius;

  DEVICE Sphere(const Task<Job>& task)
      : centre_x(task.job.parameters[0]), centre_y(task.job.parameters[1]),
        radius(task.job.parameters[2]) {}

  DEVICE Point operator()(int x, int k, int y, int) const {
    const float u = x + (k + 0.5f) - centre_x, v = y + 0.5f - centre_y;
    const float scale = sqrtf(u * u + v * v) / radius;
    return {{centre_x + u * scale, centre_y + v * scale}};
  }
};

// The inputs are the keys of the random numbers.
struct Jitter : Mapping {
  Random random;
  u32 width, span;

  DEVICE Jitter(const Task<Job>& task)
      : random{(u32)task.job.inputs[0], (u32)task.job.inputs[1]},
        width(task.job.target_extents[0]), span(task.job.parameters[0]) {}

  DEVICE float shift(u32 bits) const { return (int)(__umulhi(bits << 16, span) - span / 2); }

  DEVICE Point operator()(int x, int k, int y, int) const {
    const u32 bits = random.bits(y * width + x + k);
    return {{x + (k + 0.5f) + shift(bits & 0xFFFF), y + 0.5f + shift(bits >> 16)}};
  }
};
