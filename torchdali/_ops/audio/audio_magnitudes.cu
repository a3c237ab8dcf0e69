// From complex numbers of the shape (slabs, columns, bins) to (slabs, bins, columns) magnitudes.
#include "jobs.cuh"

constexpr int TILE = 32;

struct Job : JobHeader {
  int slabs, columns, bins, takes_root;
};

struct alignas(8) Complex { float real, imaginary; };

KERNEL(THREADS) take_magnitudes(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  auto magnitude = [&](int i) {
    Complex value = ((const Complex*)task.source)[i];
    float power = value.real * value.real + value.imaginary * value.imaginary;
    return job.takes_root ? sqrtf(power) : power;
  };
  if (job.columns == 1) {
    for (int i = task.thread(); i < job.slabs * job.bins; i += task.threads())
      task.target[i] = magnitude(i);
    return;
  }
  __shared__ float tile[TILE][TILE + 1];
  const int across = ceil_div(job.bins, TILE), tiles = across * ceil_div(job.columns, TILE);
  const int lane = threadIdx.x % TILE, warp = threadIdx.x / TILE;
  for (int number = task.block; number < job.slabs * tiles; number += task.blocks) {
    int start = number / tiles * job.bins * job.columns;
    int bin = number % across * TILE, column = number % tiles / across * TILE;
#pragma unroll
    for (int turn = 0; turn < TILE; turn += THREADS / TILE)
      if (int k = turn + warp; column + k < job.columns && bin + lane < job.bins)
        tile[k][lane] = magnitude(start + (column + k) * job.bins + bin + lane);
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TILE; turn += THREADS / TILE)
      if (int k = turn + warp; bin + k < job.bins && column + lane < job.columns)
        task.target[start + (bin + k) * job.columns + column + lane] = tile[lane][k];
    __syncthreads();
  }
}
