// A JPEG round trip with 4:2:0 chroma and without the entropy coder, in libjpeg's arithmetic.
// The table has the luma and chroma steps of quality 50, and the scratch memory the three planes.
#include "jobs.cuh"
#include "jpeg_arithmetic.cuh"

struct Job : JobHeader { int height, width, percent; };

struct Component {
  u8* samples;
  int rows, pitch;

  DEVICE u8* row(int y) const { return samples + y * pitch; }
};

struct Planes {
  static constexpr int luma_rows = 2, luma_columns = 2, chroma_rows = 1, chroma_columns = 1;
  int height, width;
  Component luma, blue, red;

  DEVICE Planes(const Task<Job>& task) : height(task.job.height), width(task.job.width) {
    int rows = ceil_div(height, 16) * 8, pitch = ceil_div(width, 16) * 8;
    luma = {(u8*)task.scratch, 2 * rows, 2 * pitch};
    blue = {luma.row(luma.rows), rows, pitch};
    red = {blue.row(rows), rows, pitch};
  }
};

// A thread takes two rows of four pixels.
KERNEL(THREADS) split_planes(Launch launch) {
  Task<Job> task(launch);
  const Planes planes(task);
  int height = planes.height, width = planes.width, last_row = (height - 1) / 2;
  u32 quads = planes.luma.pitch / 4, count = quads * planes.blue.rows;
  for (u32 item = task.thread(); item < count; item += task.threads()) {
    int row = item / quads, left = item % quads * 4;
    u32 luma[2] = {0, 0}, blue[2] = {1, 2}, red[2] = {1, 2};  // The rounding alternates.
#pragma unroll
    for (int y = 0; y < 2; y++) {
      const u8* line = task.source + min(2 * min(row, last_row) + y, height - 1) * width * 3;
      Pack<u8, 12> in;
      if (left + 4 <= width) {
        in.load(line + left * 3);
      } else {
#pragma unroll
        for (int i = 0; i < 12; i++) in.at[i] = line[min(left + i / 3, width - 1) * 3 + i % 3];
      }
#pragma unroll
      for (int x = 0; x < 4; x++) {
        int r = in.at[3 * x], g = in.at[3 * x + 1], b = in.at[3 * x + 2];
        luma[y] |= (u32)(19595 * r + 38470 * g + 7471 * b + 32768) >> 16 << 8 * x;
        blue[x / 2] += (32768 * b - 11059 * r - 21709 * g + (128 << 16) + 32767) >> 16;
        red[x / 2] += (32768 * r - 27439 * g - 5329 * b + (128 << 16) + 32767) >> 16;
      }
    }
    // Below the image, each plane repeats its own last row.
    *(u32*)(planes.luma.row(2 * row) + left) = row > last_row ? luma[1] : luma[0];
    *(u32*)(planes.luma.row(2 * row + 1) + left) = luma[1];
    *(u16*)(planes.blue.row(row) + left / 2) = blue[0] >> 2 | blue[1] >> 2 << 8;
    *(u16*)(planes.red.row(row) + left / 2) = red[0] >> 2 | red[1] >> 2 << 8;
  }
}

// The transpose of idct_pass. Two passes give eight times the coefficients.
template <int STRIDE, int SHIFT>
DEVICE void dct_pass(u32* v) {
  u32 sums[4], odd[4], bias = 1 << (SHIFT - 1);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    sums[i] = v[i * STRIDE] + v[(7 - i) * STRIDE], odd[i] = v[i * STRIDE] - v[(7 - i) * STRIDE];
  }
  u32 ends = sums[0] + sums[3], middle = sums[1] + sums[2];
  u32 outer = sums[0] - sums[3], inner = sums[1] - sums[2], rotated = (outer + inner) * 4433;
  u32 all = (odd[0] + odd[1] + odd[2] + odd[3]) * 9633;
  u32 v03 = (odd[0] + odd[3]) * 7373, v12 = (odd[1] + odd[2]) * 20995;
  u32 v13 = all - (odd[1] + odd[3]) * 16069, v02 = all - (odd[0] + odd[2]) * 3196;
  u32 results[8] = {(ends + middle) * 8192,  odd[0] * 12299 - v03 + v02,
                    rotated + outer * 6270,  odd[1] * 25172 - v12 + v13,
                    (ends - middle) * 8192,  odd[2] * 16819 - v12 + v02,
                    rotated - inner * 15137, odd[3] * 2446 - v03 + v13};
#pragma unroll
  for (int i = 0; i < 8; i++) v[i * STRIDE] = (int)(results[i] + bias) >> SHIFT;
}

// A thread takes an 8x8 block. The red plane follows the blue one, so they count as one.
KERNEL(THREADS) quantise_blocks(Launch launch) {
  __shared__ uint2 steps[128];  // with the reciprocal of eight steps
  Task<Job> task(launch);
  if (threadIdx.x < 128) {
    u32 step = clamp((((const u8*)task.table)[threadIdx.x] * task.job.percent + 50) / 100, 1, 255);
    steps[threadIdx.x] = make_uint2(step, ~0u / (8 * step) + 1);
  }
  __syncthreads();
  const Planes planes(task);
  u32 luma_blocks = planes.luma.rows * planes.luma.pitch / 64;
  for (u32 item = task.thread(); item < luma_blocks / 2 * 3; item += task.threads()) {
    bool is_luma = item < luma_blocks;
    u32 block = is_luma ? item : item - luma_blocks;
    u32 pitch = is_luma ? planes.luma.pitch : planes.blue.pitch, columns = pitch / 8, v[64];
    u8* samples = is_luma ? planes.luma.samples : planes.blue.samples;
    samples += (block / columns * pitch + block % columns) * 8;
#pragma unroll
    for (int y = 0; y < 8; y++) {
      uint2 words = *(const uint2*)(samples + y * pitch);
#pragma unroll
      for (int x = 0; x < 8; x++) {
        v[8 * y + x] = ((x < 4 ? words.x : words.y) >> x % 4 * 8 & 255) - 128;
      }
      dct_pass<1, 11>(v + 8 * y);
    }
#pragma unroll
    for (int x = 0; x < 8; x++) {
      dct_pass<8, 15>(v + x);
#pragma unroll
      for (int i = x; i < 64; i += 8) {
        uint2 step = steps[(is_luma ? 0 : 64) + i];
        int value = v[i];
        u32 magnitude = __umulhi(max(value, -value) + 4 * step.x, step.y) * step.x;
        v[i] = value < 0 ? -magnitude : magnitude;
      }
      idct_pass<8, 11>(v + x, 1 << 10);
    }
#pragma unroll
    for (int y = 0; y < 8; y++) {
      idct_pass<1, 18>(v + 8 * y, (1 << 17) + (128 << 18));
      *(uint2*)(samples + y * pitch) =
          make_uint2(pack_samples(v + 8 * y), pack_samples(v + 8 * y + 4));
    }
  }
}

// Three words at any address, with as few stores as it allows.
DEVICE void store_words(u8* to, u32 a, u32 b, u32 c) {
  int head = -(u64)to % 4, shift = 8 * head;
  u32* words = (u32*)(to + head);
  words[0] = __funnelshift_r(a, b, shift), words[1] = __funnelshift_r(b, c, shift);
  if (!head) return void(words[2] = c);
#pragma unroll
  for (int i = 0; i < 4; i++) to[i < head ? i : 8 + i] = (i < head ? a : c) >> 8 * i;
}

// A thread takes four pixels.
KERNEL(THREADS) join_planes(Launch launch) {
  Task<Job> task(launch);
  const Planes planes(task);
  const Upsampler upsample(planes);
  u32 quads = ceil_div(planes.width, 4), count = quads * planes.height;
  for (u32 item = task.thread(); item < count; item += task.threads()) {
    int y = item / quads, x = item % quads * 4, luma[4], blue[4], red[4];
    unpack(planes.luma.row(y) + x, luma);
    upsample(planes.blue, y, x, blue), upsample(planes.red, y, x, red);
    u32 rgb[4];
#pragma unroll
    for (int i = 0; i < 4; i++) rgb[i] = to_rgbx(luma[i], blue[i], red[i]);
    u8* out = task.target + (y * planes.width + x) * 3;
    if (x + 4 <= planes.width) {
      store_words(out, rgb[0] | rgb[1] << 24, rgb[1] >> 8 | rgb[2] << 16,
                  rgb[2] >> 16 | rgb[3] << 8);
    } else {
#pragma unroll
      for (int i = 0; i < 9; i++) {
        if (x + i / 3 < planes.width) out[i] = rgb[i / 3] >> i % 3 * 8;
      }
    }
  }
}
