"""Loads images with their file names and any number of attributes, from a CSV file."""

import argparse
import csv
from pathlib import Path

import sample_data
import torch

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


@pipeline_def(batch_size=4, seed=0)
def recipe(root: Path, names: list[str]) -> tuple[DataNode, DataNode]:
    # Without `labels`, a file's label is its place in the list. That row number follows the image
    # through shuffling and sharding, and finds its attributes afterwards, whatever their type.
    files, rows = fn.readers.file(
        file_root=root, files=names, random_shuffle=True, pad_last_batch=True, name="files"
    )
    images = fn.decoders.image(files, device="mixed" if torch.cuda.is_available() else "cpu")
    return fn.crop_mirror_normalize(fn.resize(images, size=224)), rows[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a CSV file whose `path` is relative to it")
    listing = parser.parse_args().data or sample_data.attribute_list()

    with open(listing, newline="", encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    if not table or "path" not in table[0]:
        parser.error(f"{listing} needs a header with a `path` column, and at least one row")
    loader = DALIGenericIterator(
        recipe(listing.parent, [row.pop("path") for row in table]),
        ["images", "rows"],
        reader_name="files",
        last_batch_policy=LastBatchPolicy.PARTIAL,
        source_info="names",
    )
    for (batch,) in loader:
        attributes = [table[row] for row in batch["rows"].tolist()]
        means = batch["images"].mean((1, 2, 3)).tolist()
        for name, values, mean in zip(batch["names"], attributes, means, strict=True):
            print(f"{name}: {values}, mean pixel {mean:.0f}")


if __name__ == "__main__":
    main()
