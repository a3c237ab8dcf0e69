from examples import IMAGES, Example

# The kernels fuse their products and sums, so a value at a half may round the other way.
EXAMPLES = {
    "noise.Gaussian": Example([IMAGES], {"stddev": 9, "seed": 3}, "HWC", "noise", tolerance=1),
    "noise.SaltAndPepper": Example([IMAGES], {"prob": 0.3, "seed": 3}, "HWC", "salt_and_pepper"),
    "noise.Shot": Example([IMAGES], {"factor": 1, "seed": 3}, "HWC", "noise", tolerance=1),
    "JpegCompressionDistortion": Example([IMAGES], {"quality": 30}, "HWC", "jpeg_distortion"),
}
