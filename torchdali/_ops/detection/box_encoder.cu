// Matches anchors with boxes, and writes each anchor's box and label. The table holds the anchors.
// SOURCE and TARGET are bytes, so that one compilation serves all the steps.
#include "jobs.cuh"

struct Job : JobHeader {
  i64 boxes, labels;
  int box_count, anchor_count, gives_offsets;
  float criteria, scale, means[4], stds[4];
};

typedef Pack<float, 4> Four;

DEVICE Four four_at(const void* rows, int index) {
  Four four;
  four.load(global((const float*)rows) + 4 * (i64)index);
  return four;
}

DEVICE float area(const Four& box) { return (box.at[2] - box.at[0]) * (box.at[3] - box.at[1]); }

DEVICE float iou(const Four& box, const Four& anchor) {
  float width = fminf(box.at[2], anchor.at[2]) - fmaxf(box.at[0], anchor.at[0]);
  float height = fminf(box.at[3], anchor.at[3]) - fmaxf(box.at[1], anchor.at[1]);
  if (!(width > 0 && height > 0)) return 0;
  float shared = width * height, ratio = shared / (area(box) + area(anchor) - shared);
  return ratio > 0 ? ratio : 0;
}

DEVICE Four centred(const Four& box) {
  Four result;
#pragma unroll
  for (int k = 0; k < 2; k++) {
    result.at[k] = 0.5f * (box.at[k] + box.at[k + 2]);
    result.at[k + 2] = box.at[k + 2] - box.at[k];
  }
  return result;
}

// Each box claims its best anchor, in the scratch memory. Here and below the last of equals wins.
KERNEL(THREADS) claim_anchors(Launch launch) {
  Task<Job> task(launch);
  const int boxes = task.job.box_count, anchors = task.job.anchor_count;
  for (int b = task.block; b < boxes; b += task.blocks) {
    Four box = four_at(task.source, b);
    u64 best = 0;  // The bits of floats from 0 on are ordered like their values.
#pragma unroll 4
    for (int a = threadIdx.x; a < anchors; a += THREADS)
      best = max(best, (u64)__float_as_uint(iou(box, four_at(task.table, a))) << 32 | a);
    best = block_reduce(best, [](u64 x, u64 y) { return max(x, y); });
    if (threadIdx.x == 0) ((int*)task.scratch)[b] = (int)best;
  }
}

// The number of each anchor's box, or -1.
KERNEL(THREADS) match_anchors(Launch launch) {
  Task<Job> task(launch);
  const int boxes = task.job.box_count, anchors = task.job.anchor_count;
  const float criteria = task.job.criteria;
  const int* __restrict__ claims = global((const int*)task.scratch);
  for (int a = task.thread(); a < anchors; a += task.threads()) {
    Four anchor = four_at(task.table, a);
    float best = 0;
    int match = -1;
    for (int b = 0; b < boxes; b++) {
      float score = claims[b] == a ? 2.f : iou(four_at(task.source, b), anchor);
      if (score >= best) best = score, match = b;
    }
    ((int*)task.target)[a] = best > criteria ? match : -1;
  }
}

KERNEL(THREADS) write_boxes(Launch launch) {
  Task<Job> task(launch);
  const Job job = task.job;
  for (int a = task.thread(); a < job.anchor_count; a += task.threads()) {
    int match = ((const int*)task.source)[a];
    Four anchor = centred(four_at(task.table, a));
    Four box = match < 0 ? anchor : centred(four_at((const void*)job.boxes, match));
    if (job.gives_offsets) {
#pragma unroll
      for (int k = 0; k < 4; k++) {
        float own = box.at[k] * job.scale, extent = anchor.at[k | 2] * job.scale;
        box.at[k] = 0;
        if (match < 0) continue;
        float offset = k < 2 ? (own - anchor.at[k] * job.scale) / extent : logf(own / extent);
        box.at[k] = (offset - job.means[k]) / job.stds[k];
      }
    }
    box.store((float*)task.target + 4 * (i64)a);
  }
}

KERNEL(THREADS) write_labels(Launch launch) {
  Task<Job> task(launch);
  const int anchors = task.job.anchor_count;
  const int* labels = global((const int*)task.job.labels);
  for (int a = task.thread(); a < anchors; a += task.threads()) {
    int match = ((const int*)task.source)[a];
    ((int*)task.target)[a] = match < 0 ? 0 : labels[match];
  }
}
