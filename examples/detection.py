"""Prepares COCO images and boxes for a single-shot detector, and draws a batch."""

import argparse
import json
from pathlib import Path

import sample_data
import sheets
import torch
from torchvision.ops import box_convert

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIRaggedIterator


def square_anchors() -> torch.Tensor:
    """Squares of two cells on finer and finer grids, as [left, top, right, bottom] fractions."""
    grids = []
    for cells in (2, 3, 5, 8):
        steps = (torch.arange(cells) + 0.5) / cells
        centres = torch.cartesian_prod(steps, steps)
        grids.append(torch.cat([centres, torch.full_like(centres, 2 / cells)], dim=1))
    return box_convert(torch.cat(grids), "cxcywh", "xyxy").clamp(0, 1)


@pipeline_def(batch_size=6, seed=0)
def recipe(images_root: Path, annotations: Path, anchors: torch.Tensor) -> tuple[DataNode, ...]:
    files, boxes, labels = fn.readers.coco(
        file_root=images_root,
        annotations_file=annotations,
        ltrb=True,
        ratio=True,
        skip_empty=True,
        avoid_class_remapping=True,
        random_shuffle=True,
        pad_last_batch=True,
        name="coco",
    )
    # The window is chosen from the boxes alone, so only that part of the image is decoded.
    start, shape, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        bbox_layout="xyXY",
        thresholds=[0.0, 0.1, 0.3, 0.5],
        scaling=(0.3, 1.0),
        aspect_ratio=(0.5, 2.0),
        num_attempts=50,
    )
    decoder = "mixed" if torch.cuda.is_available() else "cpu"
    images = fn.resize(fn.decoders.image_slice(files, start, shape, device=decoder), size=200)
    mirror = fn.random.coin_flip()
    images = fn.flip(images, horizontal=mirror)
    boxes = fn.bb_flip(boxes, horizontal=mirror, ltrb=True)
    offsets, classes = fn.box_encoder(
        boxes, labels, anchors=anchors.flatten().tolist(), criteria=0.5, offset=True
    )
    return images, boxes, labels, offsets, classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="COCO's folder, with annotations/")
    options = parser.parse_args()

    root, anchors = options.data or sample_data.coco(), square_anchors()
    annotations = root / "annotations/instances_train2017.json"
    dense, ragged = DALIRaggedIterator.DENSE_TAG, DALIRaggedIterator.SPARSE_LIST_TAG
    loader = DALIRaggedIterator(
        recipe(root / "train2017", annotations, anchors),
        ["images", "boxes", "labels", "offsets", "classes"],
        output_types=[dense, ragged, ragged, dense, dense],
        reader_name="coco",
        source_info="files",
    )
    (batch,) = next(loader)
    print(
        f"targets: offsets {list(batch['offsets'].shape)}, classes {list(batch['classes'].shape)}"
    )

    names = {c["id"]: c["name"] for c in json.loads(annotations.read_bytes())["categories"]}
    objects, matches = [], []
    for index, image in enumerate(batch["images"]):
        name, boxes, labels = (batch[key][index] for key in ("files", "boxes", "labels"))
        objects.append(sheets.Tile(name, image, boxes.tolist(), [names[int(n)] for n in labels]))
        matched = anchors[batch["classes"][index] > 0]
        matches.append(sheets.Tile(f"matched anchors: {len(matched)}", image, matched.tolist()))
    sheets.write(Path("detection.png"), objects + matches, columns=len(objects))


if __name__ == "__main__":
    main()
