// Demosaicing by ALGORITHM. _ops/colour/debayer_reference.py has the same methods in torch.
// A thread takes a column of 2x2 tiles, and keeps their surroundings in registers.
#include "jobs.cuh"

struct Job : JobHeader { int height, width, red[2]; };

enum Algorithm { bilinear_ocv, edgeaware_ocv, gray_ocv, default_npp, vng_ocv };
constexpr int CHANNELS = ALGORITHM == gray_ocv ? 1 : 3;

// The colour that a pixel's row has besides green, green, and the colour of the adjacent rows.
struct Colours { int own, green, other; };

DEVICE int distance(int a, int b) { return a < b ? b - a : a - b; }

// `near(dy, dx)` is a neighbour's value. This gives four times the bilinear estimates.
template <bool GREEN, class Near>
DEVICE Colours quadrupled(Near near) {
  int across = near(0, -1) + near(0, 1), down = near(-1, 0) + near(1, 0);
  if (GREEN) return {2 * across, 4 * near(0, 0), 2 * down};
  return {4 * near(0, 0), across + down, near(-1, -1) + near(-1, 1) + near(1, -1) + near(1, 1)};
}

template <bool GREEN, class Near>
DEVICE int gradient(Near near, int dy, int dx) {
  auto change = [&](int y, int x) { return distance(near(y + dy, x + dx), near(y - dy, x - dx)); };
  auto both_ends = [&](int y, int x) { return change(y, x) + change(y + dy, x + dx); };
  auto flanks = [&](int y, int x) {
    return distance(near(y + dy, x), near(y, x - dx)) + distance(near(y, x + dx), near(y - dy, x));
  };
  if (!dy || !dx) return 2 * both_ends(0, 0) + both_ends(dx, dy) + both_ends(-dx, -dy);
  if (GREEN) return 2 * (both_ends(0, 0) + change(dy, 0) + change(0, dx));
  return 2 * both_ends(0, 0) + flanks(0, 0) + flanks(dy, dx);
}

template <bool GREEN, class Near>
DEVICE Colours doubled_colours(Near near, int dy, int dx) {
  int step = 2 * near(dy, dx), line = near(0, 0) + near(2 * dy, 2 * dx);
  if (dy && dx) {
    int down = near(0, dx) + near(2 * dy, dx), across = near(dy, 0) + near(dy, 2 * dx);
    return GREEN ? Colours{down, step, across} : Colours{line, (down + across) >> 1, step};
  }
  if (!GREEN) return {line, step, near(dy + dx, dx + dy) + near(dy - dx, dx - dy)};
  int beside = near(2 * dy + dx, 2 * dx + dy) + near(2 * dy - dx, 2 * dx - dy);
  return dy ? Colours{beside, line, step} : Colours{step, line, beside};
}

template <bool GREEN, class Near>
DEVICE Colours variable_gradients(Near near) {
  int gradients[9], least = 1 << 30, most = 0, count = 0;
#pragma unroll
  for (int i = 0; i < 9; i++) {
    if (i == 4) continue;
    gradients[i] = gradient<GREEN>(near, i / 3 - 1, i % 3 - 1);
    least = min(least, gradients[i]), most = max(most, gradients[i]);
  }
  Colours sums = {0, 0, 0};
#pragma unroll
  for (int i = 0; i < 9; i++) {
    if (i == 4 || gradients[i] >= least + max(most >> 1, 1)) continue;
    Colours found = doubled_colours<GREEN>(near, i / 3 - 1, i % 3 - 1);
    sums.own += found.own, sums.green += found.green, sums.other += found.other, count++;
  }
  float scale = 0.5f / count;
  auto estimate = [&](int sum) {
    int difference = sum - (GREEN ? sums.green : sums.own);
    return clamp(near(0, 0) + __float2int_rn(difference * scale), 0, 255);
  };
  return {estimate(sums.own), estimate(sums.green), estimate(sums.other)};
}

template <Algorithm METHOD, bool GREEN, class Near>
DEVICE Colours interpolate(Near near) {
  if constexpr (METHOD == vng_ocv) return variable_gradients<GREEN>(near);
  Colours sums = quadrupled<GREEN>(near);
  if (METHOD == gray_ocv) return sums;
  int across = 2 * (near(0, -1) + near(0, 1)), down = 2 * (near(-1, 0) + near(1, 0));
  if (METHOD == edgeaware_ocv && !GREEN) {
    bool is_upright_edge = distance(near(0, -1), near(0, 1)) > distance(near(-1, 0), near(1, 0));
    sums.green = is_upright_edge ? down : across;
  }
  if (METHOD == default_npp && !GREEN) {
    int in_row = distance(2 * near(0, 0), near(0, -2) + near(0, 2));
    int in_column = distance(2 * near(0, 0), near(-2, 0) + near(2, 0));
    sums.green = in_row < in_column ? across : in_row > in_column ? down : sums.green;
  }
  constexpr int HALF = METHOD == default_npp ? 0 : 2;
  return {(sums.own + HALF) >> 2, (sums.green + HALF) >> 2, (sums.other + HALF) >> 2};
}

// For indices at most 2 before the first, or 4 after the last, of an even extent.
DEVICE int mirrored(int index, int extent) {
  if (extent == 2) return index & 1;
  index = max(index, -index);
  return max(min(index, 2 * extent - 2 - index), 0);
}

template <Algorithm METHOD, bool STARTS_GREEN>
DEVICE void demosaic(const Task<Job>& task) {
  constexpr int ROWS = METHOD == vng_ocv ? 2 : 4;
  constexpr bool REPEATS_EDGES = METHOD != default_npp && METHOD != vng_ocv;
  int height = task.job.height, width = task.job.width, red_row = task.job.red[0];
  u32 pairs = width / 2, count = ceil_div(height, ROWS) * pairs;
  for (u32 item = task.thread(); item < count; item += task.threads()) {
    int top = item / pairs * ROWS, left = item % pairs * 2, window[ROWS + 4][6];
#pragma unroll
    for (int y = 0; y < ROWS + 4; y++) {
      const SOURCE* row = task.source + mirrored(top + y - 2, height) * width;
#pragma unroll
      for (int x = 0; x < 6; x++) {
        window[y][x] = row[x / 2 == 1 ? left + x - 2 : mirrored(left + x - 2, width)];
      }
    }
#pragma unroll
    for (int first = 0; first < ROWS; first += 2) {
      if (top + first >= height) break;
      int tile[2][2][3];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        int y = i / 2, x = i % 2;
        auto near = [&](int dy, int dx) { return window[first + y + dy + 2][x + dx + 2]; };
        Colours found = (x == y) == STARTS_GREEN ? interpolate<METHOD, true>(near)
                                                 : interpolate<METHOD, false>(near);
        u32 r = y == red_row ? found.own : found.other, b = y == red_row ? found.other : found.own;
        u32 g = found.green, luma = (4899 * r + 9617 * g + 1868 * b + 32768) >> 16;
        tile[y][x][0] = CHANNELS == 3 ? r : luma, tile[y][x][1] = g, tile[y][x][2] = b;
      }
      bool at_top = top + first == 0, at_bottom = top + first + 2 == height;
      bool at_left = left == 0, at_right = left + 2 == width;
#pragma unroll
      for (int y = 0; y < 2; y++) {
        bool other_row = REPEATS_EDGES && at_top != at_bottom && (y ? at_bottom : at_top);
        Pack<TARGET, 2 * CHANNELS> out;
#pragma unroll
        for (int i = 0; i < 2 * CHANNELS; i++) {
          int x = i / CHANNELS, c = i % CHANNELS;
          bool other_column = REPEATS_EDGES && at_left != at_right && (x ? at_right : at_left);
          auto in_row = [&](int at) { return other_row ? tile[1 - y][at][c] : tile[y][at][c]; };
          out.at[i] = other_column ? in_row(1 - x) : in_row(x);
        }
        out.store(task.target + ((top + first + y) * width + left) * CHANNELS);
      }
    }
  }
}

template <Algorithm METHOD>
DEVICE void demosaic(const Task<Job>& task) {
  if (task.job.red[0] != task.job.red[1]) demosaic<METHOD, true>(task);
  else demosaic<METHOD, false>(task);
}

KERNEL(THREADS) debayer(Launch launch) {
  Task<Job> task(launch);
  bool is_small = min(task.job.height, task.job.width) < 8;
  if (ALGORITHM == vng_ocv && is_small) demosaic<bilinear_ocv>(task);
  else demosaic<ALGORITHM>(task);
}
