"""A typical call of each operator, written once for torchdali and for DALI.

A case is the kinds of its inputs, and a function of the library and of those inputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Case = tuple[tuple[str, ...], Callable[..., Any]]
SHARPEN = np.float32([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
PERSPECTIVE = [1.1, 0.1, -10, 0.05, 0.9, 5, 1e-4, 2e-4, 1]


class Between(tuple[float, float]):
    """An argument that is drawn for each sample."""


def between(low: float, high: float) -> Between:
    return Between((low, high))


def call(path: str, *kinds: str, **arguments: Any) -> Case:
    """``fn.<path>``. An argument that is a function is called with the library."""

    def graph(lib: Any, *inputs: Any) -> Any:
        function, resolved = lib.fn, dict(arguments)
        for name in path.split("."):
            function = getattr(function, name)
        for name, value in arguments.items():
            if isinstance(value, Between):
                resolved[name] = lib.fn.random.uniform(range=tuple(value))
            elif callable(value):
                resolved[name] = value(lib)
        return function(*inputs, **resolved)

    return kinds or ("images",), graph


def named(constant: str) -> Callable[[Any], Any]:
    return lambda lib: getattr(lib.types, constant)


def _spread(name: str) -> Case:
    def graph(lib: Any, images: Any) -> Any:
        return getattr(lib.fn.reductions, name)(images, np.float32(110), axes=[0, 1, 2])

    return ("images",), graph


def _turn(lib: Any) -> Any:
    return lib.fn.transforms.rotation(
        angle=lib.fn.random.uniform(range=(-30, 30)), center=(200, 200)
    )


FACTOR, ANGLE = between(0.6, 1.4), between(-30, 30)
COLOUR = {
    "color_space_conversion": call(
        "color_space_conversion", image_type=named("RGB"), output_type=named("YCbCr")
    ),
    "brightness_contrast": call("brightness_contrast", brightness=FACTOR, contrast=FACTOR),
    "brightness": call("brightness", brightness=FACTOR),
    "contrast": call("contrast", contrast=FACTOR),
    "hsv": call("hsv", hue=ANGLE, saturation=FACTOR),
    "hue": call("hue", hue=ANGLE),
    "saturation": call("saturation", saturation=FACTOR),
    "color_twist": call("color_twist", hue=ANGLE, saturation=FACTOR, contrast=FACTOR),
    "equalize": call("equalize"),
    "clahe": call("clahe", tiles_x=8, tiles_y=8, clip_limit=2.0),
    "lookup_table": call(
        "lookup_table", keys=[*range(256)], values=[*range(255, -1, -1)], dtype=named("UINT8")
    ),
    "debayer": call("debayer", "mosaics", blue_position=[0, 0]),
}
GEOMETRY = {
    "warp_affine": call("warp_affine", matrix=_turn, fill_value=0),
    "rotate": call("rotate", angle=ANGLE, fill_value=0),
    "rotate, 3-D": call("rotate", "volumes", angle=ANGLE, axis=[1, 1, 0], fill_value=0),
    "warp_perspective": call(
        "experimental.warp_perspective", matrix=np.float32(PERSPECTIVE).reshape(3, 3)
    ),
    "remap": call("experimental.remap", "images", "columns", "rows"),
    "water": call("water"),
    "sphere": call("sphere"),
    "jitter": call("jitter"),
    "resize": call("resize", size=[224, 224]),
    "resize, 3-D": call(
        "resize", "volumes", size=[32, 48, 48], interp_type=named("INTERP_LANCZOS3")
    ),
    "tensor_resize": call("tensor_resize", sizes=[224, 224], axes=[0, 1]),
    "random_resized_crop": call("random_resized_crop", size=224),
    "resize_crop_mirror": call("resize_crop_mirror", resize_shorter=256, crop=[224, 224], mirror=1),
    "crop": call("crop", crop=[224, 224], out_of_bounds_policy="pad"),
    "crop_mirror_normalize": call("crop_mirror_normalize", mean=[128], std=[64], mirror=1),
    "flip": call("flip"),
    "paste": call("paste", ratio=1.2, fill_value=0),
    "slice": call("slice", rel_start=[0.1, 0.1], rel_shape=[0.8, 0.8]),
    "pad": call("pad", axes=[0, 1], align=[64, 64], shape=[1, 1]),
    "erase": call(
        "erase", anchor=[0.2, 0.3], shape=[0.3, 0.4], normalized=True, axis_names="HW", fill_value=0
    ),
    "multi_paste": call(
        "multi_paste",
        in_ids=[0, 1],
        shapes=np.int32([[100, 100], [100, 100]]),
        out_anchors=np.int32([[0, 0], [120, 120]]),
        output_size=[320, 320],
    ),
    "grid_mask": call("grid_mask", angle=between(0, 1)),
    "coord_transform": call("coord_transform", "points", MT=_turn),
    "coord_flip": call("coord_flip", "points", layout="xy"),
}
FILTERS = {
    "gaussian_blur": call("gaussian_blur", sigma=between(0.1, 2)),
    "filter": (("images",), lambda lib, x: lib.fn.filter(x, SHARPEN)),
    "laplacian": call("laplacian", window_size=5),
    "median_blur": call("experimental.median_blur", window_size=3),
    "dilate": call("experimental.dilate", mask_size=[5, 5]),
    "erode": call("experimental.erode", mask_size=[5, 5]),
    "noise.gaussian": call("noise.gaussian", stddev=10),
    "noise.shot": call("noise.shot", factor=10),
    "noise.salt_and_pepper": call("noise.salt_and_pepper"),
    "jpeg_compression_distortion": call("jpeg_compression_distortion", quality=30),
}
TENSORS = {
    "a + b": (("images", "images"), lambda lib, a, b: a + b),
    "a * scalar": (("images",), lambda lib, a: a * lib.fn.random.uniform()),
    "a - vector": (("images",), lambda lib, a: a - np.float32([1, 2, 3])),
    "math.clamp": (("images",), lambda lib, a: lib.math.clamp(a, 10, 200)),
    "math.sqrt": (("images",), lambda lib, a: lib.math.sqrt(a)),
    "subscript": (("images",), lambda lib, a: a[10:-10, ::2]),
    **{f"reductions.{n}": call(f"reductions.{n}") for n in ("min", "max", "sum", "mean_square")},
    **{f"reductions.{n}": call(f"reductions.{n}", axes=[0, 1]) for n in ("mean", "rms")},
    **{f"reductions.{n}": _spread(n) for n in ("std_dev", "variance")},
    "normalize": call("normalize", axes=[0, 1]),
    "cast": call("cast", dtype=named("FLOAT")),
    "cast_like": call("cast_like", "images", "points"),
    "cat": call("cat", "images", "images", axis=1),
    "stack": call("stack", "images", "images"),
    "transpose": call("transpose", perm=[2, 0, 1]),
    "copy": call("copy"),
    "permute_batch": call("permute_batch", indices=lambda lib: lib.fn.batch_permutation()),
    "element_extract": call("element_extract", "sequences", element_map=[1]),
    "sequence_rearrange": call("sequence_rearrange", "sequences", new_order=[3, 1, 2, 0]),
    "one_hot": call("one_hot", "masks", num_classes=8),
}
CORNERS = np.random.default_rng(0).uniform(0, 0.5, (8732, 4)) + np.float32([0, 0, 0.5, 0.5])
OTHERS = {
    **{
        f"random.{name}": call(f"random.{name}", "lines")
        for name in ("uniform", "normal", "coin_flip")
    },
    "bb_flip": call("bb_flip", "boxes", ltrb=True),
    "box_encoder": call("box_encoder", "boxes", "labels", anchors=CORNERS.ravel().tolist()),
    "audio_resample": call("audio_resample", "sounds", in_rate=16000, out_rate=22050),
    "nonsilent_region": call("nonsilent_region", "sounds"),
    "preemphasis_filter": call("preemphasis_filter", "sounds"),
    "spectrogram": call("spectrogram", "sounds", nfft=512, window_length=320, window_step=160),
    "mel_filter_bank": call("mel_filter_bank", "spectra", nfilter=80, sample_rate=16000),
    "to_decibels": call("to_decibels", "spectra"),
    "mfcc": call("mfcc", "spectra"),
}
# These move no data, so they show what one run of a pipeline costs the host.
BOOKKEEPING = {
    "reshape": call("reshape", shape=[-1, 3]),
    "reinterpret": call("reinterpret", dtype=named("INT8")),
    "expand_dims": call("expand_dims", axes=[0], new_axis_names="F"),
    "squeeze": call("squeeze", "volumes", axes=[3]),
    "shapes": call("shapes"),
    "per_frame": call("per_frame", "points"),
    "get_property": call("get_property", key="layout"),
}
GPU_CASES: dict[str, Case] = COLOUR | GEOMETRY | FILTERS | TENSORS | OTHERS | BOOKKEEPING
CASES = GPU_CASES | {
    "decoders.image": call("decoders.image", "files"),
    "decoders.image_random_crop": call("decoders.image_random_crop", "files"),
    "resize, larger": call("resize", size=[640, 640]),
    **{
        f"color_space_conversion, {space}": call(
            "color_space_conversion", image_type=named("RGB"), output_type=named(space)
        )
        for space in ("GRAY", "BGR")
    },
}
MOST_USED = [
    "decoders.image",
    "decoders.image_random_crop",
    "resize",
    "resize, larger",
    "random_resized_crop",
    "crop_mirror_normalize",
    "crop",
    "slice",
    "flip",
    "rotate",
    "warp_affine",
    "color_twist",
    "hsv",
    "brightness_contrast",
    "color_space_conversion",
    "color_space_conversion, GRAY",
    "color_space_conversion, BGR",
    "gaussian_blur",
    "normalize",
    "cast",
    "transpose",
    "pad",
    "paste",
    "erase",
]
