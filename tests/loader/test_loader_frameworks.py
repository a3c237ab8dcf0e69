"""A dataset of the user's own is captured in the loaders that frameworks build."""

import gc
import multiprocessing
import os

import PIL.Image
import pytest
import torch
from support.datasets import assert_same_batches, training
from torch.utils import data

from torchdali import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore")
CAPTURED = "captured:  100%"


class Photos(data.Dataset):
    def __init__(self, root):
        self.paths, self.steps = sorted(root.glob("*/*")), training(size=8)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = PIL.Image.open(self.paths[index]).convert("RGB")
        return {"pixel_values": self.steps(image), "labels": index}


class NamedPhotos(Photos):
    def __getitem__(self, index):
        return super().__getitem__(index) | {"name": self.paths[index].name}


class PhotoStream(data.IterableDataset):
    def __init__(self, root):
        self.photos = Photos(root)

    def __iter__(self):
        return (self.photos[index] for index in range(len(self.photos)))


def check_prepare(accelerate, root):
    for kind in (Photos, PhotoStream):
        for dispatches in (False, True):
            config = accelerate.DataLoaderConfiguration(dispatch_batches=dispatches)
            accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
            settings = {"shuffle": kind is Photos, "num_workers": int(dispatches)}
            ours = DataLoader(kind(root), 2, **settings, require_fast=True)
            results = []
            for loader in (data.DataLoader(kind(root), 2, **settings), ours):
                torch.manual_seed(0)
                prepared = accelerator.prepare(loader)
                results.append([*prepared, *accelerate.skip_first_batches(prepared, 1)])
            assert_same_batches(*results)
            assert prepared.require_fast
            del prepared
            accelerator.free_memory()
            if accelerator.is_main_process or not dispatches:
                assert CAPTURED in ours.explain()


def test_accelerate_in_one_process(accelerate, photo_folder):
    check_prepare(accelerate, photo_folder)


def _rank(rank, accelerate, root, store):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    assert accelerate.PartialState(cpu=True).num_processes == 2
    check_prepare(accelerate, root)
    torch.distributed.barrier()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a forked process cannot use CUDA")
def test_accelerate_in_two_processes(accelerate, photo_folder, tmp_path):
    context, rest = multiprocessing.get_context("fork"), (accelerate, photo_folder, tmp_path / "s")
    ranks = [context.Process(target=_rank, args=(rank, *rest)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]


class Network(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 12)
        self.seen = []

    def forward(self, pixel_values, labels):
        self.seen.append((pixel_values.cpu(), labels.cpu()))
        logits = super().forward(pixel_values.mean((2, 3)))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def test_hugging_faces_trainer_trains_evaluates_and_resumes(
    accelerate, swap, photo_folder, tmp_path, device, capsys
):
    transformers = pytest.importorskip("transformers")

    def train(folder, checkpoint=None):
        arguments = transformers.TrainingArguments(
            tmp_path / folder,
            **{"per_device_train_batch_size": 4, "max_steps": 4, "save_steps": 2},
            **{"dataloader_num_workers": 1, "use_cpu": device == "cpu", "report_to": []},
            disable_tqdm=True,
        )
        dataset = NamedPhotos(photo_folder)  # The trainer drops the names.
        trainer = transformers.Trainer(Network(), arguments, train_dataset=dataset)
        trainer.train(checkpoint and str(tmp_path / checkpoint))
        trainer.evaluate(dataset)
        return trainer.model.seen

    want = train("a"), train("b", "a/checkpoint-2")
    swap(require_fast=True, explain=True)
    assert_same_batches((train("c"), train("d", "c/checkpoint-2")), want)
    assert CAPTURED in capsys.readouterr().err


@pytest.mark.parametrize("swaps", [False, True])
def test_lightnings_trainer(swap, photo_folder, swaps):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self, make):
            super().__init__()
            self.network, self.make = Network(), make

        def train_dataloader(self):
            self.loader = self.make(Photos(photo_folder), batch_size=4, shuffle=True, num_workers=1)
            return self.loader

        predict_dataloader = train_dataloader  # For this one, Lightning rebuilds the loader.

        def training_step(self, batch):
            return self.network(**batch)["loss"]

        predict_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(make):
        lightning.seed_everything(0, verbose=False)
        quiet = ("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary")
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, **dict.fromkeys(quiet, False))
        trainer.fit(model := Model(make))
        trainer.predict(model)
        return model

    def ours(*args, **settings):
        return DataLoader(*args, **settings, require_fast=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ.copy())  # Lightning keeps its seed there.
        want = fit(data.DataLoader).network.seen
        if swaps:
            swap(require_fast=True)
        model = fit(data.DataLoader if swaps else ours)
    assert_same_batches(model.network.seen, want)
    assert CAPTURED in model.loader.explain()


def test_fabric(photo_folder):
    fabric = pytest.importorskip("lightning.fabric")
    # So that it adds a sampler, as it does for one of two processes.
    strategy = fabric.strategies.SingleDeviceStrategy()
    strategy.distributed_sampler_kwargs = {"num_replicas": 2, "rank": 1}
    ours = DataLoader(Photos(photo_folder), 2, True, require_fast=True)
    results = []
    for loader in (data.DataLoader(Photos(photo_folder), 2, True), ours):
        torch.manual_seed(0)
        prepared = fabric.Fabric(strategy=strategy).setup_dataloaders(loader)
        results.append([*prepared])
    assert_same_batches(*results)
    assert len(prepared) == 3 and prepared.require_fast and CAPTURED in ours.explain()
    del prepared
    gc.collect()
    assert CAPTURED in ours.explain()
