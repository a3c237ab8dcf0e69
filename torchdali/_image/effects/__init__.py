"""torchvision's colour changes, warps, blurs and erasing, applied to the sampler's output."""
