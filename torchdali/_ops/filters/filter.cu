// Correlates a volume with a filter of any size, or finds the extreme in each window.
#include "sliding.cuh"

struct Job : JobHeader {
  i64 weights, fill;  // Addresses. Without them the weights are the table, and the fill is zero.
  int extents[3], channels, results[3], taps[3], anchor[3];  // Depth, height, width.
};

constexpr int RUN = 16;

KERNEL(FOUR_BLOCKS) filter(Launch launch) {
  Task<Job> task(launch);
  const Job& job = task.job;
  const int height = job.extents[1], channels = job.channels, pitch = job.extents[2] * channels;
  const int target_height = job.results[1], target_pitch = job.results[2] * channels;
  const int planes = job.taps[0], rows = job.taps[1], columns = job.taps[2];
  const float* weights = (const float*)(job.weights ? (void*)job.weights : task.table);
  const SOURCE fill = BORDER == CONSTANT && job.fill ? *(const SOURCE*)job.fill : SOURCE{};
  const u32 bands = ceil_div(target_height, RUN), runs = job.results[0] * bands * target_pitch;
  for (u32 index = task.thread(); index < runs; index += task.threads()) {
    u32 band = index / target_pitch, element = index - band * target_pitch;
    u32 z = band < bands ? 0 : band / bands, y = (band - z * bands) * RUN;
    u32 x = channels == 3 ? element / 3 : element / channels, channel = element - x * channels;
    Run<RUN, SOURCE> run;
    Walk depths(z - job.anchor[0], job.extents[0]);
    for (int k = 0; k < planes; k++) {
      int plane = depths.next();
      Walk widths(x - job.anchor[2], job.extents[2]);
      for (int i = 0; i < columns; i++) {
        int at = widths.next();
        bool is_fill = BORDER == CONSTANT && (plane < 0 || at < 0);
        const SOURCE* column =
            is_fill ? nullptr : task.source + (plane * height * pitch + at * channels + channel);
        run.slide_down(column, pitch, height, y - job.anchor[1], rows,
                       weights + (k * rows * columns + i), columns, fill);
      }
    }
    TARGET* target = task.target + ((z * target_height + y) * target_pitch + element);
    store_down<RUN>(target, target_pitch, target_height - y,
                    [&](int i) { return convert<TARGET>(run[i]); });
  }
}
