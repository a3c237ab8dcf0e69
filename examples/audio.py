"""Turns sound files into mel spectrograms without their silent ends, and draws a batch."""

import argparse
from pathlib import Path

import sample_data
import sheets
import torch

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

RATE, FLOOR_DB = 16000, -80


@pipeline_def(batch_size=4)
def recipe(root: Path) -> tuple[DataNode, DataNode]:
    files, _ = fn.readers.file(
        file_root=root, file_filters=["*.wav", "*.flac", "*.ogg"], pad_last_batch=True, name="files"
    )
    sound, _ = fn.decoders.audio(files, downmix=True, sample_rate=RATE)
    start, length = fn.nonsilent_region(sound, cutoff_db=-50, window_length=512)
    if torch.cuda.is_available():
        sound = sound.gpu()
    sound = sound[start : start + length]
    power = fn.spectrogram(sound, nfft=1024, window_length=400, window_step=160)
    mels = fn.mel_filter_bank(power, sample_rate=RATE, nfilter=128)
    decibels = fn.to_decibels(mels, cutoff_db=FLOOR_DB)
    # Padding makes the batch one tensor, and the lengths tell a model where each sound ends.
    return fn.pad(decibels, fill_value=FLOOR_DB), decibels.shape()[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of sound files, or of such folders")
    options = parser.parse_args()

    loader = DALIGenericIterator(
        recipe(options.data or sample_data.sounds()),
        ["mels", "lengths"],
        reader_name="files",
        last_batch_policy=LastBatchPolicy.PARTIAL,
        source_info="names",
    )
    (batch,) = next(loader)
    # Louder sounds are brighter, and higher frequencies are nearer the top.
    pictures = (255 * (1 - batch["mels"] / FLOOR_DB)).byte().flip(1).unsqueeze(-1)
    tiles = [
        sheets.Tile(f"{name}: {length} frames", picture)
        for name, length, picture in zip(batch["names"], batch["lengths"], pictures, strict=True)
    ]
    sheets.write(Path("audio.png"), tiles, columns=2)


if __name__ == "__main__":
    main()
