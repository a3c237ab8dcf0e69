"""Reads shuffled, labelled clips from video files, and draws a batch with a row for each clip."""

import argparse
from pathlib import Path

import sample_data
import sheets
import torch

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIGenericIterator

FRAMES = 6


@pipeline_def(batch_size=4, seed=0)
def recipe(root: Path) -> tuple[DataNode, DataNode, DataNode]:
    clips, labels, numbers = fn.readers.video(
        device="gpu" if torch.cuda.is_available() else "cpu",
        file_root=root,
        sequence_length=FRAMES,
        stride=3,
        enable_frame_num="sequence",
        random_shuffle=True,
        pad_last_batch=True,
        name="clips",
    )
    # A random number is drawn once for each clip, so all its frames get the same window.
    clips = fn.crop(
        fn.resize(clips, resize_shorter=144),
        crop=(128, 128),
        crop_pos_x=fn.random.uniform(range=(0, 1)),
        crop_pos_y=fn.random.uniform(range=(0, 1)),
    )
    return clips, labels[0], numbers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with a subfolder of videos per class")
    options = parser.parse_args()

    pipe = recipe(options.data or sample_data.videos())
    loader = DALIGenericIterator(pipe, ["clips", "labels", "numbers"], reader_name="clips")
    classes = list(pipe.class_to_idx("clips"))
    (batch,) = next(loader)
    print(f"{pipe.epoch_size('clips')} clips, in FHWC batches of {list(batch['clips'].shape)}")
    tiles = [
        sheets.Tile(f"{classes[label]}, frame {number}", frame)
        for clip, label, numbers in zip(*batch.values(), strict=True)
        for frame, number in zip(clip, numbers, strict=True)
    ]
    sheets.write(Path("video.png"), tiles, columns=FRAMES)


if __name__ == "__main__":
    main()
