// From three planes to upright, interleaved pixels. The last two planes may be smaller, and are
// interpolated.
#include "jobs.cuh"

struct Job : JobHeader {
  int height, width, chroma_height, chroma_width, itemsize;
  int transposes, flips_rows, flips_columns;
  float matrix[3][3], offset[3], limit;
  float chroma_shift[2];  // Shift in chroma.py
};

// The two neighbours of a pixel's centre along one axis of a smaller plane.
struct Neighbours {
  int low, high;
  float share;

  DEVICE Neighbours(int pixel, float scale, float shift, int extent) {
    float centre = fmaxf(fmaf(pixel + 0.5f, scale, shift - 0.5f), 0.f);
    low = min((int)centre, extent - 1);
    high = min(low + 1, extent - 1);
    share = centre - low;
  }

  DEVICE float blend(float a, float b) const { return fmaf(b - a, share, a); }
};

// Values of two bytes need not be aligned, because the samples before them may have one.
template <int ITEMSIZE>
struct Values {
  const u8* bytes;

  DEVICE Values operator+(int count) const { return {bytes + count * ITEMSIZE}; }
  DEVICE float operator[](int i) const {
    return ITEMSIZE == 1 ? bytes[i] : bytes[2 * i] | bytes[2 * i + 1] << 8;
  }
};

template <class Planes>
DEVICE void interleave(const Task<Job>& task, Planes planes) {
  const Job job = task.job;
  // FFmpeg refuses frames of 2^28 pixels, so indices fit 32 bits.
  const int pixels = job.height * job.width, chroma_size = job.chroma_height * job.chroma_width;
  const float down = (float)job.chroma_height / job.height;
  const float across = (float)job.chroma_width / job.width;
  const int height = job.transposes ? job.width : job.height;
  const int width = job.transposes ? job.height : job.width;

  auto colour = [&](int line, int column, TARGET* out) {
    if (job.flips_rows) line = height - 1 - line;
    if (job.flips_columns) column = width - 1 - column;
    const int y = job.transposes ? column : line, x = job.transposes ? line : column;
    const Neighbours rows(y, down, job.chroma_shift[0], job.chroma_height);
    const Neighbours columns(x, across, job.chroma_shift[1], job.chroma_width);
    float in[3] = {planes[y * job.width + x]};
#pragma unroll
    for (int c = 0; c < 2; c++) {
      const Planes plane = planes + pixels + c * chroma_size;
      const Planes top = plane + rows.low * job.chroma_width;
      const Planes bottom = plane + rows.high * job.chroma_width;
      in[c + 1] = rows.blend(columns.blend(top[columns.low], top[columns.high]),
                             columns.blend(bottom[columns.low], bottom[columns.high]));
    }
#pragma unroll
    for (int row = 0; row < 3; row++) {
      float sum = job.offset[row];
#pragma unroll
      for (int c = 0; c < 3; c++) sum = fmaf(job.matrix[row][c], in[c], sum);
      out[row] = convert<TARGET>(fminf(fmaxf(sum, 0.f), job.limit));
    }
  };
  auto group = [&](i64 first) {
    int y = (int)first / width, x = (int)first - y * width;
    Pack<TARGET, 12> out;
#pragma unroll
    for (int k = 0; k < 4; k++) {
      colour(y, x, out.at + 3 * k);
      if (++x == width) x = 0, y++;
    }
    out.store(task.target + first * 3);
  };
  auto single = [&](i64 i) { colour((int)i / width, (int)i % width, task.target + i * 3); };
  in_groups<3, 4>(task, task.target, pixels, group, single);
}

KERNEL(THREADS) interleave_planes(Launch launch) {
  Task<Job> task(launch);
  if (task.job.itemsize == 1) {
    interleave(task, Values<1>{task.source});
  } else {
    interleave(task, Values<2>{task.source});
  }
}
