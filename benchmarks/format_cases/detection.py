"""The training pipeline of SSD300 on COCO annotations."""

import itertools
import json
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from format_cases import FormatCase

_SIDE = 300
# For each feature map: cells along a side, pixels between them, box size, aspect ratios.
_LEVELS = [
    (38, 8, 21, [2]),
    (19, 16, 45, [2, 3]),
    (10, 32, 99, [2, 3]),
    (5, 64, 153, [2, 3]),
    (3, 100, 207, [2]),
    (1, 300, 261, [2]),
]


def default_boxes() -> list[float]:
    """The 8,732 anchors of SSD300."""
    boxes, next_sizes = [], [level[2] for level in _LEVELS[1:]] + [315]
    for (cells, step, size, ratios), larger in zip(_LEVELS, next_sizes, strict=True):
        shapes = [(size, size), (math.sqrt(size * larger),) * 2]
        for root in map(math.sqrt, ratios):
            shapes += [(size * root, size / root), (size / root, size * root)]
        centres = (np.arange(cells) + 0.5) * step
        for (width, height), y, x in itertools.product(shapes, centres, centres):
            boxes.append([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    return (np.array(boxes) / _SIDE).clip(0, 1).ravel().tolist()


def write(folder: Path, photographs: list[Path], samples: int) -> None:
    """About seven objects in an image, most of them small, as in COCO."""
    random, images, annotations = np.random.default_rng(0), [], []
    for number, photograph in zip(range(samples), itertools.cycle(photographs)):
        shutil.copyfile(photograph, folder / f"{number}.jpg")
        with Image.open(photograph) as image:
            width, height = size = image.size
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
        count = random.geometric(1 / 7)
        shares = 0.03 * 25 ** random.random((count, 1)) * random.uniform(0.7, 1.3, (count, 2))
        extents = np.ceil(shares * size)
        corners = np.floor(random.random((count, 2)) * (size - extents))
        annotations += [
            {"image_id": number, "category_id": int(random.integers(1, 81)), "bbox": box}
            for box in np.hstack([corners, extents]).tolist()
        ]
    categories = [{"id": number} for number in range(1, 81)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))


def graph(library: Any, folder: Path, gpu: bool, decoding: dict[str, Any]) -> tuple[Any, ...]:
    fn, types = library.fn, library.types
    files, boxes, labels = fn.readers.coco(
        file_root=str(folder),
        annotations_file=str(folder / "instances.json"),
        skip_empty=True,
        ratio=True,
        ltrb=True,
        random_shuffle=True,
        name="reader",
    )
    anchor, shape, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        aspect_ratio=[0.5, 2.0],
        thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling=[0.3, 1.0],
        bbox_layout="xyXY",
        allow_no_crop=True,
        num_attempts=50,
    )
    images = fn.decoders.image_slice(files, anchor, shape, output_type=types.RGB, **decoding)
    images = fn.resize(images, resize_x=_SIDE, resize_y=_SIDE)
    images = fn.color_twist(
        images,
        saturation=fn.random.uniform(range=[0.5, 1.5]),
        contrast=fn.random.uniform(range=[0.5, 1.5]),
        brightness=fn.random.uniform(range=[0.875, 1.125]),
        hue=fn.random.uniform(range=[-0.5, 0.5]),
    )
    flips = fn.random.coin_flip()
    boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flips)
    images = fn.crop_mirror_normalize(
        images,
        crop=(_SIDE, _SIDE),
        mean=[0.485 * 255, 0.456 * 255, 0.406 * 255],
        std=[0.229 * 255, 0.224 * 255, 0.225 * 255],
        mirror=flips,
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    if gpu:
        boxes, labels = boxes.gpu(), labels.gpu()
    return images, *fn.box_encoder(boxes, labels, criteria=0.5, anchors=default_boxes())


CASES = {"coco-ssd": FormatCase(write, graph, batch_size=64, decodes_images=True)}
