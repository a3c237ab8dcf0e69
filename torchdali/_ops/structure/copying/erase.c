// Copies a sample on the CPU, with fill values in some boxes. The jobs are as in copy_erased.cu.
#include <string.h>

#include "host_jobs.h"

enum { MARGIN = 32 };  // as in runs.cuh

// Axis 0 is the innermost, and counts bytes. The boxes are `boxes_at` bytes from the fill values.
typedef struct {
  long long source, target, table, boxes_at;
  int bytes, boxes, fill_axis, fill_period, size[6], rank;
} Job;

typedef struct { int start, length; } Span;

static void fill_row(uint8_t* row, Span span, const uint8_t* values, int period) {
  uint8_t* first = row + span.start;
  int done = 0;
  for (; done < period && done < span.length; done++) {
    first[done] = values[(span.start + done) % period];
  }
  for (int more; done < span.length; done += more) {
    more = done < span.length - done ? done : span.length - done;
    memcpy(first + done, first, more);
  }
}

// `outer` numbers the box's place along the axes outside `axis`.
static void fill_box(const Job* job, const Span* box, int axis, int64_t outer, int64_t plane) {
  outer *= job->size[axis];
  if (axis == 0) {
    int64_t plane_bytes = (job->fill_period + 2 * MARGIN + 15) & -16;
    const uint8_t* values = (const uint8_t*)job->table + plane * plane_bytes + MARGIN;
    return fill_row((uint8_t*)job->target + outer, box[0], values, job->fill_period);
  }
  for (int at = box[axis].start; at < box[axis].start + box[axis].length; at++) {
    fill_box(job, box, axis - 1, outer + at, axis == job->fill_axis ? at : plane);
  }
}

int64_t erase_boxes(const Job* jobs, int64_t count, int64_t from_floats, int64_t to_floats) {
  for (const Job* job = jobs; job < jobs + count; job++) {
    if (!job->bytes) continue;
    memcpy((void*)job->target, (const void*)job->source, job->bytes);
    const Span* boxes = (const Span*)(job->table + job->boxes_at);
    for (int i = 0; i < job->boxes; i++) fill_box(job, boxes + i * job->rank, job->rank - 1, 0, 0);
  }
  return 1;
}
