// Turns little-endian PCM bytes at any alignment into numbers; see _ops/audio/decode/waveforms.py.
#include "jobs.cuh"

struct Job : JobHeader {
  int count, width, is_float;
  int mixed;  // How many neighbouring values make one result.
  int keeps_bits;
  float gain;
};

// A value's bytes at the top of a word. Single bytes are stored without a sign.
DEVICE u32 word_at(const u8* bytes, int width) {
  if (width == 1) return (u32)(bytes[0] ^ 128) << 24;
  u32 low = bytes[0] | bytes[1] << 8;
  if (width == 2) return low << 16;
  low |= bytes[2] << 16;
  return width == 3 ? low << 8 : low | (u32)bytes[3] << 24;
}

KERNEL(THREADS) unpack_pcm(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  const float share = 1.f / job.mixed;
#pragma unroll 4
  for (int i = task.thread(); i < job.count; i += task.threads()) {
    const u8* bytes = task.source + (i64)i * job.mixed * job.width;
    if (job.keeps_bits) {
      task.target[i] = (int)word_at(bytes, job.width) >> (32 - 8 * sizeof(TARGET));
      continue;
    }
    float sum = 0;
    for (int k = 0; k < job.mixed; k++, bytes += job.width) {
      u32 word = word_at(bytes, job.width);
      sum += (job.is_float ? __uint_as_float(word) : (int)word * 0x1p-31f) * share;
    }
    task.target[i] = convert<TARGET>(sum * job.gain);
  }
}
