// The median of a window around each pixel, with the edge pixels repeated.
#include "jobs.cuh"

struct Job : JobHeader {
  int height, width, channels, taps[2];
};

constexpr int RUN = 8, BITS = 8 * sizeof(SOURCE);
constexpr u32 SIGN = 1u << (BITS - 1), ALL = ~0u >> (32 - BITS);

// Values as unsigned numbers in the same order.
template <class T>
DEVICE u32 key_of(T value) {
  if constexpr (is_real<T>) {
    u32 bits;
    if constexpr (is_same<T, Half>) bits = value.bits;
    else bits = __float_as_uint(value);
    return bits ^ (bits & SIGN ? ALL : SIGN);
  } else {
    return value - (int)lowest<T>;
  }
}

template <class T>
DEVICE T from_key(u32 key) {
  u32 bits = key ^ (key & SIGN ? SIGN : ALL);
  if constexpr (is_same<T, Half>) return {(u16)bits};
  else if constexpr (is_real<T>) return __uint_as_float(bits);
  else return key + (int)lowest<T>;
}

DEVICE void order(u32& low, u32& high) {
  u32 least = min(low, high);
  high = max(low, high), low = least;
}

DEVICE u32 middle(u32 a, u32 b, u32 c) { return max(min(a, b), min(max(a, b), c)); }

// The neighbourhood of a thread's first pixel, in one channel.
struct Around {
  const SOURCE* channel;
  int x, y, width, height, channels;

  DEVICE u32 operator()(int down, int right) const {
    int row = clamp(y + down, 0, height - 1), column = clamp(x + right, 0, width - 1);
    return key_of(channel[row * (width * channels) + column * channels]);
  }
};

// Each row of three is sorted once, for the three windows that hold it.
template <class Store>
DEVICE void medians_of_9(const Around& around, Store store) {
  u32 low[RUN + 2], mid[RUN + 2], high[RUN + 2];
#pragma unroll
  for (int i = 0; i < RUN + 2; i++) {
    low[i] = around(i - 1, -1), mid[i] = around(i - 1, 0), high[i] = around(i - 1, 1);
    order(low[i], mid[i]), order(mid[i], high[i]), order(low[i], mid[i]);
  }
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    u32 floor = max(max(low[i], low[i + 1]), low[i + 2]);
    u32 ceiling = min(min(high[i], high[i + 1]), high[i + 2]);
    store(i, middle(floor, middle(mid[i], mid[i + 1], mid[i + 2]), ceiling));
  }
}

// Of more than half the values, neither the least nor the greatest can be the median.
DEVICE u32 median_of_25(const Around& around, int row) {
  constexpr int KEPT = 14;
  u32 keys[KEPT];
#pragma unroll
  for (int i = 0; i < KEPT; i++) keys[i] = around(row + i / 5 - 2, i % 5 - 2);
#pragma unroll
  for (int count = KEPT; count > 3; count--) {
    // After the first loop the least is in the lower half, and the greatest in the upper one.
#pragma unroll
    for (int i = 0; i < count / 2; i++) order(keys[i], keys[count - 1 - i]);
#pragma unroll
    for (int i = 1; i < (count + 1) / 2; i++) order(keys[0], keys[i]);
#pragma unroll
    for (int i = count / 2; i < count - 1; i++) order(keys[i], keys[count - 1]);
    int next = 2 * KEPT - count;
    keys[0] = around(row + next / 5 - 2, next % 5 - 2);
  }
  return middle(keys[0], keys[1], keys[2]);
}

// Finds the medians bit by bit, by counting the smaller values.
template <class Store>
DEVICE void medians_of_any(const Around& around, int rows, int columns, Store store) {
  u32 found[RUN] = {};
  for (u32 bit = SIGN; bit; bit >>= 1) {
    int smaller[RUN] = {};
    for (int right = -(columns / 2); right <= columns / 2; right++) {
      u32 keys[RUN];
#pragma unroll
      for (int i = 1; i < RUN; i++) keys[i] = around(i - 1 - rows / 2, right);
      for (int down = -(rows / 2); down <= rows / 2; down++) {
#pragma unroll
        for (int i = 0; i < RUN; i++) {
          keys[i] = i < RUN - 1 ? keys[i + 1] : around(down + i, right);
          smaller[i] += keys[i] < (found[i] | bit);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < RUN; i++) found[i] |= smaller[i] <= rows * columns / 2 ? bit : 0;
  }
#pragma unroll
  for (int i = 0; i < RUN; i++) store(i, found[i]);
}

KERNEL(THREADS) median(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const u32 pitch = job.width * job.channels, runs = ceil_div(job.height, RUN) * pitch;
  for (u32 index = task.thread(); index < runs; index += task.threads()) {
    u32 element = index % pitch;
    int x = element / job.channels, y = index / pitch * RUN;
    Around around{task.source + element % job.channels, x, y, job.width, job.height, job.channels};
    auto store = [&](int row, u32 key) {
      if (y + row < job.height) task.target[(y + row) * pitch + element] = from_key<TARGET>(key);
    };
    if (job.taps[0] == 3 && job.taps[1] == 3) {
      medians_of_9(around, store);
    } else if (job.taps[0] == 5 && job.taps[1] == 5) {
#pragma unroll 1
      for (int row = 0; row < RUN; row++) store(row, median_of_25(around, row));
    } else {
      medians_of_any(around, job.taps[0], job.taps[1], store);
    }
  }
}
