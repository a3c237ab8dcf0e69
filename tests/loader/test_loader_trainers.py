"""Trainers rebuild loaders, and must lose nothing of them."""

import pickle

import pytest
import torch
from support.datasets import assert_same_batches, in_memory, labels_of, paths
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchdali import DataLoader, EncodedImage

pytestmark = pytest.mark.filterwarnings("ignore")
SETTINGS = {
    "transform": v2.Resize((8, 8)),
    "memory_format": torch.channels_last,
    "on_error": "skip",
}


def numbers(count=16):
    return in_memory(datasets.CIFAR10, count, v1.ToTensor())


def assert_transformed(batches):
    assert {images.shape[1:] for images, _ in batches} == {(3, 8, 8)}
    assert all(images.is_contiguous(memory_format=torch.channels_last) for images, _ in batches)


class Stream(list, data.IterableDataset):
    pass


@pytest.mark.parametrize("kind", [list, Stream])
@pytest.mark.parametrize("config", ["split_batches", "dispatch_batches", "use_stateful_dataloader"])
def test_accelerate_keeps_every_setting(accelerate, photo_folder, kind, config):
    samples = [(EncodedImage(path), int(path.stem)) for path in sorted(photo_folder.glob("*/*"))]
    samples[1] = EncodedImage(b"broken"), 1
    config = accelerate.DataLoaderConfiguration(**{config: True})
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
    loader = DataLoader(kind(samples), 4, **SETTINGS)
    prepared = accelerator.prepare(loader)
    assert_transformed(batches := list(prepared))
    assert labels_of(batches) == [0, 2, *range(2, 12)]
    assert len(loader.skipped) == len(prepared.skipped) == 1
    for source in (prepared, loader):
        assert_same_batches(accelerate.skip_first_batches(source, 1), batches[1:])
    assert_same_batches(pickle.loads(pickle.dumps(prepared)), batches)


@pytest.mark.parametrize("splits", [False, True])
def test_accelerates_shards_are_fused_and_resume(accelerate, splits):
    def shard(kind, rank, **settings):
        torch.manual_seed(0)
        loader = kind(numbers(), 2, shuffle=True, **settings)
        prepare = accelerate.data_loader.prepare_data_loader
        return loader, prepare(loader, None, 2, rank, splits)

    for rank in range(2):
        _, prepared = shard(DataLoader, rank, device="cpu", **SETTINGS)
        assert_transformed(batches := list(prepared))
        assert paths(prepared)["sample.native"]
        theirs = shard(data.DataLoader, rank)[1]
        assert type(theirs.base_dataloader) is data.DataLoader
        assert labels_of(batches) == labels_of(theirs)
    loader, prepared = shard(DataLoader, 1)
    rest = iter(prepared)
    next(rest)
    _, resumed = shard(DataLoader, 1)
    resumed.batch_sampler.batch_sampler.sampler.generator.manual_seed(5)
    resumed.load_state_dict(loader.state_dict())
    assert_same_batches(resumed, rest)


class Own(DataLoader):
    def __init__(self, dataset, **settings):
        super().__init__(dataset, **settings)


@pytest.mark.parametrize("kind", [DataLoader, Own])
@pytest.mark.parametrize("package", ["lightning.fabric", "pytorch_lightning"])
def test_lightning_keeps_every_setting(kind, package):
    rebuild = pytest.importorskip(f"{package}.utilities.data")._update_dataloader
    loader = kind(numbers(), batch_size=4, **SETTINGS)
    rebuilt = rebuild(loader, data.DistributedSampler(loader.dataset, 2, 1, shuffle=False))
    assert rebuilt.on_error == "skip"
    assert_transformed([next(iter(rebuilt))])
    loader.load_state_dict(loader.state_dict())
    assert labels_of(rebuilt) == [9, 11, 13, 15]
    assert len(labels_of(rebuild(loader, rebuilt.sampler))) == 8


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_the_data_module_serves_either_package(package):
    lightning, seen = pytest.importorskip(package), []
    from torchdali.plugin.lightning import DALIDataModule

    class Model(lightning.LightningModule):
        def on_after_batch_transfer(self, batch, index):
            return batch[1].tolist()

        def validation_step(self, batch, index):
            seen.extend(batch)

    quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
    lightning.Trainer(**quiet).validate(Model(), DALIDataModule(val=numbers(6), batch_size=4))
    assert seen == list(range(6))
