"""Trains a digit classifier with Lightning, from Caffe LMDBs of encoded images."""

import argparse
from functools import partial
from pathlib import Path

import lightning
import sample_data
import torch
from torch import nn

from torchdali import fn, pipeline_def, types
from torchdali.pipeline import DataNode
from torchdali.plugin.lightning import DALIDataModule

SIZE = 28


@pipeline_def
def recipe(database: Path, training: bool) -> tuple[DataNode, DataNode]:
    # The data module shards the reader, and moves the outputs to each rank's device.
    files, labels = fn.readers.caffe(path=database, random_shuffle=training, pad_last_batch=True)
    decoder = "mixed" if torch.cuda.is_available() else "cpu"
    images = fn.resize(fn.decoders.image(files, device=decoder, output_type=types.GRAY), size=SIZE)
    return fn.crop_mirror_normalize(images, std=255), fn.cast(labels[0], dtype=types.INT64)


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(SIZE * SIZE, 128), nn.ReLU(), nn.Linear(128, 10)
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        images, labels = batch
        accuracy = (self.layers(images).argmax(1) == labels).float().mean()
        self.log("accuracy", accuracy, prog_bar=True, batch_size=len(labels), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the LMDBs train/ and val/")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--devices", type=int, default=1)
    options = parser.parse_args()

    root = options.data or sample_data.digit_databases()
    torch.manual_seed(0)
    data = DALIDataModule(
        train=partial(recipe, root / "train", training=True),
        val=partial(recipe, root / "val", training=False),
        batch_size=64,
    )
    trainer = lightning.Trainer(
        devices=options.devices, max_epochs=options.epochs, logger=False, enable_checkpointing=False
    )
    trainer.fit(Classifier(), data)
    trainer.print(f"held-out accuracy {trainer.callback_metrics['accuracy']:.1%}")


if __name__ == "__main__":
    main()
