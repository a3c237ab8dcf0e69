// Pillow's box blur, which takes a box's fractional radius from the two pixels beyond its ends.
// All its passes along x come before those along y. Each rounds to bytes, and repeats the edge.
#pragma once

enum { BOX_BITS = 24 };
enum { PASSES = 2 };  // The job's numbers are the weights inside the box for each axis, then this.

typedef struct { unsigned inside, beyond; } BoxWeights;

DEVICE BoxWeights box_weights(const EffectJob* job, int axis) {
  unsigned inside = job->numbers[axis];
  BoxWeights weights = {inside, ((1u << BOX_BITS) - (2 * job->radius[axis] + 1) * inside) / 2};
  return weights;
}

// Given the sums of the pixels inside the box, and of the two beyond it.
DEVICE unsigned box_level(BoxWeights weights, unsigned inside, unsigned beyond) {
  return (inside * weights.inside + beyond * weights.beyond + (1u << (BOX_BITS - 1))) >> BOX_BITS;
}
