"""A model that notes what it is given. As a script, it is one rank of a distributed run."""

import collections
import json
import logging
import sys
import warnings
from pathlib import Path

import lightning
import torch
from torchvision import datasets

from support.datasets import training
from torchdali import DataLoader, fn, pipeline_def
from torchdali.plugin.lightning import DALIDataModule
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


class Listener(lightning.LightningModule):
    """Keeps the labels and a checksum of each batch, by stage and epoch."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.labels, self.sums = (collections.defaultdict(list) for _ in range(2))

    def note(self, stage, batch):
        batch = batch[0] if isinstance(batch, list) and isinstance(batch[0], dict) else batch
        images, labels = batch.values() if isinstance(batch, dict) else batch
        assert images.device == labels.device == self.device
        key = "sanity" if self.trainer.sanity_checking else f"{stage}{self.current_epoch}"
        self.labels[key].append(labels.flatten().tolist())
        self.sums[key].append(float(images.double().sum()))
        # Ranks that took different numbers of steps would hang here.
        self.trainer.strategy.reduce(torch.ones((), device=self.device))
        return images.mean() * self.weight

    def training_step(self, batch, index):
        return self.note("train", batch)

    def validation_step(self, batch, index):
        self.note("val", batch)

    def test_step(self, batch, index):
        self.note("test", batch)

    def predict_step(self, batch, index):
        self.note("predict", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def make_trainer(**settings):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    defaults = {"accelerator": "cpu", "devices": 1, "enable_checkpointing": False}
    return lightning.Trainer(**quiet | defaults | settings)


@pipeline_def
def recipe(root, device="cpu", **reading):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, name="files", **reading)
    images = fn.resize(fn.decoders.image_random_crop(files, device=device), size=8)
    return fn.crop_mirror_normalize(images), labels


def source(kind, root, device="cpu"):
    if kind == "dataset":
        return datasets.ImageFolder(root, training(size=8))
    if kind == "sharding factory":
        return lambda shard_id, num_shards: recipe(
            root, device, shard_id=shard_id, num_shards=num_shards, pad_last_batch=True
        )
    return lambda: recipe(root, device)


def iterator(root, policy, **reading):
    pipe = recipe(root, batch_size=4, num_threads=1, pad_last_batch=True, **reading)
    return DALIGenericIterator(pipe, ["x", "y"], reader_name="files", last_batch_policy=policy)


def run_rank(root, report):
    warnings.simplefilter("ignore")
    results = {}
    for kind in ("dataset", "factory", "sharding factory", "loader"):
        model, data = Listener(), source("dataset" if kind == "loader" else kind, root)
        trainer = make_trainer(devices=2, strategy="ddp", max_epochs=2, limit_train_batches=1.0)
        if kind == "loader":
            trainer.fit(model, DataLoader(data, 4, shuffle=True, device="cpu", num_workers=1))
        else:
            module = DALIDataModule(data, data, predict=data, batch_size=4, num_threads=1)
            trainer.fit(model, module)
            trainer.predict(model, module)
        results[kind] = model.labels
    rank = torch.distributed.get_rank()
    steps = iterator(root, LastBatchPolicy.PARTIAL, shard_id=rank, num_shards=2)
    results["iterator"] = {f"val{e}": [b["y"].flatten().tolist() for (b,) in steps] for e in (0, 1)}
    torch.manual_seed(0)
    results["pixels"] = next(iter(DataLoader(data, 2, device="cpu")))[0].sum().item()
    Path(report, f"{rank}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
