// Coarse-to-fine optical flow, with one job for each sequence. reference.py explains the method,
// and has the same arithmetic. A launch never reads what it writes, so no thread waits for another.
#include "jobs.cuh"

// The scratch memory holds two fields and the constraints of each pair, then each frame's pyramid.
struct Job : JobHeader {
  i64 hints;         // The address of the first pair's, or 0.
  i64 cell_count;    // At the finest level that is matched.
  i64 pyramid_size;  // Of one frame, in pixels.
  int pairs, height, width, channels, luma[3];
  int top_level, output_grid, hint_grid, uses_previous;
};

struct Step : Launch {
  i64 level;
  i64 first_pair, end_pair;
  i64 from_level;  // Of the field that it reads,
  i64 side;        // and which of the two that is. It writes the other.
};

constexpr int CELL = 4, PATCH = 8;  // Their sides, in pixels of a level.
constexpr int SUBPIXELS = 64;       // Patches are compared at such fractions of a pixel.
constexpr int FEWEST_PIXELS = 16;   // With fewer inside both frames, a patch has the cost NO_MATCH.
constexpr int REACH = 2;            // Guesses come from neighbours that are this many cells away.
constexpr int NEWTON_STEPS = 2;
constexpr float NO_MATCH = 1e30f;
constexpr float FARTHEST = 65536;   // Longer vectors become 0.
constexpr float NOISE = 64;         // The least cost, which is the variance of a patch's error.
constexpr float MARGIN = 0.9f;      // A guess must lower the cost to this share to be taken.
constexpr float DAMPING = 0.05f;    // Of a Newton step.
constexpr float SMOOTHNESS = 2;     // The weight of a neighbour with the same vector.
constexpr float EDGE = 2;           // It halves at a difference of 1 / EDGE pixels of the level.

struct Vector { float x, y; };

// A patch's vector v should satisfy [xx xy; xy yy] v = [x; y].
struct Constraint { float xx, xy, yy, x, y; };

struct Fit {
  Constraint constraint;
  float cost;
};

DEVICE Vector mix(Vector a, Vector b, float share) {
  return {a.x + (b.x - a.x) * share, a.y + (b.y - a.y) * share};
}

// One value for each square of `grid` pixels of the frame.
template <class T>
struct Plane {
  T* values;
  int grid, rows, columns;

  DEVICE Plane(T* values, const Job& job, int grid)
      : values(values),
        grid(grid),
        rows(ceil_div(job.height, grid)),
        columns(ceil_div(job.width, grid)) {}

  DEVICE int size() const { return rows * columns; }
  DEVICE bool has(int y, int x) const { return y >= 0 && y < rows && x >= 0 && x < columns; }
  DEVICE T& at(int y, int x) const {
    return values[clamp(y, 0, rows - 1) * columns + clamp(x, 0, columns - 1)];
  }
};

// A field's value at the centre of a square of another grid.
DEVICE Vector resample(const Plane<Vector>& field, int grid, int y, int x) {
  float ratio = (float)grid / field.grid;
  float row = (y + 0.5f) * ratio - 0.5f, column = (x + 0.5f) * ratio - 0.5f;
  int top = floorf(row), left = floorf(column);
  Vector upper = mix(field.at(top, left), field.at(top, left + 1), column - left);
  Vector lower = mix(field.at(top + 1, left), field.at(top + 1, left + 1), column - left);
  return mix(upper, lower, row - top);
}

// Hints may hold anything, and must not lead to an index that overflows.
DEVICE Vector bounded(Vector v) {
  return fabsf(v.x) <= FARTHEST && fabsf(v.y) <= FARTHEST ? v : Vector{0, 0};
}

// The vector that best meets a constraint and `weight` times v = prior.
DEVICE Vector solve(const Constraint& c, float weight, Vector prior) {
  float x = c.x - (c.xx * prior.x + c.xy * prior.y), y = c.y - (c.xy * prior.x + c.yy * prior.y);
  float xx = c.xx + weight, yy = c.yy + weight, determinant = xx * yy - c.xy * c.xy;
  return bounded(
      {prior.x + (yy * x - c.xy * y) / determinant, prior.y + (xx * y - c.xy * x) / determinant});
}

struct Sequence : Task<Job> {
  static constexpr int CELL_BYTES = 2 * sizeof(Vector) + sizeof(Constraint);

  DEVICE Sequence(const Launch& launch) : Task<Job>(launch) {}

  DEVICE u8* cells(i64 pair) const { return (u8*)scratch + pair * job.cell_count * CELL_BYTES; }

  DEVICE Plane<Vector> field(i64 pair, int side, int level) const {
    return {(Vector*)cells(pair) + side * job.cell_count, job, CELL << level};
  }

  DEVICE Plane<Constraint> constraints(i64 pair, int level) const {
    return {(Constraint*)((Vector*)cells(pair) + 2 * job.cell_count), job, CELL << level};
  }

  DEVICE Plane<u16> image(i64 frame, int level) const {
    Plane<u16> plane((u16*)cells(job.pairs) + frame * job.pyramid_size, job, 1);
    for (int finer = 0; finer < level; finer++) {
      plane = Plane<u16>(plane.values + plane.size(), job, 2 * plane.grid);
    }
    return plane;
  }

  // Of fields that lie end to end.
  DEVICE Plane<Vector> nth_field(void* first, i64 index, int grid) const {
    Plane<Vector> plane((Vector*)first, job, grid);
    plane.values += index * plane.size();
    return plane;
  }

  // Calls `visit(index, y, x)` for each square of a grid, in the frames or pairs from first to end.
  template <class Visit>
  DEVICE void for_each(i64 first, i64 end, int grid, Visit visit) const {
    Plane<u8> plane(nullptr, job, grid);
    for (i64 i = first * plane.size() + thread(); i < end * plane.size(); i += threads()) {
      int place = i % plane.size();
      visit(i / plane.size(), place / plane.columns, place % plane.columns);
    }
  }

  template <class Visit>
  DEVICE void for_pairs(const Step& step, int grid, Visit visit) const {
    if (step.level > job.top_level) return;
    for_each(step.first_pair, min(step.end_pair, (i64)job.pairs), grid, visit);
  }
};

KERNEL(THREADS) flow_gray(Step step) {
  Sequence sequence(step);
  const Job& job = sequence.job;
  sequence.for_each(0, job.pairs + 1, 1, [&](i64 frame, int y, int x) {
    const u8* pixel = sequence.source + ((frame * job.height + y) * job.width + x) * job.channels;
    int sum = 8;
    for (int c = 0; c < min(job.channels, 3); c++) sum += job.luma[c] * pixel[c];
    sequence.image(frame, 0).at(y, x) = sum >> 4;
  });
}

KERNEL(THREADS) flow_halve(Step step) {
  Sequence sequence(step);
  int level = step.level;
  if (level > sequence.job.top_level) return;
  sequence.for_each(0, sequence.job.pairs + 1, 1 << level, [&](i64 frame, int y, int x) {
    Plane<u16> finer = sequence.image(frame, level - 1);
    int sum = 32;
    for (int i = 0; i < 4; i++) {
      for (int j = 0; j < 4; j++) {
        sum += (i % 3 ? 3 : 1) * (j % 3 ? 3 : 1) * finer.at(2 * y - 1 + i, 2 * x - 1 + j);
      }
    }
    sequence.image(frame, level).at(y, x) = sum >> 6;
  });
}

// Compares the patch around a cell of the later image with the earlier one, at `shift` from there.
DEVICE Fit compare(const Plane<u16>& later, const Plane<u16>& earlier, int row, int column,
                   Vector shift) {
  float scale = later.grid, unit = scale / SUBPIXELS;
  int steps_x = rintf(shift.x / unit), steps_y = rintf(shift.y / unit);
  int right = steps_x & (SUBPIXELS - 1), down = steps_y & (SUBPIXELS - 1);
  int dx = (steps_x - right) / SUBPIXELS, dy = (steps_y - down) / SUBPIXELS;
  int top = row * CELL - (PATCH - CELL) / 2, left = column * CELL - (PATCH - CELL) / 2;
  // Sums of the gradient (x, y) and the error e. 64 products of 12-bit numbers fit an int.
  int n = 0, sx = 0, sy = 0, se = 0, sxx = 0, sxy = 0, syy = 0, sxe = 0, sye = 0, see = 0;
  for (int y = top; y < top + PATCH; y++) {
    for (int x = left; x < left + PATCH; x++) {
      int v = y + dy, u = x + dx;
      if (!later.has(y, x) || !earlier.has(v, u) || !earlier.has(v + (down > 0), u + (right > 0))) {
        continue;
      }
      int upper = earlier.at(v, u) * (SUBPIXELS - right) + earlier.at(v, u + 1) * right;
      int lower = earlier.at(v + 1, u) * (SUBPIXELS - right) + earlier.at(v + 1, u + 1) * right;
      int e = later.at(y, x) - ((upper * (SUBPIXELS - down) + lower * down + 2048) >> 12);
      int gx = later.at(y, x + 1) - later.at(y, x - 1);
      int gy = later.at(y + 1, x) - later.at(y - 1, x);
      n++, sx += gx, sy += gy, se += e;
      sxx += gx * gx, sxy += gx * gy, syy += gy * gy, sxe += gx * e, sye += gy * e, see += e * e;
    }
  }
  if (n < FEWEST_PIXELS) return {{0, 0, 0, 0, 0}, NO_MATCH};
  // Without their means, patches still match if the light changes.
  auto covariance = [&](i64 ab, i64 a, i64 b) { return (float)(n * ab - a * b) / (n * n); };
  float cost = covariance(see, se, se) + NOISE;
  // The gradients span two pixels.
  float xx = covariance(sxx, sx, sx) / cost * 0.25f, xe = covariance(sxe, sx, se) / cost * 0.5f;
  float yy = covariance(syy, sy, sy) / cost * 0.25f, ye = covariance(sye, sy, se) / cost * 0.5f;
  float xy = covariance(sxy, sx, sy) / cost * 0.25f, x = steps_x * unit, y = steps_y * unit;
  return {{xx, xy, yy, xx * x + xy * y + xe * scale, xy * x + yy * y + ye * scale}, cost};
}

KERNEL(THREADS) flow_match(Step step) {
  Sequence sequence(step);
  const Job& job = sequence.job;
  int level = step.level, grid = CELL << level;
  sequence.for_pairs(step, grid, [&](i64 pair, int y, int x) {
    Vector guesses[8];
    int count = 0;
    bool is_known = step.from_level <= job.top_level;
    if (is_known) {
      Plane<Vector> known = sequence.field(pair, step.side, step.from_level);
      guesses[count++] = resample(known, grid, y, x);
      guesses[count++] = resample(known, grid, y - REACH, x);
      guesses[count++] = resample(known, grid, y + REACH, x);
      guesses[count++] = resample(known, grid, y, x - REACH);
      guesses[count++] = resample(known, grid, y, x + REACH);
    }
    if (job.hints) {
      Plane<Vector> hints = sequence.nth_field((void*)job.hints, pair, job.hint_grid);
      guesses[count++] = bounded(resample(hints, grid, y, x));
    }
    if (job.uses_previous && pair) {
      Plane<Vector> previous = sequence.nth_field(sequence.target, pair - 1, job.output_grid);
      guesses[count++] = resample(previous, grid, y, x);
    }
    guesses[count++] = {0, 0};

    Plane<u16> earlier = sequence.image(pair, level), later = sequence.image(pair + 1, level);
    Vector best = guesses[0];
    Fit fit = compare(later, earlier, y, x, best);
    // A patch that has left the frame keeps its vector, for any other would be a false match.
    bool has_left = is_known && fit.cost == NO_MATCH;
    for (int i = 1; i < count + NEWTON_STEPS && !has_left; i++) {
      Vector guess = i < count ? guesses[i] : solve(fit.constraint, DAMPING, best);
      Fit other = compare(later, earlier, y, x, guess);
      if (other.cost < fit.cost * (i < count ? MARGIN : 1)) best = guess, fit = other;
    }
    sequence.field(pair, !step.side, level).at(y, x) = best;
    sequence.constraints(pair, level).at(y, x) = fit.constraint;
  });
}

KERNEL(THREADS) flow_relax(Step step) {
  Sequence sequence(step);
  int level = step.level;
  sequence.for_pairs(step, CELL << level, [&](i64 pair, int y, int x) {
    Plane<Vector> field = sequence.field(pair, step.side, level);
    Vector own = field.at(y, x), sum = {0, 0};
    float total = 0, edge = EDGE / (1 << level);
    for (int i = 0; i < 9; i++) {
      Vector other = field.at(y + i / 3 - 1, x + i % 3 - 1);
      float dx = other.x - own.x, dy = other.y - own.y;
      float weight = 1 / ((fabsf(dx) + fabsf(dy)) * edge + 1);
      if (i != 4) total += weight, sum.x += dx * weight, sum.y += dy * weight;
    }
    Vector mean = {own.x + sum.x / total, own.y + sum.y / total};
    sequence.field(pair, !step.side, level).at(y, x) =
        solve(sequence.constraints(pair, level).at(y, x), total * SMOOTHNESS, mean);
  });
}

KERNEL(THREADS) flow_output(Step step) {
  Sequence sequence(step);
  int grid = sequence.job.output_grid;
  sequence.for_pairs(step, grid, [&](i64 pair, int y, int x) {
    sequence.nth_field(sequence.target, pair, grid).at(y, x) =
        resample(sequence.field(pair, step.side, step.level), grid, y, x);
  });
}
