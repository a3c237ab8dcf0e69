"""Writes labelled sheets of decoder crops, colour changes, resize modes, warps and volumes."""

import argparse
from collections.abc import Callable
from pathlib import Path

import sample_data
import sheets
import torch

from torchdali import Pipeline, fn, types
from torchdali.pipeline import DataNode

ON_GPU = torch.cuda.is_available()
DECODER = "mixed" if ON_GPU else "cpu"
Results = dict[str, DataNode]


def thumbnails(files: DataNode) -> DataNode:
    return fn.resize(fn.decoders.image(files, device=DECODER), resize_longer=240)


def decoder_crops(files: DataNode) -> Results:
    crops = {
        "image": fn.decoders.image(files, device=DECODER),
        "image_crop: 200 x 200, centre": fn.decoders.image_crop(
            files, device=DECODER, crop=(200, 200)
        ),
        "image_slice: right half": fn.decoders.image_slice(
            files, device=DECODER, rel_start=(0.5, 0), rel_shape=(0.5, 1)
        ),
        "image_random_crop: 10-30% of the area": fn.decoders.image_random_crop(
            files, device=DECODER, random_area=(0.1, 0.3)
        ),
    }
    return {label: fn.resize(crop, resize_longer=240) for label, crop in crops.items()}


def colour(files: DataNode) -> Results:
    images = thumbnails(files)
    return {
        "original": images,
        "brightness 1.5": fn.brightness(images, brightness=1.5),
        "contrast 0.4": fn.contrast(images, contrast=0.4),
        "saturation 2": fn.saturation(images, saturation=2),
        "hue +120 degrees": fn.hue(images, hue=120),
        "gray": fn.color_space_conversion(images, image_type=types.RGB, output_type=types.GRAY),
        "equalize": fn.equalize(images),
        "255 - images": types.Constant(255).uint8() - images,
    }


def resize_modes(files: DataNode) -> Results:
    images = fn.decoders.image(files, device=DECODER)
    tiny = fn.resize(images, resize_shorter=16)
    modes = ("stretch", "not_larger", "not_smaller")
    filters = {"nearest": types.INTERP_NN, "linear": types.INTERP_LINEAR}
    filters |= {"cubic": types.INTERP_CUBIC, "Lanczos": types.INTERP_LANCZOS3}
    return {
        **{f"160 x 160, {mode}": fn.resize(images, size=160, mode=mode) for mode in modes},
        "160 x 160 of the top left quarter": fn.resize(
            images, size=160, roi_start=(0, 0), roi_end=(0.5, 0.5), roi_relative=True
        ),
        **{
            f"16 to 160 pixels, {name}": fn.resize(tiny, resize_shorter=160, interp_type=kind)
            for name, kind in filters.items()
        },
    }


def warps(files: DataNode) -> Results:
    images = thumbnails(files)
    shear = fn.transforms.shear(shear=(0.4, 0), center=(120, 80))
    tilt = [[1, 0.35, 0], [0, 1.3, 0], [0, 0.003, 1]]
    return {
        "original": images,
        "flip": fn.flip(images, horizontal=True),
        "rotate 20 degrees anticlockwise": fn.rotate(images, angle=20, fill_value=0),
        "the same with keep_size": fn.rotate(images, angle=20, fill_value=0, keep_size=True),
        "warp_affine: shear": fn.warp_affine(images, shear, fill_value=0),
        "warp_perspective": fn.warp_perspective(images, matrix=tilt, inverse_map=False),
        "water": fn.water(images, ampl_x=4, ampl_y=4),
        "sphere": fn.sphere(images),
    }


def draw_photographs(root: Path, section: Callable[[DataNode], Results]) -> list[sheets.Tile]:
    with Pipeline(batch_size=2, seed=0) as pipe:
        files, _ = fn.readers.file(file_root=root)
        results = section(files)
        pipe.set_outputs(*results.values())
    outputs = dict(zip(results, pipe.run(), strict=True))
    return [
        sheets.Tile(label, torch.from_dlpack(batch[index]))
        for index in range(2)
        for label, batch in outputs.items()
    ]


def draw_volumes() -> list[sheets.Tile]:
    with Pipeline(batch_size=1) as pipe:
        volume = types.Constant(
            sample_data.coloured_axes(), layout="DHWC", device="gpu" if ON_GPU else "cpu"
        )
        results = {
            "original": volume,
            "resize depth to 48": fn.resize(volume, size=(48, 96, 96)),
            "crop 64 from the corner": fn.crop(
                volume, crop=(64, 64, 64), crop_pos_x=0, crop_pos_y=0, crop_pos_z=0
            ),
            "flip depth": fn.flip(volume, horizontal=False, depthwise=True),
            "rotate 30 from x to y": fn.rotate(volume, angle=30, axis=(0, 0, 1), keep_size=True),
        }
        pipe.set_outputs(*results.values())
    outputs = dict(zip(results, pipe.run(), strict=True))
    return [
        sheets.Tile(f"{label}, along {name}", torch.from_dlpack(batch[0]).amax(axis))
        for axis, name in enumerate("zyx")
        for label, batch in outputs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of images of at least 200 x 200")
    options = parser.parse_args()

    root = options.data or sample_data.photographs()
    credit = "" if options.data else sample_data.PHOTO_CREDIT
    for section in (decoder_crops, colour, resize_modes, warps):
        tiles = draw_photographs(root, section)
        sheets.write(Path(f"gallery/{section.__name__}.png"), tiles, columns=4, credit=credit)
    sheets.write(Path("gallery/volumes.png"), draw_volumes(), columns=5)


if __name__ == "__main__":
    main()
