from examples import IMAGES, Example
from torchdali import types

MOSAICS = [image[: len(image) // 2 * 2, :20, 0].copy() for image in IMAGES]


def affine(**arguments):
    # The kernel fuses its products and sums, so a value at a half may round the other way.
    return Example([IMAGES], arguments, "HWC", "colour", tolerance=1)


EXAMPLES = {
    "Brightness": affine(brightness=1.3, brightness_shift=-0.1),
    "BrightnessContrast": affine(brightness=0.8, contrast=1.4),
    "ColorSpaceConversion": affine(image_type=types.RGB, output_type=types.YCbCr),
    "ColorTwist": affine(hue=30, contrast=0.7),
    "Contrast": affine(contrast=1.7, contrast_center=90),
    "Equalize": Example([IMAGES], {}, "HWC", "histogram"),
    "Hsv": affine(hue=-50, saturation=0.5, value=1.1),
    "Hue": affine(hue=100),
    "LookupTable": Example(
        [IMAGES], {"keys": [*range(200)], "values": [*range(5, 205)]}, None, "look_up"
    ),
    "Saturation": affine(saturation=1.6),
    "Clahe": Example([IMAGES], {"tiles_x": 2, "tiles_y": 1, "clip_limit": 3.0}, "HWC", "clahe"),
    "Debayer": Example(
        [MOSAICS], {"blue_position": (0, 1), "algorithm": "default_npp"}, "HW", "debayer"
    ),
}
